// Every change to a record's holds and claim. Each is pure, keeps the fields that it does not know, and is stored by one
// swap. Together they keep the fence: a record never has both a hold and a claim. Other changes are in annotations.ts.
import type { Cause, OwnCause } from '../core/names.ts';
import {
  ENDLESS_LEASE_MS,
  LONG_LEASE_MS,
  LONGEST_PASS_OVER_MS,
  RECORD_TTL_MS,
  SECOND,
  SHORT_LEASE_MS,
} from '../core/timing.ts';
import { cordonToStore, withoutOnTerminate } from './annotations.ts';
import { indexAttributes } from './index-keys.ts';
import { type Claim, type Hold, type Identity, type InstanceRecord, isHeld, RECORD_VERSION } from './record.ts';

/** Says that a worker is alive, and makes the record if there is none. */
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

/** A record for an instance that has none, so that it can be claimed. A worker that starts late then finds the claim. */
export function placeholderRecord(
  { arn, group, zone }: Pick<Identity, 'arn' | 'group' | 'zone'>,
  now: number,
): InstanceRecord {
  const identity = { arn, group, zone, market: 'on-demand', instanceType: 'unknown', launchedAt: 0 } as const;
  // It is silent on every clock. A policy whose clock is behind the writer's could otherwise take the instance for idle.
  return { ...heartbeat(undefined, identity, now, 0), silentAt: 0 };
}

/** Whether no worker has written this record yet. The type alone does not show it, since metadata can leave that out too. */
export const isPlaceholder = ({ instanceType, launchedAt }: InstanceRecord): boolean =>
  instanceType === 'unknown' && launchedAt === 0;

/** Rule 2: adds or updates a hold. A claimed record comes back as it is. */
export function withHold(record: InstanceRecord, holdId: string, hold: Hold): InstanceRecord {
  if (record.claim) return record;
  return { ...record, holds: { ...record.holds, [holdId]: { ...record.holds[holdId], ...hold } } };
}

/** Lets the record's heartbeat count for the holds that are known to be alive. */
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

/** Rule 4: only the hold's owner may call this, or a worker that has proof that the hold's work has ended. */
export function withoutHold(record: InstanceRecord, holdId: string): InstanceRecord {
  const { [holdId]: _removed, ...holds } = record.holds;
  return { ...record, holds };
}

/**
 * Rule 4: erases every hold of an instance that EC2 reports as stopped or terminated. EC2's word says nothing about a
 * later revision, which a restarted instance may have written, so such a record comes back as it is.
 * @param revision the revision that was read before EC2 was asked
 */
export function withoutHoldsOfStopped(record: InstanceRecord, revision: string): InstanceRecord {
  return record.revision === revision ? withoutHoldsByForce(record) : record;
}

/** Rule 4's one exception, `replace --force`: erases every hold on the operator's word. Running jobs will be killed. */
export function withoutHoldsByForce(record: InstanceRecord): InstanceRecord {
  return { ...withoutOnTerminate(record), holds: {} };
}

export interface ClaimTerms {
  readonly cause: Cause | OwnCause;
  readonly leaseMs: number;
  /** Auto Scaling did not suggest this instance. */
  readonly unsuggested?: boolean;
}

/** Rules 1 and 5: makes the claim, or renews it. It declines for a record with a hold. */
export function withClaim(
  record: InstanceRecord,
  answer: ClaimTerms & { readonly id: string },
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

/** Whether every answer under the claim had a cause that Auto Scaling acts on within the short lease. */
export const hadOnlyShortLeases = ({ cause, wasLong }: Claim): boolean =>
  !wasLong && (cause === 'SCALE_IN' || cause === 'TERMINATION_HOOK');

/** Whether the claim was made to lift scale-in protection. Such a claim never lapses, and only the reconciler ends it. */
export const liftsProtection = (claim: Claim | undefined): boolean => (claim?.leaseMs ?? 0) >= ENDLESS_LEASE_MS;

/** Whether Auto Scaling has been answered with this instance for two minutes and has not taken it. It may be protected. */
export function isIgnored(claim: Claim): boolean {
  return !liftsProtection(claim) && claim.answeredAt - claim.firstAnsweredAt >= SHORT_LEASE_MS;
}

/**
 * Rule 5: removes the claim with this id, once a whole lease has passed. A claim that has been renewed since has another
 * id, and stays. If Auto Scaling would not take the instance, the policy is told to pass it over, for longer each time.
 */
export function withoutClaim(record: InstanceRecord, claimId: string, now: number): InstanceRecord {
  const { claim, ...unclaimed } = record;
  if (claim?.id !== claimId) return record;
  if (!isIgnored(claim) && !claim.unsuggested) return unclaimed;
  const times = (record.passedOver?.times ?? 0) + 1;
  const until = now + Math.min(LONGEST_PASS_OVER_MS, claim.leaseMs * 2 ** times);
  return { ...unclaimed, passedOver: { ...record.passedOver, times, until, cause: claim.cause } };
}

/**
 * Rule 5: gives an ordinary lease to a claim that lifted protection. This is the only change that shortens a lease. It is
 * for when central protection has been switched off, since no reconciler would then end the claim. The new id makes the
 * instance count the whole lease from now.
 */
export function withOrdinaryLease(record: InstanceRecord, claimId: string, newId: string): InstanceRecord {
  const { claim } = record;
  if (claim?.id !== claimId || !liftsProtection(claim)) return record;
  return { ...record, claim: { ...claim, id: newId, leaseMs: LONG_LEASE_MS } };
}

/** The last step before every swap. It sets a new revision, and the fields that follow from the others. */
export function seal(changed: InstanceRecord, revision: string, now: number): InstanceRecord {
  const record = { ...changed, cordon: cordonToStore(changed) };
  const held = isHeld(record);
  // Rule 4: expiry must not erase a hold. Nor may it erase the only sign that a roll-out put the instance on standby.
  const mustLast = held || record.retiredAt !== undefined;
  return {
    ...record,
    ...indexAttributes(record, now),
    revision,
    idleSince: held ? undefined : (record.idleSince ?? now),
    // The time never moves back, so a slow clock cannot expire a claim.
    expiresAt: mustLast ? undefined : Math.max(record.expiresAt ?? 0, Math.ceil((now + RECORD_TTL_MS) / SECOND)),
  };
}
