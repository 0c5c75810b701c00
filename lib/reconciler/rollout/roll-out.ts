// The reconciler's part of a roll-out. fleet/rollout.ts gives the outline, and fleet/rollout/ makes the decisions.
import { isDeepStrictEqual } from 'node:util';
import { type Group, isCounted } from '../../core/group.ts';
import { ROLLOUT_METRICS } from '../../core/names.ts';
import { HOUR, PASS_MS, SECOND } from '../../core/timing.ts';
import { isPaused } from '../../fence/record.ts';
import { updateGroupItem } from '../../fleet/group-item.ts';
import { isDoubted } from '../../fleet/members.ts';
import { currentSources } from '../../fleet/outdated.ts';
import { advance, type Capacity, capacityNow } from '../../fleet/rollout/advance.ts';
import type { Moves } from '../../fleet/rollout/plan.ts';
import { BLOCKED, describeRollout } from '../../fleet/rollout/reasons.ts';
import { Roster } from '../../fleet/rollout/roster.ts';
import { IN_FLIGHT_MS, isUnderWay, newRollout, type Rollout } from '../../fleet/rollout.ts';
import type { Snapshot } from '../../fleet/snapshot.ts';
import type { Step } from '../step.ts';
import { changeCapacity, terminateFree, tidyRecords, waypoints } from './moves.ts';

/** The time limit of the step. */
export const ROLLING_MS = 25 * SECOND;
/** A turn outlasts the step and the timeout of its last request, in case the call that has it dies. */
const TURN_MS = ROLLING_MS + 20 * SECOND;
/** A description of the group may lag behind a change, so the turn lasts a little longer than the change. */
const SETTLING_MS = 5 * SECOND;
const BLOCKED_ALARM_MS = HOUR;

/** Stores the new state, unless an operator or another call has changed the roll-out or the pause since `before` was read. */
async function store(
  step: Step,
  { group, groupItem }: Snapshot,
  before: Rollout | undefined,
  rollout: Rollout | undefined,
): Promise<boolean> {
  const asStored = (value: Rollout | undefined): unknown => JSON.parse(JSON.stringify(value ?? null));
  const { changed } = await updateGroupItem(step.table, group, (item) => {
    if (!isDeepStrictEqual(asStored(item.rollout), asStored(before)) || item.pausedAt !== groupItem.pausedAt) return;
    // These lapse, so that the policy is not held back by a reconciler that has stopped running.
    const until = step.now + 3 * PASS_MS;
    const awaitsLaunchesUntil = rollout?.awaitedSince === undefined ? undefined : until;
    const replaces = rollout?.state === 'running' && (rollout.progress?.old ?? 0) > 0 && rollout.reason === 'draining';
    return { ...item, rollout, awaitsLaunchesUntil, rollsOutUntil: replaces ? until : awaitsLaunchesUntil };
  });
  return changed;
}

async function rosterFor(step: Step, { group, members }: Snapshot, rollout: Rollout, sources: readonly string[]) {
  const unheard = members.filter((member) => isCounted(member) && isDoubted(member)).map(({ id }) => id);
  const launchTimes = await step.askEc2(unheard, (ec2, batch) => ec2.launchTimes(batch));
  const { policy, centralProtection, workerInstalled } = step.settings;
  const { now } = step;
  return new Roster(rollout, { group, members, sources, launchTimes, policy, centralProtection, workerInstalled, now });
}

function report(step: Step, before: Rollout | undefined, rollout: Rollout): void {
  const { state, reason, reasonSince = step.now, progress, endedAt, stranded } = rollout;
  const isBlocked = state === 'running' && BLOCKED.includes(reason);
  const alarms =
    state === 'stopped' || stranded !== undefined || (isBlocked && step.now - reasonSince >= BLOCKED_ALARM_MS);
  const remaining = state === 'running' && progress ? progress.old + progress.draining + progress.kept : 0;
  step.services.publish(step.settings.group, {
    [ROLLOUT_METRICS.stopped]: Number(alarms),
    ...(before?.endedAt === undefined && { [ROLLOUT_METRICS.remaining]: remaining }),
  });
  const message = describeRollout(rollout);
  if (before && message === describeRollout(before)) return;
  const level = state === 'stopped' ? 'error' : isBlocked || stranded ? 'warn' : 'info';
  step.services.log({ level, event: `rollout-${state}`, message, reason, ...progress, endedAt });
}

/** The capacity as it is noted before the moves, with bounds that hold wherever they are cut short. */
function widened(capacity: Capacity, group: Group, moves: Moves, now: number): Capacity {
  const points = waypoints(group, capacity.own, moves);
  const values = [capacity.least, capacity.most, ...Object.values(points)];
  const bounds = { least: Math.min(...values), most: Math.max(...values) };
  const until = now + ROLLING_MS + IN_FLIGHT_MS;
  const { beforeRestoring, restored, beforeRetiring, retired, target } = points;
  const steps = [
    [group.desiredCapacity, beforeRestoring],
    [restored, beforeRetiring],
    [retired, target],
  ] as const;
  const sent = steps.flatMap(([from, value]) => (from === value ? [] : { value, until }));
  return { ...capacity, ...bounds, extra: moves.extra, doubtedUntil: until, sent: [...(capacity.sent ?? []), ...sent] };
}

/** Changes the desired capacity during this call's turn. It resolves with what is then known of it, if anything. */
async function useTurn(step: Step, group: Group, moves: Moves, before: Capacity): Promise<Capacity | undefined> {
  // A scaling policy may have acted since the group was described. Its value is the next call's to take up.
  const latest = await step.call(() => step.services.autoScaling.describe(group.name, { instances: false }));
  if (latest?.desiredCapacity !== group.desiredCapacity) return before;
  await changeCapacity(step, group, before.own, moves);
  const { doubtedUntil } = before;
  const changed = { ...widened(before, group, moves, step.now), doubtedUntil };
  const target = before.own + moves.extra;
  // If an earlier request may still land, the bounds stay wide for as long as they would have.
  return doubtedUntil === undefined ? { ...changed, least: target, most: target } : changed;
}

async function endTurn(step: Step, group: Group, id: string, known: Capacity | undefined): Promise<void> {
  await updateGroupItem(step.table, group, (item) => {
    const { rollout } = item;
    if (rollout?.turn?.id !== id) return undefined;
    const turn = { id, until: step.now + SETTLING_MS };
    return { ...item, rollout: { ...rollout, capacity: known ?? rollout.capacity, turn } };
  });
}

/** The roll-out to work on: the one that is under way, or with `replaceOutdated`, a new one. */
function currentRollout(step: Step, before: Rollout | undefined, isSameImage: boolean): Rollout | undefined {
  const { replaceOutdated: surge } = step.settings;
  if (before?.state === 'running') return before;
  // An image that has been stopped or cancelled is not tried again by itself.
  const mayStart = surge !== undefined && (!before || before.state === 'done' || (before.sources && !isSameImage));
  if (!mayStart) return isUnderWay(before) ? before : undefined;
  return newRollout({ surge }, before, step.now);
}

/**
 * Takes the group's roll-out one step further, and resolves with whether it is worth looking again within the minute.
 * @param describedAt when the call to describe the snapshot's group began
 */
export async function rollOut(step: Step, snapshot: Snapshot, describedAt: number): Promise<boolean> {
  const { settings, services } = step;
  const { group, members, groupItemReading } = snapshot;
  const before = snapshot.groupItem.rollout;
  if (!isUnderWay(before) && before?.state !== 'stopped' && settings.replaceOutdated === undefined) return false;
  // Another call has been changing the group, so this description may be out of date.
  if (describedAt < (before?.turn?.until ?? 0)) return true;

  const isUndoing = isUnderWay(before) && before.state !== 'running';
  const latest = await step
    .call(() => currentSources(group, services.ec2))
    .catch((error: unknown) => {
      // The changes of a roll-out can be undone even if its launch template has been deleted.
      if (isUndoing) return before.sources ?? [];
      throw error;
    });
  const isSameImage = String(before?.sources) === String(latest);
  const current = currentRollout(step, before, isSameImage);
  // What is old and what is new stays as it was while a roll-out is being undone.
  const sources = current?.state === 'running' ? latest : (current?.sources ?? latest);
  const roster = current && (await rosterFor(step, snapshot, current, sources));
  if (!roster || (!isUnderWay(before) && roster.replaceable.length === 0)) {
    if (before && before.state !== 'done' && !isSameImage) await store(step, snapshot, before, undefined);
    else if (before?.state === 'stopped') report(step, before, before);
    return false;
  }

  const capacity = capacityNow(current, group, settings.scaling !== undefined, step.now);
  const isRefreshing =
    current.state === 'running' &&
    (await step.call(() => services.autoScaling.refreshStartedAt(group.name))) !== undefined;
  const { rollout, moves } = advance(current, roster, {
    capacity,
    isGroupPaused: isPaused(groupItemReading, step.now),
    isRefreshing,
  });
  const movesCapacity =
    moves.restore.length + moves.retire.length > 0 || capacity.own + moves.extra !== group.desiredCapacity;
  const turn = movesCapacity ? { id: services.random.id(), until: step.now + TURN_MS } : undefined;
  const intended = turn ? { ...rollout, turn, capacity: widened(capacity, group, moves, step.now) } : rollout;
  if (!(await store(step, snapshot, before, intended))) return true;
  report(step, before, rollout);

  if (turn) {
    const known = await useTurn(step, group, moves, capacity).catch((error: unknown) => void step.fail(error));
    await endTurn(step, group, turn.id, known);
  }
  const hasTerminated = await terminateFree(step, moves.terminate);
  await tidyRecords(step, members, moves);
  return movesCapacity || hasTerminated || moves.awaitsLaunches;
}
