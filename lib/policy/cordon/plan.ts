// Chooses the instances to cordon. Everything here is pure.
import { MINUTE, SECOND } from '../../core/timing.ts';
import type { Candidate } from '../assess.ts';
import { byPreference, type Choice, fillQuotas, isInScope, remainingQuotas, type SearchScope } from '../decide.ts';
import { type Quota, samePlace } from '../request.ts';
import type { Wait } from './forecast.ts';

export interface CordonPlan {
  readonly candidates: readonly Candidate[];
  readonly quotas: readonly Quota[];
  readonly scopes: readonly SearchScope[];
  readonly most: number;
  waitFor(candidate: Candidate): Wait;
}

/** An instance in another zone counts as this much later, since rebalancing will run two instances in place of one. */
const OTHER_ZONE_MS = 3 * MINUTE;
/** An instance that loses its cordon takes jobs again, so a cordon moves only to one that will be free clearly sooner. */
const SOONER_SHARE = 0.75;
const SOONER_BY_MS = 20 * SECOND;

/**
 * Keeps the cordons that exist, and puts new ones on the instances that will be free soonest. Each then moves to another
 * instance if that is clearly a better choice.
 */
export function planCordons({ candidates, quotas, scopes, most, waitFor }: CordonPlan): Candidate[] {
  const freeInMs = (candidate: Candidate): number => waitFor(candidate).expectedMs;
  const ordered = candidates.toSorted((a, b) => freeInMs(a) - freeInMs(b) || byPreference(a, b));
  const cordoned = ordered.filter(({ record }) => record.cordon);
  const fresh = ordered.filter(({ record }) => !record.cordon);
  const kept = fillQuotas(cordoned, quotas, scopes, most);
  const choices = [...kept, ...fillQuotas(fresh, remainingQuotas(quotas, kept), scopes, most - kept.length)];

  function cost(candidate: Candidate, quota: Quota): number {
    if (candidate.record.cordon) return SOONER_SHARE * freeInMs(candidate) - SOONER_BY_MS;
    return freeInMs(candidate) + (samePlace(candidate, quota) ? 0 : OTHER_ZONE_MS);
  }
  const quotaFor = (choice: Choice): Quota => quotas[choice.quota] as Quota;
  const chosen = new Set(choices.map(({ candidate }) => candidate));
  const others = ordered.filter((candidate) => !chosen.has(candidate));
  // Each queue holds like instances with the soonest at its end, so only that one can be the best of its queue.
  const queues = [
    ...Map.groupBy(others.toReversed(), ({ zone, market, weight, suggested, record }) =>
      [zone, market, weight, suggested, !record.cordon].join(),
    ).values(),
  ];

  choices.sort((a, b) => cost(b.candidate, quotaFor(b)) - cost(a.candidate, quotaFor(a)));
  return choices.map((choice) => {
    const quota = quotaFor(choice);
    // Younger jobs may turn out long. A cordon never moves to an instance that could be free later than its own.
    const latestMs = choice.candidate.record.cordon ? waitFor(choice.candidate).cautiousMs : Number.POSITIVE_INFINITY;
    const fits = (head: Candidate): boolean =>
      waitFor(head).cautiousMs <= latestMs &&
      head.weight === choice.candidate.weight &&
      head.market === choice.candidate.market &&
      scopes.some((scope) => isInScope(scope, quota, head));
    const heads = queues.flatMap((queue) => queue.at(-1) ?? []).filter(fits);
    const best = heads.reduce((a, b) => (cost(b, quota) < cost(a, quota) ? b : a), choice.candidate);
    queues.find((queue) => queue.at(-1) === best)?.pop();
    return best;
  });
}
