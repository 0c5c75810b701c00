// How `drain` and `replace` show their instances, while they wait and when they end.
import type { DrainResult } from '../operator/drain.ts';
import type { Replacement, ReplaceResult } from '../operator/replace.ts';
import { EXIT, print, someOf, tell } from './output.ts';
import type { TargetOptions } from './program/flags.ts';

export const EXIT_STATUS = {
  done: 0,
  incomplete: EXIT.failed,
  declined: EXIT.failed,
  'timed-out': EXIT.timedOut,
} as const;

const MEANING: Record<Replacement['state'], string> = {
  serving: 'taking jobs',
  draining: 'finishing jobs',
  settling: 'idle, but may yet start a job that was on its way',
  drained: 'drained',
  terminated: 'terminated',
  gone: 'leaving already, or not in the group',
  silent: 'silent: no worker is heard from',
  unknown: 'unknown: no worker has ever been heard from',
  'orphaned-hold': 'held by a worker that has stopped',
  unreadable: 'left alone: the record is damaged, or of a later format',
};

export const totalJobs = (instances: readonly Replacement[]): number =>
  instances.reduce((sum, { jobs }) => sum + jobs, 0);

export function linesByState(instances: readonly Replacement[]): string[] {
  return [...Map.groupBy(instances, ({ state }) => state)].map(([state, some]) => {
    const jobs = totalJobs(some) > 0 ? ` (jobs ${state === 'terminated' ? 'killed' : 'held'}: ${totalJobs(some)})` : '';
    return `${some.length} ${MEANING[state]}${jobs}: ${someOf(some.map(({ id }) => id))}`;
  });
}

export function countsByState(instances: readonly Replacement[]): string {
  const states = [...Map.groupBy(instances, ({ state }) => state)].map(([state, some]) => `${some.length} ${state}`);
  const jobs = totalJobs(instances.filter(({ state }) => state === 'draining'));
  return `${states.sort().join(', ')}.${jobs > 0 ? ` Jobs to wait for: ${jobs}.` : ''}`;
}

/** Returns a function that prints a line of progress, unless it is the same as the last one. */
export function progressPrinter(): (line: string) => void {
  let last = '';
  return (line) => {
    if (line !== last) tell(line);
    last = line;
  };
}

/** The result names the group, since that name may have come from a forgotten export. */
export function printResult(
  { json }: TargetOptions,
  result: DrainResult | ReplaceResult,
  lines: string[],
  closing: string,
): void {
  print(json, result, [`In ${result.group}:`, ...lines.map((line) => `  ${line}`), closing].join('\n'));
  process.exitCode = EXIT_STATUS[result.outcome];
}
