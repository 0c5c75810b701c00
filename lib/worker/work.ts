// A worker's life from start-up to exit, on the services that it is given.
import { createHash } from 'node:crypto';
import { queueNameIn, queuesIn, sourceOf } from '../core/names.ts';
import type { Log, Metadata, Queue, QueueFacts } from '../core/ports.ts';
import type { FenceSettings, WorkerSettings } from '../core/settings.ts';
import { SECOND } from '../core/timing.ts';
import type { HoldKeeper } from '../fence/hold-keeper.ts';
import type { Identity, SlotCount } from '../fence/record.ts';
import { TableHoldKeeper, type TableKeeperServices } from '../fence/table-hold-keeper.ts';
import { InstanceWatch } from './instance-watch.ts';
import { JobAnnotations } from './job-annotations.ts';
import { JobStats } from './job-stats.ts';
import { type OnTerminate, OnTerminateRunner } from './on-terminate.ts';
import { FailureStreak } from './queue/failure-streak.ts';
import type { JobHandler } from './queue/job.ts';
import { checkQueue, QueueLoop } from './queue/loop.ts';
import { QueueReader } from './queue/reader.ts';
import { Slots } from './queue/slots.ts';
import { ProtectionHoldKeeper, type ProtectionServices } from './self-protection.ts';
import { ADVICE, checkPermissions, startUp, withAdvice } from './start-up.ts';

export type HoldServices = (TableKeeperServices | ProtectionServices) & {
  readonly metadata: Metadata;
  readonly onTerminate?: OnTerminate;
};

export type WorkerServices = HoldServices & { queueAt(url: string): Queue };

export interface Stop {
  /** Tells the process to take no new job, and to end when the running ones have. It also ends start-up. */
  readonly draining: AbortSignal;
  /** Tells the process to wait for nothing: it aborts its jobs and hands their messages back. It follows `draining`. */
  readonly aborting: AbortSignal;
}

/** What the parts of one running worker share. */
export interface WorkerState {
  readonly keeper: HoldKeeper;
  readonly instance: InstanceWatch;
  readonly stats: JobStats;
  /** By the name of the queue. */
  readonly streaks: ReadonlyMap<string, FailureStreak>;
}

export interface HoldOptions extends Pick<Stop, 'draining'>, Partial<Pick<Stop, 'aborting'>> {
  readonly identity: Identity;
  readonly holdId: string;
  /** Where this process gets its work: for a worker, the `sourceOf` its queues. */
  readonly source: string;
  /** How many jobs this process or its clients can run at once, as far as that is known. */
  slots?(): SlotCount | undefined;
}

export interface WorkOptions extends Stop, Pick<HoldOptions, 'identity' | 'holdId'> {
  handlerFor(state: WorkerState): JobHandler;
}

const WATCH_EVERY_MS = 5 * SECOND;

/** Where there are several queues, what is logged about one of them names it. */
const logFor = (queue: string, all: readonly string[], log: Log): Log =>
  all.length > 1 ? (entry) => log({ ...entry, queue }) : log;

/** Heartbeats and watches the instance for as long as `use` runs. `use` is not called if start-up is told to drain. */
export async function withHoldKeeper(
  services: HoldServices,
  { heartbeatMs, labels }: Pick<FenceSettings, 'heartbeatMs' | 'labels'>,
  options: HoldOptions,
  use: (state: WorkerState) => Promise<void>,
): Promise<void> {
  const started = (advice: string, start: () => Promise<void>): Promise<true | undefined> =>
    startUp(services, options.draining, advice, () => start().then(() => true));
  const instance = new InstanceWatch(services, options.identity.launchedAt);
  if (!(await started(ADVICE.metadata, () => instance.start(Math.min(WATCH_EVERY_MS, heartbeatMs))))) return;

  const keeper =
    'store' in services
      ? new TableHoldKeeper(services, { ...options, heartbeatMs }, instance)
      : new ProtectionHoldKeeper(services, { ...options, heartbeatMs }, instance);
  const stats = new JobStats(services, { heartbeatMs, labels });
  const names = queuesIn(options.source);
  const streakOf = (name: string): FailureStreak =>
    new FailureStreak({ ...services, log: logFor(name, names, services.log) }, keeper.changes);
  const state = { keeper, instance, stats, streaks: new Map(names.map((name) => [name, streakOf(name)])) };
  if (keeper instanceof TableHoldKeeper) keeper.annotations = new JobAnnotations(services, options, state);
  const onTerminate = services.onTerminate && new OnTerminateRunner(services, keeper, services.onTerminate);
  try {
    if (!(await started('store' in services ? ADVICE.table : ADVICE.protection, () => keeper.start()))) return;
    keeper.changes.announce();
    await use(state).finally(async () => {
      await onTerminate?.close(options.aborting);
      await keeper.close();
    });
  } finally {
    for (const streak of state.streaks.values()) streak.stop();
    instance.stop();
  }
}

/** Takes jobs from the queues until the worker has drained. It rejects only at start-up. */
export async function work(services: WorkerServices, settings: WorkerSettings, options: WorkOptions): Promise<void> {
  const { identity, holdId, draining, aborting } = options;
  const { log } = services;
  const names = settings.queueUrl.map(queueNameIn);

  const queues: { readonly name: string; readonly queue: Queue; readonly facts: QueueFacts }[] = [];
  for (const url of settings.queueUrl) {
    const [name, queue] = [queueNameIn(url), services.queueAt(url)];
    const facts = await startUp(services, draining, ADVICE.queue, async () => {
      const described = await queue.describe();
      checkQueue(described, name);
      await checkPermissions(queue);
      return described;
    });
    if (!facts) return;
    queues.push({ name, queue, facts });
  }

  const queueSet = createHash('sha256').update(sourceOf(names.toSorted())).digest('hex').slice(0, 6);
  const reported = { count: settings.concurrency, queueSets: [queueSet] };
  const holding = { ...options, source: sourceOf(names), slots: () => reported };
  await withHoldKeeper(services, settings, holding, async (state) => {
    const slots = new Slots(settings.concurrency, state.keeper.changes);
    const parts = { ...state, slots, draining, shared: names.length > 1, handle: options.handlerFor(state) };
    const readers = queues.map(({ name, queue, facts }) => {
      const own = { ...services, queue, log: logFor(name, names, log) };
      return new QueueReader(own, settings, { ...parts, facts, streak: state.streaks.get(name) as FailureStreak });
    });
    const abortJobs = (): void => {
      for (const reader of readers) reader.abortJobs();
    };
    aborting.addEventListener('abort', abortJobs, { once: true });
    const { arn, group } = identity;
    log({ level: 'info', event: 'started', message: `Taking jobs from ${names.join(', ')}.`, arn, group, holdId });
    const message = 'Taking no new jobs. Waiting for the running ones, and for the open poll to end.';
    draining.addEventListener('abort', () => log({ level: 'info', event: 'draining', message }), { once: true });
    const loop = new QueueLoop(services, settings, { ...parts, readers });
    await loop.run().catch((error: unknown) => Promise.reject(withAdvice(error, ADVICE.queue)));
  });
  log({ level: 'info', event: 'stopped', message: 'The worker has stopped.' });
}
