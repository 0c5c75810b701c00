// Rule 6: how records appear in the index. It is only a hint, so nothing here bears on safety.
//
// A group has six partitions, each stored in `lane` as KIND#GROUP. A record is in one of them, sorted by `position`:
//
//   on-demand, spot   idle instances            ZONE#LISTED_UNTIL#ID#LAUNCHED_AT
//   busy              instances with a hold     the same
//   chosen            claimed instances         the latest end of a lease first, then ID
//   cordoned          cordoned instances        the same, with operators' drains before all others
//   away              those not in service      ID
import { DRAIN_CAUSE, instanceIdOf, MARKETS, type Market } from '../core/names.ts';
import { MINUTE, SECOND } from '../core/timing.ts';
import { type InstanceRecord, isHeld, isInService } from './record.ts';

/** A listing runs out unless a heartbeat renews it, so dead and silent instances drop out of every query. */
export const LISTING_LIFE_MS = 15 * MINUTE;
export const RELIST_AFTER_MS = 10 * MINUTE;
/** An instance stays listed as idle for this long even if it takes a job, which bounds the index's write rate. */
const SHORTEST_LISTING_MS = 90 * SECOND;

/** A part of one partition. Both ends are included. */
export interface IndexRange {
  readonly lane: string;
  readonly from: string;
  readonly to: string;
  /** Read from `to` down. */
  readonly backwards?: boolean;
}

/** An idle instance is listed under its purchase option. */
export type IndexPartition = Market | 'busy';
/** The partitions of claimed instances, whose stored name is `chosen`, and of cordoned ones. */
export type Mark = 'chosen' | 'cordoned';
type Listing = Pick<InstanceRecord, 'listedAt' | 'lane' | 'position'>;

const END_OF_TIME = 10 ** 14 - 1;
const LAST = '~';

const sortable = (time: number): string => String(Math.round(time)).padStart(14, '0');
const partitionKey = (group: string, kind: IndexPartition | Mark | 'away'): string => `${kind}#${group}`;

/** The index attributes to store with a record. They rarely change, so most heartbeats do not write to the index. */
export function indexAttributes(record: InstanceRecord, now: number): Listing {
  const { group, zone, market, launchedAt, claim, cordon } = record;
  const id = instanceIdOf(record.arn);
  const marked = (mark: Mark, until: number): Listing => ({
    listedAt: undefined,
    lane: partitionKey(group, mark),
    position: `${sortable(END_OF_TIME - until)}#${id}`,
  });
  if (claim) return marked('chosen', claim.answeredAt + claim.leaseMs);
  // Drains come first in the partition, and the finished ones first among them.
  if (cordon?.cause === DRAIN_CAUSE) return marked('cordoned', END_OF_TIME - Number(isHeld(record)));
  if (cordon) return marked('cordoned', cordon.renewedAt + cordon.leaseMs);
  // Only the reconciler reads this partition, to find the record once the instance has gone.
  if (!isInService(record)) return { listedAt: undefined, lane: partitionKey(group, 'away'), position: id };

  const ageMs = Math.abs(now - (record.listedAt ?? Number.NEGATIVE_INFINITY));
  const staysIdle = record.lane === partitionKey(group, market) && ageMs < SHORTEST_LISTING_MS;
  const lane = partitionKey(group, isHeld(record) && !staysIdle ? 'busy' : market);
  const listedAt = lane === record.lane && ageMs < RELIST_AFTER_MS ? (record.listedAt ?? now) : now;
  return { listedAt, lane, position: `${zone}#${sortable(listedAt + LISTING_LIFE_MS)}#${id}#${launchedAt}` };
}

export interface ParsedPosition {
  readonly zone: string;
  /** When the listing runs out. */
  readonly until: number;
  readonly launchedAt: number;
}

/** What the position of an idle or busy instance says, without a read of its record. */
export function parsePosition(position: string): ParsedPosition {
  const [zone = '', until, , launchedAt] = position.split('#');
  return { zone, until: Number(until), launchedAt: Number(launchedAt) };
}

/** The live listings of one zone and purchase option, oldest first. */
export function idleRange(group: string, market: Market, zone: string, now: number): IndexRange {
  return { lane: partitionKey(group, market), from: `${zone}#${sortable(now)}`, to: `${zone}#${LAST}` };
}

/** A whole partition, zone after zone. It includes listings that have run out, which `skipAhead` jumps over. */
export function partitionRange(group: string, partition: IndexPartition): IndexRange {
  return { lane: partitionKey(group, partition), from: ' ', to: LAST };
}

/** The instances whose claim, or cordon, is within its lease. The latest to run out come first. */
export function markedRange(group: string, mark: Mark, now: number): IndexRange {
  return { lane: partitionKey(group, mark), from: sortable(0), to: sortable(END_OF_TIME - now) };
}

/** Among the cordoned instances, the positions before this one are operators' drains. */
export const AFTER_DRAINS = sortable(2);

/** Every record of a group, live or dead. */
export function everyRange(group: string): IndexRange[] {
  const kinds = [...MARKETS, 'busy', 'chosen', 'cordoned', 'away'] as const;
  return kinds.map((kind) => ({ lane: partitionKey(group, kind), from: ' ', to: LAST }));
}

/** What is left of a range once it has been read up to `position`. */
export function rangeAfter(range: IndexRange, position: string): IndexRange {
  return { ...range, from: `${position}!` };
}

/** What is left of a range after `position`, without its zone's dead listings or without the whole zone. */
export function skipAhead(range: IndexRange, position: string, now: number, past: 'dead' | 'zone'): IndexRange {
  const { zone, until } = parsePosition(position);
  if (past === 'dead' && until >= now) return rangeAfter(range, position);
  return { ...range, from: `${zone}#${past === 'dead' ? sortable(now) : LAST}` };
}
