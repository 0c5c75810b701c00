// The work of `drain`, `replace`, `pause` and `resume`, loaded when one of them runs.
import * as v from 'valibot';
import { durationSchema } from '../core/duration.ts';
import { SettingError } from '../core/errors.ts';
import { autoScalingCommand } from '../fleet/advice.ts';
import { type DrainResult, drain, isInDoubt } from '../operator/drain.ts';
import { setPaused } from '../operator/pause.ts';
import { type Replacement, type ReplaceProgress, type ReplaceResult, replace } from '../operator/replace.ts';
import { EXIT, print, type TargetOptions, tell } from './command.ts';
import { readFlag } from './local-options.ts';
import { ask, someOf } from './policy-change.ts';
import { connectToGroup, instanceId } from './target.ts';

export interface DrainOptions extends TargetOptions {
  readonly all?: boolean;
  readonly undo?: boolean;
  readonly wait?: boolean;
  readonly timeout?: string;
}

export interface ReplaceOptions extends TargetOptions {
  readonly atOnce?: string;
  readonly timeout?: string;
  readonly force?: boolean;
  readonly yes?: boolean;
}

const STATUS = { done: 0, incomplete: EXIT.failed, declined: EXIT.failed, 'timed-out': 3 } as const;
const MOST_IDS = 30_000;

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

const COUNT = `must be a whole number from 1 to ${MOST_IDS}`;
const count = v.pipe(
  v.string(),
  v.digits(COUNT),
  v.transform(Number),
  v.minValue(1, COUNT),
  v.maxValue(MOST_IDS, COUNT),
);

async function checkIds(ids: readonly string[]): Promise<void> {
  if (ids.length > MOST_IDS) throw new SettingError(`Give ${MOST_IDS} instances at most.`);
  for (const id of ids) await readFlag('An instance id', id, instanceId);
}

async function readTimeout(given: string | undefined): Promise<number> {
  return given === undefined ? Number.POSITIVE_INFINITY : readFlag('--timeout', given, durationSchema('1s', '14d'));
}

const jobsOf = (instances: readonly Replacement[]): number => instances.reduce((sum, { jobs }) => sum + jobs, 0);

/** A line for each state. */
function listed(instances: readonly Replacement[]): string[] {
  return [...Map.groupBy(instances, ({ state }) => state)].map(([state, some]) => {
    const jobs = jobsOf(some) > 0 ? ` (jobs ${state === 'terminated' ? 'killed' : 'held'}: ${jobsOf(some)})` : '';
    return `${some.length} ${MEANING[state]}${jobs}: ${someOf(some.map(({ id }) => id))}`;
  });
}

function counted(instances: readonly Replacement[]): string {
  const states = [...Map.groupBy(instances, ({ state }) => state)].map(([state, some]) => `${some.length} ${state}`);
  const jobs = jobsOf(instances.filter(({ state }) => state === 'draining'));
  return `${states.sort().join(', ')}.${jobs > 0 ? ` Jobs to wait for: ${jobs}.` : ''}`;
}

function awaited({ missing, workerless }: ReplaceProgress): string {
  const cause = workerless.length > 0 ? ` No live worker on ${someOf(workerless)}.` : '';
  return missing > 0 ? ` The group is ${missing} short of its desired capacity.${cause}` : '';
}

/** Tells a line only if it is news. */
function teller(): (line: string) => void {
  let last = '';
  return (line) => {
    if (line !== last) tell(line);
    last = line;
  };
}

/** It names the group, which may have come from a forgotten export. */
function conclude(
  { json }: TargetOptions,
  result: DrainResult | ReplaceResult,
  lines: string[],
  closing: string,
): void {
  print(json, result, [`In ${result.group}:`, ...lines.map((line) => `  ${line}`), closing].join('\n'));
  process.exitCode = STATUS[result.outcome];
}

export async function runDrain(ids: readonly string[], options: DrainOptions): Promise<void> {
  const { all = false, undo, wait } = options;
  if (all === ids.length > 0) throw new SettingError('Give either instance ids or --all.');
  if (undo && wait) throw new SettingError('--undo has nothing to wait for. Leave out --wait.');
  if (options.timeout !== undefined && !wait) throw new SettingError('--timeout needs --wait.');
  await checkIds(ids);
  const waitMs = wait ? await readTimeout(options.timeout) : undefined;
  const target = await connectToGroup(options);
  const news = teller();
  const result = await drain(
    { group: target.group, ids: all ? 'all' : ids, undo, waitMs, onProgress: (instances) => news(counted(instances)) },
    target,
  );
  const lasts = 'A drain lasts until `idlefence drain --undo`.';
  const closing = {
    done: undo ? `Drains undone: ${result.changed}.` : lasts,
    incomplete: 'Not all are known to be as you asked. `idlefence explain ID` says more.',
    'timed-out': `The time is up, and the drains go on. ${lasts}`,
  };
  const lines = result.instances.length > 0 ? listed(result.instances) : ['The group has no instances.'];
  conclude(options, result, lines, closing[result.outcome]);
}

export async function runReplace(ids: readonly string[], options: ReplaceOptions): Promise<void> {
  const { force, yes } = options;
  await checkIds(ids);
  const atOnce = options.atOnce === undefined ? undefined : await readFlag('--at-once', options.atOnce, count);
  const timeoutMs = await readTimeout(options.timeout);
  const target = await connectToGroup(options);
  const news = teller();
  async function confirm(instances: readonly Replacement[]): Promise<boolean> {
    const doomed = instances.filter(({ state }) => state !== 'gone' && state !== 'unreadable');
    tell(`In ${target.group}, --force terminates these without waiting, and KILLS whatever runs on them:`);
    for (const line of listed(doomed)) tell(`  ${line}`);
    tell(`Jobs known to be there now: ${jobsOf(doomed)}.`);
    return yes || ask();
  }
  const onProgress = (progress: ReplaceProgress): void => news(counted(progress.instances) + awaited(progress));
  const result = await replace(
    { group: target.group, ids, force, atOnce, timeoutMs, onProgress, confirm: force ? confirm : undefined },
    target,
  );
  const forceable = result.instances.some((one) => isInDoubt(one) && one.state !== 'unreadable');
  const closing = {
    done: 'Done. Auto Scaling launches what is missing.',
    declined: 'Nothing was changed.',
    incomplete: `Some were left in place, since work may run there.${forceable ? ' --force kills it.' : ''}`,
    'timed-out': `The time is up.${awaited(result)} Run the command again to go on, or call it off with \`idlefence drain --undo\`.`,
  };
  conclude(options, result, listed(result.instances), closing[result.outcome]);
}

export async function runPause(paused: boolean, options: TargetOptions): Promise<void> {
  const target = await connectToGroup(options);
  const result = await setPaused(target.group, paused, target);
  const { group, changed, guarded, pausedAt } = result;
  if (pausedAt === undefined)
    return print(options.json, result, `${group} ${changed ? 'is resumed' : 'was not paused'}.`);
  const since = changed ? 'is paused' : `has been paused since ${new Date(pausedAt).toISOString()}`;
  const suspend = autoScalingCommand('suspend-processes', group, '--scaling-processes', 'Terminate');
  const effect = guarded
    ? 'Until `idlefence resume`, it does not scale in, and an instance refresh fails after an hour.'
    : `But it has no policy function, so Auto Scaling STILL scales it in. Run \`idlefence attach\`, or:\n  ${suspend}`;
  print(options.json, result, `${group} ${since}. ${effect}`);
}
