// Which instances to cordon. Pure.
import { MINUTE, SECOND } from '../../core/timing.ts';
import type { Candidate } from '../assess.ts';
import { byPreference, fillQuotas, isWithin, type Pick, remainingQuotas, type SearchScope } from '../decide.ts';
import { type Quota, samePlace } from '../request.ts';
import type { Wait } from './forecast.ts';

export interface CordonPlan {
  readonly candidates: readonly Candidate[];
  readonly quotas: readonly Quota[];
  readonly reaches: readonly SearchScope[];
  readonly most: number;
  waitOf(candidate: Candidate): Wait;
}

/** What it costs to leave the zones uneven: rebalancing pays for two instances in place of one for a while. */
const OTHER_ZONE_MS = 3 * MINUTE;
/** An instance that loses its cordon fills up again, so it loses it only to one that is clearly sooner. */
const SOONER_SHARE = 0.75;
const SOONER_BY_MS = 20 * SECOND;

/** Cordons stay where they are, the rest go to whatever will be free soonest, and then any clear gain is taken. */
export function planCordons({ candidates, quotas, reaches, most, waitOf }: CordonPlan): Candidate[] {
  const freeInMs = (candidate: Candidate): number => waitOf(candidate).expectedMs;
  const ordered = candidates.toSorted((a, b) => freeInMs(a) - freeInMs(b) || byPreference(a, b));
  const standing = ordered.filter(({ record }) => record.cordon);
  const fresh = ordered.filter(({ record }) => !record.cordon);
  const kept = fillQuotas(standing, quotas, reaches, most);
  const picks = [...kept, ...fillQuotas(fresh, remainingQuotas(quotas, kept), reaches, most - kept.length)];

  function costOf(candidate: Candidate, quota: Quota): number {
    if (candidate.record.cordon) return SOONER_SHARE * freeInMs(candidate) - SOONER_BY_MS;
    return freeInMs(candidate) + (samePlace(candidate, quota) ? 0 : OTHER_ZONE_MS);
  }
  const quotaOf = (pick: Pick): Quota => quotas[pick.quota] as Quota;
  const picked = new Set(picks.map(({ candidate }) => candidate));
  const others = ordered.filter((candidate) => !picked.has(candidate));
  // Within each of these the cost follows the order, so only their heads can be the best.
  const queues = [
    ...Map.groupBy(others.toReversed(), ({ zone, market, weight, suggested, record }) =>
      [zone, market, weight, suggested, !record.cordon].join(),
    ).values(),
  ];

  picks.sort((a, b) => costOf(b.candidate, quotaOf(b)) - costOf(a.candidate, quotaOf(a)));
  return picks.map((pick) => {
    const quota = quotaOf(pick);
    // A move to younger jobs, which may turn out long, would start the wait of one job length anew.
    const latestMs = pick.candidate.record.cordon ? waitOf(pick.candidate).cautiousMs : Number.POSITIVE_INFINITY;
    const fits = (head: Candidate): boolean =>
      waitOf(head).cautiousMs <= latestMs &&
      head.weight === pick.candidate.weight &&
      head.market === pick.candidate.market &&
      reaches.some((reach) => isWithin(reach, quota, head));
    const heads = queues.flatMap((queue) => queue.at(-1) ?? []).filter(fits);
    const best = heads.reduce((a, b) => (costOf(b, quota) < costOf(a, quota) ? b : a), pick.candidate);
    queues.find((queue) => queue.at(-1) === best)?.pop();
    return best;
  });
}
