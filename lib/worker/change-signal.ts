/** Wakes whoever waits for "something has changed". A waiter checks its own condition again. */
export class ChangeSignal {
  readonly #listeners = new Set<() => void>();
  #next = Promise.withResolvers<void>();

  announce(): void {
    this.#next.resolve();
    this.#next = Promise.withResolvers();
    for (const listener of this.#listeners) listener();
  }

  /** Returns the way to stop listening. */
  on(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  async until(condition: () => boolean): Promise<void> {
    while (!condition()) await this.#next.promise;
  }
}
