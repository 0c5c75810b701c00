import { setMaxListeners } from 'node:events';
import pLimit from 'p-limit';
import { backoffMs, type Runtime, sleep } from '../core/clock.ts';
import { isTransient, messageOf } from '../core/errors.ts';
import { type AutoScaling, type Ec2, STATES_BATCH } from '../core/group.ts';
import type { Log, Store } from '../core/ports.ts';
import { SECOND } from '../core/timing.ts';
import type { InstanceRecord } from '../fence/record.ts';
import { seal } from '../fence/transitions.ts';
import { Records } from '../policy/records.ts';
import type { ReconcilerSettings } from './settings.ts';

export interface ReconcilerServices extends Runtime {
  readonly store: Store;
  readonly autoScaling: AutoScaling;
  readonly ec2: Ec2;
  readonly log: Log;
  publish(group: string, counts: Readonly<Record<string, number>>): void;
}

/** Auto Scaling's rate limit is shared by the whole account. */
export const CALLS_AT_ONCE = 4;
export const WRITES_AT_ONCE = 25;

export function batchesOf<Item>(items: readonly Item[], size: number): Item[][] {
  return [...Map.groupBy(items, (_, index) => Math.floor(index / size)).values()];
}

/** One part of a pass, with its own time. What it does not get to is left for the next pass. */
export class Step {
  readonly services: ReconcilerServices;
  readonly settings: ReconcilerSettings;
  readonly records: Records;
  readonly #over = new AbortController();
  readonly #problems: unknown[] = [];

  constructor(settings: ReconcilerSettings, services: ReconcilerServices) {
    this.services = services;
    this.settings = settings;
    this.records = new Records(services.store, services, this.#over.signal);
    setMaxListeners(0, this.#over.signal);
  }

  get now(): number {
    return this.services.clock.now();
  }

  /** Aborts when the step's time is up. */
  get signal(): AbortSignal {
    return this.#over.signal;
  }

  /** Never rejects. Says whether all went well, and logs one line if not. */
  async run(name: string, timeMs: number, work: (step: Step) => Promise<void>): Promise<boolean> {
    const { clock, log } = this.services;
    const cancel = clock.after(timeMs, () => this.#over.abort());
    await work(this).catch((error: unknown) => this.fail(error));
    cancel();
    const failures = this.#problems.length;
    if (failures > 0) {
      log({ level: 'error', event: 'step-failed', message: messageOf(this.#problems[0]), step: name, failures });
    } else if (this.#over.signal.aborted) {
      log({ level: 'warn', event: 'step-unfinished', message: 'Out of time. The next pass goes on.', step: name });
    }
    this.#over.abort();
    return failures === 0;
  }

  fail(error: unknown): void {
    const cause = error === this.#over.signal.reason ? this.records.lastFault : error;
    if (cause !== undefined) this.#problems.push(cause);
  }

  /** One item's failure does not stop the others. */
  async each<Item>(items: readonly Item[], atOnce: number, act: (item: Item) => Promise<unknown>): Promise<void> {
    await pLimit(atOnce).map(items, async (item) => {
      if (!this.#over.signal.aborted) await act(item).catch((error: unknown) => this.fail(error));
    });
  }

  /** Rides out throttling and outages, with backoff. Nothing is sent once the step's time is up. */
  async call<Result>(attempt: () => Promise<Result>): Promise<Result> {
    const { clock, random } = this.services;
    const { signal } = this.#over;
    signal.throwIfAborted();
    for (let failures = 1; ; failures++) {
      try {
        return await attempt();
      } catch (error) {
        if (!isTransient(error)) throw error;
        await sleep(clock, backoffMs(random, failures, SECOND / 4, 5 * SECOND), signal);
        if (signal.aborted) throw error;
      }
    }
  }

  /** What EC2 says of each. A batch that fails is left out, like an instance that EC2 does not know. */
  async askEc2<Fact>(
    ids: readonly string[],
    ask: (ec2: Ec2, batch: readonly string[]) => Promise<Map<string, Fact>>,
  ): Promise<Map<string, Fact>> {
    const facts = new Map<string, Fact>();
    await this.each(batchesOf(ids, STATES_BATCH), CALLS_AT_ONCE, async (batch) => {
      for (const [id, fact] of await this.call(() => ask(this.services.ec2, batch))) facts.set(id, fact);
    });
    return facts;
  }

  ec2States(ids: readonly string[]): Promise<Map<string, string>> {
    return this.askEc2(ids, (ec2, batch) => ec2.states(batch));
  }

  /**
   * Stores a change, and says whether that is confirmed. If another write comes first, `change` is asked again about
   * the record as it is then. It declines by returning nothing.
   */
  async write(read: InstanceRecord, change: (record: InstanceRecord) => InstanceRecord | undefined): Promise<boolean> {
    const changed = change(read);
    if (!changed) return false;
    // A stand-in has no revision yet.
    const expected = read.revision || undefined;
    if (await this.records.swap(seal(changed, this.services.random.id(), this.now), expected)) return true;
    const reading = (await this.records.read([read.arn])).get(read.arn);
    return reading?.kind === 'found' && this.write(reading.record, change);
  }
}
