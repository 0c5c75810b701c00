import { createLogUpdate } from 'log-update';
import { sleep } from '../../core/clock.ts';
import { durationSchema } from '../../core/duration.ts';
import { isTransient, messageOf } from '../../core/errors.ts';
import { oneLine, printable } from '../../core/text.ts';
import { SECOND } from '../../core/timing.ts';
import { describeRollout } from '../../fleet/rollout/reasons.ts';
import { readSnapshot } from '../../fleet/snapshot.ts';
import type { StatusState } from '../../fleet/states.ts';
import { STATES } from '../../fleet/states.ts';
import { columns } from '../../local/views.ts';
import { findGroup } from '../../operator/group.ts';
import { oldestFirst } from '../../operator/running-jobs.ts';
import type { Counts, InstanceStatus, ScalingStatus } from '../../operator/status.ts';
import { type Status, summarize } from '../../operator/status.ts';
import { readFlag } from '../input.ts';
import { jobCells, readSources, versionText } from '../instance-text.ts';
import { canRedraw, print, tell } from '../output.ts';
import type { TargetOptions } from '../program/flags.ts';
import { connectToGroup } from '../target.ts';
import { present, span } from '../text.ts';

export interface StatusOptions extends TargetOptions {
  readonly state?: StatusState;
  readonly watch?: boolean;
  readonly interval?: string;
}

const ROWS_SHOWN = 20;
const LONGEST_NOTE = 60;

const table = (rows: readonly (readonly string[])[]): string => columns(rows.map((row) => row.map(oneLine)));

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

function scalingText(scaling: ScalingStatus, at: number): string {
  const { waiting, running, readySlots, bootingSlots, drainingSlots, wantedSlots, waitMs, bootMs, jobMs } = scaling;
  const slots = present([
    `${readySlots} ready`,
    bootingSlots > 0 && `${bootingSlots} booting`,
    drainingSlots > 0 && `${drainingSlots} draining`,
    `${wantedSlots} wanted`,
  ]);
  const times = present([
    `target wait ${span(scaling.targetWaitMs)}`,
    waitMs !== undefined && `recent wait ${span(waitMs)}`,
    bootMs !== undefined && `boot ${span(bootMs)}`,
    jobMs !== undefined && `mean job ${span(jobMs)}`,
  ]);
  return present([
    `Sized to ${scaling.desiredCapacity}, ${span(at - scaling.at)} ago. ${oneLine(scaling.message)}`,
    scaling.stale && 'Scaling has stopped since then. `idlefence doctor` says what to do.',
    `  Jobs:  ${waiting} waiting, ${running} running`,
    `  Slots: ${slots.join(', ')}`,
    `  Times: ${times.join(', ')}`,
  ]).join('\n');
}

function pauseNote({ at, pausedAt, pausedUntil, pauseReason }: Status): string | undefined {
  if (pausedAt === undefined) return undefined;
  const end = pausedUntil === undefined ? '' : `, and for ${span(pausedUntil - at)} more`;
  const why = pauseReason ? `: "${oneLine(pauseReason)}"` : '';
  return `Paused for ${span(at - pausedAt)}${end}${why}. \`idlefence resume\` ends that.`;
}

function jobsText({ instances, at }: Status, most: number): string | undefined {
  const named = instances.flatMap(({ id, jobs }) => jobs.map((job) => ({ ...job, instance: id })));
  const shown = named.sort(oldestFirst).slice(0, most);
  if (shown.length === 0) return undefined;
  const left = instances.reduce((sum, { moreJobs }) => sum + moreJobs, named.length - shown.length);
  const rows = shown.map((job) => [...jobCells(job, at), job.instance, `${span(at - job.seenAt)} ago`]);
  return present([
    table([['job', 'from', 'age', 'estimate', 'instance', 'as of'], ...rows]),
    left > 0 && `  ${left} more running. \`idlefence explain ID\` shows those of one instance.`,
  ]).join('\n');
}

/** @param most how many instances to list. Half as many jobs are listed. */
export function statusText(status: Status, most: number = ROWS_SHOWN): string {
  const { at, counts, zones, instances, outdated, sources, sourcesProblem, suspendedProcesses, failing, oldestJob } =
    status;
  const inDoubt = counts.unknown + counts.silent + counts.orphaned;
  const notes = present([
    pauseNote(status),
    status.rollout && oneLine(describeRollout(status.rollout)),
    !status.policy && 'No policy function is attached.',
    suspendedProcesses.length > 0 && `Suspended: ${oneLine(suspendedProcesses.join(', '))}.`,
    status.protected > 0 && `Protected from scale-in: ${status.protected}.`,
    inDoubt > 0 && `Kept in doubt: ${inDoubt}. \`idlefence explain ID\` says what to do.`,
    failing > 0 && `Failing one job after another: ${failing}. \`idlefence explain ID\` says what to do.`,
    Boolean(outdated) &&
      `Outdated: ${outdated}. The group launches from ${oneLine(sources?.join(', ') ?? '')}. See \`idlefence replace --outdated\`.`,
    sourcesProblem && `Which instances are outdated is not known: ${oneLine(sourcesProblem)}`,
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
    const stateText = since === undefined ? state : `${state} ${span(at - since)}`;
    return [id, zone, stateText, versionText(instance), noteOn(instance, at)];
  });
  const left = instances.length - listed.length;
  const list = present([
    listed.length > 0 && table(listed),
    left > 0 && `  ${left} more. --state STATE or --json lists them all.`,
  ]);
  const scaling = status.scaling && scalingText(status.scaling, at);
  return [
    [headline(status), ...notes].join('\n'),
    scaling,
    table(grid),
    jobsText(status, Math.floor(most / 2)),
    list.join('\n'),
  ]
    .filter(Boolean)
    .join('\n\n');
}

/** Each refresh reads every record, so a watch on a large fleet keeps to some 500 reads a second. */
const intervalFor = (instances: number): number => Math.max(5, Math.ceil(instances / 500)) * SECOND;

export async function status(options: StatusOptions): Promise<void> {
  const { json, state, watch, interval } = options;
  const givenMs = interval === undefined ? undefined : readFlag('--interval', interval, durationSchema('1s', '1h'));
  const target = await connectToGroup(options);
  async function readStatus(): Promise<Status> {
    const group = await findGroup(target.autoScaling, target.group);
    const [snapshot, launch] = await Promise.all([readSnapshot(target, group), readSources(group)]);
    const seen = summarize(snapshot, target.clock.now(), launch);
    return state ? { ...seen, instances: seen.instances.filter((instance) => instance.state === state) } : seen;
  }
  let latest = await readStatus();
  if (!watch) return print(json, latest, json ? '' : statusText(latest, state && Number.POSITIVE_INFINITY));

  const { stdout } = process;
  const redraw = !json && canRedraw() && createLogUpdate(stdout, { showCursor: true });
  const stdoutClosed = new AbortController();
  stdout.on('error', () => stdoutClosed.abort());
  let trouble = '';
  while (!stdoutClosed.signal.aborted) {
    const pauseMs = givenMs ?? intervalFor(latest.counts.total);
    const footer = `\nAs of ${new Date(latest.at).toISOString()}, every ${pauseMs / SECOND} s. ${trouble || 'Ctrl-C ends it.'}`;
    if (redraw) {
      const room = stdout.rows - statusText(latest, 0).split('\n').length - 6;
      // The jobs take half as many rows as the instances, and three lines around them.
      const rows = latest.instances.some(({ jobs }) => jobs.length > 0) ? Math.floor(((room - 3) * 2) / 3) : room;
      redraw(printable(`${statusText(latest, Math.max(0, rows))}\n${footer}`));
    } else if (trouble) tell(trouble);
    else print(json, latest, json ? '' : `${statusText(latest)}\n${footer}\n`);
    await sleep(target.clock, pauseMs, stdoutClosed.signal);
    try {
      if (!stdoutClosed.signal.aborted) latest = await readStatus();
      trouble = '';
    } catch (error) {
      if (!isTransient(error)) throw error;
      trouble = `The last look failed: ${messageOf(error)}`;
    }
  }
}
