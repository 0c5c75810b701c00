// An instance whose worker is dead still counts as capacity, and can leave a queue with nobody to serve it. So one that
// stays silent is claimed and replaced. Work runs only under a hold, and an instance with a hold is never taken.

import { type Group, hasPolicy } from '../core/group.ts';
import { LONG_LEASE_MS, MINUTE } from '../core/timing.ts';
import { withNotes, withoutOnTerminate } from '../fence/annotations.ts';
import { claim } from '../fence/claim.ts';
import type { InstanceRecord } from '../fence/record.ts';
import { pauseIn } from '../fence/record.ts';
import { type RecordChange, WRITES_AT_ONCE } from '../fence/table.ts';
import { placeholderRecord } from '../fence/transitions.ts';
import { CALLS_AT_ONCE } from '../fleet/auto-scaling.ts';
import { type GroupItem, updateGroupItem } from '../fleet/group-item.ts';
import { isServing, type Member } from '../fleet/members.ts';
import { afterFailedBoot, bootTimeMs, launchedWithWorker, withWorkerSources } from './launches.ts';
import type { ReconcilerSettings } from './settings.ts';
import type { Step } from './step.ts';

/**
 * One round takes this share of the fleet, or one instance. When many fall silent together, the cause is probably the
 * network, a permission or a release, and their successors will be no better. This pace bounds what that costs.
 */
const SHARE_PER_ROUND = 0.05;
const ROUND_MS = 10 * MINUTE;
const CAUSE = 'GIVEN_UP';

interface Overdue {
  readonly member: Member;
  readonly record: InstanceRecord;
  readonly since: number;
}

/** Silence counts from when a pass first noticed it. The last heartbeat may date from before a stay in the warm pool. */
const missedSince = ({ missed, heartbeatAt }: InstanceRecord): number | undefined =>
  missed?.heartbeatAt === heartbeatAt ? missed.since : undefined;

/**
 * A group with neither the policy nor central protection may still run work that takes no holds. A suspended process
 * shows that an operator wants its instances left alone.
 */
function mayGiveUp(group: Group, { aliasArn, centralProtection }: ReconcilerSettings): boolean {
  const isFenced = hasPolicy(group, aliasArn) || (centralProtection && group.protectsNewInstances);
  return isFenced && !group.suspendedProcesses.some((process) => process === 'Terminate' || process === 'Launch');
}

function isLost(member: Member, group: Group, groupItem: GroupItem, settings: ReconcilerSettings): boolean {
  // A drain, or protection that the reconciler did not set, shows that someone wants to keep the instance.
  if (member.record?.drain || (member.protected && !settings.centralProtection)) return false;
  if (member.recordState === 'silent') return true;
  return member.recordState === 'unknown' && settings.workerInstalled && launchedWithWorker(member, group, groupItem);
}

/** An instance that Auto Scaling has refused to terminate goes to the back, so that it blocks no other. */
const waitingSince = ({ record: { claim }, since }: Overdue): number =>
  claim?.cause === CAUSE ? claim.answeredAt : since;

/** A heartbeat or a drain since the read prevents the claim, and with it the termination. */
async function terminate(step: Step, { member, record: read, since }: Overdue): Promise<void> {
  const { autoScaling, log } = step.services;
  // The dead worker's `onTerminate` is dropped, or the hook would wait for it for as long as for a job.
  const prepare: RecordChange = (record) =>
    missedSince(record) === since && !record.drain ? withoutOnTerminate(record) : undefined;
  const claimed = await claim(step.table, read, { cause: CAUSE, leaseMs: LONG_LEASE_MS, prepare });
  if (!claimed) return;
  await step.call(() => autoScaling.terminate(claimed));
  const message = `The instance was terminated: it stayed ${member.recordState}, and had no hold.`;
  log({ level: 'warn', event: 'given-up', message, instanceId: member.id });
}

/** Terminates instances that have been silent, or have had no record, for the set time. */
export async function giveUp(
  step: Step,
  group: Group,
  members: readonly Member[],
  groupItem: GroupItem,
): Promise<void> {
  const { settings } = step;
  const { giveUpAfterMs, workerInstalled } = settings;
  const noteSources = (before: GroupItem): GroupItem | undefined =>
    withWorkerSources(before, group, workerInstalled, step.now);
  if (noteSources(groupItem)) await updateGroupItem(step.table, group, noteSources);
  if (giveUpAfterMs === undefined || !mayGiveUp(group, settings)) return;

  const serving = members.filter(isServing);
  const bootAllowanceMs = ({ recordState }: Member, since: number): number =>
    recordState === 'unknown' ? bootTimeMs(group, groupItem, since) : 0;
  const overdue: Overdue[] = [];
  const unnoticed: InstanceRecord[] = [];
  for (const member of serving.filter((one) => isLost(one, group, groupItem, settings))) {
    const record = member.record ?? placeholderRecord({ ...member, group: group.name }, step.now);
    const since = missedSince(record);
    if (since === undefined) unnoticed.push(record);
    else if (step.now - since >= giveUpAfterMs + bootAllowanceMs(member, since))
      overdue.push({ member, record, since });
  }
  if (overdue.length > 0) {
    const most = Math.max(1, Math.floor(SHARE_PER_ROUND * serving.length));
    await takeRound(step, group, overdue.sort((a, b) => waitingSince(a) - waitingSince(b)).slice(0, most));
  }
  await step.each(unnoticed, WRITES_AT_ONCE, (read) =>
    step.table.update(read, (record) =>
      withNotes(record, { missed: { heartbeatAt: read.heartbeatAt, since: step.now } }),
    ),
  );
}

/** The round is noted in the group's item first, so that passes which overlap do not each take one. */
async function takeRound(step: Step, group: Group, round: readonly Overdue[]): Promise<void> {
  const failedBoot = round.findLast(({ member }) => member.recordState === 'unknown');
  const { changed } = await updateGroupItem(step.table, group, (groupItem) => {
    if (pauseIn(groupItem, step.now) || step.now - (groupItem.gaveUpAt ?? 0) < ROUND_MS) return undefined;
    return { ...(failedBoot ? afterFailedBoot(groupItem, failedBoot.since, step.now) : groupItem), gaveUpAt: step.now };
  });
  if (changed) await step.each(round, CALLS_AT_ONCE, (one) => terminate(step, one));
}
