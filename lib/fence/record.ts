import * as v from 'valibot';
import { MARKETS, type Market } from '../core/names.ts';

/** Raised only for a change that older code must not act on. Added fields need no new version. */
export const RECORD_VERSION = 1;

/** The key of a job's marker starts with this. Workers may write such items, besides their own record. */
export const MARKER_PREFIX = 'job:';

/** Whether this is the key of an instance's record, and not of a group's item or a job's marker. */
export const isInstanceKey = (key: string): boolean => key.startsWith('arn:');

/** A pid alone can be reused, so a process is also named by its start, in clock ticks since boot. */
export interface ProcessName {
  readonly pid: number;
  readonly startTicks?: number;
}

/** Where a hold's work runs: all that is needed to prove, later, that it has ended. */
export interface Holder extends ProcessName {
  readonly boot: string;
  readonly pidNamespace: string;
  /** What a client of the agent calls itself. */
  readonly client?: string;
  readonly uid?: number;
  /** The process group that it shares with whatever its handlers start. */
  readonly ownGroup?: number;
  /** The leaders of the running jobs' process groups. */
  readonly processGroups: readonly ProcessName[];
  /** The name of the queue that the work comes from. */
  readonly source: string;
  /** Its jobs can outlive their processes, so a clean-up command must succeed before the hold goes. */
  readonly needsCleanup: boolean;
}

/** What a worker knows about when its jobs will end. */
export interface JobTimings {
  /** How many jobs are running. */
  readonly jobs?: number;
  /** The starts of the youngest running jobs that give no estimate of their own. */
  readonly starts: readonly number[];
  /** When the oldest running job started, whether or not it gives an estimate. */
  readonly oldestStart?: number;
  /** The latest end that a running job has estimated. */
  readonly endsAt?: number;
  /** How long the last few jobs took. */
  readonly lengthsMs: readonly number[];
}

export type Labels = Readonly<Record<string, string>>;

export interface Hold extends Holder {
  readonly outlook?: JobTimings;
  /** When its owner's next heartbeat is overdue. */
  readonly silentAt: number;
}

export interface OnTerminateResult {
  readonly silentAt: number;
  /** The holds around its worker, once that only stays for the farewell. They cannot end before it has run. */
  readonly stalls?: readonly string[];
}

export interface Claim {
  /** New with every answer, so that the instance starts its count of the lease again. */
  readonly id: string;
  readonly cause: string;
  readonly leaseMs: number;
  readonly firstAnsweredAt: number;
  readonly answeredAt: number;
  /** Auto Scaling did not suggest the instance, so it may be protected or gone. It is answered for one round only. */
  readonly unsuggested?: boolean;
  /** An earlier answer under this claim had a cause with the long lease, which an endless `leaseMs` does not show. */
  readonly wasLong?: boolean;
}

/** A request to finish the running jobs and take no more. It bears on cost, never on safety. */
export interface Cordon {
  /** New with every renewal. */
  readonly id: string;
  readonly cause: string;
  readonly leaseMs: number;
  readonly renewedAt: number;
  /** For a refresh: when it last replaced an instance, as far as the policy knows. */
  readonly progressAt?: number;
  /** For a refresh: the latest launch among the instances that it has suggested. */
  readonly outdatedBy?: number;
}

/** The launch template or launch configuration that an instance came from. */
export interface LaunchSource {
  readonly kind: 'configuration' | 'other-template' | 'current-template';
  /** A configuration's name, or a template's id. */
  readonly name: string;
  /** A template's version, or when a configuration was made, in epoch seconds. 0 for one that has been deleted. */
  readonly serial: number;
}

/** What has become of a job that outlasted its message. Its continuation on the queue is dealt with accordingly. */
export interface JobMarker {
  /** `waiting`: for its next attempt. `given-up`: it has had its last attempt, and is due in the dead-letter queue. */
  readonly state: 'running' | 'waiting' | 'done' | 'given-up';
  /** The run that started last. Only that one renews the marker. */
  readonly runId: string;
  /** How many attempts count against the job, the running one included. */
  readonly attempts: number;
  /** A continuation of this generation is known to have been sent, so earlier ones can be deleted. */
  readonly generation: number;
  /** A message that was sent after this has come back from the dead-letter queue. */
  readonly givenUpAt?: number;
}

export interface Identity {
  readonly arn: string;
  readonly group: string;
  readonly zone: string;
  readonly market: Market;
  readonly instanceType: string;
  readonly launchedAt: number;
}

/** The one item of an instance. Times are epoch milliseconds, but for `expiresAt`, which DynamoDB wants in seconds. */
export interface InstanceRecord extends Identity {
  readonly version: typeof RECORD_VERSION;
  readonly revision: string;
  readonly heartbeatAt: number;
  readonly silentAt: number;
  readonly holds: Readonly<Record<string, Hold>>;
  readonly claim?: Claim;
  readonly cordon?: Cordon;
  /** An operator's. Until it is undone, the record has a cordon whenever it has no claim. */
  readonly drain?: { readonly since: number };
  /** Where instance metadata says that Auto Scaling is taking the instance. Absent outside a group. */
  readonly targetState?: string;
  /** By worker: an `onTerminate` that has yet to run. The termination hook waits for it. */
  readonly farewells?: Readonly<Record<string, OnTerminateResult>>;
  /** The median of the last few jobs here. Unlike a hold's outlook, it stays while the instance is idle. */
  readonly usualJobMs?: number;
  /** By worker. They last until that worker is silent. */
  readonly labels?: Readonly<Record<string, { readonly values: Labels; readonly silentAt: number }>>;
  /** By worker: it has failed several different jobs in a row, so the fault may be this instance's. */
  readonly failing?: Readonly<
    Record<string, { readonly since: number; readonly silentAt: number; readonly source?: string }>
  >;
  /** Set when Auto Scaling would not take this instance although it was answered for a whole lease. */
  readonly passedOver?: { readonly times: number; readonly until: number; readonly cause?: string };
  /** This and the next four are the reconciler's. */
  readonly launchedFrom?: LaunchSource;
  /** The instance waits on the termination hook. */
  readonly hookWait?: { readonly since: number; readonly extendedAt: number };
  /** The instance was retained, and has been terminated once more. */
  readonly wasRetained?: boolean;
  /** When protection was put back, after this very claim had been read. */
  readonly reprotected?: { readonly claimId: string; readonly at: number };
  /** When the instance was first found silent in service, after this very heartbeat. */
  readonly missed?: { readonly heartbeatAt: number; readonly since: number };
  /** Only in a group's ledger, which is no instance. */
  readonly ledger?: { readonly aboveSince?: number; readonly gaveUpAt?: number; readonly pausedAt?: number };
  /** Only in a job's marker, which is no instance either. */
  readonly job?: JobMarker;
  readonly idleSince?: number;
  readonly listedAt?: number;
  readonly lane?: string;
  readonly position?: string;
  readonly expiresAt?: number;
}

const number = v.pipe(v.number(), v.finite());
const processName = { pid: v.pipe(v.number(), v.integer(), v.minValue(1)), startTicks: v.optional(number) };

// Loose throughout: workers and Lambdas are upgraded at different times, and each keeps what the other adds.
const schema = v.looseObject({
  version: v.literal(RECORD_VERSION),
  revision: v.string(),
  arn: v.string(),
  group: v.string(),
  zone: v.string(),
  market: v.picklist(MARKETS),
  instanceType: v.string(),
  launchedAt: number,
  heartbeatAt: number,
  silentAt: number,
  holds: v.pipe(
    // valibot would read a list or a set as an empty map, which means idle.
    v.custom<object>((holds) => Object.prototype.toString.call(holds) === '[object Object]', 'expected a map'),
    v.record(
      v.string(),
      v.looseObject({
        ...processName,
        boot: v.string(),
        pidNamespace: v.string(),
        client: v.optional(v.string()),
        uid: v.optional(number),
        ownGroup: v.optional(number),
        processGroups: v.array(v.looseObject(processName)),
        source: v.string(),
        needsCleanup: v.boolean(),
        outlook: v.optional(
          v.looseObject({
            jobs: v.optional(number),
            starts: v.array(number),
            oldestStart: v.optional(number),
            endsAt: v.optional(number),
            lengthsMs: v.array(number),
          }),
        ),
        silentAt: number,
      }),
    ),
  ),
  claim: v.optional(
    v.looseObject({
      id: v.string(),
      cause: v.string(),
      leaseMs: number,
      firstAnsweredAt: number,
      answeredAt: number,
      unsuggested: v.optional(v.boolean()),
      wasLong: v.optional(v.boolean()),
    }),
  ),
  cordon: v.optional(
    v.looseObject({
      id: v.string(),
      cause: v.string(),
      leaseMs: number,
      renewedAt: number,
      progressAt: v.optional(number),
      outdatedBy: v.optional(number),
    }),
  ),
  drain: v.optional(v.looseObject({ since: number })),
  targetState: v.optional(v.string()),
  farewells: v.optional(
    v.record(v.string(), v.looseObject({ silentAt: number, stalls: v.optional(v.array(v.string())) })),
  ),
  usualJobMs: v.optional(number),
  labels: v.optional(
    v.record(v.string(), v.looseObject({ values: v.record(v.string(), v.string()), silentAt: number })),
  ),
  failing: v.optional(
    v.record(v.string(), v.looseObject({ since: number, silentAt: number, source: v.optional(v.string()) })),
  ),
  passedOver: v.optional(v.looseObject({ times: number, until: number, cause: v.optional(v.string()) })),
  launchedFrom: v.optional(
    v.looseObject({
      kind: v.picklist(['configuration', 'other-template', 'current-template']),
      name: v.string(),
      serial: number,
    }),
  ),
  hookWait: v.optional(v.looseObject({ since: number, extendedAt: number })),
  wasRetained: v.optional(v.boolean()),
  reprotected: v.optional(v.looseObject({ claimId: v.string(), at: number })),
  missed: v.optional(v.looseObject({ heartbeatAt: number, since: number })),
  ledger: v.optional(
    v.looseObject({ aboveSince: v.optional(number), gaveUpAt: v.optional(number), pausedAt: v.optional(number) }),
  ),
  job: v.optional(
    v.looseObject({
      state: v.picklist(['running', 'waiting', 'done', 'given-up']),
      runId: v.string(),
      attempts: number,
      generation: number,
      givenUpAt: v.optional(number),
    }),
  ),
  idleSince: v.optional(number),
  listedAt: v.optional(number),
  lane: v.optional(v.string()),
  position: v.optional(v.string()),
  expiresAt: v.optional(number),
});

export type Reading =
  | { readonly kind: 'found'; readonly record: InstanceRecord }
  | { readonly kind: 'absent' }
  | { readonly kind: 'unreadable'; readonly problem: string }
  /** The store did not get to this key. That says nothing about the record. */
  | { readonly kind: 'unprocessed' };

export function readRecord(item: unknown): Reading {
  const result = v.safeParse(schema, item, { abortEarly: true });
  if (result.success) return { kind: 'found', record: result.output };
  const [issue] = result.issues;
  return { kind: 'unreadable', problem: `${v.getDotPath(issue)}: ${issue.message}` };
}

/** Of a group's ledger. It is advice: one that cannot be understood pauses nothing. */
export function isPaused(reading: Reading): boolean {
  return reading.kind === 'found' && reading.record.ledger?.pausedAt !== undefined;
}

export function isHeld(record: Pick<InstanceRecord, 'holds'>): boolean {
  return Object.keys(record.holds).length > 0;
}

/** As of the last write. A hold that shows no job was written just before one, or between two. */
export function jobsOn({ holds }: Pick<InstanceRecord, 'holds'>): number {
  return Object.values(holds).reduce((sum, { outlook }) => sum + (outlook?.jobs || 1), 0);
}

/** As of the last write. Workers of the first release tell only the starts of some of their jobs. */
export function oldestJobStart({ holds }: Pick<InstanceRecord, 'holds'>): number | undefined {
  const starts = Object.values(holds).flatMap(({ outlook }) => outlook?.oldestStart ?? outlook?.starts ?? []);
  return starts.length > 0 ? Math.min(...starts) : undefined;
}

/** Whether a worker that is still heard from keeps failing its jobs. */
export function isFailing({ failing = {} }: Pick<InstanceRecord, 'failing'>, now: number): boolean {
  return Object.values(failing).some(({ silentAt }) => now < silentAt);
}

/** Outside a group there is no target state, and nothing to wait for. */
export function isInService({ targetState }: Pick<InstanceRecord, 'targetState'>): boolean {
  return targetState === undefined || targetState === 'InService';
}

export function labelsOf(record: InstanceRecord): Labels {
  return Object.assign(Object.create(null), ...Object.values(record.labels ?? {}).map(({ values }) => values));
}
