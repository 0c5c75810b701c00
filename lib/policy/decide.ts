import type { ChoiceReason } from '../core/reasons.ts';
import type { Candidate } from './assess.ts';
import { isReplacement, type Place, type Quota, type Request, samePlace, totalWanted } from './request.ts';

/** How far from a quota's own place the policy looks. */
export interface SearchScope {
  readonly reason: ChoiceReason;
  /** Whether it is about suggested instances, or about the others. */
  readonly suggested: boolean;
  covers(quota: Place, place: Place): boolean;
}

export interface Pick {
  readonly candidate: Candidate;
  /** The position of the quota that it counts against. */
  readonly quota: number;
  readonly reach: SearchScope;
}

const sameMarket = (quota: Place, place: Place): boolean => quota.market === place.market;

/** Quotas are advice, so each reach is tried when the narrower ones have no more to give. */
export const REACHES: readonly SearchScope[] = [
  { reason: 'idle', suggested: true, covers: samePlace },
  { reason: 'idle-in-other-zone', suggested: true, covers: sameMarket },
  { reason: 'idle-in-other-market', suggested: true, covers: () => true },
  { reason: 'idle-unsuggested', suggested: false, covers: sameMarket },
];

export const ANYWHERE: readonly SearchScope[] = [true, false].map((suggested) => ({
  reason: 'idle',
  suggested,
  covers: () => true,
}));

export function reachesFor(
  { strictZones }: { readonly strictZones: boolean },
  request: Request,
): readonly SearchScope[] {
  if (strictZones) return REACHES.slice(0, 1);
  // What is replaced is launched anew, so the mix of purchase options is not at stake.
  return isReplacement(request)
    ? REACHES.map((reach) => (reach.suggested ? reach : { ...reach, covers: () => true }))
    : REACHES;
}

export const isWithin = (reach: SearchScope, quota: Place, candidate: Candidate): boolean =>
  reach.suggested === candidate.suggested && reach.covers(quota, candidate);

/** The user's rules, then longest idle. A total order, so that calls which overlap pick the same instances. */
export function byPreference(a: Candidate, b: Candidate): number {
  const rule = a.scores.findIndex((score, index) => score !== b.scores[index]);
  if (rule >= 0) return (a.scores[rule] ?? 0) < (b.scores[rule] ?? 0) ? -1 : 1;
  return (a.record.idleSince ?? 0) - (b.record.idleSince ?? 0) || (a.id < b.id ? -1 : 1);
}

/** What has been taken out of work already goes first. */
const commitment = ({ record }: Candidate): number => (record.claim ? 2 : Number(Boolean(record.cordon)));

/** The heaviest instance that may count against `quota`. Beyond its own place, it can draw on the other zones' quotas. */
export function roomAt(quotas: readonly Quota[], quota: Quota, reach: SearchScope): number {
  return reach.covers === samePlace ? quota.wanted : totalWanted(quotas.filter((other) => sameMarket(quota, other)));
}

function charge(open: (Place & { wanted: number })[], { quota, candidate }: Pick): void {
  const own = open[quota] as (typeof open)[number];
  let owed = candidate.weight;
  for (const payer of [own, ...open.filter((other) => sameMarket(own, other))]) {
    const paid = Math.min(owed, payer.wanted);
    payer.wanted -= paid;
    owed -= paid;
  }
}

/** Fills the quotas with up to `most` candidates, in their order, and never with more than they ask for. */
export function fillQuotas(
  ordered: readonly Candidate[],
  quotas: readonly Quota[],
  reaches: readonly SearchScope[],
  most: number,
): Pick[] {
  const left = new Set(ordered);
  const open = quotas.map((quota) => ({ ...quota }));
  const picks: Pick[] = [];
  for (const reach of reaches) {
    for (const [position, quota] of open.entries()) {
      for (const candidate of left) {
        if (quota.wanted <= 0 || picks.length >= most) break;
        if (!isWithin(reach, quota, candidate) || candidate.weight > roomAt(open, quota, reach)) continue;
        const pick = { candidate, quota: position, reach };
        picks.push(pick);
        left.delete(candidate);
        charge(open, pick);
      }
    }
  }
  return picks;
}

export function remainingQuotas(quotas: readonly Quota[], picks: Iterable<Pick>): Quota[] {
  const open = quotas.map((quota) => ({ ...quota }));
  for (const pick of picks) charge(open, pick);
  return open;
}

/** Which idle instances to claim. */
export function decide(
  candidates: Iterable<Candidate>,
  quotas: readonly Quota[],
  reaches: readonly SearchScope[],
  most: number = Number.POSITIVE_INFINITY,
): Pick[] {
  const ordered = [...candidates].sort((a, b) => commitment(b) - commitment(a) || byPreference(a, b));
  return fillQuotas(ordered, quotas, reaches, most);
}
