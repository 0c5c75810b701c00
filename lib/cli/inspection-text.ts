// How `status`, `explain` and `doctor` read in a terminal. Text from outside keeps to its own line.
import ms from 'ms';
import { oneLine } from '../core/text.ts';
import { SECOND } from '../core/timing.ts';
import type { Finding } from '../fleet/findings.ts';
import { STATES } from '../fleet/states.ts';
import { columns } from '../local/views.ts';
import type { DeployedRules } from '../operator/deployed-rules.ts';
import type { Report } from '../operator/doctor/doctor.ts';
import type { Explanation } from '../operator/explain.ts';
import type { Counts, InstanceStatus, Status } from '../operator/status.ts';
import { someOf } from './policy-change.ts';

const ROWS_SHOWN = 20;
const LONGEST_NOTE = 60;

const span = (lengthMs: number): string => (lengthMs < SECOND ? '0s' : ms(lengthMs));
const table = (rows: readonly (readonly string[])[]): string => columns(rows.map((row) => row.map(oneLine)));
const present = (items: readonly (string | false | undefined)[]): string[] =>
  items.filter((item) => typeof item === 'string');
const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? '' : 's'}`;

function noteOn(
  { lifecycleState, cause, heldBy, oldestJobAt, failingSince, ...instance }: InstanceStatus,
  at: number,
): string {
  const note = present([
    failingSince !== undefined && `failing for ${span(at - failingSince)}`,
    // A busy instance has that age beside its state.
    oldestJobAt !== undefined && instance.state !== 'busy' && `job running for ${span(at - oldestJobAt)}`,
    lifecycleState !== 'InService' && lifecycleState,
    instance.protected && 'protected',
    cause,
    heldBy.length > 0 && `held by ${[...new Set(heldBy)].join(', ')}`,
  ]).join('; ');
  return note.length > LONGEST_NOTE ? `${note.slice(0, LONGEST_NOTE)}...` : note;
}

function headline({ group, at, capacity, desiredCapacity, surplus, aboveSince }: Status): string {
  const above = `, ${surplus} too many${aboveSince === undefined ? '' : ` for ${span(at - aboveSince)}`}`;
  const gap = surplus > 0 ? above : capacity < desiredCapacity ? `, ${desiredCapacity - capacity} too few` : '';
  return `${oneLine(group)}: ${capacity} in service, ${desiredCapacity} desired${gap}`;
}

export function statusText(status: Status, most: number = ROWS_SHOWN): string {
  const { at, counts, zones, instances, pausedAt, suspendedProcesses, failing, oldestJob } = status;
  const inDoubt = counts.unknown + counts.silent + counts.orphaned;
  const notes = present([
    pausedAt !== undefined && `Paused for ${span(at - pausedAt)}. \`idlefence resume\` ends that.`,
    !status.policy && 'No policy function is attached.',
    suspendedProcesses.length > 0 && `Suspended: ${oneLine(suspendedProcesses.join(', '))}.`,
    status.protected > 0 && `Protected from scale-in: ${status.protected}.`,
    inDoubt > 0 && `Kept in doubt: ${inDoubt}. \`idlefence explain ID\` says what to do.`,
    failing > 0 && `Failing one job after another: ${failing}. \`idlefence explain ID\` says what to do.`,
    oldestJob && `The oldest job has run for ${span(at - oldestJob.startedAt)}, on ${oldestJob.id}.`,
  ]);
  const shown = [
    ...STATES.filter((state) => counts[state] > 0 || state === 'idle' || state === 'busy'),
    'total' as const,
  ];
  const row = (label: string, of: Counts): string[] => [label, ...shown.map((state) => String(of[state]))];
  const grid = [['zone', ...shown], ...Object.entries(zones).map(([zone, of]) => row(zone, of)), row('all', counts)];

  const listed = instances.slice(0, most).map((instance) => {
    const { id, zone, state, since } = instance;
    return [id, zone, since === undefined ? state : `${state} ${span(at - since)}`, noteOn(instance, at)];
  });
  const left = instances.length - listed.length;
  const list = present([
    listed.length > 0 && table(listed),
    left > 0 && `  ${left} more. --state STATE or --json lists them all.`,
  ]);
  return [[headline(status), ...notes].join('\n'), table(grid), list.join('\n')].filter(Boolean).join('\n\n');
}

interface RuleNames extends DeployedRules {
  readonly file?: string;
  readonly keep: readonly string[];
  readonly prefer: readonly string[];
}

function rulesLines({ source, problem, file, keep, prefer }: RuleNames): string[][] {
  const names = present([
    keep.length > 0 && `keep ${keep.join(', ')}`,
    prefer.length > 0 && `prefer ${prefer.join(', ')}`,
  ]).join('; ');
  const origin = {
    function: "the function's IDLEFENCE_POLICY was read",
    environment: 'your own IDLEFENCE_POLICY is set',
    unknown: `the group's own are not known: ${problem}`,
  }[source];
  const code = file === undefined ? "any in a handler's code need --rules" : `with ${file}`;
  return [
    ['Rules', names || 'none'],
    ['', `(${origin}; ${code})`],
  ];
}

const VERDICTS: Record<Explanation['verdict'], string> = {
  kept: 'is kept',
  free: 'is free to go',
  'would-go': 'would go',
  leaving: 'is leaving',
  unguarded: 'is not guarded',
};

/** Free text is left out of a table, whose padding would make every line as long as the longest. */
const facts = (rows: readonly (readonly string[])[]): string[] =>
  rows.map(([label = '', text = '']) => `  ${label.padEnd(11)}${oneLine(text)}`);

export function explanationText(explanation: Explanation, rules: RuleNames): string {
  const { id, at, verdict, reasons, state, since, cause, demand, heartbeatAt, freeInMs } = explanation;
  const holds = explanation.holds.map(({ holder, pid, silent, jobStarts }) => {
    const jobs = jobStarts.length > 0 && `running for ${jobStarts.map((start) => span(at - start)).join(', ')}`;
    return ['Held by', present([`${holder} (process ${pid})`, silent && 'silent', jobs]).join(', ')];
  });
  const wants = demand ? `wants ${demand.capacity} terminated (${demand.cause})` : 'wants nothing terminated';
  return [
    `${id} ${VERDICTS[verdict]}.`,
    ...reasons.flatMap(({ reason, message, fix }) => [
      '',
      `${oneLine(reason)}: ${oneLine(message)}`,
      `  What to do: ${oneLine(fix)}`,
    ]),
    '',
    ...facts([
      ['State', present([state, since !== undefined && `for ${span(at - since)}`, cause && `(${cause})`]).join(' ')],
      ['Group', `${explanation.group} ${wants}`],
      ['Place', `${explanation.zone}, ${explanation.lifecycleState}`],
      ['Heartbeat', heartbeatAt === undefined ? 'none' : `${span(at - heartbeatAt)} ago`],
      ...holds,
      ...(freeInMs === undefined ? [] : [['Free in', `about ${span(freeInMs)}, if it takes nothing new`]]),
      ...Object.entries(explanation.labels).map(([key, value]) => ['Label', `${key}=${value}`]),
      ...rulesLines(rules),
    ]),
  ].join('\n');
}

function findingLines({ reason, message, fix, instances }: Finding): string[] {
  const about = instances ? [`${reason}: ${someOf(instances)}`, message] : [`${reason}: ${message}`];
  return [...about, ...`Fix: ${fix}`.split('\n')].map((line) => `         ${oneLine(line)}`);
}

export function reportText({ group, checks, faults, warnings, longestJobMs }: Report): string {
  const lines = checks.flatMap(({ name, result, subject, findings }) => [
    `${(result === 'fault' ? 'FAULT' : result).padEnd(9)}${name}: ${oneLine(subject)}`,
    ...findings.flatMap(findingLines),
  ]);
  const jobs = longestJobMs ? `The longest job is taken to be ${span(longestJobMs)}` : 'No length of a job is known';
  const total = `${oneLine(group)}: ${counted(faults, 'fault')}, ${counted(warnings, 'warning')}.`;
  return [...lines, '', `${total} ${jobs} (--longest-job).`].join('\n');
}
