// The names that are stored or published, and so must not change.

/** The one definition of the table. `create-table`, the store and the infrastructure all read it. */
export const TABLE = {
  key: 'arn',
  ttlAttribute: 'expiresAt',
  index: { name: 'candidates', partitionKey: 'lane', sortKey: 'position', projection: 'KEYS_ONLY' },
} as const;

/** The name of the Lambda alias that a group calls. */
export const ALIAS = 'idlefence';

/** What the policy publishes. */
export const METRICS = {
  namespace: 'idlefence',
  service: 'idlefence',
  groupDimension: 'AutoScalingGroupName',
  /** The capacity that Auto Scaling asked for. */
  wanted: 'CapacityWanted',
  returned: 'InstancesReturned',
  cordoned: 'InstancesCordoned',
  /** 1 when an instance refresh is expected to run into its one-hour limit, else 0. */
  refreshAtRisk: 'RefreshAtRisk',
  /** Instances that were kept without being known to be busy. */
  inDoubt: 'InstancesInDoubt',
  /** 1 for a call that met bad input, an error or its deadline, else 0. */
  faults: 'PolicyFaults',
} as const;

/** What the reconciler publishes, in the same namespace. */
export const FLEET_METRICS = {
  idle: 'FleetIdle',
  busy: 'FleetBusy',
  cordoned: 'FleetCordoned',
  claimed: 'FleetClaimed',
  silent: 'FleetSilent',
  unknown: 'FleetUnknown',
  orphaned: 'FleetOrphanedHolds',
  retained: 'FleetRetained',
  /** Instances that have waited on the termination hook for longer than a job should run. */
  overdue: 'FleetOverdue',
  /** Instances whose worker has failed several different jobs in a row. */
  failing: 'FleetFailing',
  /** The age of the oldest job that a live worker runs, or 0. */
  oldestJob: 'SecondsOldestJob',
  aboveDesired: 'SecondsAboveDesired',
  /** How many of the policy, the hook, its retention and the protection of new instances are expected and not there. */
  missing: 'GuardsMissing',
  /** How many steps of a pass failed, wholly or in part. */
  faults: 'ReconcilerFaults',
} as const;

/**
 * What the reconciler publishes once a minute while it sizes the fleet. Each metric costs $0.30 a month, so the backlog
 * is left to SQS's own metrics, and the reasons to the log.
 */
export const SCALING_METRICS = {
  /** The slots, busy or free, of the instances that take work. */
  ready: 'SlotsReady',
  /** The slots that the desired capacity stands for. */
  wanted: 'SlotsWanted',
} as const;

/** The `event` of the line that is logged when the size or its reason changes. It has the fields of `Sizing` too. */
export const SIZED_EVENT = 'sized';

/** What the reconciler publishes from a group's first roll-out on. Missing data is good. */
export const ROLLOUT_METRICS = {
  /** 1 if the roll-out has stopped itself, or has been unable to go on for an hour, else 0. Its alarm is at 1. */
  stopped: 'RolloutStopped',
  /** The old instances that a roll-out has yet to terminate. It is published only during a roll-out. */
  remaining: 'RolloutRemaining',
} as const;

/** What the reconciler publishes in shadow mode too. */
export const SHADOW_METRICS = {
  /** The jobs that were running on instances when they were terminated. */
  killed: 'JobsKilled',
  /** Those of them whose termination the policy or the hook would have held back. */
  savable: 'JobsSavable',
} as const;

/** The name of the termination lifecycle hook. */
export const HOOK = 'idlefence';

/** The causes that the reconciler and `replace` give to their claims and cordons. */
export type OwnCause = 'TERMINATION_HOOK' | 'PROTECTION' | 'GIVEN_UP' | 'REPLACE' | 'ROLLOUT';

/** The cause of the cordon that stands for an operator's drain. */
export const DRAIN_CAUSE = 'DRAIN';

/** The causes that Auto Scaling gives when it calls the policy. */
export const CAUSES = ['SCALE_IN', 'INSTANCE_REFRESH', 'MAX_INSTANCE_LIFETIME', 'REBALANCE'] as const;
export type Cause = (typeof CAUSES)[number];

/** The purchase options. */
export const MARKETS = ['on-demand', 'spot'] as const;
export type Market = (typeof MARKETS)[number];

/** AWS spells Spot in several ways. Auto Scaling counts every other purchase option as on demand. */
export function toMarket(text: string): Market {
  return text.toLowerCase() === 'spot' ? 'spot' : 'on-demand';
}

export interface Account {
  readonly partition: string;
  readonly region: string;
  readonly accountId: string;
}

export function accountOf(arn: string): Account {
  const [, partition = '', , region = '', accountId = ''] = arn.split(':');
  return { partition, region, accountId };
}

export function instanceArn({ partition, region, accountId }: Account, instanceId: string): string {
  return `arn:${partition}:ec2:${region}:${accountId}:instance/${instanceId}`;
}

/** The key of a group's item, which holds its pause and the reconciler's notes. It is no instance's ARN, so no instance may write it. */
export function groupItemKey({ region, accountId }: Account, group: string): string {
  return `ledger:${region}:${accountId}:${group}`;
}

export function queueNameIn(queueUrl: string): string {
  return queueUrl.slice(queueUrl.lastIndexOf('/') + 1);
}

/** A hold's `source` has the names of its worker's queues. No name has a comma. */
export const sourceOf = (queueNames: readonly string[]): string => queueNames.join(',');
export const queuesIn = (source: string): string[] => source.split(',');
/** The `source` of a hold that `createFence` has taken, whose queues only the user's program knows. */
export const FENCE_SOURCE = 'fence';

export function instanceIdOf(arn: string): string {
  return arn.slice(arn.lastIndexOf('/') + 1);
}
