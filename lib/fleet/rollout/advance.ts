// Works out a roll-out's next state, together with its next moves. Everything here is pure.
import { type Group, totalCapacity } from '../../core/group.ts';
import { surgeCapacity } from '../../core/surge.ts';
import { PASS_MS } from '../../core/timing.ts';
import type { Rollout } from '../rollout.ts';
import { judge } from './health.ts';
import { type Moves, planPaused, planRunning, planUndoing } from './plan.ts';
import type { RolloutReason } from './reasons.ts';
import type { Roster } from './roster.ts';

export type Capacity = NonNullable<Rollout['capacity']>;

export interface Circumstances {
  /** From `capacityNow`. */
  readonly capacity: Capacity;
  readonly isGroupPaused: boolean;
  readonly isRefreshing: boolean;
}

const MOST_CULPRITS = 5;
/** A group that a backlog holds at its maximum gives up this share of it, to make room for replacements. */
const RESERVED_SHARE = 0.1;
const NEEDS_ROOM: readonly unknown[] = ['no-room', 'launching', 'draining', 'checking'] satisfies RolloutReason[];

/**
 * Tells the group's own desired capacity from what the roll-out has added. A value that someone else has set is taken as
 * the group's own, unless that is the scaler, which adds the roll-out's extra capacity to what the jobs need.
 */
export function capacityNow({ capacity }: Rollout, group: Group, hasScaler: boolean, now: number): Capacity {
  const { desiredCapacity: desired, minSize, maxSize } = group;
  const sent = capacity?.sent?.filter(({ until }) => now < until) ?? [];
  // A request that can no longer land may have landed since the last look, which an outage can have put long ago.
  const wasSent = capacity?.sent?.some(({ value }) => value === desired);
  const isOurs = capacity !== undefined && (wasSent || (desired >= capacity.least && desired <= capacity.most));
  const given = isOurs ? capacity.own : desired - (hasScaler ? (capacity?.extra ?? 0) : 0);
  const own = Math.min(Math.max(given, minSize), maxSize);
  const known = { own, extra: Math.max(0, desired - own), sent };
  return capacity && now < (capacity.doubtedUntil ?? 0)
    ? { ...capacity, ...known, least: Math.min(capacity.least, desired), most: Math.max(capacity.most, desired) }
    : { ...known, least: desired, most: desired };
}

function whyBlocked({ suspendedProcesses }: Group, isRefreshing: boolean): RolloutReason | undefined {
  if (suspendedProcesses.some((process) => process === 'Launch' || process === 'Terminate')) return 'suspended';
  return isRefreshing ? 'refreshing' : undefined;
}

/** The room that one replacement needs, or more as the surge allows. It is 0 if that would leave nothing at work. */
function reservedCapacity({ facts: { group, members }, replaceable, retired }: Roster, surge: string): number {
  const { minSize, maxSize } = group;
  if (replaceable.length + retired.length === 0) return 0;
  const heaviest = [...replaceable, ...retired].reduce((most, { weight }) => Math.max(most, weight), 0);
  const share = Math.min(surgeCapacity(surge, maxSize), Math.ceil(RESERVED_SHARE * maxSize));
  const most = Math.min(maxSize - Math.max(minSize, 1), totalCapacity(members));
  return heaviest > most ? 0 : Math.min(Math.max(share, heaviest), most);
}

export function advance(
  before: Rollout,
  roster: Roster,
  { capacity, isGroupPaused, isRefreshing }: Circumstances,
): { readonly rollout: Rollout; readonly moves: Moves } {
  const { group, members, sources, now } = roster.facts;
  const { own } = capacity;
  // A new image starts with a clean slate.
  const isSameImage = String(before.sources) === String(sources);
  let rollout: Rollout = isSameImage ? before : { ...before, discarded: undefined, awaitedSince: undefined };
  const health = judge(roster, rollout);
  const pause = isGroupPaused ? 'group-paused' : rollout.paused && rollout.state === 'running' && 'paused';
  if (rollout.state === 'running' && !pause && health.stop) {
    const culprits = health.broken.slice(0, MOST_CULPRITS).map(({ id }) => id);
    rollout = { ...rollout, state: 'stopped', reason: health.stop, culprits };
  }

  const isRunning = rollout.state === 'running';
  const undoingSince = isRunning ? undefined : (rollout.undoingSince ?? now);
  const lacking = Math.max(0, own - roster.working);
  const excused = Math.min(roster.dead, capacity.extra === 0 ? lacking : (rollout.excused ?? 0));
  function plan(): Moves {
    if (pause) return planPaused(roster, own, capacity.extra, pause);
    if (undoingSince !== undefined) return planUndoing(roster, own, now - undoingSince < roster.bootLimitMs);
    // A fall counts once it has been seen twice, since a tick of the scaler may have crossed a raise and undone it.
    const needed = Math.max(own, before.capacity?.own ?? 0) - excused;
    return planRunning(
      roster,
      { own, needed, raised: capacity.extra, surge: rollout.surge, blocked: whyBlocked(group, isRefreshing) },
      health,
    );
  }
  const moves = plan();

  const old = roster.counted.filter((member) => roster.isOld(member)).length;
  const replaced = moves.retire.filter((member) => roster.isOld(member)).length;
  const isAtRest =
    moves.extra + moves.retire.length + roster.retired.length === 0 &&
    capacity.sent?.length === 0 &&
    capacity.doubtedUntil === undefined &&
    capacity.least === own &&
    capacity.most === own &&
    members.every(({ record, phase }) => record?.retiredAt === undefined || phase === 'leaving');
  const ready = roster.counted.filter((member) => !roster.isOld(member) && roster.isReady(member)).length;
  const isUntried = ready === 0 && roster.starting.length > 0;
  // The scaler must survey the fleet once more, or it would make up for the broken instances that have just gone.
  const isSurveyed = now >= (rollout.turn?.until ?? 0) + PASS_MS;
  const hasEnded = isAtRest && (isRunning ? old === 0 && !isUntried : !pause && isSurveyed);
  const reason = isRunning ? moves.reason : rollout.reason;
  const awaitedSince = moves.retire.length > 0 ? now : (rollout.awaitedSince ?? now);
  const stranded = roster.retired.filter((member) => roster.mayRunUnknownWork(member)).map(({ id }) => id);
  const leaving = roster.retired.length - stranded.length + moves.retire.length;
  const needsRoom = isRunning ? NEEDS_ROOM.includes(reason) && old + leaving > 0 : !pause && moves.extra + leaving > 0;
  const reserved = isRunning ? reservedCapacity(roster, rollout.surge) : rollout.reserved;
  return {
    moves,
    rollout: {
      ...rollout,
      state: hasEnded && isRunning ? 'done' : rollout.state,
      startedAt: roster.startedAt,
      checkedAt: now,
      undoingSince,
      endedAt: hasEnded ? now : undefined,
      sources: [...sources],
      reason,
      reasonSince: reason === before.reason ? before.reasonSince : now,
      awaitedSince: moves.awaitsLaunches ? awaitedSince : undefined,
      discarded: (rollout.discarded ?? 0) + moves.retire.length - replaced,
      capacity,
      excused,
      stranded: stranded.length > 0 ? stranded.slice(0, MOST_CULPRITS) : undefined,
      reserved: needsRoom ? reserved : undefined,
      progress: {
        old: old - roster.kept.length - replaced + moves.restore.filter((member) => roster.isOld(member)).length,
        draining: roster.retired.length - moves.restore.length + moves.retire.length,
        kept: roster.kept.length,
        ready,
      },
    },
  };
}
