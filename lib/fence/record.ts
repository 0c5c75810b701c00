// The items in the table. Nearly all are the record of one instance. A group's item and a job's marker borrow the
// record's shape, so that one schema reads every item.
//
// Stored names never change, since old and new code share the table. Those that differ from the words in the code and
// the docs (`outlook`, `farewells`, `stalls`, `missed`, `ledger`, `lane`, `position`) are explained at their fields.
// Times are epoch milliseconds unless a field says otherwise.
import * as v from 'valibot';
import type { Labels } from '../core/labels.ts';
import { MARKETS } from '../core/names.ts';

/** Raise this only for a change that older code must not act on. An added field needs no new version. */
export const RECORD_VERSION = 1;

/** The key of a job's marker starts with this. Workers may write such items, besides their own record. */
export const MARKER_PREFIX = 'job:';

/** Whether this is the key of an instance's record, and not of a group's item or a job's marker. */
export const isInstanceKey = (key: string): boolean => key.startsWith('arn:');

/**
 * Workers and Lambdas are upgraded at different times, so every object keeps the fields that it does not know. Its type
 * leaves those out, so that a misspelt field does not compile.
 */
const object = v.looseObject as unknown as typeof v.object;
const number = v.pipe(v.number(), v.finite());

const processName = object({
  pid: v.pipe(v.number(), v.integer(), v.minValue(1)),
  /** When the process started, in clock ticks since boot. A pid alone can be reused. */
  startTicks: v.optional(number),
});

/** Its times are seconds after `oldestStart`, and its keys are short, because every byte leaves less room for names. */
const jobName = object({
  /** The id of the job's message. */
  id: v.string(),
  /** When the job started. It is left out if it is 0. */
  at: v.optional(number),
  /** When the job has estimated that it will end. */
  end: v.optional(number),
  /** The name of the job's queue, if that is not the hold's `source`. */
  queue: v.optional(v.string()),
});

const jobTimings = object({
  /** How many jobs are running. */
  jobs: v.optional(number),
  /** When the youngest running jobs started, of those that give no estimate of their own. */
  starts: v.array(number),
  /** When the oldest running job started, whether or not it gives an estimate. */
  oldestStart: v.optional(number),
  /** The latest end that a running job has estimated. */
  endsAt: v.optional(number),
  /** How long the last few jobs took. */
  lengthsMs: v.array(number),
  /** The oldest running jobs, as far as there is room. See job-names.ts. Only operators read them. */
  names: v.fallback(v.optional(v.array(jobName)), undefined),
});

const hold = object({
  ...processName.entries,
  boot: v.string(),
  pidNamespace: v.string(),
  /** The name that a client of the agent gives itself. */
  client: v.optional(v.string()),
  /** When the agent granted a client's hold. */
  since: v.optional(number),
  uid: v.optional(number),
  /** The hold is for a runner that waits for jobs, and is itself no job. It prevents a claim like any other hold. */
  runner: v.optional(v.boolean()),
  /** The hold is for a service that takes no hold for each job, so the record does not show how many it runs. */
  service: v.optional(v.boolean()),
  /** The process group that the worker shares with whatever its handlers start. */
  ownGroup: v.optional(number),
  /** The leaders of the running jobs' process groups. */
  processGroups: v.array(processName),
  /** The names of the queues that the work comes from, with commas between them. */
  source: v.string(),
  /** The jobs can outlive their processes, so a clean-up command must succeed before the hold is removed. */
  needsCleanup: v.boolean(),
  /** The job timings: what the worker knows about when its jobs will end. */
  outlook: v.optional(jobTimings),
  /** When the owner's next heartbeat is overdue. */
  silentAt: number,
});

const claim = object({
  /** Every answer gives the claim a new id, so that the instance counts the lease from the start again. */
  id: v.string(),
  cause: v.string(),
  /** A lease of 100 years means that the claim never lapses. See `liftsProtection`. */
  leaseMs: number,
  firstAnsweredAt: number,
  answeredAt: number,
  /** Auto Scaling did not suggest the instance, so it may be protected or gone. It is answered for one round only. */
  unsuggested: v.optional(v.boolean()),
  /** An earlier answer under this claim had a cause with the long lease, which a lease of 100 years would hide. */
  wasLong: v.optional(v.boolean()),
});

const cordon = object({
  /** Every renewal gives the cordon a new id. */
  id: v.string(),
  cause: v.string(),
  leaseMs: number,
  renewedAt: number,
  /** For a refresh: when it last replaced an instance, as far as the policy knows. */
  progressAt: v.optional(number),
  /** For a refresh: the latest launch among the instances that it has suggested. */
  outdatedBy: v.optional(number),
});

const pendingOnTerminate = object({
  silentAt: number,
  /**
   * The holds of parent processes that wait for this worker to exit. `onTerminate` must not wait for them, or both would
   * wait for ever.
   */
  stalls: v.optional(v.array(v.string())),
});

const failing = object({
  since: number,
  /** The failed jobs were of several FIFO groups, so one bad message that blocks its group does not explain them. */
  inSeveralGroups: v.optional(v.boolean()),
});
export type Failing = v.InferOutput<typeof failing>;

const slots = object({
  /** How many jobs the worker runs at once. It is 0 while the worker is stopping, or its instance is not in service. */
  count: number,
  /** A short code for its set of queues, or one for each set that the agent's clients serve. A lone worker gives none. */
  queueSets: v.optional(v.array(v.string())),
  /** How many jobs it began in the minute `minute` since the epoch, and in each of the few minutes before. */
  started: v.array(number),
  minute: number,
  /** How many of its running jobs have a continuation on the queue in place of their message. */
  continued: v.optional(number),
  /** The time from the instance's launch, or from its leaving the warm pool, until the worker could take jobs. */
  bootMs: v.optional(number),
  silentAt: number,
});

const launchSource = object({
  kind: v.picklist(['configuration', 'other-template', 'current-template']),
  /** A launch configuration's name, or a launch template's id. */
  name: v.string(),
  /** A template's version, or when a configuration was made, in epoch seconds. It is 0 for one that has been deleted. */
  serial: number,
});

const jobMarker = object({
  /** A `waiting` job will be tried again. A `given-up` one has had its last attempt, and is due to be dead-lettered. */
  state: v.picklist(['running', 'waiting', 'done', 'given-up']),
  /** The run that started last. Only that one renews the marker. */
  runId: v.string(),
  /** How many attempts count against the job, the running one included. */
  attempts: number,
  /** A continuation of this generation is known to have been sent, so earlier ones can be deleted. */
  generation: number,
  /** A message that was sent after this time has come back from the dead-letter queue. */
  givenUpAt: v.optional(number),
});

/** A time that `Date` can print. */
const time = v.pipe(number, v.minValue(0), v.maxValue(8.64e15));

const pause = object({
  /** The `pausedAt` that this belongs to. An older `resume` leaves the terms behind, and they must not end a later pause. */
  at: number,
  until: v.optional(time),
  reason: v.optional(v.string()),
});

const identity = object({
  arn: v.string(),
  group: v.string(),
  zone: v.string(),
  market: v.picklist(MARKETS),
  /** The type `unknown` with a launch time of 0 means that no worker has written the record. See `isPlaceholder`. */
  instanceType: v.string(),
  launchedAt: number,
});

// valibot would read a list or a set as an empty map of holds, which means idle.
const isMap = (value: unknown): boolean => Object.prototype.toString.call(value) === '[object Object]';
const byWorker = <Entry extends v.GenericSchema>(entry: Entry) => v.optional(v.record(v.string(), entry));

const record = object({
  // The fence rests on these.
  version: v.literal(RECORD_VERSION),
  /** Every write stores a new random revision, and only if the stored one is the one that it read. */
  revision: v.string(),
  ...identity.entries,
  heartbeatAt: number,
  /** When the next heartbeat is overdue. */
  silentAt: number,
  holds: v.pipe(v.custom<object>(isMap, 'expected a map'), v.record(v.string(), hold)),
  claim: v.optional(claim),

  // These steer which instances go, and when.
  cordon: v.optional(cordon),
  /** An operator's drain. Until it is undone, the record has a cordon whenever it has no claim. */
  drain: v.optional(object({ since: number })),
  /** Auto Scaling did not take this instance although it was answered, so the policy leaves it alone for a while. */
  passedOver: v.optional(object({ times: number, until: number, cause: v.optional(v.string()) })),

  // Workers report these. A worker's entry lasts until that worker is silent.
  /** The state that Auto Scaling is moving the instance to, by instance metadata. It is absent outside a group. */
  targetState: v.optional(v.string()),
  /** The workers whose `onTerminate` has yet to run. The termination hook waits for them. */
  farewells: byWorker(pendingOnTerminate),
  /** The median length of the last few jobs. Unlike a hold's job timings, it stays while the instance is idle. */
  usualJobMs: v.optional(number),
  labels: byWorker(object({ values: v.record(v.string(), v.string()), silentAt: number })),
  /** The workers that have failed several different jobs in a row, so that the fault may be this instance's. */
  failing: byWorker(object({ ...failing.entries, silentAt: number, source: v.optional(v.string()) })),
  /** What each worker, or the agent for its clients, tells the scaler. */
  slots: byWorker(slots),

  // The reconciler notes these.
  launchedFrom: v.optional(launchSource),
  /** When a roll-out took the instance out of work. It tells the roll-out's standby from an operator's. */
  retiredAt: v.optional(number),
  /** The instance waits on the termination hook. */
  hookWait: v.optional(object({ since: number, extendedAt: number })),
  /** The instance was retained, and has been terminated once more. */
  wasRetained: v.optional(v.boolean()),
  /** When scale-in protection was put back, while the record had this claim. */
  reprotected: v.optional(object({ claimId: v.string(), at: number })),
  /** Since when the instance has been found silent in service, with this as its last heartbeat. */
  missed: v.optional(object({ heartbeatAt: number, since: number })),

  // Only the items that are no instances have these.
  /** The content of a group's item, whose key starts with `ledger:`. */
  ledger: v.optional(
    object({
      aboveSince: v.optional(number),
      gaveUpAt: v.optional(number),
      pausedAt: v.optional(number),
      /** The pause's expiry and reason. If they are damaged, the pause stays on. Read them with `pauseIn`. */
      pauseTerms: v.fallback(v.optional(pause), undefined),
      /** Until then, a roll-out is waiting for replacements to start, and the policy puts off a scale-in. */
      awaitsLaunchesUntil: v.optional(number),
      /** Until then, a roll-out has instances left to launch, and the policy puts off rebalancing. */
      rollsOutUntil: v.optional(number),
      /** Until then, the scaler is expected to launch again, and the policy puts off rebalancing. */
      growsUntil: v.optional(number),
    }),
  ),
  /** The content of a job's marker. */
  job: v.optional(jobMarker),

  // `seal` works these out from the others.
  idleSince: v.optional(number),
  /** When the record's entry in the index was last renewed. */
  listedAt: v.optional(number),
  /** The index's partition key. See index-keys.ts. */
  lane: v.optional(v.string()),
  /** The index's sort key. */
  position: v.optional(v.string()),
  /** When DynamoDB may delete the item, in epoch seconds. */
  expiresAt: v.optional(number),
});

type DeepReadonly<Value> = { readonly [Key in keyof Value]: DeepReadonly<Value[Key]> };
type Stored<Schema extends v.GenericSchema> = DeepReadonly<v.InferOutput<Schema>>;

/** The one item of an instance. */
export interface InstanceRecord extends Stored<typeof record> {}
export type Identity = Stored<typeof identity>;
/** A process's entry in the record, which says that work may be running on the instance. */
export type Hold = Stored<typeof hold>;
/** Where a hold's work runs. It is all that is needed to prove, later, that the work has ended. */
export type Holder = Omit<Hold, 'outlook' | 'since' | 'silentAt'>;
export type ProcessName = Stored<typeof processName>;
export type JobTimings = Stored<typeof jobTimings>;
export type JobName = Stored<typeof jobName>;
export type Pause = Stored<typeof pause>;
export type Slots = Stored<typeof slots>;
export type SlotCount = Pick<Slots, 'count' | 'queueSets'>;
/** The entry which says that the instance may be terminated at any moment. */
export type Claim = Stored<typeof claim>;
/** A request to finish the running jobs and take no more. It bears on cost, never on safety. */
export type Cordon = Stored<typeof cordon>;
/** The launch template or launch configuration that an instance came from. */
export type LaunchSource = Stored<typeof launchSource>;
/** What has become of a job that outlasted its message. It decides what is done with the job's continuation. */
export type JobMarker = Stored<typeof jobMarker>;

export type Reading =
  | { readonly kind: 'found'; readonly record: InstanceRecord }
  | { readonly kind: 'absent' }
  | { readonly kind: 'unreadable'; readonly problem: string }
  /** DynamoDB did not get to this key, which says nothing about the record. */
  | { readonly kind: 'unprocessed' };

export function readRecord(item: unknown): Reading {
  const result = v.safeParse(record, item, { abortEarly: true });
  if (result.success) return { kind: 'found', record: result.output };
  const [issue] = result.issues;
  return { kind: 'unreadable', problem: `${v.getDotPath(issue)}: ${issue.message}` };
}

/** The group's pause, unless it has none or that has expired. */
export function pauseIn({ pausedAt, pauseTerms }: InstanceRecord['ledger'] = {}, now: number): Pause | undefined {
  if (pausedAt === undefined) return undefined;
  const { until, reason } = pauseTerms?.at === pausedAt ? pauseTerms : {};
  return until !== undefined && now >= until ? undefined : { at: pausedAt, until, reason };
}

/** Whether a group's item says that the group is paused. The caller decides what an unreadable item means. */
export function isPaused(groupItem: Reading, now: number): boolean {
  return groupItem.kind === 'found' && pauseIn(groupItem.record.ledger, now) !== undefined;
}

export function isHeld({ holds }: Pick<InstanceRecord, 'holds'>): boolean {
  return Object.keys(holds).length > 0;
}

/** How many jobs ran at the last write. A hold that shows none was written just before a job, and counts as one. */
export function jobsOn({ holds }: Pick<InstanceRecord, 'holds'>): number {
  return Object.values(holds).reduce((sum, { runner, outlook }) => sum + (runner ? 0 : outlook?.jobs || 1), 0);
}

/** When the oldest job at the last write started. Older workers give only the starts of some of their jobs. */
export function oldestJobStart({ holds }: Pick<InstanceRecord, 'holds'>): number | undefined {
  const starts = Object.values(holds).flatMap(({ outlook }) => outlook?.oldestStart ?? outlook?.starts ?? []);
  return starts.length > 0 ? Math.min(...starts) : undefined;
}

/** An instance outside a group has no target state, and counts as in service. */
export function isInService({ targetState }: Pick<InstanceRecord, 'targetState'>): boolean {
  return targetState === undefined || targetState === 'InService';
}

/** The labels of all the instance's workers together. */
export function mergedLabels({ labels = {} }: InstanceRecord): Labels {
  return Object.assign(Object.create(null), ...Object.values(labels).map(({ values }) => values));
}
