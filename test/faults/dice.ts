import type { Random } from '../../lib/core/clock.ts';

/** The random choices of a trial, all drawn from its seed. */
export class Dice {
  readonly #random: Random;

  constructor(random: Random) {
    this.#random = random;
  }

  chance(probability: number): boolean {
    return this.#random.fraction() < probability;
  }

  /** Returns a whole number. Both ends are included. */
  between(least: number, most: number): number {
    return least + Math.floor(this.#random.fraction() * (most - least + 1));
  }

  /** Returns a log-uniform number, which is as likely to be in one order of magnitude as in another. */
  scale(least: number, most: number): number {
    return least * (most / least) ** this.#random.fraction();
  }

  /** The wait for the next event of a Poisson process. */
  gap(mean: number): number {
    return -Math.log(1 - this.#random.fraction()) * mean;
  }

  pick<Item>(items: readonly [Item, ...Item[]]): Item;
  pick<Item>(items: readonly Item[]): Item | undefined;
  pick<Item>(items: readonly Item[]): Item | undefined {
    return items[this.between(0, items.length - 1)];
  }
}
