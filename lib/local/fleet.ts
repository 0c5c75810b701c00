import { systemRuntime } from '../aws/runtime.ts';
import { type Random, sleep } from '../core/clock.ts';
import { instanceArn, instanceIdOf } from '../core/names.ts';
import type { InstanceRecord } from '../fence/record.ts';
import { AutoScalingGroup, type GroupOptions } from '../sim/auto-scaling.ts';
import { SIMULATED_ACCOUNT } from '../sim/fakes.ts';
import type { Cloud, LocalQueue } from './cloud.ts';
import { LOCAL_REGION, LOCAL_TABLE } from './environment.ts';
import { isFinished, type JobRun, jobBody, LocalMachine } from './machine.ts';

export const ZONES = ['a', 'b', 'c'].map((letter) => LOCAL_REGION + letter);

const POLL_MS = 50;

export interface FleetOptions
  extends Pick<GroupOptions, 'name' | 'policy' | 'timings' | 'maxSize' | 'onDemandPercentage'> {
  /** The workers' `IDLEFENCE_*` variables, besides the table and the queue. */
  readonly settings: Readonly<Record<string, string>>;
  /** The source of the instances' ids. */
  readonly random?: Random;
  /** Starts an instance. @default a `LocalMachine` */
  boot?(...parts: ConstructorParameters<typeof LocalMachine>): LocalMachine;
}

export interface LocalInstance {
  readonly id: string;
  readonly zone: string;
  readonly state: 'launching' | 'idle' | 'busy' | 'cordoned' | 'claimed' | 'terminated';
  /** The job that the instance is running, or that was killed with it. */
  readonly run?: JobRun;
}

/**
 * These are counted from what the jobs' processes reported and what the queue holds, and never from idlefence's own
 * table.
 */
export interface Totals {
  readonly jobsSent: number;
  readonly jobsDone: number;
  /** Runs that began and never reached their end. SQS delivers such a job again. */
  readonly jobsKilled: number;
  /** Jobs that never finished and are no longer in the queue. */
  readonly jobsLost: number;
  readonly jobsInQueue: number;
  /** The seconds of work that the killed runs had done. */
  readonly secondsWasted: number;
  readonly instancesTerminated: number;
}

/** The model of Auto Scaling in real time, with a real `idlefence run` process for each instance. */
export class LocalFleet {
  readonly group: AutoScalingGroup;
  readonly queue: LocalQueue;
  readonly #cloud: Cloud;
  readonly #machines = new Map<string, LocalMachine>();
  #sent = 0;
  #terminated = 0;

  constructor(cloud: Cloud, queue: LocalQueue, given: FleetOptions) {
    const {
      settings,
      random = systemRuntime.random,
      boot = (...parts) => new LocalMachine(...parts),
      ...options
    } = given;
    this.#cloud = cloud;
    this.queue = queue;
    const all = { IDLEFENCE_TABLE: LOCAL_TABLE, IDLEFENCE_QUEUE_URL: queue.url, ...settings };
    this.group = new AutoScalingGroup(
      { ...systemRuntime, random },
      {
        ...options,
        account: SIMULATED_ACCOUNT,
        zones: ZONES,
        onLaunch: (instance) => this.#machines.set(instance.id, boot(instance, cloud.endpoints, all)),
        onTerminate: ({ id }) => {
          this.#terminated += 1;
          void this.#machines.get(id)?.powerOff();
        },
      },
    );
  }

  get machines(): LocalMachine[] {
    return [...this.#machines.values()];
  }

  get up(): number {
    return this.machines.filter(({ state }) => state === 'up').length;
  }

  get busy(): number {
    return this.machines.filter(({ state, runs }) => state === 'up' && !runs.every(isFinished)).length;
  }

  async send(seconds: number, gate?: string): Promise<void> {
    this.#sent += 1;
    await this.queue.send(jobBody(`job-${this.#sent}`, seconds, gate));
  }

  /** Waits for `condition`. It rejects if `signal` is aborted first, or a worker has ended by itself. */
  async until(condition: () => boolean | Promise<boolean>, signal: AbortSignal, pollMs = POLL_MS): Promise<void> {
    for (;;) {
      signal.throwIfAborted();
      const failure = this.machines.find((machine) => machine.failure)?.failure;
      if (failure) throw failure;
      if (await condition()) return;
      await sleep(systemRuntime.clock, pollMs, signal);
    }
  }

  async records(ids: readonly string[]): Promise<InstanceRecord[]> {
    const readings =
      ids.length > 0 ? await this.#cloud.store.get(ids.map((id) => instanceArn(SIMULATED_ACCOUNT, id))) : [];
    return readings.flatMap((reading) => (reading.kind === 'found' ? [reading.record] : []));
  }

  async view(): Promise<LocalInstance[]> {
    const records = await this.records([...this.#machines.keys()]);
    const byId = new Map(records.map((record) => [instanceIdOf(record.arn), record]));
    const booted = this.machines.map(({ facts: { id, zone }, state, runs }): LocalInstance => {
      const run = runs.findLast((each) => !isFinished(each));
      if (state !== 'up') return { id, zone, run, state: state === 'off' ? 'terminated' : 'launching' };
      const { claim, cordon } = byId.get(id) ?? {};
      return { id, zone, run, state: cordon ? 'cordoned' : run ? 'busy' : claim ? 'claimed' : 'idle' };
    });
    const pending = this.group.instances.filter(({ state }) => state === 'Pending');
    return [...booted, ...pending.map(({ id, zone }): LocalInstance => ({ id, zone, state: 'launching' }))];
  }

  async totals(): Promise<Totals> {
    // The queue is read first, because a job leaves it only after reporting its end. In the other order a finished job
    // could seem lost.
    const jobsSent = this.#sent;
    const jobsInQueue = await this.queue.size();
    const finished = this.machines.flatMap(({ runs }) => runs.filter(isFinished));
    const jobsDone = new Set(finished.map(({ job }) => job)).size;
    const cutShort = ({ state, runs }: LocalMachine): JobRun[] => (state === 'off' ? runs : runs.slice(0, -1));
    const killed = this.machines.flatMap(cutShort).filter((run) => !isFinished(run));
    return {
      jobsSent,
      jobsDone,
      jobsKilled: killed.length,
      jobsLost: Math.max(0, jobsSent - jobsDone - jobsInQueue),
      jobsInQueue,
      secondsWasted: killed.reduce((sum, { secondsDone }) => sum + secondsDone, 0),
      instancesTerminated: this.#terminated,
    };
  }

  async stop(): Promise<void> {
    this.group.stop();
    await Promise.all(this.machines.map((machine) => machine.powerOff()));
  }
}

export async function startFleet(cloud: Cloud, options: FleetOptions): Promise<LocalFleet> {
  return new LocalFleet(cloud, await cloud.createQueue(options.name), options);
}
