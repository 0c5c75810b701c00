// What Auto Scaling would ask a policy, were its instances not protected. Pure.
import { capacityOf, type Group } from '../core/group.ts';
import { type Cause, MARKETS } from '../core/names.ts';
import { liftsProtection } from '../fence/transitions.ts';
import { type Place, type Quota, type Request, samePlace } from '../policy/request.ts';
import { isDoubted, isServing, type Member, surplusOf } from './members.ts';

/** The share of a group that Auto Scaling replaces at once by default. */
const REPLACED_AT_ONCE = 0.1;

export const placeOf = ({ zone, record }: Member): Place => ({ zone, market: record?.market ?? 'on-demand' });

export function placesOf(group: Group): Place[] {
  const zones = new Set(group.instances.map(({ zone }) => zone));
  return [...zones].flatMap((zone) => MARKETS.map((market) => ({ zone, market })));
}

const byPlace = (members: readonly Member[]): Member[][] => [
  ...Map.groupBy(members, (member) => Object.values(placeOf(member)).join()).values(),
];

/** What has been released already counts first. The rest comes from the fullest zones, and keeps each zone's mix. */
function quotasFor(serving: readonly Member[], candidates: readonly Member[], capacity: number): Quota[] {
  const zones = new Map([...Map.groupBy(serving, ({ zone }) => zone)].map(([zone, all]) => [zone, capacityOf(all)]));
  const taken: Member[] = [];
  let left = capacity;
  function take(member: Member): void {
    if (member.weight > left) return;
    left -= member.weight;
    zones.set(member.zone, (zones.get(member.zone) ?? 0) - member.weight);
    taken.push(member);
  }
  const isReleased = ({ record }: Member): boolean => liftsProtection(record?.claim);
  for (const member of candidates.filter(isReleased)) take(member);

  const stacks = byPlace(candidates.filter((one) => !isReleased(one))).map((rest) => ({ rest, size: rest.length }));
  const fullness = (rest: readonly Member[]): number => (rest[0] ? (zones.get(rest[0].zone) ?? 0) : -1);
  while (left > 0) {
    stacks.sort((a, b) => fullness(b.rest) - fullness(a.rest) || b.rest.length / b.size - a.rest.length / a.size);
    const next = stacks[0]?.rest.pop();
    if (!next) break;
    take(next);
  }
  return byPlace(taken).map((members) => ({ ...placeOf(members[0] as Member), wanted: capacityOf(members) }));
}

/** `undefined` while the group wants nothing terminated. */
export function demandOf(
  group: Group,
  members: readonly Member[],
  { now, refreshStartedAt }: { readonly now: number; readonly refreshStartedAt?: number },
): Request | undefined {
  if (group.suspendedProcesses.includes('Terminate')) return undefined;
  // Sorted, so that passes which overlap plan alike.
  const serving = members.filter(isServing).sort((a, b) => (a.id < b.id ? -1 : 1));
  const bornBy = refreshStartedAt ?? now - (group.maxInstanceLifetimeMs ?? Number.POSITIVE_INFINITY);
  const outdated = serving.filter((one) => one.record && one.record.launchedAt < bornBy && !isDoubted(one));
  const batch = outdated.reduce(
    (most, { weight }) => Math.max(most, weight, Math.floor(REPLACED_AT_ONCE * group.desiredCapacity)),
    0,
  );
  const surplus = surplusOf(group);
  // A surplus within one batch may be replacements that were launched first. Taking those would start that over.
  const replacing = batch > 0 && surplus <= batch;
  if (!replacing && surplus === 0) return undefined;

  const replacement: Cause = refreshStartedAt === undefined ? 'MAX_INSTANCE_LIFETIME' : 'INSTANCE_REFRESH';
  const candidates = replacing ? outdated : serving;
  const places = placesOf(group);
  const shared = (own: Place): Place => places.find((place) => samePlace(place, own)) ?? own;
  return {
    account: group.account,
    group: group.name,
    cause: replacing ? replacement : 'SCALE_IN',
    quotas: quotasFor(serving, candidates, replacing ? batch : surplus),
    suggested: new Map(candidates.map((member) => [member.id, shared(placeOf(member))])),
    // With every place on offer, the policy takes nothing that is not suggested.
    places,
    hasMoreInstances: false,
    liftsProtection: true,
  };
}
