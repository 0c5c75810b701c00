import type { Clock } from '../../core/clock.ts';
import type { IndexPage } from '../../core/ports.ts';
import type { IndexRange } from '../../fence/index-keys.ts';
import { type Fault, faultOf } from '../outcome.ts';
import type { Records } from '../records.ts';

const NO_ENTRIES: IndexPage = { entries: [], more: false };
const STALLED: Fault = { reason: 'store-unavailable', detail: "The table's index did not answer in time." };

/** Rule 6: the index is only a hint. Once it has failed or stalled, the call goes on as if it were empty. */
export class IndexReader {
  /** Why the index was given up. */
  fault: Fault | undefined;
  readonly #records: Records;
  readonly #clock: Clock;
  readonly #patienceMs: number;

  constructor(records: Records, clock: Clock, patienceMs: number) {
    this.#records = records;
    this.#clock = clock;
    this.#patienceMs = patienceMs;
  }

  async list(range: IndexRange, limit: number): Promise<IndexPage> {
    if (this.fault) return NO_ENTRIES;
    const stalled = Promise.withResolvers<Fault>();
    const cancel = this.#clock.after(this.#patienceMs, () => {
      const { lastFault } = this.#records;
      stalled.resolve(lastFault ? faultOf(lastFault) : STALLED);
    });
    const result = await Promise.race([this.#records.list(range, limit).catch(faultOf), stalled.promise]);
    cancel();
    if ('entries' in result) return result;
    this.fault ??= result;
    return NO_ENTRIES;
  }
}
