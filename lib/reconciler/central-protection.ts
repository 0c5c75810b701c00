// Central scale-in protection: the reconciler protects every instance, and lifts that only under a claim that has no
// lease. If the instance is not terminated after all, protection goes back before the claim is removed.

import { inBatches } from '../core/batches.ts';
import { messageOf, ServiceError } from '../core/errors.ts';
import { type Group, PROTECTION_BATCH } from '../core/group.ts';
import { LONG_LEASE_MS, SECOND, SHORT_LEASE_MS } from '../core/timing.ts';
import { withNotes, withoutCordon } from '../fence/annotations.ts';
import type { ConfirmedClaim } from '../fence/claim.ts';
import type { InstanceRecord } from '../fence/record.ts';
import { WRITES_AT_ONCE } from '../fence/table.ts';
import { hadOnlyShortLeases, withOrdinaryLease, withoutClaim } from '../fence/transitions.ts';
import { inferRequest } from '../fleet/demand.ts';
import { isClaimedForLifting, isServing, type Member } from '../fleet/members.ts';
import { callPolicy } from '../policy/call.ts';
import { oldestLaunchTemplate } from '../policy/rules/built-in.ts';
import type { Step } from './step.ts';

const CHOOSING_MS = 20 * SECOND;

/** Returns the targets for which `send` has succeeded. A refused batch is halved until the bad instance stands alone. */
async function sendInBatches<Target extends { readonly instanceId: string }>(
  step: Step,
  targets: readonly Target[],
  send: (batch: readonly Target[]) => Promise<void>,
): Promise<Target[]> {
  const { log } = step.services;
  const done: Target[] = [];
  async function sendOrSplit(batch: readonly Target[]): Promise<void> {
    try {
      await step.call(() => send(batch));
      done.push(...batch);
    } catch (error) {
      if (!(error instanceof ServiceError) || error.fault !== 'invalid') throw error;
      const instanceId = batch[0]?.instanceId;
      if (batch.length > 1) for (const half of inBatches(batch, Math.ceil(batch.length / 2))) await sendOrSplit(half);
      else log({ level: 'warn', event: 'protection-refused', message: messageOf(error), instanceId });
    }
  }
  await step.each(inBatches(targets, PROTECTION_BATCH), 1, sendOrSplit);
  return done;
}

/** Returns the members whose protection Auto Scaling has confirmed. */
async function protect(step: Step, members: readonly Member[]): Promise<Member[]> {
  const { autoScaling, log } = step.services;
  const targets = members.map((member) => ({ instanceId: member.id, member }));
  const done = await sendInBatches(step, targets, (batch) =>
    autoScaling.protect(
      step.settings.group,
      batch.map(({ instanceId }) => instanceId),
    ),
  );
  const count = done.length;
  if (count > 0) log({ level: 'info', event: 'protected', message: `Protected instances: ${count}.`, count });
  return done.map(({ member }) => member);
}

async function liftProtection(step: Step, claims: readonly ConfirmedClaim[]): Promise<void> {
  const { autoScaling, log } = step.services;
  const lifted = await sendInBatches(step, claims, (batch) => autoScaling.liftProtection(step.settings.group, batch));
  const message = `Lifted the protection of instances: ${lifted.length}.`;
  if (lifted.length > 0) log({ level: 'info', event: 'unprotected', message, count: lifted.length });
}

/** Changes each record for as long as it has the claim that was read. A new answer gives the claim a new id. */
async function underSameClaim(
  step: Step,
  members: readonly Member[],
  change: (record: InstanceRecord, claimId: string) => InstanceRecord,
): Promise<Member[]> {
  const done: Member[] = [];
  await step.each(members, WRITES_AT_ONCE, async (member) => {
    const id = member.record?.claim?.id;
    if (!member.record || id === undefined) return;
    if (await step.table.update(member.record, (record) => (record.claim?.id === id ? change(record, id) : undefined)))
      done.push(member);
  });
  return done;
}

/** Runs the policy on what the group wants terminated. It claims idle instances, and cordons busy ones for the rest. */
async function claimWanted(step: Step, group: Group, members: readonly Member[]): Promise<readonly ConfirmedClaim[]> {
  const { services, settings } = step;
  const refreshStartedAt = await step.call(() => services.autoScaling.refreshStartedAt(group.name));
  const request = inferRequest(group, members, { now: step.now, refreshStartedAt });
  if (!request) {
    await step.each(members, WRITES_AT_ONCE, async ({ record: read }) => {
      const cordon = read?.cordon;
      if (read && cordon?.cause === 'PROTECTION')
        await step.table.update(read, (record) => withoutCordon(record, cordon.id));
    });
    return [];
  }
  const weights = Object.fromEntries(
    members.flatMap(({ record, weight }) => (record ? [[record.instanceType, weight]] : [])),
  );
  // A refresh may skip the instances of the newest version, so the oldest versions are claimed first.
  const prefer = [...(request.cause === 'INSTANCE_REFRESH' ? [oldestLaunchTemplate()] : []), ...settings.policy.prefer];
  const { claims, fault } = await callPolicy(request, { ...settings.policy, weights, prefer }, services, CHOOSING_MS);
  if (fault && fault.reason !== 'deadline') step.fail(fault.detail);
  return claims;
}

/** Rule 5: protection goes back first, and the claim is removed a lease later. */
async function takeBack(step: Step, members: readonly Member[]): Promise<void> {
  const isReprotected = ({ record }: Member): boolean => record?.reprotected?.claimId === record?.claim?.id;
  function isDue({ record }: Pick<Member, 'record'>): boolean {
    const wasShort = record?.claim && hadOnlyShortLeases(record.claim);
    return step.now - (record?.reprotected?.at ?? step.now) >= (wasShort ? SHORT_LEASE_MS : LONG_LEASE_MS);
  }
  const reprotected = members.filter(isReprotected);
  // A delayed call has lifted the protection of these again. Their wait must start over, so its start is erased
  // before they look protected once more.
  const undone = reprotected.filter((member) => !member.protected);
  const restarted = await underSameClaim(step, undone, (record) => withNotes(record, { reprotected: undefined }));
  // This includes instances that look protected, since the group was described before their claim was read.
  const confirmed = await protect(step, [...members.filter((one) => !isReprotected(one)), ...restarted]);
  await underSameClaim(step, confirmed, (record, claimId) =>
    withNotes(record, { reprotected: { claimId, at: step.now } }),
  );

  const due = reprotected.filter((member) => member.protected && isDue(member));
  if (due.length === 0) return;
  // A slow pass may have described the group before the lease ended, and a delayed call may have lifted the
  // protection since. So the group is described again.
  const latest = await step.call(() => step.services.autoScaling.describe(step.settings.group));
  const kept = new Set(latest?.instances.filter((one) => isServing(one) && one.protected).map(({ id }) => id));
  const safe = due.filter(({ id }) => kept.has(id));
  await underSameClaim(step, safe, (record, claimId) =>
    isDue({ record }) ? withNotes(withoutClaim(record, claimId, step.now), { reprotected: undefined }) : record,
  );
}

export async function reconcileProtection(step: Step, group: Group, members: readonly Member[]): Promise<void> {
  const serving = members.filter(isServing);
  const exposed = serving.filter((member) => !member.protected && !isClaimedForLifting(member));
  const protectedNow = [...serving.filter((member) => member.protected), ...(await protect(step, exposed))];
  const claims = new Map((await claimWanted(step, group, members)).map((one) => [one.instanceId, one]));
  await liftProtection(
    step,
    protectedNow.flatMap(({ id }) => claims.get(id) ?? []),
  );
  await takeBack(
    step,
    serving.filter((member) => isClaimedForLifting(member) && !claims.has(member.id)),
  );
}

/** Once central protection is switched off, the claims that it left get a lease. Otherwise they would never lapse. */
export async function endProtection(step: Step, members: readonly Member[]): Promise<void> {
  await underSameClaim(step, members.filter(isServing).filter(isClaimedForLifting), (record, claimId) =>
    withOrdinaryLease(record, claimId, step.services.random.id()),
  );
}
