import type { AutoScalingScaleInEvent } from 'aws-lambda';
import type { VersionAlias } from '../../core/group.ts';
import type { Account, Cause, Market } from '../../core/names.ts';
import { HOUR, MINUTE, SECOND } from '../../core/timing.ts';
import type { HookOptions } from './hook.ts';
import type { Instance, InstanceType, TerminationReason } from './instance.ts';
import type { ApiLimit } from './throttle.ts';

/** Stands for the Lambda function. It may throw, hang or answer with anything. */
export type CustomPolicy = (event: AutoScalingScaleInEvent) => unknown;

export type BuiltInPolicy =
  'Default' | 'OldestInstance' | 'NewestInstance' | 'OldestLaunchTemplate' | 'ClosestToNextInstanceHour';

export interface Timings {
  /** The time from a launch to `InService`. */
  readonly launchMs: number;
  /** The pause after a launch that failed. */
  readonly launchRetryMs: number;
  /** The time from the need for a termination to the first call of the policy. */
  readonly firstCallMs: number;
  /** The time from the start of a round's last attempt to the next round. */
  readonly roundMs: number;
  readonly deadlineMs: number;
  /** The time from an answer to the termination. AWS documents no bound, so a function can choose it for each call. */
  readonly actMs: number | ((cause: Cause) => number);
  /** The time from the start of a termination, which metadata shows, until the machine's processes end. */
  readonly shutdownMs: number;
  /** The least and the most time that an instance stays in the group as `Terminating`. A longer shutdown extends it. */
  readonly terminationMs: readonly [least: number, most: number];
  /** A refresh fails when it has replaced nothing for this long. */
  readonly refreshStallMs: number;
  readonly longestRefreshMs: number;
}

/** AWS's documented or observed timings. The two for launches are guesses, and `shutdownMs` is the worst case. */
export const AWS_TIMINGS = {
  launchMs: MINUTE,
  launchRetryMs: MINUTE,
  firstCallMs: 3 * SECOND,
  roundMs: 11 * SECOND,
  deadlineMs: 2 * SECOND,
  actMs: SECOND,
  shutdownMs: 0,
  terminationMs: [21 * SECOND, 44 * SECOND],
  refreshStallMs: HOUR,
  longestRefreshMs: 14 * 24 * HOUR,
} as const satisfies Timings;

/** How far capacity may move from the desired one while instances are replaced. */
export interface HealthyRange {
  /** @default 90 */
  readonly minHealthyPercentage?: number;
  /**
   * If the range has no room to replace even one instance, the group launches first when this is given, and terminates
   * first when it is not.
   */
  readonly maxHealthyPercentage?: number;
  /** How long a new instance is in service before it counts as healthy. @default 0 */
  readonly warmupMs?: number;
}

export interface RefreshPreferences extends HealthyRange {
  /** @default 'Wait' */
  readonly scaleInProtectedInstances?: 'Wait' | 'Ignore' | 'Refresh';
  /** @default 'Wait' */
  readonly standbyInstances?: 'Wait' | 'Ignore' | 'Terminate';
}

export interface GroupOptions {
  readonly name: string;
  readonly account: Account;
  readonly zones: readonly string[];
  /** @default 0 */
  readonly desiredCapacity?: number;
  /** @default 0 */
  readonly minSize?: number;
  /** It bounds the desired capacity, so instances on standby do not count. @default no limit */
  readonly maxSize?: number;
  /** How the group names the version of its launch template. @default by its number */
  readonly versionAlias?: VersionAlias;
  /** The share of the capacity that is on-demand. The rest is Spot. @default 100 */
  readonly onDemandPercentage?: number;
  /** The types are launched in turn. @default one type, of weight 1 */
  readonly instanceTypes?: readonly InstanceType[];
  /** The custom termination policy. Without one, the built-in policies choose alone. */
  readonly policy?: CustomPolicy;
  /** The built-in policies also trim an answer that has too many ids. @default ['Default'] */
  readonly builtInPolicies?: readonly BuiltInPolicy[];
  readonly newInstancesProtected?: boolean;
  readonly terminationHook?: HookOptions;
  /** A scale-in stops up to this many instances and keeps them, and a scale-out starts them again. @default 0 */
  readonly warmPoolSize?: number;
  /** Applies to the calls that go through `group.api`. @default no limit */
  readonly apiLimit?: ApiLimit;
  readonly maxInstanceLifetimeMs?: number;
  /** The healthy range for replacements at the end of a lifetime, and the default for a refresh. */
  readonly maintenancePolicy?: HealthyRange;
  /** Whether protected instances appear in `Instances`. What AWS does is not known. @default false */
  readonly listsProtected?: boolean;
  /** What `Capacity` counts in a group with weights. What AWS does is not known. @default 'units' */
  readonly capacityCounts?: 'units' | 'instances';
  /** Whether a refresh's wait for a terminating instance counts toward its hour. What AWS does is not known. @default true */
  readonly refreshCountsWaiting?: boolean;
  readonly timings?: Partial<Timings>;
  /** Called before each launch. Unlike with `failZone`, the group learns of the failure only by trying. */
  launchFails?(place: { readonly zone: string; readonly market: Market }): boolean;
  /** Called when an instance enters service, also on its return from the warm pool. */
  onLaunch?(instance: Instance): void;
  /** Called when an instance that was in service is switched off, for good or into the warm pool. */
  onTerminate?(instance: Instance, reason: TerminationReason): void;
}

/** An entry in the group's history, as `DescribeScalingActivities` gives it. */
export interface Activity {
  readonly at: number;
  readonly statusCode: 'Successful' | 'Failed' | 'Cancelled';
  readonly description: string;
  readonly statusMessage?: string;
  /** Only a termination has a cause. */
  readonly cause?: string;
}
