import type { Clock } from '../../core/clock.ts';
import { SECOND } from '../../core/timing.ts';

const USUAL_MS = SECOND / 4;
/** Slots stand empty during a turn, so where jobs are short it is cut to this share of a job. */
const SHARE_OF_JOB = 1 / 20;
/** A reply that took longer than this has waited for its message, so it says nothing about the network. */
const SLOWEST_REPLY_MS = 2 * SECOND;

/**
 * How long a standard queue has first call on the free slots. SQS answers a long poll at once if it has a message, so
 * a poll that is still open at the end of the turn shows an empty queue. A short poll cannot show that, since it asks
 * only some of SQS's servers.
 */
export class Turn {
  readonly #clock: Clock;
  #lengthMs = USUAL_MS;
  #fastestReplyMs = Number.POSITIVE_INFINITY;
  #endsAt = Number.NEGATIVE_INFINITY;
  /** When a reply last showed that the queue had nothing more. */
  #emptiedAt = Number.NEGATIVE_INFINITY;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /**
   * Call it as a poll is sent. A poll that follows straight on one that emptied the queue gets only what is left of
   * that one's turn. Otherwise a trickle of messages would keep the free slots from the later queues.
   */
  leftMs(usualJobMs = Number.POSITIVE_INFINITY): number {
    const now = this.#clock.monotonic();
    const lengthMs = Math.min(this.#lengthMs, Math.max(SHARE_OF_JOB * usualJobMs, 2 * this.#fastestReplyMs));
    if (now - this.#emptiedAt > lengthMs) this.#endsAt = now + lengthMs;
    return Math.max(0, this.#endsAt - now);
  }

  /** A queue whose replies come too late for a slot gets longer turns, or a nearer queue would always beat it. */
  answered({ tookMs, full, lostSlot }: { tookMs: number; full: boolean; lostSlot: boolean }): void {
    this.#emptiedAt = full ? Number.NEGATIVE_INFINITY : this.#clock.monotonic();
    this.#fastestReplyMs = Math.min(this.#fastestReplyMs, tookMs);
    const enoughMs = tookMs < SLOWEST_REPLY_MS ? Math.max(USUAL_MS, 2 * tookMs) : USUAL_MS;
    this.#lengthMs = lostSlot ? enoughMs : Math.min(this.#lengthMs, enoughMs);
  }
}
