import type { Clock } from './clock.ts';

/** Wakes whoever waits for a condition. It does not say what has changed, so each waiter checks its condition again. */
export class ChangeSignal {
  readonly #listeners = new Set<() => void>();
  #next = Promise.withResolvers<void>();

  announce(): void {
    this.#next.resolve();
    this.#next = Promise.withResolvers();
    for (const listener of this.#listeners) listener();
  }

  announceOnAbort(signal: AbortSignal): void {
    signal.addEventListener('abort', () => this.announce(), { once: true });
  }

  /** Returns a function that removes the listener. */
  on(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  async until(condition: () => boolean): Promise<void> {
    while (!condition()) await this.#next.promise;
  }

  /** Like `until`, but waits for `limitMs` at most. */
  async untilOrAfter(clock: Clock, limitMs: number, condition: () => boolean): Promise<void> {
    let timeIsUp = false;
    const cancel = clock.after(limitMs, () => {
      timeIsUp = true;
      this.announce();
    });
    await this.until(() => timeIsUp || condition());
    cancel();
  }
}
