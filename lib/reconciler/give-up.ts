// An instance whose worker is dead still counts as capacity, and can leave a queue with nobody to serve it. So one that
// stays silent is claimed and replaced. Work runs only under a hold, and an instance with a hold is never taken.
import { type Group, hasPolicy } from '../core/group.ts';
import { LONG_LEASE_MS, MINUTE } from '../core/timing.ts';
import type { InstanceRecord } from '../fence/record.ts';
import { placeholderRecord, withClaim } from '../fence/transitions.ts';
import { type GroupItem, updateGroupItem } from '../fleet/group-item.ts';
import { isServing, type Member } from '../fleet/members.ts';
import { afterFailedBoot, bootTimeMs, launchedWithWorker, withWorkerSources } from './launches.ts';
import type { ReconcilerSettings } from './settings.ts';
import { CALLS_AT_ONCE, type Step, WRITES_AT_ONCE } from './step.ts';

/**
 * One round takes this share of the fleet, or one instance. When many fall silent together, the cause is probably the
 * network, a permission or a release, and their successors will be no better. This pace bounds what that costs.
 */
const SHARE_A_ROUND = 0.05;
const ROUND_MS = 10 * MINUTE;
const CAUSE = 'GIVEN_UP';

interface Overdue {
  readonly member: Member;
  readonly record: InstanceRecord;
  readonly since: number;
}

/** Counted from when it was noticed in service: a last heartbeat may date from before a stay in the warm pool. */
const missedSince = ({ missed, heartbeatAt }: InstanceRecord): number | undefined =>
  missed?.heartbeatAt === heartbeatAt ? missed.since : undefined;

/** Without the policy or protection, work on the group may not take holds yet. A suspension is an operator's wish. */
function mayGiveUp(group: Group, { aliasArn, centralProtection }: ReconcilerSettings): boolean {
  const guarded = hasPolicy(group, aliasArn) || (centralProtection && group.protectsNewInstances);
  return guarded && !group.suspendedProcesses.some((process) => process === 'Terminate' || process === 'Launch');
}

function isLost(member: Member, group: Group, ledger: GroupItem, settings: ReconcilerSettings): boolean {
  // A drain, and protection that is not ours, are someone's wish to keep the instance.
  if (member.record?.drain || (member.protected && !settings.centralProtection)) return false;
  if (member.condition !== 'unknown') return member.condition === 'silent';
  const readable = member.absent || member.record !== undefined;
  return readable && settings.workerInstalled && launchedWithWorker(member, group, ledger);
}

/** An instance that Auto Scaling has refused to terminate goes to the back, so that it blocks no other. */
const placeOf = ({ record: { claim }, since }: Overdue): number => (claim?.cause === CAUSE ? claim.answeredAt : since);

/** Rule 1: the instance is terminated only under a claim, which a heartbeat or a drain since the read prevents. */
async function terminate(step: Step, { member, record: read, since }: Overdue): Promise<void> {
  const { autoScaling, random, log } = step.services;
  const claim = { id: random.id(), cause: CAUSE, leaseMs: LONG_LEASE_MS } as const;
  // The hook would wait for a dead worker's `onTerminate` for as long as for a job.
  const claimed = await step.write(read, (record) =>
    missedSince(record) !== since || record.drain
      ? undefined
      : withClaim({ ...record, farewells: undefined }, claim, step.now),
  );
  if (!claimed) return;
  await step.call(() => autoScaling.terminate(member.id));
  const message = `The instance was terminated: it stayed ${member.condition}, and had no hold.`;
  log({ level: 'warn', event: 'given-up', message, instanceId: member.id });
}

/** Terminates instances that have been silent, or have had no record, for the set time. */
export async function giveUp(step: Step, group: Group, members: readonly Member[], ledger: GroupItem): Promise<void> {
  const { settings } = step;
  const { giveUpAfterMs, workerInstalled } = settings;
  const noteSources = (before: GroupItem): GroupItem | undefined =>
    withWorkerSources(before, group, workerInstalled, step.now);
  if (noteSources(ledger)) await updateGroupItem(step, group, noteSources);
  if (giveUpAfterMs === undefined || !mayGiveUp(group, settings)) return;

  const serving = members.filter(isServing);
  const overdue: Overdue[] = [];
  const unnoticed: InstanceRecord[] = [];
  for (const member of serving.filter((one) => isLost(one, group, ledger, settings))) {
    const record = member.record ?? placeholderRecord({ ...member, group: group.name }, step.now);
    const since = missedSince(record);
    if (since === undefined) unnoticed.push(record);
    else if (
      step.now - since >=
      giveUpAfterMs + (member.condition === 'unknown' ? bootTimeMs(group, ledger, since) : 0)
    )
      overdue.push({ member, record, since });
  }
  if (overdue.length > 0) {
    const most = Math.max(1, Math.floor(SHARE_A_ROUND * serving.length));
    await takeRound(step, group, overdue.sort((a, b) => placeOf(a) - placeOf(b)).slice(0, most));
  }
  await step.each(unnoticed, WRITES_AT_ONCE, (read) =>
    step.write(read, (record) => ({ ...record, missed: { heartbeatAt: read.heartbeatAt, since: step.now } })),
  );
}

/** The round is entered in the ledger first, so that passes which overlap do not each take one. */
async function takeRound(step: Step, group: Group, round: readonly Overdue[]): Promise<void> {
  const failedBoot = round.findLast(({ member }) => member.condition === 'unknown');
  const { changed } = await updateGroupItem(step, group, (ledger) => {
    if (ledger.pausedAt !== undefined || step.now - (ledger.gaveUpAt ?? 0) < ROUND_MS) return undefined;
    return { ...(failedBoot ? afterFailedBoot(ledger, failedBoot.since, step.now) : ledger), gaveUpAt: step.now };
  });
  if (changed) await step.each(round, CALLS_AT_ONCE, (one) => terminate(step, one));
}
