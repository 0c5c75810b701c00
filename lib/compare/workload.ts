// The jobs and the desired capacity of one seed. They are drawn before a trial, so every strategy gets the same.
import { bisectRight, max, range, sum } from 'd3-array';
import { randomExponential, randomInt, randomLogNormal } from 'd3-random';
import TinyQueue from 'tinyqueue';
import type { Random } from '../core/clock.ts';
import { SettingError } from '../core/errors.ts';
import { HOUR, MINUTE } from '../core/timing.ts';
import { seededRandom } from '../sim/virtual-time.ts';
import {
  type Arrival,
  type CapacityStep,
  type FollowLoad,
  LIMITS,
  type RandomJobs,
  type Scenario,
} from './scenario.ts';

export interface Workload {
  readonly arrivals: readonly Arrival[];
  /** The jobs that an instance runs at once. */
  readonly slots: number;
  /** The first step is the size of the initial fleet, and each later one is a change. */
  readonly desired: readonly [CapacityStep, ...CapacityStep[]];
  /** `from` and `to` bound the time that is measured. */
  readonly from: number;
  readonly to: number;
}

const DAY = 24 * HOUR;
const ADJUST_EVERY_MS = 5 * MINUTE;
/** As with target tracking, capacity goes only once it has been spare for a while. */
const SPARE_FOR_MS = 15 * MINUTE;
const STREAMS = ['jobs', 'fleet', 'placement', 'queue', 'network', 'strategy'] as const;

/** Gives each use of randomness its own stream, so that a strategy's draws do not change the jobs or the fleet. */
export const randomStream = (seed: number, use: (typeof STREAMS)[number]): Random =>
  seededRandom(seed * STREAMS.length + STREAMS.indexOf(use));

export const logNormalLengths = (meanMs: number, sigma: number, random: Random): (() => number) =>
  randomLogNormal.source(random.fraction)(Math.log(meanMs) - sigma ** 2 / 2, sigma);

/** Draws Poisson arrivals of batches, at a rate that follows a daily cycle and peaks six hours after `from`. */
function draw(jobs: RandomJobs, from: number, to: number, random: Random): Arrival[] {
  const { meanMs, sigma, perHour, dailySwing, batch } = jobs;
  const batchesPerHour = perHour / ((batch.min + batch.max) / 2);
  const gap = randomExponential.source(random.fraction)((batchesPerHour * (1 + dailySwing)) / HOUR);
  const size = batch.min < batch.max ? randomInt.source(random.fraction)(batch.min, batch.max + 1) : () => batch.min;
  const length = logNormalLengths(meanMs, sigma, random);
  const arrivals: Arrival[] = [];
  for (let at = gap(); at < to; at += gap()) {
    const rate = 1 + dailySwing * Math.sin((2 * Math.PI * (at - from)) / DAY);
    if (random.fraction() * (1 + dailySwing) >= rate) continue;
    for (let left = size(); left > 0; left--) {
      arrivals.push({ at: Math.floor(at), lengthMs: Math.min(Math.round(length()) || 1, LIMITS.jobHours * HOUR) });
    }
  }
  return arrivals;
}

/** Returns when each job would start on this many slots, first come, first served. */
export function startTimes(slots: number, arrivals: readonly Arrival[]): number[] {
  const ends = new TinyQueue<number>();
  return arrivals.map(({ at, lengthMs }) => {
    const start = Math.max(at, ends.length < slots ? 0 : (ends.pop() ?? 0));
    ends.push(start + lengthMs);
    return start;
  });
}

/** Computes a desired capacity that follows the load. It uses only the jobs, so no strategy can move its own target. */
function follow(rule: FollowLoad, scenario: Scenario, arrivals: readonly Arrival[], to: number): CapacityStep[] {
  const { slots, warmUpMs } = scenario;
  const sent = arrivals.map(({ at }) => at);
  const starts = startTimes(rule.max * slots, arrivals);
  const ended = Float64Array.from(arrivals, ({ lengthMs }, index) => (starts[index] ?? 0) + lengthMs).sort();
  return range(warmUpMs, to, ADJUST_EVERY_MS).map((at) => {
    const recently = range(at, at - SPARE_FOR_MS, -MINUTE);
    const load = max(recently, (then) => bisectRight(sent, then) - bisectRight(ended, then)) ?? 0;
    return { at, capacity: Math.min(rule.max, Math.max(rule.min, Math.ceil(load / slots / rule.utilisation))) };
  });
}

export function drawWorkload(scenario: Scenario, seed: number): Workload {
  const { jobs, instances, warmUpMs: from, durationMs } = scenario;
  const to = from + durationMs;
  const arrivals = Array.isArray(jobs)
    ? jobs.filter(({ at }) => at < to)
    : draw(jobs, from, to, randomStream(seed, 'jobs'));
  const steps = Array.isArray(scenario.desired) ? scenario.desired : follow(scenario.desired, scenario, arrivals, to);
  const first = { at: 0, capacity: instances ?? steps[0]?.capacity ?? 1 };
  const changes = steps.filter(({ capacity }, index) => capacity !== (steps[index - 1] ?? first).capacity);
  return { arrivals, slots: scenario.slots, desired: [first, ...changes], from, to };
}

/** Returns the size of a scenario in instance-days, and throws if that is over the limit. */
export function checkedInstanceDays(scenario: Scenario, seed: number): number {
  const workload = drawWorkload(scenario, seed);
  const { arrivals, to } = workload;
  const { scaling } = scenario;
  // The size of a fleet that scales itself is not known beforehand, so it is taken to be what the jobs need.
  const desired = scaling
    ? follow({ ...scaling, utilisation: 1 }, { ...scenario, warmUpMs: 0 }, arrivals, to)
    : workload.desired;
  const days = sum(desired, ({ at, capacity }, index) => capacity * ((desired[index + 1]?.at ?? to) - at)) / DAY;
  if (days <= LIMITS.instanceDays) return days;
  throw new SettingError(
    `${scenario.name}: That is ${Math.ceil(days)} instance-days, and the limit is ${LIMITS.instanceDays}.`,
  );
}
