import { setMaxListeners } from 'node:events';
import pLimit from 'p-limit';
import { inBatches } from '../core/batches.ts';
import type { Runtime } from '../core/clock.ts';
import { isTransient, messageOf } from '../core/errors.ts';
import { type Ec2, STATES_BATCH } from '../core/group.ts';
import type { Log } from '../core/ports.ts';
import { type Backoff, retry } from '../core/retry.ts';
import { SECOND } from '../core/timing.ts';
import type { Store } from '../fence/ports.ts';
import { Table } from '../fence/table.ts';
import type { AutoScaling } from '../fleet/auto-scaling.ts';
import { CALLS_AT_ONCE } from '../fleet/auto-scaling.ts';
import type { GroupItem } from '../fleet/group-item.ts';
import type { ScalingQueues } from '../fleet/queues.ts';
import type { ReconcilerSettings } from './settings.ts';

export interface ReconcilerServices extends Runtime {
  readonly store: Store;
  readonly autoScaling: AutoScaling;
  readonly ec2: Ec2;
  readonly queues: ScalingQueues;
  /** What this process last read or wrote. The scaler goes on from it while the table cannot be read. */
  readonly lastRead: { groupItem?: GroupItem };
  readonly log: Log;
  publish(group: string, counts: Readonly<Record<string, number>>): void;
}

const BACKOFF: Backoff = { firstMs: SECOND / 4, longestMs: 5 * SECOND };

/** One part of a pass, with its own time limit. What it does not get to is left for the next pass. */
export class Step {
  readonly services: ReconcilerServices;
  readonly settings: ReconcilerSettings;
  readonly table: Table;
  readonly #timeUp = new AbortController();
  readonly #problems: unknown[] = [];

  constructor(settings: ReconcilerSettings, services: ReconcilerServices) {
    this.services = services;
    this.settings = settings;
    this.table = new Table(services, { retryUntil: this.signal });
    setMaxListeners(0, this.signal);
  }

  get now(): number {
    return this.services.clock.now();
  }

  /** Aborts when the step's time is up. */
  get signal(): AbortSignal {
    return this.#timeUp.signal;
  }

  /** Runs `work` and never rejects. It resolves with whether all went well, and logs one line if not. */
  async run(name: string, timeMs: number, work: (step: Step) => Promise<void>): Promise<boolean> {
    const { clock, log } = this.services;
    const cancel = clock.after(timeMs, () => this.#timeUp.abort());
    await work(this).catch((error: unknown) => this.fail(error));
    cancel();
    const failures = this.#problems.length;
    if (failures > 0) {
      log({ level: 'error', event: 'step-failed', message: messageOf(this.#problems[0]), step: name, failures });
    } else if (this.signal.aborted) {
      log({ level: 'warn', event: 'step-unfinished', message: 'Out of time. The next pass goes on.', step: name });
    }
    this.#timeUp.abort();
    return failures === 0;
  }

  /** Notes a failure. Running out of time is none, unless the table kept failing until then. */
  fail(error: unknown): void {
    const cause = error === this.signal.reason ? this.table.lastFault : error;
    if (cause !== undefined) this.#problems.push(cause);
  }

  /** Acts on each item while there is time. One item's failure does not stop the others. */
  async each<Item>(items: readonly Item[], atOnce: number, act: (item: Item) => Promise<unknown>): Promise<void> {
    await pLimit(atOnce).map(items, async (item) => {
      if (!this.signal.aborted) await act(item).catch((error: unknown) => this.fail(error));
    });
  }

  /** Calls Auto Scaling or EC2, and retries throttling and outages. Nothing is sent once the step's time is up. */
  async call<Result>(attempt: () => Promise<Result>): Promise<Result> {
    const { signal } = this;
    signal.throwIfAborted();
    return retry(this.services, { retryIf: isTransient, backoff: BACKOFF, signal }, attempt);
  }

  /** Asks EC2 about any number of instances. A batch that fails is left out, like an instance that EC2 does not know. */
  async askEc2<Fact>(
    ids: readonly string[],
    ask: (ec2: Ec2, batch: readonly string[]) => Promise<Map<string, Fact>>,
  ): Promise<Map<string, Fact>> {
    const facts = new Map<string, Fact>();
    await this.each(inBatches(ids, STATES_BATCH), CALLS_AT_ONCE, async (batch) => {
      for (const [id, fact] of await this.call(() => ask(this.services.ec2, batch))) facts.set(id, fact);
    });
    return facts;
  }

  ec2States(ids: readonly string[]): Promise<Map<string, string>> {
    return this.askEc2(ids, (ec2, batch) => ec2.states(batch));
  }

  /** Rule 4: finds the instances that EC2 says are off, and so run no job. One that it says nothing of is not among them. */
  async findOff(instances: readonly { readonly id: string }[]): Promise<Set<string>> {
    const ids = instances.map(({ id }) => id);
    const states = await this.ec2States(ids);
    return new Set(ids.filter((id) => ['stopped', 'terminated'].includes(states.get(id) ?? '')));
  }
}
