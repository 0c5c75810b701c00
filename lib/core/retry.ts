// The one retry loop. It takes time and randomness from its caller, so that a simulation's seed replays it.
import { backoffMs, type Clock, type Runtime, sleep } from './clock.ts';
import { isTransient, mayPass } from './errors.ts';
import { SECOND } from './timing.ts';

/** The wait between two tries doubles from `firstMs` up to `longestMs`, less up to a quarter at random. */
export interface Backoff {
  readonly firstMs: number;
  readonly longestMs: number;
}

export interface RetryOptions {
  /** Decides after each failure whether to try again. It is also the place to log the failure. */
  readonly retryIf: (error: unknown, failures: number) => boolean;
  /** @default from 100 ms to 2 s, which suits a call that someone is waiting for */
  readonly backoff?: Backoff;
  /** Ends the wait and prevents further tries. The first try is made even if it is already aborted. */
  readonly signal?: AbortSignal;
}

const QUICK_BACKOFF: Backoff = { firstMs: 100, longestMs: 2 * SECOND };

/** Waits as `retry` does after this many failures, for a loop that does more than repeat one call. */
export function pauseAfter(
  { clock, random }: Runtime,
  failures: number,
  { backoff = QUICK_BACKOFF, signal }: Omit<RetryOptions, 'retryIf'> = {},
): Promise<void> {
  return sleep(clock, backoffMs(random, failures, backoff.firstMs, backoff.longestMs), signal);
}

/** Calls `attempt` until it succeeds. Once `retryIf` says no or `signal` aborts, it rejects with the last error. */
export async function retry<Result>(
  runtime: Runtime,
  options: RetryOptions,
  attempt: () => Promise<Result>,
): Promise<Result> {
  for (let failures = 1; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      if (!options.retryIf(error, failures)) throw error;
      await pauseAfter(runtime, failures, options);
      if (options.signal?.aborted) throw error;
    }
  }
}

/** Three tries outlast a single failure, but not an outage. Use it for a call that a received message waits for. */
export const A_FEW_TIMES: RetryOptions = { retryIf: (error, failures) => mayPass(error) && failures < 3 };

export interface RetryLimits {
  /** How long to try a service that cannot be reached, counted from the call to `forUpTo`. */
  readonly outageMs: number;
  /**
   * How long to try a service that denies access, counted from the first denial in a row.
   * @default 5 s, after which the denial is taken for a missing permission
   */
  readonly refusalMs?: number;
}

/** Retries failures that may pass, for a limited time. The result keeps that time, so make a new one for each call. */
export function forUpTo(clock: Clock, { outageMs, refusalMs = 5 * SECOND }: RetryLimits): RetryOptions {
  const outageEndsAt = clock.monotonic() + outageMs;
  let refusedSince: number | undefined;
  function retryIf(error: unknown): boolean {
    const now = clock.monotonic();
    refusedSince = isTransient(error) ? undefined : (refusedSince ?? now);
    return mayPass(error) && now < (refusedSince === undefined ? outageEndsAt : refusedSince + refusalMs);
  }
  return { retryIf };
}
