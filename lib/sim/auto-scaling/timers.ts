import type { Clock } from '../../core/clock.ts';

/** Returns a clock whose `stop` cancels all its timers, present and future. */
export function stoppableClock(clock: Clock): Clock & { stop(): void } {
  const waiting = new Set<() => void>();
  let stopped = false;
  return {
    now: () => clock.now(),
    monotonic: () => clock.monotonic(),
    after(delayMs, action) {
      if (stopped) return () => {};
      const cancel = clock.after(Math.max(0, delayMs), () => {
        waiting.delete(cancel);
        action();
      });
      waiting.add(cancel);
      return () => {
        if (waiting.delete(cancel)) cancel();
      };
    },
    stop() {
      stopped = true;
      for (const cancel of waiting) cancel();
      waiting.clear();
    },
  };
}

/**
 * Like `stoppableClock`, but much faster, since it only mutes its timers. Use it in virtual time, where a leftover
 * timer keeps no process alive.
 */
export function switchableClock(clock: Clock): Clock & { stop(): void } {
  let stopped = false;
  return {
    now: () => clock.now(),
    monotonic: () => clock.monotonic(),
    after: (delayMs, action) => clock.after(Math.max(0, delayMs), () => stopped || action()),
    stop() {
      stopped = true;
    },
  };
}
