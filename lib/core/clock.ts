// Time and randomness. Code takes both from its caller, so that a simulation can control them.

export interface Clock {
  /** Wall time in epoch milliseconds. It may jump, so nothing that safety needs is measured with it. */
  now(): number;
  /** Milliseconds from an arbitrary start. It never jumps. */
  monotonic(): number;
  /** Calls `action` once after `delayMs`, and returns a function that cancels it. */
  after(delayMs: number, action: () => void): () => void;
}

export interface Random {
  /** A number from 0 up to, but not including, 1. */
  fraction(): number;
  /** Letters and digits that no other call on any machine returns. */
  id(): string;
}

/** What the policy and the worker take from their caller in place of globals. */
export interface Runtime {
  readonly clock: Clock;
  readonly random: Random;
}

/** Resolves after `delayMs`, or as soon as `signal` is aborted. */
export function sleep(clock: Clock, delayMs: number, signal?: AbortSignal): Promise<void> {
  if (signal?.aborted) return Promise.resolve();
  return new Promise((resolve) => {
    const wake = (): void => {
      cancel();
      signal?.removeEventListener('abort', wake);
      resolve();
    };
    const cancel = clock.after(delayMs, wake);
    signal?.addEventListener('abort', wake);
  });
}

/** How long to wait after this many failures. The wait doubles each time, less up to a quarter at random. */
export function backoffMs(random: Random, failures: number, firstMs: number, longestMs: number): number {
  return Math.min(longestMs, firstMs * 2 ** Math.min(failures - 1, 30)) * (1 - random.fraction() / 4);
}
