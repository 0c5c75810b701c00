// Whether one instance may be claimed or cordoned. Pure.
import type { KeepReason } from '../core/reasons.ts';
import { LONG_LEASE_MS, LONGEST_PASS_OVER_MS, SECOND } from '../core/timing.ts';
import { type InstanceRecord, isHeld, isInService, labelsOf, type Reading } from '../fence/record.ts';
import { classify } from '../fence/state.ts';
import { isIgnored, liftsProtection } from '../fence/transitions.ts';
import { isOnOffer, type Place, type Request } from './request.ts';
import { judge, type Verdict } from './rules/rules.ts';
import type { PolicySettings } from './settings.ts';

export interface Candidate extends Place {
  readonly id: string;
  readonly record: InstanceRecord;
  readonly suggested: boolean;
  /** The capacity that it counts for. */
  readonly weight: number;
  /** From the `prefer` rules. */
  readonly scores: readonly number[];
}

export interface Assessment {
  /** Why it stays, if it does: one of our reasons, or a rule's name. */
  readonly reason: KeepReason | (string & {});
  readonly record?: InstanceRecord;
  /** `claim` is only for an idle instance. */
  readonly may?: 'claim' | 'cordon';
  readonly candidate?: Candidate;
  /** What went wrong in a rule. */
  readonly problem?: string;
}

/** Auto Scaling's retries after a timeout come within this, and its next round after it. */
export const SAME_ROUND_MS = 8 * SECOND;

/** Under central protection, Auto Scaling can take only what the reconciler has released, whatever it suggests. */
export const takesReleased = ({ cause, liftsProtection }: Request): boolean => cause === 'SCALE_IN' && !liftsProtection;

/** A probe whose replacement never came says nothing of the other causes, and the other way round. */
function isPassedOver({ claim, passedOver }: InstanceRecord, request: Request, now: number): boolean {
  const applies = (cause?: string): boolean => (cause === 'REBALANCE') === (request.cause === 'REBALANCE');
  if (claim) return isIgnored(claim) && applies(claim.cause);
  // The instance's own clock set the end, and may have been days fast.
  const leftMs = (passedOver?.until ?? now) - now;
  return leftMs > 0 && leftMs <= LONGEST_PASS_OVER_MS && applies(passedOver?.cause);
}

/** Why an instance that Auto Scaling has not suggested is out of bounds, if it is. */
function barToOutsider(record: InstanceRecord, request: Request, now: number): KeepReason | undefined {
  const { claim, cordon } = record;
  if (record.group !== request.group || !isInService(record)) return 'not-suggested';
  if (liftsProtection(claim) && takesReleased(request)) return undefined;
  // It was answered in an earlier round, so it has either been terminated or been refused.
  if (claim && claim.cause !== 'REBALANCE' && now - claim.firstAnsweredAt > SAME_ROUND_MS) return 'leaving';
  // Its place is on offer without it, so it is protected, or not outdated.
  if (isOnOffer(request, record)) return 'not-suggested';
  // A claim or cordon of this cause shows that it was suggested before.
  if ((claim ?? cordon)?.cause === request.cause) return undefined;
  const outdated = request.isOutdated?.(record.launchedAt);
  if (!outdated && (request.cause !== 'SCALE_IN' || isHeld(record))) return 'not-suggested';
  // It may be a replacement that has just been launched. Taking it would start that over.
  return now - record.launchedAt < LONG_LEASE_MS && !record.drain ? 'too-young' : undefined;
}

/** A type that the weights do not name counts as the heaviest, so that no more is claimed than was asked. */
function weightOf(instanceType: string, { weights }: PolicySettings): number {
  return Object.hasOwn(weights, instanceType) ? (weights[instanceType] ?? 1) : Math.max(1, ...Object.values(weights));
}

export function assess(
  id: string,
  reading: Reading,
  request: Request,
  settings: PolicySettings,
  now: number,
): Assessment {
  const standing = classify(reading, now);
  if (reading.kind !== 'found') return { reason: standing };
  const { record } = reading;
  const place = request.suggested.placeOf(id);
  const bar = place ? undefined : barToOutsider(record, request, now);
  if (bar) return { reason: bar, record };
  if (standing !== 'idle' && standing !== 'busy') return { reason: place ? standing : 'not-suggested', record };
  // A probe would renew its claim at every call, and the reconciler could never take it back.
  if (request.cause === 'REBALANCE' && liftsProtection(record.claim)) return { reason: 'leaving', record };
  if (isPassedOver(record, request, now)) return { reason: 'passed-over', record };

  const { zone, market } = place ?? record;
  const { instanceType, launchedAt, idleSince = now } = record;
  function ask(idleMs: number): Verdict {
    if (settings.keep.length + settings.prefer.length === 0) return { kind: 'allowed', scores: [] };
    const labels = Object.freeze(labelsOf(record));
    const instance = Object.freeze({
      id,
      zone,
      market,
      instanceType,
      ageMs: Math.max(0, now - launchedAt),
      idleMs,
      labels,
      launchedFrom: record.launchedFrom && Object.freeze({ ...record.launchedFrom }),
    });
    return judge(settings, instance, { cause: request.cause, group: request.group, now });
  }
  const weight = weightOf(instanceType, settings);
  const candidateWith = (scores: readonly number[]): Candidate => ({
    id,
    zone,
    market,
    record,
    suggested: Boolean(place),
    weight,
    scores,
  });

  const verdict = ask(standing === 'idle' ? Math.max(0, now - idleSince) : Number.POSITIVE_INFINITY);
  if (verdict.kind === 'allowed') {
    // Outside a scale-in, an unsuggested instance goes only as the end of a drain.
    const mayGo = place || request.cause === 'SCALE_IN' || record.claim || record.cordon;
    const may = standing === 'idle' && mayGo ? 'claim' : 'cordon';
    return {
      reason: standing === 'idle' ? 'not-needed' : 'busy',
      record,
      may,
      candidate: candidateWith(verdict.scores),
    };
  }
  const vetoed = { reason: verdict.rule, problem: verdict.problem, record };
  // A drained instance that only has to be idle for longer keeps its cordon, or it would never get there.
  const later = standing === 'idle' && record.cordon && !verdict.problem ? ask(Number.POSITIVE_INFINITY) : verdict;
  return later.kind === 'allowed' ? { ...vetoed, may: 'cordon', candidate: candidateWith(later.scores) } : vetoed;
}
