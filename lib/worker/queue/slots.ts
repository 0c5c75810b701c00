import type { ChangeSignal } from '../../core/change-signal.ts';

/** A message's place among the jobs that may run at once. */
export interface Slot {
  /** The job has ended, so the slot can be refilled. */
  free(): void;
  /** Waits for a slot for another run, and says whether it got one. */
  retake(givenUp: () => boolean): Promise<boolean>;
  /** While `wait` runs, the message does not count as one that the worker is failing to settle. */
  keepingMessage<Result>(wait: () => Promise<Result>): Promise<Result>;
}

/** The slots that all of a worker's queues share. Each is free, reserved for a receive, or taken by a message. */
export class Slots {
  readonly #changes: ChangeSignal;
  #free: number;
  #reserved = 0;
  /** How many messages that the worker has already wait for a slot. They come before new ones. */
  #wanted = 0;

  constructor(count: number, changes: ChangeSignal) {
    this.#free = count;
    this.#changes = changes;
  }

  get free(): number {
    return this.#free;
  }

  get reserved(): number {
    return this.#reserved;
  }

  /** How many new messages could start now. */
  get available(): number {
    return this.#free - this.#wanted;
  }

  /** Returns a function that ends the reservation and says whether it still stood. Its caller announces the change. */
  reserve(count: number): () => boolean {
    this.#free -= count;
    this.#reserved += count;
    let stands = true;
    return () => {
      if (!stands) return false;
      stands = false;
      this.#free += count;
      this.#reserved -= count;
      return true;
    };
  }

  take(): void {
    this.#free -= 1;
  }

  giveBack(): void {
    this.#free += 1;
    this.#changes.announce();
  }

  /** Waits for a slot, and says whether it has taken one. */
  async takeNext(givenUp: () => boolean): Promise<boolean> {
    this.#wanted += 1;
    while (this.#free === 0 && !givenUp()) await this.#changes.until(() => this.#free > 0 || givenUp());
    this.#wanted -= 1;
    const taken = !givenUp();
    if (taken) this.take();
    this.#changes.announce();
    return taken;
  }
}
