// Sizes the fleet. A pass does so with a new survey of the instances, and sends the ticks that do so until the next pass.
// A tick reads the queues' depth, the group without its instances, and the group's item, however large the fleet is.

import { range, sum } from 'd3-array';
import { type Group, type GroupInstance, hasPolicy } from '../core/group.ts';
import { SCALING_METRICS, SIZED_EVENT } from '../core/names.ts';
import { MINUTE, PASS_MS, TICK_MS } from '../core/timing.ts';
import { pauseIn } from '../fence/record.ts';
import { Table } from '../fence/table.ts';
import { type GroupItem, updateGroupItem } from '../fleet/group-item.ts';
import { isServing, type Member } from '../fleet/members.ts';
import type { QueueDepth } from '../fleet/queues.ts';
import { rolloutNeeds } from '../fleet/rollout.ts';
import { explainSizing, type Sizing } from '../fleet/sizing.ts';
import type { Snapshot } from '../fleet/snapshot.ts';
import { decide, type Situation } from '../scaling/decide.ts';
import { parseMemory, toStored } from '../scaling/memory.ts';
import { mayBeBooting, type SurveyInput, takeSurvey } from '../scaling/survey.ts';
import { TICK } from './events.ts';
import { cordonedBeyondSurplus, liftCordons } from './lift-cordons.ts';
import type { ReconcilerSettings, ScalingSettings } from './settings.ts';
import type { Step } from './step.ts';

/** The table gets only this long, so that there is time left to scale out without it. */
const TABLE_MS = TICK_MS / 3;
/** A tick that comes this soon after a decision is a repeat, or has been held up with others. */
const SHORTEST_GAP_MS = TICK_MS / 4;
/** Launches go to the emptiest zones, so rebalancing is put off for this long after each. */
const NO_REBALANCING_MS = 15 * MINUTE;

/** What a pass has read of the instances. */
export interface Fleet {
  readonly instances: readonly GroupInstance[];
  /** Those of them that run, beside their records. */
  readonly members: readonly Member[];
  /** The group has the reconciler's termination hook, and it can wait for the longest job. */
  readonly hasHook: boolean;
}

/** What one call has read. */
interface Reading extends Pick<Situation, 'group' | 'depth' | 'waitingInOrder' | 'targetWaitMs' | 'unguarded' | 'now'> {
  readonly fleet?: Pick<SurveyInput, 'members' | 'launches'>;
}

/** Lambda stops a function that keeps triggering itself, so a tick never sends the next. */
export async function sendTicks(step: Step, { tickQueueUrl }: ScalingSettings): Promise<void> {
  const ticks = range(TICK_MS, PASS_MS, TICK_MS).map((delayMs) => ({ body: JSON.stringify(TICK), delayMs }));
  await step.call(() => step.services.queues.send(tickQueueUrl, ticks));
}

async function readQueues(
  step: Step,
  { queueUrls }: ScalingSettings,
): Promise<Pick<Reading, 'depth' | 'waitingInOrder'>> {
  const depths = await Promise.all(queueUrls.map((url) => step.call(() => step.services.queues.depth(url))));
  const total = (count: keyof QueueDepth): number => sum(depths, (depth) => depth[count]);
  return {
    depth: { waiting: total('waiting'), inFlight: total('inFlight'), delayed: total('delayed') },
    waitingInOrder: sum(depths, ({ waiting }, index) => (queueUrls[index]?.endsWith('.fifo') ? waiting : 0)),
  };
}

/**
 * Whether no job would die in a scale-in. The hook waits only for the jobs that a record shows, and only a pass reads the
 * hook and the records. So a group with no other safeguard shrinks at a pass, and never at a tick.
 */
function isGuarded(group: Group, { aliasArn, centralProtection }: ReconcilerSettings, fleet?: Fleet): boolean {
  if (hasPolicy(group, aliasArn) || (centralProtection && group.protectsNewInstances)) return true;
  return (
    fleet?.hasHook === true && fleet.members.filter(isServing).every(({ recordState }) => recordState !== 'unknown')
  );
}

/** Returns the item with a new decision, or nothing if another call has just decided or a roll-out is resizing the group. */
function withDecision(item: GroupItem, { fleet, ...reading }: Reading, withoutTable: boolean): GroupItem | undefined {
  const before = parseMemory(item.scaler);
  const { group, depth, now } = reading;
  if (!fleet && Math.abs(now - before.at) < SHORTEST_GAP_MS) return undefined;
  const { isChangingCapacity, ...needs } = rolloutNeeds(item, now);
  if (isChangingCapacity && !withoutTable) return undefined;
  const survey = fleet && takeSurvey({ ...fleet, group, depth, now }, before);
  const paused = pauseIn(item, now) !== undefined;
  const { sizing, memory, needsLaunch } = decide(before, { ...reading, survey, paused, withoutTable, ...needs });
  const putOffUntil = needsLaunch ? now + NO_REBALANCING_MS : item.growsUntil;
  // No launch empties a zone that was removed.
  const growsUntil = memory.survey?.usesRemovedZone ? undefined : putOffUntil;
  return { ...item, sizing, scaler: toStored(memory), growsUntil };
}

/** Calls that overlap take turns, since each decision is stored on top of the one before. */
async function decideOnce(step: Step, reading: Reading): Promise<{ before?: Sizing; after?: Sizing }> {
  const { services } = step;
  const { lastRead } = services;
  const timeUp = new AbortController();
  const cancel = services.clock.after(TABLE_MS, () => timeUp.abort());
  const table = new Table(services, { retryUntil: timeUp.signal });
  let before: Sizing | undefined;
  try {
    const { item, changed } = await updateGroupItem(table, reading.group, (read) => {
      lastRead.groupItem = read;
      before = read.sizing;
      return withDecision(read, reading, false);
    });
    lastRead.groupItem = item;
    return { before, after: changed ? item.sizing : undefined };
  } catch (error) {
    step.fail(
      timeUp.signal.aborted ? (table.lastFault ?? new Error("DynamoDB did not answer for the group's item.")) : error,
    );
    const known = lastRead.groupItem ?? {};
    const item = withDecision(known, reading, true);
    lastRead.groupItem = item ?? known;
    return { before: known.sizing, after: item?.sizing };
  } finally {
    cancel();
  }
}

/** Removes the last decision once scaling is turned off. `status` and `doctor` would take it for a scaler that has stopped. */
export async function endSizing(step: Step, { group, groupItemReading }: Snapshot): Promise<void> {
  const forget = (item: GroupItem): GroupItem => ({
    ...item,
    sizing: undefined,
    scaler: undefined,
    growsUntil: undefined,
  });
  await updateGroupItem(step.table, group, forget, groupItemReading);
}

/** If a queue cannot be read, this fails and changes nothing. */
export async function sizeFleet(step: Step, scaling: ScalingSettings, surveyed?: Fleet): Promise<void> {
  const { autoScaling, log, publish } = step.services;
  const { group: name } = step.settings;
  const { members, instances = [] } = surveyed ?? {};
  const starting = members?.filter(mayBeBooting).map(({ id }) => id) ?? [];
  // A pass describes the group again, since a tick may have resized it while the records were read.
  const [current, queues, launches] = await Promise.all([
    step.call(() => autoScaling.describe(name, { instances: false })),
    readQueues(step, scaling),
    step.askEc2(starting, (ec2, batch) => ec2.launchTimes(batch)),
  ]);
  if (!current) throw new Error(`There is no Auto Scaling group ${name}.`);
  const group = { ...current, instances };
  const fleet = members && { members, launches };
  const unguarded = !isGuarded(group, step.settings, surveyed);
  const reading = { ...queues, group, fleet, unguarded, targetWaitMs: scaling.targetWaitMs, now: step.now };
  const { before, after } = await decideOnce(step, reading);
  if (!after) return;

  const { desiredCapacity, reason, readySlots, wantedSlots } = after;
  const rise = desiredCapacity - group.desiredCapacity;
  if (rise !== 0) await step.call(() => autoScaling.setDesiredCapacity(name, desiredCapacity));
  if (rise !== 0 || reason !== before?.reason) {
    log({ level: 'info', event: SIZED_EVENT, message: explainSizing(after), ...after, from: group.desiredCapacity });
  }
  if (fleet) publish(name, { [SCALING_METRICS.ready]: readySlots, [SCALING_METRICS.wanted]: wantedSlots });
  // As a failure, it raises the alarm on the reconciler's faults.
  if (fleet && reason === 'launches-failing') step.fail(new Error(explainSizing(after)));
  const unneeded = Math.max(rise, members ? cordonedBeyondSurplus(members, desiredCapacity) : 0);
  if (unneeded > 0) await liftCordons(step, unneeded);
}
