// What the agent tells the scaler about its clients: how many jobs they can run at once. None of it bears on safety.
import { isDeepStrictEqual } from 'node:util';
import { sum } from 'd3-array';
import type { Clock } from '../../core/clock.ts';
import { SECOND } from '../../core/timing.ts';
import type { SlotCount } from '../../fence/record.ts';

/** A client that has not repeated its count for this long is taken to have died. */
export const SLOTS_LAST_MS = 30 * SECOND;

export interface ClientCount {
  readonly count: number;
  /** Clients that take jobs from the same queues give the same code. */
  readonly queueSet?: string;
}

export class ClientSlots {
  readonly #clock: Clock;
  /** By the id that the client chose. It is absent until a client has given a count. */
  #counts: Map<string, ClientCount & { readonly lapsesAt: number }> | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** There is none while no client has given a count, and its count is 0 once all that did have gone. */
  get report(): SlotCount | undefined {
    if (!this.#counts) return undefined;
    const now = this.#clock.monotonic();
    for (const [id, { count, lapsesAt }] of this.#counts) if (count === 0 || lapsesAt <= now) this.#counts.delete(id);
    const clients = [...this.#counts.values()];
    const queueSets = [...new Set(clients.map(({ queueSet = '' }) => queueSet))];
    return { count: sum(clients, ({ count }) => count), queueSets };
  }

  /** Returns whether that has changed the report. */
  set(id: string, client: ClientCount): boolean {
    const before = this.report;
    this.#counts ??= new Map();
    this.#counts.set(id, { ...client, lapsesAt: this.#clock.monotonic() + SLOTS_LAST_MS });
    return !isDeepStrictEqual(this.report, before);
  }
}
