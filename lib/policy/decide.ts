// Matches candidates to what Auto Scaling asked for. Everything here is pure.

import type { Candidate } from './assess.ts';
import { BY_CAUSE } from './causes.ts';
import type { ChoiceReason } from './reasons.ts';
import { type Place, type Quota, type Request, samePlace, totalWanted } from './request.ts';

/** How far from a quota's own place the policy looks. */
export interface SearchScope {
  readonly reason: ChoiceReason;
  /** Whether the scope holds the instances that Auto Scaling suggested, or the others. */
  readonly suggested: boolean;
  covers(quota: Place, place: Place): boolean;
}

/** A candidate that has been chosen to fill a quota. */
export interface Choice {
  readonly candidate: Candidate;
  /** The index of that quota in the list of quotas. */
  readonly quota: number;
  readonly scope: SearchScope;
}

const sameMarket = (quota: Place, place: Place): boolean => quota.market === place.market;

/** Quotas are advice, so each scope is tried once the nearer ones have no more to give. */
export const SCOPES: readonly SearchScope[] = [
  { reason: 'idle', suggested: true, covers: samePlace },
  { reason: 'idle-in-other-zone', suggested: true, covers: sameMarket },
  { reason: 'idle-in-other-market', suggested: true, covers: () => true },
  { reason: 'idle-unsuggested', suggested: false, covers: sameMarket },
];

/** Scopes that take any instance, whatever its place. */
export const ANYWHERE: readonly SearchScope[] = [true, false].map((suggested) => ({
  reason: 'idle',
  suggested,
  covers: () => true,
}));

export function searchScopes(
  { strictZones }: { readonly strictZones: boolean },
  request: Request,
): readonly SearchScope[] {
  if (strictZones) return SCOPES.slice(0, 1);
  // A replaced instance is launched anew, so the mix of purchase options is not at stake.
  return BY_CAUSE[request.cause].replaces
    ? SCOPES.map((scope) => (scope.suggested ? scope : { ...scope, covers: () => true }))
    : SCOPES;
}

export const isInScope = (scope: SearchScope, quota: Place, candidate: Candidate): boolean =>
  scope.suggested === candidate.suggested && scope.covers(quota, candidate);

/** Orders by the user's rules, then longest idle first. The order is total, so that overlapping calls choose alike. */
export function byPreference(a: Candidate, b: Candidate): number {
  const rule = a.scores.findIndex((score, index) => score !== b.scores[index]);
  if (rule >= 0) return (a.scores[rule] ?? 0) < (b.scores[rule] ?? 0) ? -1 : 1;
  return (a.record.idleSince ?? 0) - (b.record.idleSince ?? 0) || (a.id < b.id ? -1 : 1);
}

/** Claimed instances go first and cordoned ones next, since they have already stopped taking jobs. */
const commitment = ({ record }: Candidate): number => (record.claim ? 2 : Number(Boolean(record.cordon)));

/** The greatest weight that may count against `quota`. Outside its own place, an instance can draw on other zones' too. */
export function roomAt(quotas: readonly Quota[], quota: Quota, scope: SearchScope): number {
  return scope.covers === samePlace ? quota.wanted : totalWanted(quotas.filter((other) => sameMarket(quota, other)));
}

/** Takes the candidate's weight off its own quota, and what is left off the others of that purchase option. */
function charge(open: (Place & { wanted: number })[], { quota, candidate }: Choice): void {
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
  scopes: readonly SearchScope[],
  most: number,
): Choice[] {
  const left = new Set(ordered);
  const open = quotas.map((quota) => ({ ...quota }));
  const choices: Choice[] = [];
  for (const scope of scopes) {
    for (const [position, quota] of open.entries()) {
      for (const candidate of left) {
        if (quota.wanted <= 0 || choices.length >= most) break;
        if (!isInScope(scope, quota, candidate) || candidate.weight > roomAt(open, quota, scope)) continue;
        const choice = { candidate, quota: position, scope };
        choices.push(choice);
        left.delete(candidate);
        charge(open, choice);
      }
    }
  }
  return choices;
}

export function remainingQuotas(quotas: readonly Quota[], choices: Iterable<Choice>): Quota[] {
  const open = quotas.map((quota) => ({ ...quota }));
  for (const choice of choices) charge(open, choice);
  return open;
}

/** Chooses the idle instances to claim. */
export function decide(
  candidates: Iterable<Candidate>,
  quotas: readonly Quota[],
  scopes: readonly SearchScope[],
  most: number = Number.POSITIVE_INFINITY,
): Choice[] {
  const ordered = [...candidates].sort((a, b) => commitment(b) - commitment(a) || byPreference(a, b));
  return fillQuotas(ordered, quotas, scopes, most);
}
