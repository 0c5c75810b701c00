// Turns results into sentences and table cells, for both the terminal and the page.
import { least } from 'd3-array';
import { SECOND } from '../core/timing.ts';
import type { PeerSetting } from './peers/controllers.ts';
import { type Result, replacesFleet, type Total, totalByStrategy } from './results.ts';
import { wasteHours } from './savings.ts';
import type { Scenario } from './scenario.ts';
import type { StrategyName } from './strategy.ts';

/** No ratio is given to a surplus below this, since it would be mostly noise. */
const MIN_COMPARED_HOURS = 0.1;

export const count = new Intl.NumberFormat('en-US').format;
export const plural = (number: number, noun: string): string => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;
const figure = new Intl.NumberFormat('en-US', { maximumSignificantDigits: 3 }).format;
const dollars = (amount: number): string => `$${amount.toFixed(amount < 10 ? 3 : 2)}`;
export const wholeDollars = (amount: number): string => `$${count(Math.round(amount))}`;
export const percent = (share: number): string => `${(100 * share).toFixed(1)}%`;

export function time(seconds: number): string {
  const [unit, size] = seconds < 100 ? ['s', 1] : seconds < 6000 ? ['min', 60] : ['h', 3600];
  return `${figure(Number((seconds / size).toFixed(3)))} ${unit}`;
}

function refreshOutcome({ refresh, seeds }: Result): string | undefined {
  if (!refresh) return undefined;
  const { succeeded, failed, hours } = refresh;
  const outcomes = {
    [`done in ${time((hours ?? 0) * 3600)}`]: succeeded,
    failed,
    unfinished: seeds - succeeded - failed,
  };
  const seen = Object.entries(outcomes).filter(([, times]) => times > 0);
  return seen.map(([outcome, times]) => (times < seeds ? `${times} ${outcome}` : outcome)).join(', ');
}

function rolloutOutcome({ rollout, seeds }: Result): string | undefined {
  if (!rollout) return undefined;
  const done = `done in ${time(rollout.seconds ?? 0)}`;
  if (rollout.finished === seeds) return done;
  return rollout.finished === 0 ? 'unfinished' : `${rollout.finished} ${done}, ${seeds - rollout.finished} unfinished`;
}

/** Returns a sentence for each refresh and roll-out of idlefence's. It gives their outcome, and claims no saving. */
export function replacementSentences(results: readonly Result[]): string[] {
  const ours = results.filter((result) => replacesFleet(result) && result.strategy.startsWith('idlefence'));
  return ours.map((result) => {
    const { scenario, refresh, seeds, surplusInstanceHours: hours, jobsKilled, queueWaitSeconds } = result;
    const outcome = refresh
      ? `an instance refresh: ${refreshOutcome(result)}`
      : `a roll-out: ${rolloutOutcome(result)}`;
    const isDone = (refresh?.succeeded ?? result.rollout?.finished) === seeds;
    const figures = [
      `${plural(jobsKilled, 'job')} killed`,
      isDone && hours !== null && `${figure(hours)} extra instance-hours`,
      `a mean queue wait of ${time(queueWaitSeconds)}`,
    ];
    const isSlow =
      refresh && (!isDone || (refresh.hours ?? 0) > 1) && !ours.some((one) => one.scenario === scenario && one.rollout);
    const advice = isSlow ? ' Add "rollout": { "surge": "100%" } to see `idlefence replace --outdated`.' : '';
    return `${scenario}, with idlefence and ${outcome}; ${figures.filter(Boolean).join(', ')}.${advice}`;
  });
}

function describeSetting({ slotsPerJob, spareSlots, minInstances, idleSeconds }: PeerSetting): string {
  const parts = [
    spareSlots === 0 ? `${figure(slotsPerJob)} slots a job` : plural(spareSlots, 'spare slot'),
    minInstances > 0 && `min ${minInstances}`,
    idleSeconds > 0 && `idle ${time(idleSeconds)}`,
  ];
  return parts.filter(Boolean).join(', ');
}

type Columns = Record<string, (result: Result) => string | undefined>;

const FIRST_COLUMNS: Columns = {
  Strategy: ({ strategy }) => strategy,
  'Jobs killed': ({ jobsKilled }) => count(jobsKilled),
  'Run twice': ({ jobsRunTwice }) => count(jobsRunTwice),
};

const SCALING_COLUMNS: Columns = {
  ...FIRST_COLUMNS,
  'Billed hours': ({ billedInstanceHours }) => billedInstanceHours.toFixed(1),
  'Work hours': ({ workInstanceHours }) => workInstanceHours.toFixed(1),
  Waste: (result) => (result.workInstanceHours > 0 ? percent(wasteHours(result) / result.workInstanceHours) : ''),
  'Queue wait': ({ queueWaitSeconds, metTargetWait }) => `${time(queueWaitSeconds)}${metTargetWait ? '' : ' (missed)'}`,
  'p99 wait': ({ queueWaitP99Seconds }) => time(queueWaitP99Seconds),
  'Roll-out': rolloutOutcome,
  'A month': ({ dollarsAMonth }) => (dollarsAMonth === null ? undefined : wholeDollars(dollarsAMonth)),
  'Best setting': ({ settings }) => settings?.[0] && describeSetting(settings[0]),
};

const COLUMNS: Columns = {
  ...FIRST_COLUMNS,
  'Work lost': ({ workLostHours }) => (workLostHours > 0 ? time(workLostHours * 3600) : '0'),
  'Surplus hours': ({ surplusInstanceHours }) => surplusInstanceHours?.toFixed(2),
  'Queue wait': ({ queueWaitSeconds }) => time(queueWaitSeconds),
  'To desired': ({ timeToDesiredSeconds: seconds, seedsAboveDesired }) =>
    seconds === null ? undefined : `${seedsAboveDesired > 0 ? '> ' : ''}${time(seconds)}`,
  Refresh: refreshOutcome,
  'Roll-out': rolloutOutcome,
  'API calls': ({ apiCalls }) => count(apiCalls),
  'API cost': ({ apiCostDollars }) => dollars(apiCostDollars),
};

/** Returns the headings, then a row for each strategy of one scenario. Columns that do not apply are left out. */
export function tableRows(results: readonly Result[]): string[][] {
  const columns = Object.entries(results[0]?.metTargetWait === null ? COLUMNS : SCALING_COLUMNS).filter(([, cell]) =>
    results.some((result) => cell(result) !== undefined),
  );
  return [columns.map(([head]) => head), ...results.map((result) => columns.map(([, cell]) => cell(result) ?? ''))];
}

export function legendFor(scenarios: readonly Scenario[], seeds: number): string[] {
  const lines = [`Jobs killed and run twice are totals of ${plural(seeds, 'seed')}, and the rest are means.`];
  if (scenarios.some(({ scaling }) => !scaling))
    lines.push('Surplus is instance-hours billed above the desired capacity.');
  if (scenarios.every(({ scaling }) => !scaling)) return lines;
  return [
    ...lines,
    "Work is the jobs' time divided by an instance's slots. Waste is the rest of the bill, as a share of the work.",
    "Each peer's setting was chosen with hindsight for each seed, and the first is shown. idlefence has its defaults.",
    'bin-packed needs a central scheduler, which SQS is not, so it never counts as the best peer.',
  ];
}

/** Returns a few sentences about the scenarios in which the desired capacity is given. */
export function surplusSentences(results: readonly Result[]): string[] {
  const totals = totalByStrategy(results);
  if (totals.length === 0) return [];
  const totalFor = (name: StrategyName): Total => totals.find(({ strategy }) => strategy === name) as Total;
  const [ours, bound] = [totalFor('idlefence'), totalFor('oracle')];
  const hours = ({ surplusInstanceHours }: Total): string => surplusInstanceHours.toFixed(2);
  const times = ({ surplusInstanceHours: theirs }: Total): string =>
    theirs >= MIN_COMPARED_HOURS ? ` (idlefence: ${(ours.surplusInstanceHours / theirs).toFixed(2)} times that)` : '';
  const peers = totals.filter((one) => one !== ours && one !== bound && one.jobsKilled === 0);
  const best = least(peers, (one) => one.surplusInstanceHours);
  const scenarios = results.filter((one) => one.strategy === 'oracle' && !replacesFleet(one)).length;
  const over = scenarios > 1 ? `Over ${scenarios} scenarios with a given capacity, ` : '';
  const lines = [
    `${over}idlefence killed ${plural(ours.jobsKilled, 'job')}, and the default policy ${count(totalFor('default').jobsKilled)}.`,
    `Surplus instance-hours: idlefence ${hours(ours)}, the oracle's bound ${hours(bound)}${times(bound)}.`,
  ];
  if (totals.some(({ jobsRunTwice }) => jobsRunTwice > 0)) {
    const theirs = count(totalFor('default').jobsRunTwice);
    lines.push(`idlefence ran ${plural(ours.jobsRunTwice, 'job')} twice, and the default policy's worker ${theirs}.`);
  }
  if (!best) return [...lines, 'Every peer killed a job.'];
  return [
    ...lines,
    `The best peer that killed nothing, ${best.strategy}: ${hours(best)}${times(best)}.`,
    `Mean queue wait: idlefence ${time(ours.queueWaitSeconds)}, that peer ${time(best.queueWaitSeconds)}. ` +
      `Requests: ${dollars(ours.apiCostDollars)} and ${dollars(best.apiCostDollars)}.`,
  ];
}

export function describeScenario(scenario: Scenario): string {
  const { instances, zones, slots, jobs, desired, scaling, launchMs, refresh, rollout, durationMs } = scenario;
  const fleet = `${instances ? plural(instances, 'instance') : 'Instances'} of ${plural(slots, 'slot')} in ${plural(zones, 'zone')}`;
  const work = Array.isArray(jobs)
    ? plural(jobs.length, 'recorded job')
    : `${figure(jobs.perHour)} jobs an hour of ${jobs.sigma > 0 ? 'about ' : ''}${time(jobs.meanMs / SECOND)}`;
  const steps = Array.isArray(desired) ? desired.map(({ capacity }) => capacity) : undefined;
  const change = !steps
    ? 'desired follows the load'
    : steps.length > 0 &&
      `desired ${steps.length > 5 ? `changes ${steps.length} times` : `goes to ${steps.join(', ')}`}`;
  const batches = !Array.isArray(jobs) && jobs.batch.max > 1 && `in batches of ${jobs.batch.min} to ${jobs.batch.max}`;
  const sizing =
    scaling && `a launch takes ${time(launchMs / SECOND)}; the target wait is ${time(scaling.targetWaitMs / SECOND)}`;
  const parts = [
    fleet,
    batches ? `${work}, ${batches}` : work,
    sizing ?? change,
    rollout && `a roll-out with a surge of ${rollout.surge}`,
    refresh && `${rollout ? 'for the others, ' : ''}an instance refresh`,
    `measured for ${time(durationMs / SECOND)}`,
  ];
  return parts.filter(Boolean).join('; ');
}
