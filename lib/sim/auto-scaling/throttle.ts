import type { Clock } from '../../core/clock.ts';
import { ServiceError } from '../../core/errors.ts';
import { SECOND } from '../../core/timing.ts';

/** AWS publishes no figures for Auto Scaling, so there is no default. */
export interface ApiLimit {
  readonly burst: number;
  readonly perSecond: number;
}

/** The token bucket that all calls to the API share, and a count of them. */
export class Throttle {
  /** The number of calls of each action, throttled ones included. */
  readonly calls = new Map<string, number>();
  throttled = 0;
  readonly #clock: Clock;
  readonly #limit: ApiLimit | undefined;
  #tokens: number;
  #filledAt: number;

  constructor(clock: Clock, limit: ApiLimit | undefined) {
    this.#clock = clock;
    this.#limit = limit;
    this.#tokens = limit?.burst ?? 0;
    this.#filledAt = clock.monotonic();
  }

  admit(action: string): void {
    this.calls.set(action, (this.calls.get(action) ?? 0) + 1);
    if (!this.#limit) return;
    const now = this.#clock.monotonic();
    const { burst, perSecond } = this.#limit;
    this.#tokens = Math.min(burst, this.#tokens + ((now - this.#filledAt) / SECOND) * perSecond);
    this.#filledAt = now;
    if (this.#tokens < 1) {
      this.throttled += 1;
      throw new ServiceError('unavailable', 'Rate exceeded');
    }
    this.#tokens -= 1;
  }
}
