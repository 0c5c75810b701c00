// The fleet by state and zone, against its desired capacity. Pure.
import { capacityOf, functionOf } from '../core/group.ts';
import { type InstanceRecord, labelsOf } from '../fence/record.ts';
import { isServing, type Member, surplusOf } from '../fleet/members.ts';
import type { Snapshot } from '../fleet/snapshot.ts';
import { STATES, type State } from '../fleet/states.ts';

export type Counts = Readonly<Record<State | 'total', number>>;

export interface InstanceStatus {
  readonly id: string;
  readonly zone: string;
  readonly state: State;
  /** Auto Scaling's own word. */
  readonly lifecycleState: string;
  readonly protected: boolean;
  /** When it came into its state, where that is known. */
  readonly since?: number;
  /** When the oldest job that runs there began. */
  readonly oldestJobAt?: number;
  /** Set while a worker there keeps failing its jobs. */
  readonly failingSince?: number;
  /** Of its claim or cordon. */
  readonly cause?: string;
  /** The clients and queues that hold it. */
  readonly heldBy: readonly string[];
  readonly labels: Readonly<Record<string, string>>;
}

export interface Status {
  readonly group: string;
  readonly at: number;
  readonly desiredCapacity: number;
  /** What is in service, in the units of the desired capacity. */
  readonly capacity: number;
  readonly surplus: number;
  /** When the reconciler first saw the surplus. */
  readonly aboveSince?: number;
  readonly pausedAt?: number;
  /** The Lambda function among the termination policies. */
  readonly policy?: string;
  readonly suspendedProcesses: readonly string[];
  readonly protected: number;
  /** How many instances have a worker that keeps failing its jobs. */
  readonly failing: number;
  /** The oldest job in the group, and the instance that runs it. */
  readonly oldestJob?: { readonly id: string; readonly startedAt: number };
  readonly counts: Counts;
  readonly zones: Readonly<Record<string, Counts>>;
  /** Those that most need attention come first. */
  readonly instances: readonly InstanceStatus[];
}

function stateOf({ phase, condition }: Member): State {
  if (phase === 'in-service') return condition;
  return phase === 'warm' ? 'standby' : phase;
}

function sinceOf(state: State, record: InstanceRecord, { oldestJobAt }: Member): number | undefined {
  const holds = Object.values(record.holds);
  const times: Partial<Record<State, number>> = {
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

export function instanceStatus(member: Member): InstanceStatus {
  const { id, zone, record } = member;
  const state = stateOf(member);
  return {
    id,
    zone,
    state,
    lifecycleState: member.state,
    protected: member.protected,
    since: record && sinceOf(state, record, member),
    oldestJobAt: member.oldestJobAt,
    failingSince: member.failingSince,
    cause: (record?.claim ?? record?.cordon)?.cause,
    heldBy: Object.values(record?.holds ?? {}).map(({ client, source }) => client ?? source),
    labels: record ? labelsOf(record) : {},
  };
}

function count(instances: readonly InstanceStatus[]): Counts {
  const counts = Object.fromEntries(STATES.map((state) => [state, 0])) as Record<State, number>;
  for (const { state } of instances) counts[state] += 1;
  return { ...counts, total: instances.length };
}

/** A failing worker comes before any state. */
const urgencyOf = ({ state, failingSince }: InstanceStatus): number =>
  failingSince === undefined ? STATES.indexOf(state) : STATES.length;

export function statusOf({ group, members, ledger }: Snapshot, at: number): Status {
  const instances = members
    .map(instanceStatus)
    .sort((a, b) => urgencyOf(b) - urgencyOf(a) || (a.since ?? at) - (b.since ?? at) || (a.id < b.id ? -1 : 1));
  const zones = [...Map.groupBy(instances, ({ zone }) => zone)].sort(([a], [b]) => (a < b ? -1 : 1));
  const surplus = surplusOf(group);
  const jobs = members.flatMap(({ id, oldestJobAt }) =>
    oldestJobAt === undefined ? [] : { id, startedAt: oldestJobAt },
  );
  return {
    group: group.name,
    at,
    desiredCapacity: group.desiredCapacity,
    capacity: capacityOf(group.instances.filter(isServing)),
    surplus,
    aboveSince: surplus > 0 ? ledger.aboveSince : undefined,
    pausedAt: ledger.pausedAt,
    policy: functionOf(group.terminationPolicies),
    suspendedProcesses: group.suspendedProcesses,
    protected: instances.filter((instance) => instance.protected).length,
    failing: instances.filter(({ failingSince }) => failingSince !== undefined).length,
    oldestJob: jobs.sort((a, b) => a.startedAt - b.startedAt)[0],
    counts: count(instances),
    zones: Object.fromEntries(zones.map(([zone, inZone]) => [zone, count(inZone)])),
    instances,
  };
}
