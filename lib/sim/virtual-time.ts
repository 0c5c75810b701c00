import { uniformFloat64 } from 'pure-rand/distribution/uniformFloat64';
import { xoroshiro128plus } from 'pure-rand/generator/xoroshiro128plus';
import TinyQueue from 'tinyqueue';
import type { Clock, Random, Runtime } from '../core/clock.ts';

export interface VirtualTime extends Runtime {
  /** Runs everything that falls due, in order, and lets promises settle in between. */
  advance(durationMs: number): Promise<void>;
}

interface Timer {
  readonly dueAt: number;
  readonly order: number;
  /** The action is undefined once the timer is cancelled. */
  action: (() => void) | undefined;
}

const START = Date.UTC(2027, 0, 1);
/** Real timers, signals and output get a turn after this many virtual timers. */
const TIMERS_A_TURN = 10_000;

/**
 * Runs `next` once all pending promises have settled. A `nextTick` from a microtask does that, and is much cheaper than
 * `setImmediate`.
 */
const settled = Promise.resolve();
const afterPromises = (next: () => void): void => void settled.then(() => process.nextTick(next));

export function seededRandom(seed: number): Random {
  const generator = xoroshiro128plus(seed);
  // Nearby seeds begin with similar values, so the generator skips ahead.
  generator.jump();
  let ids = 0;
  return {
    fraction: () => uniformFloat64(generator),
    id: () => `${seed.toString(36)}x${(++ids).toString(36).padStart(8, '0')}`,
  };
}

/** A clock that moves only when told to, and randomness that one seed fixes. */
export function virtualTime(seed = 1): VirtualTime {
  const timers = new TinyQueue<Timer>([], (a, b) => a.dueAt - b.dueAt || a.order - b.order);
  let elapsedMs = 0;
  let made = 0;
  let advancing = false;
  const clock: Clock = {
    now: () => START + elapsedMs,
    monotonic: () => elapsedMs,
    after(delayMs, action) {
      // As in Node, a chain of timers with no delay still lets time pass.
      const waitMs = delayMs > 0 ? Math.ceil(delayMs) : Number(advancing);
      const timer: Timer = { dueAt: elapsedMs + waitMs, order: made++, action };
      timers.push(timer);
      return () => {
        timer.action = undefined;
      };
    },
  };

  function nextAction(endAt: number): (() => void) | undefined {
    for (let timer = timers.peek(); timer && timer.dueAt <= endAt; timer = timers.peek()) {
      timers.pop();
      elapsedMs = timer.dueAt;
      if (timer.action) return timer.action;
    }
    elapsedMs = endAt;
    return undefined;
  }

  function advance(durationMs: number): Promise<void> {
    const endAt = elapsedMs + durationMs;
    const { promise, resolve, reject } = Promise.withResolvers<void>();
    let fired = 0;
    function step(): void {
      advancing = true;
      try {
        const action = nextAction(endAt);
        action?.();
        if (!action) resolve();
        else if (++fired % TIMERS_A_TURN === 0) setImmediate(step);
        else afterPromises(step);
      } catch (error) {
        reject(error);
      }
    }
    setImmediate(step);
    return promise.finally(() => {
      advancing = false;
    });
  }

  return { clock, random: seededRandom(seed), advance };
}
