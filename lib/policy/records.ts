import { backoffMs, type Runtime, sleep } from '../core/clock.ts';
import { isTransient } from '../core/errors.ts';
import { type IndexPage, READ_BATCH, type Store } from '../core/ports.ts';
import type { IndexRange } from '../fence/index-keys.ts';
import type { InstanceRecord, Reading } from '../fence/record.ts';

/** After this many, keys that the store keeps skipping are left unread, so that they do not hold up the others. */
const UNPROCESSED_TRIES = 5;

/** The store for the length of one call. It rides out passing faults until the call is over. */
export class Records {
  /** The latest passing fault, which explains a missed deadline. */
  lastFault: unknown;
  readonly #store: Store;
  readonly #runtime: Runtime;
  readonly #over: AbortSignal;

  constructor(store: Store, runtime: Runtime, over: AbortSignal) {
    this.#store = store;
    this.#runtime = runtime;
    this.#over = over;
  }

  async read(arns: readonly string[]): Promise<Map<string, Reading>> {
    const readings = new Map<string, Reading>();
    const batches = Array.from({ length: Math.ceil(arns.length / READ_BATCH) }, (_, index) =>
      arns.slice(index * READ_BATCH, (index + 1) * READ_BATCH),
    );
    await Promise.all(batches.map((batch) => this.#readInto(readings, batch, 1)));
    return readings;
  }

  /** Repeats the very same write, which succeeds on meeting its own revision if only the reply was lost. */
  swap(next: InstanceRecord, expected: string | undefined): Promise<boolean> {
    return this.#persist(() => this.#store.swap(next, expected, this.#over));
  }

  list(range: IndexRange, limit: number): Promise<IndexPage> {
    return this.#persist(() => this.#store.list(range, limit, this.#over));
  }

  async #readInto(readings: Map<string, Reading>, arns: readonly string[], tries: number): Promise<void> {
    const batch = await this.#persist(() => this.#store.get(arns, this.#over));
    for (const [index, arn] of arns.entries()) readings.set(arn, batch[index] ?? { kind: 'unprocessed' });
    const skipped = arns.filter((arn) => readings.get(arn)?.kind === 'unprocessed');
    if (skipped.length === 0) return;
    const stalled = skipped.length === arns.length;
    if (stalled && tries >= UNPROCESSED_TRIES) return;
    if (stalled) await this.#pause(tries);
    await this.#readInto(readings, skipped, stalled ? tries + 1 : tries);
  }

  async #persist<Result>(attempt: () => Promise<Result>): Promise<Result> {
    for (let failures = 1; ; failures++) {
      this.#over.throwIfAborted();
      try {
        return await attempt();
      } catch (error) {
        if (!isTransient(error) || this.#over.aborted) throw error;
        this.lastFault = error;
        await this.#pause(failures);
      }
    }
  }

  #pause(failures: number): Promise<void> {
    return sleep(this.#runtime.clock, backoffMs(this.#runtime.random, failures, 20, 200), this.#over);
  }
}
