// How long a worker goes on trying a call that fails.
import { backoffMs, type Runtime, sleep } from '../core/clock.ts';
import { isTransient, mayPass } from '../core/errors.ts';
import { SECOND } from '../core/timing.ts';

/** A refusal that has lasted this long is taken for a missing permission. */
const PASSING_REFUSAL_MS = 5 * SECOND;
const QUICK_TRIES = 3;

export interface Limits {
  /** For a service that cannot be reached, from the first try. */
  readonly outageMs: number;
  /** For a service that answers and refuses, from the first refusal in a row. */
  readonly refusalMs?: number;
}

/** Decides, for the failures of one call, whether another try is worthwhile. */
export class Patience {
  readonly #runtime: Runtime;
  readonly #outageEndsAt: number;
  readonly #refusalMs: number;
  #refusedSince: number | undefined;

  constructor(runtime: Runtime, { outageMs, refusalMs = PASSING_REFUSAL_MS }: Limits) {
    this.#runtime = runtime;
    this.#outageEndsAt = runtime.clock.monotonic() + outageMs;
    this.#refusalMs = refusalMs;
  }

  allowsRetryAfter(error: unknown): boolean {
    const now = this.#runtime.clock.monotonic();
    this.#refusedSince = isTransient(error) ? undefined : (this.#refusedSince ?? now);
    const giveUpAt = this.#refusedSince === undefined ? this.#outageEndsAt : this.#refusedSince + this.#refusalMs;
    return mayPass(error) && now < giveUpAt;
  }
}

/** The wait before the next try of a call that someone is waiting for. */
export function pauseAfter({ clock, random }: Runtime, failures: number, signal?: AbortSignal): Promise<void> {
  return sleep(clock, backoffMs(random, failures, 100, 2 * SECOND), signal);
}

async function retry<Result>(
  runtime: Runtime,
  attempt: () => Promise<Result>,
  allowsRetry: (error: unknown, failures: number) => boolean,
): Promise<Result> {
  for (let failures = 1; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      if (!allowsRetry(error, failures)) throw error;
      await pauseAfter(runtime, failures);
    }
  }
}

/** Tries until the call succeeds or the limits are reached, and then rejects with its last error. */
export function persist<Result>(runtime: Runtime, limits: Limits, attempt: () => Promise<Result>): Promise<Result> {
  const patience = new Patience(runtime, limits);
  return retry(runtime, attempt, (error) => patience.allowsRetryAfter(error));
}

/** For a call that a received message waits for. A few tries outlast a single failure, but not an outage. */
export function tryAFewTimes<Result>(runtime: Runtime, attempt: () => Promise<Result>): Promise<Result> {
  return retry(runtime, attempt, (error, failures) => mayPass(error) && failures < QUICK_TRIES);
}
