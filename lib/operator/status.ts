// What `status` shows: the fleet by state and zone, against its desired capacity.

import { findPolicyFunction, totalCapacity } from '../core/group.ts';
import { type InstanceRecord, mergedLabels, pauseIn } from '../fence/record.ts';
import { fleetState, isFailing, isServing, type Member, surplusOf } from '../fleet/members.ts';
import { isOutdated } from '../fleet/outdated.ts';
import { isUnderWay, type Rollout } from '../fleet/rollout.ts';
import { explainSizing, isStale, type Sizing } from '../fleet/sizing.ts';
import type { Snapshot } from '../fleet/snapshot.ts';
import { STATES, type StatusState } from '../fleet/states.ts';
import { type PauseFields, pauseFields } from './pause.ts';
import { type RunningJobs, runningJobs } from './running-jobs.ts';

export type Counts = Readonly<Record<StatusState | 'total', number>>;

export interface LaunchSources {
  /** What the group launches from now, from `currentSources`. */
  readonly sources?: readonly string[];
  /** Why that is not known. */
  readonly sourcesProblem?: string;
}

export interface InstanceStatus extends RunningJobs {
  readonly id: string;
  readonly zone: string;
  readonly state: StatusState;
  /** The state as Auto Scaling names it, such as `InService`. */
  readonly lifecycleState: string;
  readonly protected: boolean;
  /** It has no version if Auto Scaling gives no number for it. */
  readonly launchTemplate?: { readonly id: string; readonly version?: number };
  readonly launchConfiguration?: string;
  /** The group no longer launches from what this instance came from. It is absent if that is not known. */
  readonly outdated?: boolean;
  /** When it came into its state, where that is known. */
  readonly since?: number;
  /** When the oldest job that runs there began. */
  readonly oldestJobAt?: number;
  /** Set while a worker there keeps failing its jobs. */
  readonly failingSince?: number;
  /** The cause of its claim or cordon. */
  readonly cause?: string;
  /** The clients and queues that hold it. */
  readonly heldBy: readonly string[];
  readonly labels: Readonly<Record<string, string>>;
}

/** The scaler's last decision. */
export type ScalingStatus = Sizing & {
  /** The reason as a sentence. */
  readonly message: string;
  /** The decision is so old that the scaler must have stopped. */
  readonly stale: boolean;
};

export interface Status extends PauseFields, LaunchSources {
  readonly group: string;
  readonly at: number;
  readonly desiredCapacity: number;
  /** What is in service, in the units of the desired capacity. */
  readonly capacity: number;
  readonly surplus: number;
  /** When the reconciler first saw the surplus. */
  readonly aboveSince?: number;
  /** Absent unless the reconciler sizes the fleet. */
  readonly scaling?: ScalingStatus;
  /** The roll-out that is under way, or that has stopped itself. */
  readonly rollout?: Rollout;
  /** The Lambda function among the termination policies. */
  readonly policy?: string;
  readonly suspendedProcesses: readonly string[];
  readonly protected: number;
  /** How many instances have a worker that keeps failing its jobs. */
  readonly failing: number;
  /** How many instances are outdated. It is absent if that is not known. */
  readonly outdated?: number;
  /** The oldest job in the group, and the instance that runs it. */
  readonly oldestJob?: { readonly id: string; readonly startedAt: number };
  readonly counts: Counts;
  readonly zones: Readonly<Record<string, Counts>>;
  /** Those that most need attention come first. */
  readonly instances: readonly InstanceStatus[];
}

function statusState(member: Member): StatusState {
  if (member.phase === 'in-service') return fleetState(member);
  return member.phase === 'warm' ? 'standby' : member.phase;
}

function inStateSince(state: StatusState, record: InstanceRecord, { oldestJobAt }: Member): number | undefined {
  const holds = Object.values(record.holds);
  const times: Partial<Record<StatusState, number>> = {
    idle: record.idleSince,
    busy: oldestJobAt,
    claimed: record.claim?.firstAnsweredAt,
    cordoned: record.drain?.since,
    silent: record.heartbeatAt,
    orphaned: Math.min(...holds.map(({ silentAt }) => silentAt)),
    leaving: record.hookWait?.since,
  };
  return times[state];
}

export function instanceStatus(member: Member, { sources }: LaunchSources): InstanceStatus {
  const { id, zone, record, template } = member;
  const state = statusState(member);
  return {
    id,
    zone,
    state,
    lifecycleState: member.state,
    protected: member.protected,
    launchTemplate: template && { id: template.id, version: template.version || undefined },
    launchConfiguration: member.configuration,
    outdated: sources && isOutdated(member, sources),
    since: record && inStateSince(state, record, member),
    oldestJobAt: member.oldestJobAt,
    failingSince: member.failingSince,
    cause: (record?.claim ?? record?.cordon)?.cause,
    heldBy: Object.values(record?.holds ?? {}).map(({ client, source }) => client ?? source),
    labels: record ? mergedLabels(record) : {},
    ...runningJobs(record),
  };
}

function count(instances: readonly InstanceStatus[]): Counts {
  const counts = Object.fromEntries(STATES.map((state) => [state, 0])) as Record<StatusState, number>;
  for (const { state } of instances) counts[state] += 1;
  return { ...counts, total: instances.length };
}

/** An instance with a failing worker is listed first, whatever its state. */
const urgency = ({ state, failingSince }: InstanceStatus): number =>
  failingSince === undefined ? STATES.indexOf(state) : STATES.length;

export function summarize({ group, members, groupItem }: Snapshot, at: number, launch: LaunchSources = {}): Status {
  const instances = members
    .map((member) => instanceStatus(member, launch))
    .sort((a, b) => urgency(b) - urgency(a) || (a.since ?? at) - (b.since ?? at) || (a.id < b.id ? -1 : 1));
  const zones = [...Map.groupBy(instances, ({ zone }) => zone)].sort(([a], [b]) => (a < b ? -1 : 1));
  const surplus = surplusOf(group);
  const { sizing, rollout } = groupItem;
  const jobs = members.flatMap(({ id, oldestJobAt }) =>
    oldestJobAt === undefined ? [] : { id, startedAt: oldestJobAt },
  );
  return {
    group: group.name,
    at,
    desiredCapacity: group.desiredCapacity,
    capacity: totalCapacity(group.instances.filter(isServing)),
    surplus,
    aboveSince: surplus > 0 ? groupItem.aboveSince : undefined,
    ...pauseFields(pauseIn(groupItem, at)),
    ...launch,
    scaling: sizing && { ...sizing, message: explainSizing(sizing), stale: isStale(sizing, at) },
    rollout: rollout?.state === 'stopped' || isUnderWay(rollout) ? rollout : undefined,
    policy: findPolicyFunction(group.terminationPolicies),
    suspendedProcesses: group.suspendedProcesses,
    protected: instances.filter((instance) => instance.protected).length,
    failing: members.filter(isFailing).length,
    outdated: launch.sources && instances.filter(({ outdated }) => outdated).length,
    oldestJob: jobs.sort((a, b) => a.startedAt - b.startedAt)[0],
    counts: count(instances),
    zones: Object.fromEntries(zones.map(([zone, inZone]) => [zone, count(inZone)])),
    instances,
  };
}
