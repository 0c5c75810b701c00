// Decides whether one instance may be claimed or cordoned. Everything here is pure.

import { LONG_LEASE_MS, LONGEST_PASS_OVER_MS, SECOND } from '../core/timing.ts';
import { type InstanceRecord, isHeld, isInService, type Reading } from '../fence/record.ts';
import { classify } from '../fence/state.ts';
import { isIgnored, liftsProtection } from '../fence/transitions.ts';
import { BY_CAUSE } from './causes.ts';
import type { Call } from './context.ts';
import type { KeepReason } from './reasons.ts';
import { isFullyListed, type Place, type Request } from './request.ts';
import { askRules } from './rules/ask.ts';
import type { RuleVerdict } from './rules/rules.ts';
import type { PolicySettings } from './settings.ts';

/** An instance that may be claimed or cordoned. */
export interface Candidate extends Place {
  readonly id: string;
  readonly record: InstanceRecord;
  readonly suggested: boolean;
  /** The capacity that it counts for. */
  readonly weight: number;
  /** Its score by each `prefer` rule. */
  readonly scores: readonly number[];
}

export interface Assessment {
  /** Why the instance stays, if it does. It is one of our reasons, or the name of a user's rule. */
  readonly reason: KeepReason | (string & {});
  readonly record?: InstanceRecord;
  /** What may be done to it. Only an idle instance may be claimed, and that one may be cordoned too. */
  readonly may?: 'claim' | 'cordon';
  readonly candidate?: Candidate;
  /** What went wrong in a user's rule. */
  readonly problem?: string;
}

/** Auto Scaling retries a call that timed out within this time. A later call belongs to its next round. */
export const SAME_ROUND_MS = 8 * SECOND;

/**
 * Whether this call answers with instances whose protection the reconciler has lifted, even unsuggested ones. Under
 * central protection, they are the only ones that Auto Scaling can take.
 */
export const takesUnprotected = (request: Request): boolean =>
  BY_CAUSE[request.cause].shrinks && !request.liftsProtection;

/**
 * Whether Auto Scaling has recently failed to take this instance. Backoff from REBALANCE applies only to REBALANCE, and
 * other backoff only to other causes.
 */
function isPassedOver({ claim, passedOver }: InstanceRecord, request: Request, now: number): boolean {
  const applies = (cause?: string): boolean => (cause === 'REBALANCE') === BY_CAUSE[request.cause].onlyLaunches;
  if (claim) return isIgnored(claim) && applies(claim.cause);
  // The instance's own clock set the end of the backoff, and may have been days fast.
  const leftMs = (passedOver?.until ?? now) - now;
  return leftMs > 0 && leftMs <= LONGEST_PASS_OVER_MS && applies(passedOver?.cause);
}

/** Why an instance that Auto Scaling has not suggested must stay, if it must. */
function whyUnsuggestedStays(
  record: InstanceRecord,
  { request, isOutdated }: Call,
  now: number,
): KeepReason | undefined {
  const { claim, cordon } = record;
  if (record.group !== request.group || !isInService(record)) return 'not-suggested';
  if (liftsProtection(claim) && takesUnprotected(request)) return undefined;
  // It was answered in an earlier round, so it has either been terminated or been refused.
  if (claim && claim.cause !== 'REBALANCE' && now - claim.firstAnsweredAt > SAME_ROUND_MS) return 'leaving';
  // Auto Scaling has listed its place in full and left it out, so it is protected, or is not outdated.
  if (isFullyListed(request, record)) return 'not-suggested';
  // A claim or cordon of this cause shows that it was suggested before.
  if ((claim ?? cordon)?.cause === request.cause) return undefined;
  const outdated = isOutdated?.(record.launchedAt);
  if (!outdated && (!BY_CAUSE[request.cause].shrinks || isHeld(record))) return 'not-suggested';
  // A young instance may be one that rebalancing has just launched. Taking it would start the rebalancing over.
  return now - record.launchedAt < LONG_LEASE_MS && !record.drain ? 'too-young' : undefined;
}

/** A type that the weights do not name counts as the heaviest, so that no more is claimed than was asked. */
export function instanceWeight(instanceType: string, { weights }: PolicySettings): number {
  return Object.hasOwn(weights, instanceType) ? (weights[instanceType] ?? 1) : Math.max(1, ...Object.values(weights));
}

export function assess(id: string, reading: Reading, call: Call, now: number): Assessment {
  const { request, settings, behaviour } = call;
  const state = classify(reading, now);
  if (reading.kind !== 'found') return { reason: state };
  const { record } = reading;
  const place = request.suggested.get(id);
  const stays = place ? undefined : whyUnsuggestedStays(record, call, now);
  if (stays) return { reason: stays, record };
  if (state !== 'idle' && state !== 'busy') return { reason: place ? state : 'not-suggested', record };
  // REBALANCE would renew this claim at every call, and the reconciler could never put the protection back.
  if (behaviour.onlyLaunches && liftsProtection(record.claim)) return { reason: 'leaving', record };
  if (isPassedOver(record, request, now)) return { reason: 'passed-over', record };

  const { zone, market } = place ?? record;
  const { instanceType, idleSince = now } = record;
  const context = { cause: request.cause, group: request.group, now };
  const verdictAfter = (idleMs: number): RuleVerdict => askRules(settings, record, idleMs, context, place);
  const weight = instanceWeight(instanceType, settings);
  const candidateWith = (scores: readonly number[]): Candidate => ({
    id,
    zone,
    market,
    record,
    suggested: Boolean(place),
    weight,
    scores,
  });

  const verdict = verdictAfter(state === 'idle' ? Math.max(0, now - idleSince) : Number.POSITIVE_INFINITY);
  if (verdict.kind === 'allowed') {
    // Outside a scale-in, an unsuggested instance is cordoned first, and may be claimed only by a later call.
    const mayGo = place || behaviour.shrinks || record.claim || record.cordon;
    const may = state === 'idle' && mayGo ? 'claim' : 'cordon';
    return {
      reason: state === 'idle' ? 'not-needed' : 'busy',
      record,
      may,
      candidate: candidateWith(verdict.scores),
    };
  }
  const vetoed = { reason: verdict.rule, problem: verdict.problem, record };
  // A cordoned instance that a rule only wants idle for longer keeps its cordon, or it would take a job and never go.
  const later =
    state === 'idle' && record.cordon && !verdict.problem ? verdictAfter(Number.POSITIVE_INFINITY) : verdict;
  return later.kind === 'allowed' ? { ...vetoed, may: 'cordon', candidate: candidateWith(later.scores) } : vetoed;
}
