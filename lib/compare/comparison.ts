import { cross } from 'd3-array';
import { type History, measure } from './measure.ts';
import { type MeasuredTrial, type Result, summarizeTrials } from './results.ts';
import type { Scenario } from './scenario.ts';
import { type StrategyName, strategiesFor } from './strategy.ts';
import { buildTrace, type Trace } from './trace.ts';
import type { Trial } from './trial.ts';

export interface Task extends Trial {
  /** Whether the page draws this trial, which then needs a trace. */
  readonly traced: boolean;
}

export interface TrialReport {
  readonly measured: MeasuredTrial;
  readonly trace?: Trace;
}

export interface Comparison {
  readonly scenarios: readonly Scenario[];
  readonly seeds: readonly number[];
  readonly results: readonly Result[];
  /** Only the trials of the first seed are traced. */
  readonly traces: readonly { readonly scenario: string; readonly strategy: StrategyName; readonly trace: Trace }[];
}

/** Returns as many seeds as keep a run of `idlefence simulate` short. */
export const defaultSeedsFor = (instanceDays: number): number =>
  Math.min(3, Math.max(1, Math.floor(190 / instanceDays)));

export function reportTrial({ scenario, strategy, seed, traced }: Task, history: History): TrialReport {
  const measured = { ...measure(history), scenario: scenario.name, strategy, seed };
  return { measured, trace: traced ? buildTrace(history, measured, scenario.scaling !== undefined) : undefined };
}

/** Runs every strategy on every seed of every scenario. `run` decides where the trials run, and how many at once. */
export async function compare(
  scenarios: readonly Scenario[],
  seeds: readonly number[],
  run: (tasks: readonly Task[]) => Promise<TrialReport[]>,
  price?: number,
): Promise<Comparison> {
  const tasks = cross(scenarios, seeds).flatMap(([scenario, seed]) =>
    strategiesFor(scenario).map((strategy) => ({ scenario, strategy, seed, traced: seed === seeds[0] })),
  );
  const reports = await run(tasks);
  return {
    scenarios,
    seeds,
    results: summarizeTrials(
      scenarios,
      reports.map(({ measured }) => measured),
      price,
    ),
    traces: reports.flatMap(({ measured: { scenario, strategy }, trace }) =>
      trace ? { scenario, strategy, trace } : [],
    ),
  };
}
