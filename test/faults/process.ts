import type { Clock } from '../../lib/core/clock.ts';
import type { World } from './world.ts';

/** A worker, a command or a Lambda invocation. Its timers and replies wait while it is paused, and end with it. */
export class Process {
  readonly name: string;
  readonly clock: Clock;
  endedAt: number | undefined;
  readonly pauses: { readonly from: number; readonly to: number }[] = [];
  readonly #world: World;
  #pausedUntil = 0;

  /** @param place gives the error of the wall clock. The monotonic clock has none. */
  constructor(world: World, name: string, place: { readonly skewMs: number }) {
    this.#world = world;
    this.name = name;
    const { clock } = world;
    this.clock = {
      now: () => clock.now() + place.skewMs,
      monotonic: clock.monotonic,
      after: (delayMs, action) => {
        let cancel: () => void;
        const fire = (): void => {
          if (this.running) action();
          else if (this.endedAt === undefined) cancel = this.#afterPause(fire);
        };
        cancel = clock.after(delayMs, fire);
        return () => cancel();
      },
    };
  }

  get running(): boolean {
    return this.endedAt === undefined && this.#world.now >= this.#pausedUntil;
  }

  /** Runs `action` in this process, as soon as it is not paused. */
  tell(action: () => void): void {
    if (this.running) action();
    else this.clock.after(0, action);
  }

  pause(forMs: number): void {
    const from = this.#world.now;
    this.#pausedUntil = Math.max(this.#pausedUntil, from + Math.ceil(forMs));
    this.pauses.push({ from, to: this.#pausedUntil });
  }

  end(): void {
    this.endedAt ??= this.#world.now;
  }

  /** Timers that fell due during a pause fire after it in random order. */
  #afterPause(action: () => void): () => void {
    const { clock, dice, now } = this.#world;
    return clock.after(this.#pausedUntil - now + dice.between(0, 3), action);
  }
}
