import { cross } from 'd3-array';
import { type History, measure } from './measure.ts';
import { type Measured, type Result, resultsOf } from './results.ts';
import type { Scenario } from './scenario.ts';
import { STRATEGY_NAMES, type StrategyName } from './strategy.ts';
import { type Trace, traceOf } from './trace.ts';
import type { Trial } from './trial.ts';

export interface Task extends Trial {
  /** It is shown on the page. */
  readonly traced: boolean;
}

export interface Finding {
  readonly measured: Measured;
  readonly trace?: Trace;
}

export interface Comparison {
  readonly scenarios: readonly Scenario[];
  readonly seeds: readonly number[];
  readonly results: readonly Result[];
  /** Of the first seed. */
  readonly traces: readonly { readonly scenario: string; readonly strategy: StrategyName; readonly trace: Trace }[];
}

/** As many as keep the wait to about half a minute. */
export const defaultSeedsFor = (instanceDays: number): number =>
  Math.min(3, Math.max(1, Math.floor(190 / instanceDays)));

export function findingOf({ scenario, strategy, seed, traced }: Task, history: History): Finding {
  const measured = { ...measure(history), scenario: scenario.name, strategy, seed };
  return { measured, trace: traced ? traceOf(history) : undefined };
}

/** Every strategy on every seed of every scenario. `run` decides where, and how many at once. */
export async function compare(
  scenarios: readonly Scenario[],
  seeds: readonly number[],
  run: (tasks: readonly Task[]) => Promise<Finding[]>,
): Promise<Comparison> {
  const tasks = cross(scenarios, seeds).flatMap(([scenario, seed]) =>
    STRATEGY_NAMES.map((strategy) => ({ scenario, strategy, seed, traced: seed === seeds[0] })),
  );
  const findings = await run(tasks);
  return {
    scenarios,
    seeds,
    results: resultsOf(findings.map(({ measured }) => measured)),
    traces: findings.flatMap(({ measured: { scenario, strategy }, trace }) =>
      trace ? { scenario, strategy, trace } : [],
    ),
  };
}
