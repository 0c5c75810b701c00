// How long a queue's jobs take, judging by the few that its workers have finished lately. Everything here is pure.
import { bisectRight, deviation, mean } from 'd3-array';

/**
 * The seen lengths alone would say that no job outlasts the longest of them. A full instance would then look sooner to be
 * free than one with a single old job. So past the length that `from` of the jobs stay within, a `weight` is given to a
 * smooth curve that is fitted to them all.
 */
const TAIL = { from: 0.8, weight: 0.5 };
/** The curve is followed until only this share of its jobs is left. */
const NEGLIGIBLE = 0.001;

export class JobLengths {
  /** No job is expected to take longer than this. */
  readonly longestMs: number;
  readonly #sorted: readonly number[];
  /** The curve is log-logistic. These are the mean and the scale of its logarithm. */
  readonly #center: number;
  readonly #scale: number;
  readonly #tailFromMs: number;
  /** The curve is multiplied by this, so that it meets the seen lengths where the tail begins. It is 0 with no tail. */
  readonly #tailFactor: number;

  constructor(lengthsMs: readonly number[]) {
    this.#sorted = lengthsMs.toSorted((a, b) => a - b);
    const logs = lengthsMs.map((lengthMs) => Math.log(Math.max(1, lengthMs)));
    this.#center = mean(logs) ?? 0;
    this.#scale = ((deviation(logs) ?? 0) * Math.sqrt(3)) / Math.PI;
    this.#tailFromMs = this.quantileMs(TAIL.from);
    const inTail = this.#seenShareOver(this.#tailFromMs);
    this.#tailFactor = inTail > 0 && this.#scale > 0 ? inTail / this.#fittedShareOver(this.#tailFromMs) : 0;
    const endOfCurveMs = this.#tailFactor > 0 ? Math.exp(this.#center - this.#scale * Math.log(NEGLIGIBLE)) : 0;
    this.longestMs = Math.max(this.#sorted.at(-1) ?? 0, endOfCurveMs);
  }

  /** The length that this share of the seen jobs did not exceed. */
  quantileMs(share: number): number {
    return this.#sorted[Math.floor(share * this.#sorted.length)] ?? 0;
  }

  /** The share of jobs that take longer than `lengthMs`. */
  shareOver(lengthMs: number): number {
    const seen = this.#seenShareOver(lengthMs);
    if (this.#tailFactor === 0 || lengthMs <= this.#tailFromMs) return seen;
    return seen + TAIL.weight * (this.#tailFactor * this.#fittedShareOver(lengthMs) - seen);
  }

  #seenShareOver(lengthMs: number): number {
    return 1 - bisectRight(this.#sorted, lengthMs) / this.#sorted.length;
  }

  #fittedShareOver(lengthMs: number): number {
    return 1 / (1 + Math.exp((Math.log(lengthMs) - this.#center) / this.#scale));
  }
}
