// Works out a roll-out's next state, together with its next moves. Everything here is pure.
import type { Group } from '../../core/group.ts';
import { PASS_MS } from '../../core/timing.ts';
import type { Rollout } from '../rollout.ts';
import { judge } from './health.ts';
import { type Moves, planPaused, planRunning, planUndoing } from './plan.ts';
import type { RolloutReason } from './reasons.ts';
import type { Survey } from './survey.ts';

export type Capacity = NonNullable<Rollout['capacity']>;

export interface Circumstances {
  /** From `capacityNow`. */
  readonly capacity: Capacity;
  readonly isGroupPaused: boolean;
  readonly isRefreshing: boolean;
}

const MOST_CULPRITS = 5;

/**
 * Tells the group's own desired capacity from what the roll-out has added. A value that someone else has set is taken as
 * the group's own, unless that is the scaler, which adds the roll-out's extra capacity to what the jobs need.
 */
export function capacityNow({ capacity }: Rollout, group: Group, hasScaler: boolean, now: number): Capacity {
  const { desiredCapacity: desired, minSize, maxSize } = group;
  const sent = capacity?.sent?.filter(({ until }) => now < until) ?? [];
  const wasSent = sent.some(({ value }) => value === desired);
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

export function advance(
  before: Rollout,
  survey: Survey,
  { capacity, isGroupPaused, isRefreshing }: Circumstances,
): { readonly rollout: Rollout; readonly moves: Moves } {
  const { group, members, sources, startedAt, now } = survey.situation;
  const { own } = capacity;
  // A new image starts with a clean slate.
  const isSameImage = String(before.sources) === String(sources);
  let rollout: Rollout = isSameImage ? before : { ...before, discarded: undefined, awaitedSince: undefined };
  const health = judge(survey, rollout);
  const pause = isGroupPaused ? 'group-paused' : rollout.paused && rollout.state === 'running' && 'paused';
  if (rollout.state === 'running' && !pause && health.stop) {
    const culprits = health.broken.slice(0, MOST_CULPRITS).map(({ id }) => id);
    rollout = { ...rollout, state: 'stopped', reason: health.stop, culprits };
  }

  const isRunning = rollout.state === 'running';
  const undoingSince = isRunning ? undefined : (rollout.undoingSince ?? now);
  const lacking = Math.max(0, own - survey.working);
  const excused = Math.min(survey.dead, capacity.extra === 0 ? lacking : (rollout.excused ?? 0));
  function plan(): Moves {
    if (pause) return planPaused(survey, own, capacity.extra, pause);
    if (undoingSince !== undefined) return planUndoing(survey, own, now - undoingSince < survey.bootLimitMs);
    // A fall counts once it has been seen twice, since a tick of the scaler may have crossed a raise and undone it.
    const needed = Math.max(own, before.capacity?.own ?? 0) - excused;
    return planRunning(
      survey,
      { own, needed, raised: capacity.extra, surge: rollout.surge, blocked: whyBlocked(group, isRefreshing) },
      health,
    );
  }
  const moves = plan();

  const old = survey.counted.filter((member) => survey.isOld(member)).length;
  const replaced = moves.retire.filter((member) => survey.isOld(member)).length;
  const isAtRest =
    moves.extra + moves.retire.length + survey.retired.length === 0 &&
    capacity.sent?.length === 0 &&
    capacity.doubtedUntil === undefined &&
    capacity.least === own &&
    capacity.most === own &&
    members.every(({ record, phase }) => record?.retiredAt === undefined || phase === 'leaving');
  const ready = survey.counted.filter((member) => !survey.isOld(member) && survey.isReady(member)).length;
  const isUntried = ready === 0 && survey.starting.length > 0;
  // The scaler must survey the fleet once more, or it would make up for the broken instances that have just gone.
  const isSurveyed = now >= (rollout.turn?.until ?? 0) + PASS_MS;
  const hasEnded = isAtRest && (isRunning ? old === 0 && !isUntried : !pause && isSurveyed);
  const reason = isRunning ? moves.reason : rollout.reason;
  const awaitedSince = moves.retire.length > 0 ? now : (rollout.awaitedSince ?? now);
  return {
    moves,
    rollout: {
      ...rollout,
      state: hasEnded && isRunning ? 'done' : rollout.state,
      startedAt,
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
      progress: {
        old: old - survey.kept.length - replaced + moves.restore.filter((member) => survey.isOld(member)).length,
        draining: survey.retired.length - moves.restore.length + moves.retire.length,
        kept: survey.kept.length,
        ready,
      },
    },
  };
}
