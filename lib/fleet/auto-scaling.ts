// Auto Scaling, as the reconciler, the commands and the custom resources see it. Every call ends by itself, and fails
// with a `ServiceError`. Rule 1: the three calls that let an instance go take a `ConfirmedClaim`, and no instance id.
import type { Group, GroupInstance, ScalingActivity, TerminationHook } from '../core/group.ts';
import type { ConfirmedClaim } from '../fence/claim.ts';

/** How many calls one function makes at a time. Auto Scaling's rate limit is shared by the whole account. */
export const CALLS_AT_ONCE = 4;

/** A setting that is left out stays as it is. */
interface GroupUpdate {
  /** Replaces the whole list, which must not be empty. */
  readonly terminationPolicies?: readonly string[];
  readonly retainsAbandoned?: boolean;
  /** Sets the minimum, maximum and desired size to 0. */
  readonly closed?: true;
}

export interface AutoScaling {
  region(): Promise<string>;
  /** Resolves with nothing if there is no such group. A large group is much quicker to read without its instances. */
  describe(name: string, options?: { readonly instances?: boolean }): Promise<Group | undefined>;
  /** When the instance refresh or its roll-back began, if one has instances left to replace. */
  refreshStartedAt(name: string): Promise<number | undefined>;
  /** The entries of the group's history that began at `since` or later. */
  activitiesSince(name: string, since: number): Promise<ScalingActivity[]>;
  warmPool(group: Group): Promise<GroupInstance[]>;
  terminationHooks(name: string): Promise<TerminationHook[]>;
  /** The names of the scaling policies that can change the group's size: not disabled ones, nor those that only forecast. */
  scalingPolicies(name: string): Promise<string[]>;
  /** When each launch configuration was made. A deleted one is left out. */
  configurationDates(names: readonly string[]): Promise<Map<string, number>>;
  update(name: string, update: GroupUpdate): Promise<void>;
  /** It ignores the cooldown. A value outside the group's minimum and maximum fails as `invalid`. */
  setDesiredCapacity(name: string, capacity: number): Promise<void>;
  /** Lowers the desired capacity by as much, so nothing is launched. One that is not in service fails the whole call. */
  enterStandby(name: string, instanceIds: readonly string[]): Promise<void>;
  /** Raises the desired capacity by as much. One instance that is not on standby fails the whole call. */
  exitStandby(name: string, instanceIds: readonly string[]): Promise<void>;

  /** Restarts the hook's timeout. `false` means that the instance does not wait on it, whether no longer or not yet. */
  extendHook(name: string, hook: string, instanceId: string): Promise<boolean>;
  /** Protects from scale-in. One instance that is neither in service nor on standby fails the whole call as `invalid`. */
  protect(name: string, instanceIds: readonly string[]): Promise<void>;

  /** Lets the termination go on. `false` means the same as for `extendHook`. */
  completeHook(name: string, hook: string, claim: ConfirmedClaim): Promise<boolean>;
  /** Undoes `protect`, and fails in the same way. */
  liftProtection(name: string, claims: readonly ConfirmedClaim[]): Promise<void>;
  /** Auto Scaling asks no policy and ignores protection. It still runs the hook, and replaces an instance in service. */
  terminate(claim: ConfirmedClaim): Promise<void>;
}
