import type { Counted } from './names.ts';
import { runTrial, type TrialOptions } from './trial.ts';
import type { Violation } from './world.ts';

export interface SweepTotals {
  /** The latest seed, and what it found. */
  readonly seed: number;
  readonly violations: readonly Violation[];
  readonly seeds: number;
  readonly failed: number;
  readonly counts: ReadonlyMap<Counted, number>;
  readonly virtualMs: number;
}

/** Runs one seed after another, for as long as the caller reads on. */
export async function* sweep(from: number, options?: TrialOptions): AsyncGenerator<SweepTotals> {
  const counts = new Map<Counted, number>();
  let failed = 0;
  let virtualMs = 0;
  for (let seed = from; ; seed++) {
    const verdict = await runTrial(seed, options);
    for (const [name, count] of verdict.counts) counts.set(name, (counts.get(name) ?? 0) + count);
    failed += Number(verdict.violations.length > 0);
    virtualMs += verdict.virtualMs;
    yield { seed, violations: verdict.violations, seeds: seed - from + 1, failed, counts, virtualMs };
  }
}
