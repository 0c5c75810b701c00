// Every change to a record. Each is pure, keeps the fields that it does not know, and is stored by one swap.

import { type Cause, DRAIN_CAUSE, type OwnCause } from '../core/names.ts';
import { ENDLESS_LEASE_MS, LONGEST_PASS_OVER_MS, RECORD_TTL_MS, SECOND, SHORT_LEASE_MS } from '../core/timing.ts';
import { listingOf } from './index-keys.ts';
import {
  type Claim,
  type Cordon,
  type Hold,
  type Identity,
  type InstanceRecord,
  isHeld,
  type Labels,
  RECORD_VERSION,
} from './record.ts';

export function heartbeat(
  record: InstanceRecord | undefined,
  identity: Identity,
  now: number,
  silenceMs: number,
): InstanceRecord {
  return {
    ...(record ?? { version: RECORD_VERSION, revision: '', holds: {} }),
    ...identity,
    heartbeatAt: now,
    silentAt: now + silenceMs,
  };
}

/** Stands in for an instance that has no record, so that it can be claimed. A worker that starts late finds the claim. */
export function placeholderRecord(
  { arn, group, zone }: Pick<Identity, 'arn' | 'group' | 'zone'>,
  now: number,
): InstanceRecord {
  const identity = { arn, group, zone, market: 'on-demand', instanceType: 'unknown', launchedAt: 0 } as const;
  // Silent on every clock: a policy whose own is behind the writer's would otherwise take the instance for idle.
  return { ...heartbeat(undefined, identity, now, 0), silentAt: 0 };
}

export const isPlaceholder = ({ instanceType }: InstanceRecord): boolean => instanceType === 'unknown';

/** Sets or removes one worker's entry, and drops those of workers that have fallen silent. Follows a `heartbeat`. */
function byWorker<Entry extends { readonly silentAt: number }>(
  { heartbeatAt }: InstanceRecord,
  entries: Readonly<Record<string, Entry>> | undefined,
  workerId: string,
  own: Entry | undefined,
): Record<string, Entry> | undefined {
  if (!entries && !own) return undefined;
  const others = Object.entries(entries ?? {}).filter(
    ([id, { silentAt }]) => id !== workerId && silentAt > heartbeatAt,
  );
  return own || others.length > 0 ? { ...Object.fromEntries(others), ...(own && { [workerId]: own }) } : undefined;
}

export function withLabels(record: InstanceRecord, workerId: string, values: Labels): InstanceRecord {
  const own = Object.keys(values).length > 0 ? { values, silentAt: record.silentAt } : undefined;
  return { ...record, labels: byWorker(record, record.labels, workerId, own) };
}

export function withFarewell(
  record: InstanceRecord,
  workerId: string,
  due: boolean,
  stalls: readonly string[] = [],
): InstanceRecord {
  const own = due ? { silentAt: record.silentAt, ...(stalls.length > 0 && { stalls }) } : undefined;
  return { ...record, farewells: byWorker(record, record.farewells, workerId, own) };
}

/** @param since when the worker began to fail its jobs from `source`, or nothing if it is not failing. */
export function withFailing(
  record: InstanceRecord,
  workerId: string,
  source: string,
  since: number | undefined,
): InstanceRecord {
  const own = since === undefined ? undefined : { since, source, silentAt: record.silentAt };
  return { ...record, failing: byWorker(record, record.failing, workerId, own) };
}

/** Rule 2. A claimed record comes back as it is. */
export function withHold(record: InstanceRecord, holdId: string, hold: Hold): InstanceRecord {
  if (record.claim) return record;
  return { ...record, holds: { ...record.holds, [holdId]: { ...record.holds[holdId], ...hold } } };
}

/** Lets a heartbeat count for the holds that are known to be alive. */
export function withHoldsRenewed(
  record: InstanceRecord,
  isAlive: (holdId: string, hold: Hold) => boolean,
): InstanceRecord {
  const { silentAt } = record;
  const holds = Object.entries(record.holds).map(([id, hold]) => [
    id,
    isAlive(id, hold) ? { ...hold, silentAt } : hold,
  ]);
  return { ...record, holds: Object.fromEntries(holds) };
}

/** Rule 4: only for the hold's owner, or with proof that it is gone. */
export function withoutHold(record: InstanceRecord, holdId: string): InstanceRecord {
  const { [holdId]: _removed, ...holds } = record.holds;
  return { ...record, holds };
}

/** Rules 1 and 5: makes the claim, or renews it. A held record cannot be claimed. */
export function withClaim(
  record: InstanceRecord,
  answer: {
    readonly id: string;
    readonly cause: Cause | OwnCause;
    readonly leaseMs: number;
    readonly unsuggested?: boolean;
  },
  now: number,
): InstanceRecord | undefined {
  if (isHeld(record)) return undefined;
  const claim = {
    ...record.claim,
    unsuggested: undefined,
    ...answer,
    leaseMs: Math.max(answer.leaseMs, record.claim?.leaseMs ?? 0),
    firstAnsweredAt: record.claim?.cause === answer.cause ? record.claim.firstAnsweredAt : now,
    answeredAt: now,
    ...(record.claim && !hadOnlyShortLeases(record.claim) && { wasLong: true }),
  };
  return { ...record, claim, cordon: undefined };
}

/** Every answer under the claim had a cause that Auto Scaling acts on within the short lease. */
export const hadOnlyShortLeases = ({ cause, wasLong }: Claim): boolean =>
  !wasLong && (cause === 'SCALE_IN' || cause === 'TERMINATION_HOOK');

/** The claim was made to lift protection. Only the reconciler ends it. */
export const liftsProtection = (claim: Claim | undefined): boolean => (claim?.leaseMs ?? 0) >= ENDLESS_LEASE_MS;

/** Auto Scaling has asked on for two minutes without taking the instance. It may be protected. */
export function isIgnored(claim: Claim): boolean {
  return !liftsProtection(claim) && claim.answeredAt - claim.firstAnsweredAt >= SHORT_LEASE_MS;
}

/** Rule 5: removes the claim that the instance has watched for a whole lease, and no later one. */
export function withoutClaim(record: InstanceRecord, claimId: string, now: number): InstanceRecord {
  const { claim, ...unclaimed } = record;
  if (claim?.id !== claimId) return record;
  if (!isIgnored(claim) && !claim.unsuggested) return unclaimed;
  const times = (record.passedOver?.times ?? 0) + 1;
  const until = now + Math.min(LONGEST_PASS_OVER_MS, claim.leaseMs * 2 ** times);
  return { ...unclaimed, passedOver: { ...record.passedOver, times, until, cause: claim.cause } };
}

/** Makes or renews a cordon. A claimed instance takes no jobs anyway. */
export function withCordon(record: InstanceRecord, cordon: Cordon): InstanceRecord | undefined {
  return record.claim ? undefined : { ...record, cordon };
}

/** Withdraws this cordon or lets it lapse, and no later one. */
export function withoutCordon(record: InstanceRecord, cordonId: string): InstanceRecord {
  return record.cordon?.id === cordonId ? { ...record, cordon: undefined } : record;
}

/** A drain shows as a cordon that never lapses. It is back in the very write that ends a claim or another cordon. */
function cordonOf({ claim, cordon, drain }: InstanceRecord): Cordon | undefined {
  if (cordon && cordon.cause !== DRAIN_CAUSE) return cordon;
  if (claim || !drain) return undefined;
  return {
    ...cordon,
    id: `drain-${drain.since}`,
    cause: DRAIN_CAUSE,
    leaseMs: ENDLESS_LEASE_MS,
    renewedAt: drain.since,
  };
}

/** The last step before every swap: a new revision, and the fields that follow from the others. */
export function seal(changed: InstanceRecord, revision: string, now: number): InstanceRecord {
  const record = { ...changed, cordon: cordonOf(changed) };
  const held = isHeld(record);
  return {
    ...record,
    ...listingOf(record, now),
    revision,
    idleSince: held ? undefined : (record.idleSince ?? now),
    // Rule 4: expiry must not erase a hold. It never moves back, so a slow clock cannot expire a claim either.
    expiresAt: held ? undefined : Math.max(record.expiresAt ?? 0, Math.ceil((now + RECORD_TTL_MS) / SECOND)),
  };
}
