// A scenario says what to simulate. This file checks the JSON that a user writes, and fills in its defaults.
import * as v from 'valibot';
import { durationSchema } from '../core/duration.ts';
import { SettingError } from '../core/errors.ts';
import { SETTINGS } from '../core/settings-table.ts';
import { surgeSchema } from '../core/surge.ts';
import { HOUR, MINUTE } from '../core/timing.ts';
import { AWS_TIMINGS, type HealthyRange } from '../sim/auto-scaling/options.ts';

/** The limits of a scenario. `jobHours` is the longest `jobTimeout` that a worker accepts. */
export const LIMITS = { instances: 2000, slots: 1000, jobs: 1_000_000, days: 31, instanceDays: 5000, jobHours: 336 };

export interface Arrival {
  /** Like every time in a trial, this is in milliseconds from the start of the warm-up. */
  readonly at: number;
  readonly lengthMs: number;
}

export interface RandomJobs {
  readonly meanMs: number;
  /** The sigma of the log-normal distribution of job lengths. With 0, all jobs are equally long. */
  readonly sigma: number;
  readonly perHour: number;
  /** How far the rate of arrivals moves from its mean in a day, as a share of it. */
  readonly dailySwing: number;
  /** Jobs arrive together, in batches whose size is drawn evenly from this range. */
  readonly batch: { readonly min: number; readonly max: number };
}

export interface CapacityStep {
  readonly at: number;
  readonly capacity: number;
}

export interface FollowLoad {
  readonly utilisation: number;
  readonly min: number;
  readonly max: number;
}

/** Every strategy sizes its own fleet, between `min` and `max` instances. */
export interface Scaling {
  /** How long a job may wait on average. */
  readonly targetWaitMs: number;
  readonly min: number;
  readonly max: number;
}

export interface Scenario {
  readonly name: string;
  /** The size of the initial fleet. The default is what the load asks for, or with `scaling` its minimum. */
  readonly instances?: number;
  readonly zones: number;
  readonly slots: number;
  readonly jobs: RandomJobs | Arrival[];
  /** With `scaling`, this has no steps. */
  readonly desired: CapacityStep[] | FollowLoad;
  readonly scaling?: Scaling;
  /** The time from a launch until the instance takes jobs. It is billed. */
  readonly launchMs: number;
  /** An instance refresh, which begins when the warm-up ends. */
  readonly refresh?: HealthyRange;
  /** A roll-out of a new image, which begins then too. Every other strategy has an instance refresh in its place. */
  readonly rollout?: { readonly surge: string };
  readonly warmUpMs: number;
  /** The time that is measured, after the warm-up. */
  readonly durationMs: number;
}

function between(least: number, most: number, kind = 'number') {
  const problem = `must be a ${kind} from ${least} to ${most}`;
  const fits = (value: number): boolean =>
    value >= least && value <= most && (kind === 'number' || Number.isInteger(value));
  return v.pipe(v.number(problem), v.check(fits, problem));
}
export const whole = (least: number, most: number): v.GenericSchema<number> => between(least, most, 'whole number');
const fields = <Entries extends v.ObjectEntries>(entries: Entries) =>
  v.strictObject(entries, `must be an object with ${Object.keys(entries).join(', ')}`);

export const LAUNCH_TIME = durationSchema('1s', '1h');
const time = durationSchema('0s', `${LIMITS.days}d`);
const capacity = whole(0, LIMITS.instances);
const jobLength = durationSchema('100ms', `${LIMITS.jobHours}h`);
const randomJobs = fields({
  length: v.optional(jobLength),
  median: v.optional(jobLength),
  sigma: v.optional(between(0, 2), 0),
  perHour: v.optional(between(0.001, LIMITS.jobs)),
  busySlots: v.optional(between(0.001, LIMITS.jobs)),
  dailySwing: v.optional(between(0, 1), 0),
  batch: v.optional(fields({ min: v.optional(whole(1, 10_000), 1), max: whole(1, 10_000) }), { max: 1 }),
});
const steps = v.pipe(v.array(fields({ at: time, capacity })), v.maxLength(10_000, 'must have at most 10000 steps'));
const followLoad = fields({
  utilisation: v.optional(between(0.05, 1), 0.8),
  min: v.optional(whole(1, LIMITS.instances), 1),
  max: v.optional(whole(1, LIMITS.instances), LIMITS.instances),
});
const scaling = fields({
  targetWait: SETTINGS.targetWait.schema,
  min: v.optional(capacity, 0),
  max: v.optional(whole(1, LIMITS.instances), LIMITS.instances),
});
const range = fields({
  minHealthyPercentage: v.optional(whole(0, 100)),
  maxHealthyPercentage: v.optional(whole(100, 200)),
});
const NAME = 'must be one line of 1 to 100 characters';
const schema = fields({
  name: v.optional(v.pipe(v.string(NAME), v.trim(), v.regex(/^.{1,100}$/u, NAME))),
  instances: v.optional(whole(1, LIMITS.instances)),
  zones: v.optional(whole(1, 6), 3),
  slots: v.optional(whole(1, LIMITS.slots), 1),
  jobs: v.lazy((given) => (typeof given === 'string' ? v.string() : randomJobs)),
  desired: v.optional(
    v.lazy((given) => (Array.isArray(given) ? steps : typeof given === 'object' ? followLoad : capacity)),
  ),
  scaling: v.optional(scaling),
  launchTime: v.optional(LAUNCH_TIME),
  refresh: v.optional(range),
  rollout: v.optional(fields({ surge: surgeSchema })),
  warmUp: v.optional(time),
  duration: v.optional(durationSchema('1m', `${LIMITS.days}d`)),
});

export type ScenarioFile = v.InferInput<typeof schema>;

function describe(issue: v.BaseIssue<unknown>): string {
  const path = v.getDotPath(issue)?.slice(0, 100) ?? 'A scenario';
  if (issue.expected === 'never') return `There is no field "${path}". What holds it ${issue.message}.`;
  if (issue.input === undefined) return `${path} is missing.`;
  return `${path} ${issue.message}, but is ${JSON.stringify(issue.input).slice(0, 100)}.`;
}

/** @param readJobs reads the CSV file that `jobs` names */
export async function readScenario(
  given: unknown,
  source: string,
  readJobs: (path: string) => Promise<Arrival[]>,
): Promise<Scenario> {
  function refuse(problem: string): never {
    throw new SettingError(`${source}: ${problem}`);
  }
  function randomFrom({ length, median, perHour, busySlots, ...rest }: v.InferOutput<typeof randomJobs>): RandomJobs {
    if ((perHour === undefined) === (busySlots === undefined)) refuse('jobs needs one of perHour and busySlots.');
    if ((length === undefined) === (median === undefined)) refuse('jobs needs one of length and median.');
    if (rest.batch.min > rest.batch.max) refuse('jobs.batch.min is above jobs.batch.max.');
    const meanMs = length ?? (median ?? 0) * Math.exp(rest.sigma ** 2 / 2);
    return { ...rest, meanMs, perHour: perHour ?? ((busySlots ?? 0) * HOUR) / meanMs };
  }
  const result = v.safeParse(schema, given, { abortEarly: true });
  if (!result.success) refuse(describe(result.issues[0]));
  const { name = source, warmUp, duration, launchTime, scaling: sizing, ...file } = result.output;
  const jobs = typeof file.jobs === 'string' ? await readJobs(file.jobs) : randomFrom(file.jobs);

  // The default warm-up lets nearly all of the first jobs end, so that the fleet is in its steady state.
  const settledMs = ({ meanMs, sigma }: RandomJobs): number =>
    Math.min(Math.max(12 * HOUR, 1.25 * meanMs), meanMs * (1.25 + 4 * sigma));
  const warmUpMs = warmUp ?? (Array.isArray(jobs) ? 0 : Math.ceil(settledMs(jobs) / MINUTE) * MINUTE);
  const lastEndAt = Array.isArray(jobs) && jobs.reduce((last, { at, lengthMs }) => Math.max(last, at + lengthMs), 0);
  const durationMs = duration ?? (lastEndAt === false ? 24 * HOUR : Math.max(0, lastEndAt - warmUpMs) + HOUR);
  const hours = (warmUpMs + durationMs) / HOUR;
  if (durationMs > LIMITS.days * 24 * HOUR) refuse(`The jobs span over ${LIMITS.days} days, which is the limit.`);
  if (!Array.isArray(jobs) && jobs.perHour * hours > LIMITS.jobs) {
    refuse(`That is about ${Math.round(jobs.perHour * hours)} jobs, and the limit is ${LIMITS.jobs}.`);
  }

  const common = { ...file, name, jobs, warmUpMs, durationMs, launchMs: launchTime ?? AWS_TIMINGS.launchMs };
  if (file.rollout && !sizing) common.refresh = file.refresh ?? {};
  if (sizing) {
    const { targetWait, min, max } = sizing;
    if (file.desired !== undefined || file.refresh) refuse('scaling cannot be combined with desired or refresh.');
    if (min > max) refuse('scaling.min is above scaling.max.');
    const { instances = min } = file;
    if (instances < min || instances > max) refuse('instances is not between scaling.min and scaling.max.');
    return { ...common, instances, desired: [], scaling: { targetWaitMs: targetWait, min, max } };
  }

  const wanted = file.desired ?? (common.refresh && file.instances ? [] : v.parse(followLoad, {}));
  const plan = typeof wanted === 'number' ? [{ at: 0, capacity: wanted }] : wanted;
  if (!Array.isArray(plan)) {
    if (plan.min > plan.max) refuse('desired.min is above desired.max.');
    return { ...common, desired: plan };
  }
  if (file.instances === undefined) refuse('instances is missing. Only a fleet that follows its load can do without.');
  if (plan.some(({ at }) => at >= durationMs)) refuse('A step of desired comes after the duration has ended.');
  if (new Set(plan.map(({ at }) => at)).size < plan.length) refuse('Two steps of desired come at the same time.');
  return { ...common, desired: plan.map((step) => ({ ...step, at: warmUpMs + step.at })).sort((a, b) => a.at - b.at) };
}
