// Combines the figures of many trials into one result for each scenario and strategy.
import { flatGroup, mean, min, rollup, sum } from 'd3-array';
import { HOUR, SECOND } from '../core/timing.ts';
import type { Figures } from './measure.ts';
import type { Service } from './network.ts';
import type { PeerSetting } from './peers/controllers.ts';
import type { Scenario } from './scenario.ts';
import type { StrategyName } from './strategy.ts';

export interface MeasuredTrial extends Figures {
  readonly scenario: string;
  readonly strategy: StrategyName;
  readonly seed: number;
}

/** Counts of jobs and of seeds are totals. Every other figure is the mean of the seeds. */
export interface Result {
  readonly scenario: string;
  readonly strategy: StrategyName;
  readonly seeds: number;
  readonly jobs: number;
  readonly jobsKilled: number;
  /** Jobs that were started again although an earlier run was still going, or had finished. */
  readonly jobsRunTwice: number;
  readonly workLostHours: number;
  readonly billedInstanceHours: number;
  /** The jobs' time divided by an instance's slots. The rest of `billedInstanceHours` is waste. */
  readonly workInstanceHours: number;
  /** The hours billed above the desired capacity. It is null with `scaling`, where each strategy sets its own. */
  readonly surplusInstanceHours: number | null;
  readonly queueWaitSeconds: number;
  /** It is null without `scaling`. */
  readonly metTargetWait: boolean | null;
  /** For a peer that sizes its own fleet, the best setting of each seed. */
  readonly settings: readonly PeerSetting[] | null;
  /** With `scaling` and a price: the instances' bill at this rate, and for idlefence its own cost too. */
  readonly dollarsAMonth: number | null;
  readonly queueWaitP99Seconds: number;
  readonly timeToDesiredSeconds: number | null;
  /**
   * The number of seeds that ended above the desired capacity. Their surplus and their time to desired are understated.
   */
  readonly seedsAboveDesired: number;
  readonly refresh: { readonly succeeded: number; readonly failed: number; readonly hours: number | null } | null;
  /** The seeds whose roll-out finished, and their mean time until the last old instance was gone. */
  readonly rollout: { readonly finished: number; readonly seconds: number | null } | null;
  readonly apiCalls: number;
  readonly apiCallsByService: Record<Service, number>;
  readonly apiCostDollars: number;
}

const MONTH_MS = 730 * HOUR;
/** What idlefence costs a group each month apart from what a trial charges: its other metrics, its alarms and its logs. */
const OWN_DOLLARS_A_MONTH = 6.3;

export const rounded = (value: number): number => Number(value.toPrecision(6));

/**
 * Replaces the oracle's surplus with the lowest unavoidable surplus of any strategy that killed no job. That makes it a
 * lower bound for all of those.
 */
function withOracleBound(trials: readonly MeasuredTrial[]): MeasuredTrial[] {
  const floors = rollup(
    trials.filter(({ killed }) => killed === 0),
    (harmless) => min(harmless, ({ floorMs }) => floorMs),
    ({ seed }) => seed,
  );
  return trials.map((one) => (one.strategy === 'oracle' ? { ...one, surplusMs: floors.get(one.seed) ?? 0 } : one));
}

function summarizeSeeds(
  { name, scaling, durationMs }: Scenario,
  strategy: StrategyName,
  trials: readonly MeasuredTrial[],
  price: number | undefined,
): Result {
  function meanOver(figure: (one: MeasuredTrial) => number | undefined, unit = 1): number | null {
    const value = mean(trials, figure);
    return value === undefined ? null : rounded(value / unit);
  }
  const calls = (service: Service): number => Math.round(meanOver(({ usage }) => usage.calls[service]) ?? 0);
  const byService = {
    dynamodb: calls('dynamodb'),
    sqs: calls('sqs'),
    lambda: calls('lambda'),
    autoScaling: calls('autoScaling'),
  };
  const ended = (status: string): number => trials.filter(({ refresh }) => refresh?.status === status).length;
  const refreshHours = meanOver(({ refresh }) => (refresh?.status === 'Successful' ? refresh.tookMs : undefined), HOUR);
  const billedInstanceHours = meanOver(({ billedMs }) => billedMs, HOUR) ?? 0;
  const queueWaitSeconds = meanOver(({ meanWaitMs }) => meanWaitMs, SECOND) ?? 0;
  const apiCostDollars = meanOver(({ usage }) => usage.dollars) ?? 0;
  const dollarsAMonth = (hourly: number): number =>
    ((billedInstanceHours * hourly + apiCostDollars) * MONTH_MS) / durationMs +
    (strategy === 'idlefence' ? OWN_DOLLARS_A_MONTH : 0);
  const settings = trials.flatMap(({ setting }) => setting ?? []);
  return {
    scenario: name,
    strategy,
    seeds: trials.length,
    jobs: sum(trials, ({ jobs }) => jobs),
    jobsKilled: sum(trials, ({ killed }) => killed),
    jobsRunTwice: sum(trials, ({ runTwice }) => runTwice),
    workLostHours: meanOver(({ lostMs }) => lostMs, HOUR) ?? 0,
    billedInstanceHours,
    workInstanceHours: meanOver(({ workMs }) => workMs, HOUR) ?? 0,
    surplusInstanceHours: scaling ? null : meanOver(({ surplusMs }) => surplusMs, HOUR),
    queueWaitSeconds,
    metTargetWait: scaling ? queueWaitSeconds <= scaling.targetWaitMs / SECOND : null,
    settings: settings.length > 0 ? settings : null,
    dollarsAMonth: scaling && price !== undefined ? rounded(dollarsAMonth(price)) : null,
    queueWaitP99Seconds: meanOver(({ p99WaitMs }) => p99WaitMs, SECOND) ?? 0,
    timeToDesiredSeconds: meanOver(({ toDesiredMs }) => toDesiredMs, SECOND),
    seedsAboveDesired: trials.filter(({ reached }) => !reached).length,
    refresh: trials[0]?.refresh
      ? { succeeded: ended('Successful'), failed: ended('Failed'), hours: refreshHours }
      : null,
    rollout: trials[0]?.rollout
      ? {
          finished: trials.filter(({ rollout }) => rollout?.tookMs !== undefined).length,
          seconds: meanOver(({ rollout }) => rollout?.tookMs, SECOND),
        }
      : null,
    apiCalls: sum(Object.values(byService)),
    apiCallsByService: byService,
    apiCostDollars,
  };
}

/** @param price is what an instance costs, in dollars an hour */
export function summarizeTrials(
  scenarios: readonly Scenario[],
  trials: readonly MeasuredTrial[],
  price?: number,
): Result[] {
  return scenarios.flatMap((scenario) => {
    const ofScenario = withOracleBound(trials.filter((one) => one.scenario === scenario.name));
    return flatGroup(ofScenario, ({ strategy }) => strategy).map(([strategy, own]) =>
      summarizeSeeds(scenario, strategy, own, price),
    );
  });
}

export interface Total {
  readonly strategy: StrategyName;
  readonly jobsKilled: number;
  readonly jobsRunTwice: number;
  readonly surplusInstanceHours: number;
  /** The mean over all jobs of all scenarios. */
  readonly queueWaitSeconds: number;
  readonly apiCostDollars: number;
}

/** Whether the result is of a scenario that replaces every instance. */
export const replacesFleet = ({ refresh, rollout }: Result): boolean => (refresh ?? rollout) !== null;

/**
 * Adds up the scenarios that have no `scaling` and replace no fleet. A refresh that fails or crawls has little surplus,
 * which is no saving.
 */
export function totalByStrategy(results: readonly Result[]): Total[] {
  const unscaled = results.filter((result) => result.metTargetWait === null && !replacesFleet(result));
  return flatGroup(unscaled, ({ strategy }) => strategy).map(([strategy, own]) => ({
    strategy,
    jobsKilled: sum(own, (one) => one.jobsKilled),
    jobsRunTwice: sum(own, (one) => one.jobsRunTwice),
    surplusInstanceHours: rounded(sum(own, (one) => one.surplusInstanceHours)),
    queueWaitSeconds: rounded(sum(own, (one) => one.queueWaitSeconds * one.jobs) / (sum(own, (one) => one.jobs) || 1)),
    apiCostDollars: rounded(sum(own, (one) => one.apiCostDollars)),
  }));
}
