// Central scale-in protection: an instance is unprotected only under a claim that the instance cannot let lapse.
import { messageOf, ServiceError } from '../core/errors.ts';
import { type Group, PROTECTION_BATCH } from '../core/group.ts';
import { LONG_LEASE_MS, SECOND, SHORT_LEASE_MS } from '../core/timing.ts';
import type { InstanceRecord } from '../fence/record.ts';
import { hadOnlyShortLeases, liftsProtection, withoutClaim, withoutCordon } from '../fence/transitions.ts';
import { demandOf } from '../fleet/demand.ts';
import { isServing, type Member } from '../fleet/members.ts';
import { callPolicy } from '../policy/call.ts';
import { oldestLaunchTemplate } from '../policy/rules/built-in.ts';
import { batchesOf, type Step, WRITES_AT_ONCE } from './step.ts';

const CHOOSING_MS = 20 * SECOND;

const isReleased = ({ record }: Member): boolean => liftsProtection(record?.claim);

/** Returns those for which it is confirmed. A refused batch is halved until the bad id stands alone. */
async function setProtection(step: Step, members: readonly Member[], protect: boolean): Promise<Member[]> {
  const { autoScaling, log } = step.services;
  const done: Member[] = [];
  async function send(batch: readonly Member[]): Promise<void> {
    const ids = batch.map(({ id }) => id);
    try {
      await step.call(() => autoScaling.setProtection(step.settings.group, ids, protect));
      done.push(...batch);
    } catch (error) {
      if (!(error instanceof ServiceError) || error.fault !== 'invalid') throw error;
      if (batch.length > 1) for (const half of batchesOf(batch, Math.ceil(batch.length / 2))) await send(half);
      else log({ level: 'warn', event: 'protection-refused', message: messageOf(error), instanceId: ids[0] });
    }
  }
  await step.each(batchesOf(members, PROTECTION_BATCH), 1, send);
  const message = `${protect ? 'Protected' : 'Lifted the protection of'} instances: ${done.length}.`;
  if (done.length > 0)
    log({ level: 'info', event: protect ? 'protected' : 'unprotected', message, count: done.length });
  return done;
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
    if (await step.write(member.record, (record) => (record.claim?.id === id ? change(record, id) : undefined)))
      done.push(member);
  });
  return done;
}

/** The instances whose claim is confirmed in this pass. Where they are too few, busy ones are cordoned. */
async function choose(step: Step, group: Group, members: readonly Member[]): Promise<ReadonlySet<string>> {
  const { services, settings } = step;
  const refreshStartedAt = await step.call(() => services.autoScaling.refreshStartedAt(group.name));
  const request = demandOf(group, members, { now: step.now, refreshStartedAt });
  if (!request) {
    await step.each(members, WRITES_AT_ONCE, async ({ record: read }) => {
      const cordon = read?.cordon;
      if (read && cordon?.cause === 'PROTECTION') await step.write(read, (record) => withoutCordon(record, cordon.id));
    });
    return new Set();
  }
  const weights = Object.fromEntries(
    members.flatMap(({ record, weight }) => (record ? [[record.instanceType, weight]] : [])),
  );
  // A refresh that skips matching instances never takes one of the newest version.
  const prefer = [...(request.cause === 'INSTANCE_REFRESH' ? [oldestLaunchTemplate()] : []), ...settings.policy.prefer];
  const { chosen, fault } = await callPolicy(request, { ...settings.policy, weights, prefer }, services, CHOOSING_MS);
  if (fault && fault.reason !== 'deadline') step.fail(fault.detail);
  return new Set(chosen.keys());
}

/** Rule 5: protection goes back first, and the claim is removed a lease later. */
async function takeBack(step: Step, members: readonly Member[]): Promise<void> {
  const isMarked = ({ record }: Member): boolean => record?.reprotected?.claimId === record?.claim?.id;
  function isDue({ record }: Pick<Member, 'record'>): boolean {
    const brief = record?.claim && hadOnlyShortLeases(record.claim);
    return step.now - (record?.reprotected?.at ?? step.now) >= (brief ? SHORT_LEASE_MS : LONG_LEASE_MS);
  }
  const marked = members.filter(isMarked);
  // A late call has lifted it again. The old count must be gone before the instance looks protected once more.
  const undone = marked.filter((member) => !member.protected);
  const restarted = await underSameClaim(step, undone, (record) => ({ ...record, reprotected: undefined }));
  // Also where it looks protected: the group was described before the claim was read.
  const confirmed = await setProtection(step, [...members.filter((one) => !isMarked(one)), ...restarted], true);
  await underSameClaim(step, confirmed, (record, claimId) => ({ ...record, reprotected: { claimId, at: step.now } }));

  const due = marked.filter((member) => member.protected && isDue(member));
  if (due.length === 0) return;
  // A slow pass described the group before the lease ended, and a late call may have landed since.
  const latest = await step.call(() => step.services.autoScaling.describe(step.settings.group));
  const kept = new Set(latest?.instances.filter((one) => isServing(one) && one.protected).map(({ id }) => id));
  const safe = due.filter(({ id }) => kept.has(id));
  await underSameClaim(step, safe, (record, claimId) =>
    isDue({ record }) ? { ...withoutClaim(record, claimId, step.now), reprotected: undefined } : record,
  );
}

export async function reconcileProtection(step: Step, group: Group, members: readonly Member[]): Promise<void> {
  const serving = members.filter(isServing);
  const exposed = serving.filter((member) => !member.protected && !isReleased(member));
  const covered = new Set(await setProtection(step, exposed, true));
  const chosen = await choose(step, group, members);
  // Rule 1: protection is lifted here and nowhere else.
  const leaving = serving.filter(({ id }) => chosen.has(id));
  await setProtection(
    step,
    leaving.filter((member) => member.protected || covered.has(member)),
    false,
  );
  await takeBack(
    step,
    serving.filter((member) => isReleased(member) && !chosen.has(member.id)),
  );
}

/** Once central protection is switched off, the claims that it left get a lease, or they would idle for good. */
export async function endProtection(step: Step, members: readonly Member[]): Promise<void> {
  await underSameClaim(step, members.filter(isServing).filter(isReleased), (record) => ({
    ...record,
    claim: record.claim && { ...record.claim, id: step.services.random.id(), leaseMs: LONG_LEASE_MS },
  }));
}
