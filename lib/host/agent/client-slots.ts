// What the agent tells the scaler about its clients: how many jobs they can run at once. None of it bears on safety.
import { sum } from 'd3-array';
import type { Clock } from '../../core/clock.ts';
import { SECOND } from '../../core/timing.ts';

/** A client that has not repeated its count for this long is taken to have died. */
export const SLOTS_LAST_MS = 30 * SECOND;

export class ClientSlots {
  readonly #clock: Clock;
  /** By the id that the client chose. It is absent until a client has given a count. */
  #counts: Map<string, { readonly count: number; readonly lapsesAt: number }> | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** It is unknown while no client has given a count, and 0 once all that did have gone. */
  get total(): number | undefined {
    const now = this.#clock.monotonic();
    for (const [id, { lapsesAt }] of this.#counts ?? []) if (lapsesAt <= now) this.#counts?.delete(id);
    return this.#counts && sum(this.#counts.values(), ({ count }) => count);
  }

  /** Returns whether that has changed the total. */
  set(id: string, count: number): boolean {
    const before = this.total;
    this.#counts ??= new Map();
    this.#counts.set(id, { count, lapsesAt: this.#clock.monotonic() + SLOTS_LAST_MS });
    return this.total !== before;
  }
}
