// Carries out a roll-out's moves. Each is safe to repeat, and the order is such that the next call can finish what this
// one leaves: an instance is noted as retired before it goes on standby, and until well after it has come back.
import { inBatches } from '../../core/batches.ts';
import { type Group, STANDBY_BATCH, totalCapacity } from '../../core/group.ts';
import { LONG_LEASE_MS } from '../../core/timing.ts';
import { withCordon, withNotes, withoutCordon, withoutOnTerminate } from '../../fence/annotations.ts';
import { claim } from '../../fence/claim.ts';
import { type InstanceRecord, isHeld } from '../../fence/record.ts';
import { type RecordChange, WRITES_AT_ONCE } from '../../fence/table.ts';
import { placeholderRecord, withoutHoldsOfStopped } from '../../fence/transitions.ts';
import { CALLS_AT_ONCE } from '../../fleet/auto-scaling.ts';
import { isDoubted, type Member } from '../../fleet/members.ts';
import type { Moves } from '../../fleet/rollout/plan.ts';
import { IN_FLIGHT_MS } from '../../fleet/rollout.ts';
import type { Step } from '../step.ts';

const CAUSE = 'ROLLOUT';

/** Standby alone stops new jobs. The cordon also tells running ones that their instance is to leave. */
function cordoned(step: Step, record: InstanceRecord): InstanceRecord {
  const cordon = { id: step.services.random.id(), cause: CAUSE, leaseMs: LONG_LEASE_MS, renewedAt: step.now };
  return withCordon(record, cordon) ?? record;
}

const uncordoned = (record: InstanceRecord): InstanceRecord =>
  record.cordon?.cause === CAUSE ? withoutCordon(record, record.cordon.id) : record;

/** Resolves with the members whose record it has changed. */
async function changeEach(step: Step, members: readonly Member[], change: RecordChange): Promise<Member[]> {
  const changed: Member[] = [];
  await step.each(members, WRITES_AT_ONCE, async (member) => {
    const read = member.record ?? placeholderRecord({ ...member, group: step.settings.group }, step.now);
    if (await step.table.update(read, change)) changed.push(member);
  });
  return changed;
}

/** The values that the desired capacity passes through: before instances are restored, before others are retired, and at the end. */
export function waypoints({ desiredCapacity, maxSize }: Group, own: number, { restore, retire, extra }: Moves) {
  const restored = Math.min(desiredCapacity + totalCapacity(restore), maxSize);
  const beforeRetiring = Math.min(own + extra + totalCapacity(retire), maxSize);
  return {
    beforeRestoring: restored - totalCapacity(restore),
    restored,
    beforeRetiring,
    retired: beforeRetiring - totalCapacity(retire),
    target: own + extra,
  };
}

/** It rejects at the first request that fails. The desired capacity is then somewhere between its `waypoints`. */
export async function changeCapacity(step: Step, group: Group, own: number, moves: Moves): Promise<void> {
  const { autoScaling } = step.services;
  const { beforeRestoring, beforeRetiring, target } = waypoints(group, own, moves);
  let desired = group.desiredCapacity;
  async function setTo(capacity: number): Promise<void> {
    step.signal.throwIfAborted();
    // This is not retried. If a first attempt landed after a later change, it would look like someone else's.
    if (capacity !== desired) await autoScaling.setDesiredCapacity(group.name, capacity);
    desired = capacity;
  }
  const idsOf = (members: readonly Member[]): string[] => members.map(({ id }) => id);

  await setTo(beforeRestoring);
  for (const batch of inBatches(moves.restore, STANDBY_BATCH)) {
    await step.call(() => autoScaling.exitStandby(group.name, idsOf(batch)));
    desired += totalCapacity(batch);
  }
  await changeEach(step, moves.restore, (record) => withNotes(uncordoned(record), { retiredAt: step.now }));

  const retired = await changeEach(step, moves.retire, (record) =>
    withNotes(cordoned(step, record), { retiredAt: step.now }),
  );
  if (retired.length < moves.retire.length) throw new Error('Not every instance could be noted as retired.');
  await setTo(beforeRetiring);
  for (const batch of inBatches(retired, STANDBY_BATCH)) {
    await step.call(() => autoScaling.enterStandby(group.name, idsOf(batch)));
    desired -= totalCapacity(batch);
  }
  await setTo(target);
}

/** Renews the cordons of retired instances, and clears what is left on instances that are not retired after all. */
export async function tidyRecords(step: Step, members: readonly Member[], { restore, retire }: Moves): Promise<void> {
  const moved = new Set([...restore, ...retire]);
  const noted = members.filter((member) => member.record?.retiredAt !== undefined && !moved.has(member));
  const { standby = [], 'in-service': serving = [] } = Object.groupBy(noted, ({ phase }) => phase);
  await changeEach(step, standby, (record) => {
    const isDue = step.now - (record.cordon?.renewedAt ?? 0) >= LONG_LEASE_MS / 2;
    return isDue && isHeld(record) && record.retiredAt !== undefined ? cordoned(step, record) : undefined;
  });
  const readAt = new Map(serving.map(({ arn, record }) => [arn, record?.retiredAt]));
  await changeEach(step, serving, (record) => {
    const { retiredAt = step.now } = record;
    // An overlapping call has retired it again.
    if (retiredAt !== readAt.get(record.arn)) return undefined;
    if (step.now - retiredAt >= IN_FLIGHT_MS) return withNotes(uncordoned(record), { retiredAt: undefined });
    return record.cordon?.cause === CAUSE ? uncordoned(record) : undefined;
  });
}

/** Rule 1: terminates those of the retired instances that it can claim. It resolves with whether there were any. */
export async function terminateFree(step: Step, members: readonly Member[]): Promise<boolean> {
  const { autoScaling, log } = step.services;
  // Standby has no health checks, so nothing else notices that EC2 has taken an instance away in mid-job.
  const orphaned = members.filter(({ recordState }) => recordState === 'orphaned-hold');
  const offIds = await step.findOff(orphaned);
  const isOff = ({ id }: Member): boolean => offIds.has(id);
  const free = members.filter((member) => (member.record && !isHeld(member.record)) || isOff(member));
  // EC2 may still be moving an instance that is `EnteringStandby`, and Auto Scaling would refuse.
  const due = free.filter(({ state }) => state === 'Standby');
  await step.each(due, CALLS_AT_ONCE, async (member) => {
    const read = member.record as InstanceRecord;
    const prepare: RecordChange = (record) => {
      if (record.retiredAt !== read.retiredAt) return undefined;
      if (isOff(member)) return withoutHoldsOfStopped(record, read.revision);
      // A dead worker's `onTerminate` is dropped, or the hook would wait for it for as long as for a job.
      return isDoubted(member) && record.heartbeatAt === read.heartbeatAt ? withoutOnTerminate(record) : record;
    };
    const claimed = await claim(step.table, read, { cause: CAUSE, leaseMs: LONG_LEASE_MS, prepare });
    if (!claimed) return;
    await step.call(() => autoScaling.terminate(claimed));
    const message = 'The roll-out has terminated the instance, which had no job left.';
    log({ level: 'info', event: 'rollout-terminated', message, instanceId: member.id });
  });
  return due.length > 0;
}
