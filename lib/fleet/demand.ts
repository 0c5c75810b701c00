// Works out from a group's description what Auto Scaling would ask its policy. Central protection needs this, since
// Auto Scaling offers no protected instance, and so does `explain`.

import { type Group, totalCapacity } from '../core/group.ts';
import { type Cause, MARKETS } from '../core/names.ts';
import { type Place, type Quota, type Request, samePlace } from '../policy/request.ts';
import { isClaimedForLifting, isDoubted, isServing, type Member, surplusOf } from './members.ts';

/** The share of a group that Auto Scaling replaces at once by default. */
const REPLACED_AT_ONCE = 0.1;

export const memberPlace = ({ zone, record }: Member): Place => ({ zone, market: record?.market ?? 'on-demand' });

export function groupPlaces(group: Group): Place[] {
  const zones = new Set(group.instances.map(({ zone }) => zone));
  return [...zones].flatMap((zone) => MARKETS.map((market) => ({ zone, market })));
}

const byPlace = (members: readonly Member[]): Member[][] => [
  ...Map.groupBy(members, (member) => Object.values(memberPlace(member)).join()).values(),
];

/**
 * Shares `capacity` among the places. Instances whose protection has been lifted count first. The rest comes from the
 * fullest zones, and keeps each zone's mix of purchase options.
 */
function quotasFor(serving: readonly Member[], candidates: readonly Member[], capacity: number): Quota[] {
  const zones = new Map([...Map.groupBy(serving, ({ zone }) => zone)].map(([zone, all]) => [zone, totalCapacity(all)]));
  const taken: Member[] = [];
  let left = capacity;
  function take(member: Member): void {
    if (member.weight > left) return;
    left -= member.weight;
    zones.set(member.zone, (zones.get(member.zone) ?? 0) - member.weight);
    taken.push(member);
  }
  for (const member of candidates.filter(isClaimedForLifting)) take(member);

  const stacks = byPlace(candidates.filter((one) => !isClaimedForLifting(one))).map((rest) => ({
    rest,
    size: rest.length,
  }));
  const fullness = (rest: readonly Member[]): number => (rest[0] ? (zones.get(rest[0].zone) ?? 0) : -1);
  while (left > 0) {
    stacks.sort((a, b) => fullness(b.rest) - fullness(a.rest) || b.rest.length / b.size - a.rest.length / a.size);
    const next = stacks[0]?.rest.pop();
    if (!next) break;
    take(next);
  }
  return byPlace(taken).map((members) => ({ ...memberPlace(members[0] as Member), wanted: totalCapacity(members) }));
}

/** Returns nothing while the group wants nothing terminated. */
export function inferRequest(
  group: Group,
  members: readonly Member[],
  { now, refreshStartedAt }: { readonly now: number; readonly refreshStartedAt?: number },
): Request | undefined {
  if (group.suspendedProcesses.includes('Terminate')) return undefined;
  // The order is fixed, so that two passes which overlap choose the same instances.
  const serving = members.filter(isServing).sort((a, b) => (a.id < b.id ? -1 : 1));
  const outdatedBefore = refreshStartedAt ?? now - (group.maxInstanceLifetimeMs ?? Number.POSITIVE_INFINITY);
  const outdated = serving.filter((one) => one.record && one.record.launchedAt < outdatedBefore && !isDoubted(one));
  const batch = outdated.reduce(
    (most, { weight }) => Math.max(most, weight, Math.floor(REPLACED_AT_ONCE * group.desiredCapacity)),
    0,
  );
  const surplus = surplusOf(group);
  // A surplus of one batch or less may be replacements that were launched ahead. Treating it as a scale-in could
  // terminate those, and Auto Scaling would launch them again.
  const replacing = batch > 0 && surplus <= batch;
  if (!replacing && surplus === 0) return undefined;

  const replacement: Cause = refreshStartedAt === undefined ? 'MAX_INSTANCE_LIFETIME' : 'INSTANCE_REFRESH';
  const candidates = replacing ? outdated : serving;
  const places = groupPlaces(group);
  const shared = (own: Place): Place => places.find((place) => samePlace(place, own)) ?? own;
  return {
    account: group.account,
    group: group.name,
    cause: replacing ? replacement : 'SCALE_IN',
    quotas: quotasFor(serving, candidates, replacing ? batch : surplus),
    suggested: new Map(candidates.map((member) => [member.id, shared(memberPlace(member))])),
    // The policy takes an unsuggested instance only from a place that is not listed, so listing all prevents that.
    places,
    hasMoreInstances: false,
    liftsProtection: true,
  };
}
