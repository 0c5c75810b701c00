// A roll-out's state, which is kept in the group's item. The reconciler carries a roll-out out in three moves:
//
//   1. It raises the desired capacity, so that Auto Scaling launches replacements.
//   2. Once their workers take jobs, it retires as many old instances: it cordons them, and puts them on standby with a
//      decrement. The desired capacity is then the group's own again, and no scaling policy counts the old instances.
//   3. It claims and terminates each retired instance when its jobs have ended.
//
// An operator can start a roll-out at any time, so the reconciler needs these rights whether or not
// IDLEFENCE_REPLACE_OUTDATED is set, unless it is in shadow mode:
//
//   autoscaling:SetDesiredCapacity, EnterStandby, ExitStandby
//   and TerminateInstanceInAutoScalingGroup                     on the group
//   autoscaling:DescribeInstanceRefreshes
//   and ec2:DescribeLaunchTemplates                             on *, since they take no resource
//
// It also needs IDLEFENCE_POLICY, for the `keep` rules and the budget.
import * as v from 'valibot';
import type { Phase } from '../core/group.ts';
import { surgeSchema } from '../core/surge.ts';
import { SECOND } from '../core/timing.ts';
import type { InstanceRecord } from '../fence/record.ts';

/** A request to Auto Scaling is taken to land within this time, or never. It is well beyond the request's timeout. */
export const IN_FLIGHT_MS = 90 * SECOND;

export const rolloutSchema = v.looseObject({
  /** A roll-out that has been stopped or cancelled is still undoing its changes until it has `endedAt`. */
  state: v.picklist(['running', 'done', 'stopped', 'cancelled']),
  surge: surgeSchema,
  /** Every instance that was launched before `startedAt` is replaced, whatever it was launched from. */
  all: v.optional(v.boolean()),
  paused: v.optional(v.boolean()),
  requestedAt: v.number(),
  /** When the reconciler first took it up, and when it last worked on it. */
  startedAt: v.optional(v.number()),
  checkedAt: v.optional(v.number()),
  /** How much of the group's own capacity had no live worker when nothing was added to it. That need not be made up for. */
  excused: v.optional(v.number()),
  /** The `startedAt` of an earlier roll-out that this one has taken over from. */
  launchingSince: v.optional(v.number()),
  /** When the reconciler began to undo its changes. */
  undoingSince: v.optional(v.number()),
  endedAt: v.optional(v.number()),
  /** What the group launches from, as `currentSources` gives it. */
  sources: v.optional(v.array(v.string())),
  /** Why it waits or has stopped: a key of `ROLLOUT_REASONS`, unless a later release wrote it. */
  reason: v.optional(v.string()),
  reasonSince: v.optional(v.number()),
  /** A few of the new instances that made it stop. */
  culprits: v.optional(v.array(v.string())),
  /** Since when it has waited for replacements with none becoming ready. */
  awaitedSince: v.optional(v.number()),
  /** How many new instances it has discarded as broken, without stopping. */
  discarded: v.optional(v.number()),
  /** A few of the retired instances that it leaves to an operator, since they never started a worker and may run other work. */
  stranded: v.optional(v.array(v.string())),
  /** The capacity that the scaler leaves free below the group's maximum, so that a backlog cannot block the roll-out. */
  reserved: v.optional(v.number()),
  /** Counts of instances: old ones that take work, retired ones, old ones that must stay, and new ones that take work. */
  progress: v.optional(v.looseObject({ old: v.number(), draining: v.number(), kept: v.number(), ready: v.number() })),
  /**
   * The group's `own` desired capacity, and the `extra` that the roll-out adds to it. Before each change, `least` and
   * `most` are widened to every value that the change may leave behind. A value outside them was set by someone else.
   * After a change that was not confirmed, they stay wide until `doubtedUntil`, since the request may still land.
   * A request may also land twice, so each value that was `sent` counts as the roll-out's for a while.
   */
  capacity: v.optional(
    v.looseObject({
      own: v.number(),
      extra: v.number(),
      least: v.number(),
      most: v.number(),
      doubtedUntil: v.optional(v.number()),
      sent: v.optional(v.array(v.looseObject({ value: v.number(), until: v.number() }))),
    }),
  ),
  /** One call of the reconciler works on the roll-out at a time. */
  turn: v.optional(v.looseObject({ id: v.string(), until: v.number() })),
});

export type Rollout = v.InferOutput<typeof rolloutSchema>;

/** Whether the reconciler still has something to do for it. */
export const isUnderWay = (rollout: Rollout | undefined): rollout is Rollout & { endedAt?: undefined } =>
  rollout !== undefined && rollout.endedAt === undefined;

/** A new roll-out. It takes over whatever the one `before` has yet to finish or undo. */
export function newRollout(request: Pick<Rollout, 'surge' | 'all'>, before: Rollout | undefined, now: number): Rollout {
  const {
    capacity,
    turn,
    excused,
    startedAt,
    launchingSince = startedAt,
  }: Partial<Rollout> = isUnderWay(before) ? before : {};
  return { ...request, state: 'running', requestedAt: now, capacity, turn, excused, launchingSince };
}

/** Whether a roll-out has taken the instance out of work, to terminate it when its jobs have ended. */
export const isRetired = ({ phase, record }: { readonly phase: Phase; readonly record?: InstanceRecord }): boolean =>
  phase === 'standby' && record?.retiredAt !== undefined;

export interface RolloutNeeds {
  readonly isRollingOut: boolean;
  /** Add this to the capacity that the jobs need. It stands for replacements whose old instances are still in service. */
  readonly extraCapacity: number;
  /** Keep what the jobs need this far below the group's maximum. */
  readonly reservedCapacity: number;
  /** The roll-out deals with new instances that take no work, so launch none to make up for them. */
  readonly handlesBroken: boolean;
  /** The roll-out is changing the desired capacity, which takes a few seconds. Leave it alone until the next tick. */
  readonly isChangingCapacity: boolean;
}

/**
 * What the scaler must know of a roll-out. The instances on their way out (`isRetired`) are on standby: they run jobs,
 * but have no slots to offer and are no part of the desired capacity.
 */
export function rolloutNeeds({ rollout }: { readonly rollout?: Rollout }, now: number): RolloutNeeds {
  if (!isUnderWay(rollout))
    return {
      isRollingOut: false,
      extraCapacity: 0,
      reservedCapacity: 0,
      handlesBroken: false,
      isChangingCapacity: false,
    };
  const { state, capacity, turn, awaitedSince, reserved = 0 } = rollout;
  return {
    isRollingOut: true,
    extraCapacity: capacity?.extra ?? 0,
    reservedCapacity: reserved,
    handlesBroken: state !== 'running' || awaitedSince !== undefined,
    isChangingCapacity: now < (turn?.until ?? 0),
  };
}
