// Learns the load from the queues' depth and from the surveys. Everything here is pure.
import { type Group, isCounted, totalCapacity } from '../core/group.ts';
import { HOUR, MINUTE, PASS_MS, SECOND, TICK_MS } from '../core/timing.ts';
import type { QueueDepth } from '../fleet/queues.ts';
import type { Memory } from './memory.ts';
import type { Capacities, Survey } from './survey.ts';

/** The boot time that is assumed until a worker has reported one. */
const ASSUMED_BOOT_MS = 2 * MINUTE;
/**
 * The latest rate of jobs is averaged over this share of a job's length, and a time that shrinks from `sparseMs` with the
 * cube root of the rate. That weighs the error from counting few jobs against the error from lagging behind a change.
 */
const LATEST = { jobs: 0.3, sparseMs: 2.3 * HOUR };
/** Below this many jobs an hour, one hour says too little about the rate. */
const SPARSE_PER_HOUR = 3;
/** How far back the long averages reach. */
const LONG_MS = 12 * HOUR;
/** The mean length of a job is taken from about this many jobs, or from as many job lengths of time if that is less. */
const LENGTH_MEMORY = { jobs: 2000, lengths: 8 };
/** How long after a job begins a survey counts it. */
const COUNTS_LAG_MS = 2 * MINUTE;
/** A jump in the load counts as no more than this many standard deviations, so that one rare burst buys no spare slots. */
const LARGEST_JUMP = 10;

/** The time from the need for an instance until it takes jobs. */
export const leadMs = ({ bootMs = ASSUMED_BOOT_MS }: Memory): number => bootMs + TICK_MS / 2;

/**
 * Until a job has been seen, jobs count as short, since the next survey will tell and a launch cannot be taken back.
 * Where no survey comes, they count as so long that none ends during a boot. Workers round the shortest jobs to 0 ms, which
 * nothing can be divided by.
 */
export const jobLengthMs = ({ jobMs, survey }: Memory): number => Math.max(1, jobMs ?? (survey ? SECOND : 12 * HOUR));

/** The mean wait of the last half day or so, by Little's law. */
export const meanWaitMs = ({ meanWaiting, longRate }: Memory): number | undefined =>
  longRate * LONG_MS >= HOUR ? (meanWaiting / longRate) * HOUR : undefined;

/** The variance that each job adds to the load. It is 2 if jobs come one by one, and more if they come in batches. */
export const burstiness = ({ variance, longRate }: Memory): number =>
  longRate > 0 ? Math.max(2, variance / longRate) : 2;

/** The standard deviation of the load's changes during a boot, in the long run. */
export const bootDeviation = (memory: Memory): number => Math.sqrt((memory.variance * leadMs(memory)) / HOUR);

/** How many times jobs arrive within `durationMs` at the latest rate, if a batch counts as once. */
export const burstsIn = (memory: Memory, durationMs: number): number =>
  (memory.latestRate * durationMs) / HOUR / (burstiness(memory) - 1);

/** A long-run rate, with one of the events that it has counted left out. */
const withoutOne = ({ watchedMs }: Memory, rate: number): number => rate - HOUR / Math.min(LONG_MS, watchedMs);

/**
 * The jobs an hour that give reason to expect more. That is the last hour's rate, or the long-run one where jobs are too few
 * for an hour to tell. A lone job does not foretell another, so each average leaves one out.
 */
export function recurringRate(memory: Memory): number {
  return Math.max(0, memory.hourlyRate - 1, Math.min(SPARSE_PER_HOUR, withoutOne(memory, memory.longRate)));
}

/** How many times further jobs come while one runs, if a batch counts as once. It is for loads with few jobs. */
export const batchesInAJob = (memory: Memory): number =>
  (withoutOne(memory, memory.batchRate) * jobLengthMs(memory)) / HOUR;

/** Moves an average toward a value that has lasted for `forMs`. */
const averaged = ({ watchedMs }: Memory, average: number, value: number, forMs: number, overMs: number): number =>
  average + (value - average) * Math.min(1, forMs / Math.min(overMs, Math.max(watchedMs, 1)));

/** Records and the queue are read at different moments, so only a difference that two surveys agree on counts. */
const agreed = (a: number, b: number): number => (a * b <= 0 ? 0 : Math.sign(a) * Math.min(Math.abs(a), Math.abs(b)));

/**
 * The mean length of a job, by Little's law. Unlike the lengths of finished jobs, that does not favour the short ones. The
 * workers' counts come late, so what they say of their jobs' lengths stands in for the last minutes.
 */
function jobLength(before: Memory, survey: Survey): Pick<Memory, 'jobMs' | 'workMs' | 'workJobs'> {
  const { jobs, usualJobMs, started, countedMs } = survey;
  const counted = before.workJobs + started;
  const fading = Math.exp(-countedMs / (LENGTH_MEMORY.lengths * (before.jobMs ?? HOUR) + 10 * MINUTE));
  const kept = fading * Math.min(1, LENGTH_MEMORY.jobs / Math.max(1, counted));
  const [workMs, workJobs] = [kept * before.workMs, kept * counted];
  if (!usualJobMs || jobs === 0) return { workMs, workJobs, jobMs: before.jobMs ?? usualJobMs };
  const uncounted = Math.max(1, (jobs * COUNTS_LAG_MS) / usualJobMs);
  return { workMs, workJobs, jobMs: (workMs + uncounted * usualJobMs) / (Math.max(0, workJobs) + uncounted) };
}

export interface Observation {
  readonly group: Group;
  readonly depth: QueueDepth;
  readonly now: number;
}

const capacityIn = ({ ready, booting, draining, withdrawn, broken }: Capacities): number =>
  ready + booting + draining + withdrawn + broken;

/** A group that is short at every survey may only be following a rising load, so the time begins anew whenever it grows. */
function shortSince(
  before: Memory,
  { instances, desiredCapacity }: Group,
  capacity: number,
  now: number,
): number | undefined {
  if (totalCapacity(instances.filter(isCounted)) >= desiredCapacity) return undefined;
  return before.survey && capacity <= capacityIn(before.survey) ? (before.survey.shortSince ?? now) : now;
}

export function withSurvey(before: Memory, survey: Survey, { group, depth, now }: Observation): Memory {
  const { idle, jobs, slotsPerUnit, slotsEach, bootMs, started, countedMs, ...kept } = survey;
  const capacity = capacityIn(survey);
  const unmatched = depth.inFlight - jobs;
  const rate = countedMs > 0 ? (started * HOUR) / countedMs : 0;
  const latestMs =
    LATEST.jobs * (before.jobMs ?? HOUR) + LATEST.sparseMs * Math.cbrt(burstiness(before) / (1 + before.longRate));
  return {
    ...before,
    survey: { ...kept, at: now, unmatched, shortSince: shortSince(before, group, capacity, now) },
    // Jobs that are short enough come and go between two readings of the queue.
    emptySince: started > 0 ? undefined : before.emptySince,
    notRunning: agreed(unmatched, before.survey?.unmatched ?? unmatched),
    capacity,
    idle,
    slotsPerUnit: slotsPerUnit ?? before.slotsPerUnit,
    slotsEach: slotsEach ?? before.slotsEach,
    bootMs: bootMs ?? before.bootMs,
    latestRate: averaged(before, before.latestRate, rate, countedMs, latestMs),
    hourlyRate: before.hourlyRate + ((rate - before.hourlyRate) * countedMs) / HOUR,
    longRate: averaged(before, before.longRate, rate, countedMs, LONG_MS),
    batchRate: averaged(before, before.batchRate, Math.min(rate, HOUR / MINUTE), countedMs, LONG_MS),
    ...jobLength(before, survey),
  };
}

export function withDepth(before: Memory, { depth, now }: Observation): Memory {
  const waiting = depth.waiting - (before.continuations?.waiting ?? 0);
  const running = Math.max(0, depth.inFlight - before.notRunning);
  // Nothing is known of a time in which the scaler did not run.
  const forMs = before.at > 0 && now - before.at <= 2 * PASS_MS ? Math.max(0, now - before.at) : 0;
  const memory: Memory = {
    ...before,
    at: now,
    waiting,
    running,
    emptySince: waiting + running > 0 ? undefined : (before.emptySince ?? now),
    watchedMs: before.watchedMs + forMs,
  };
  if (forMs === 0) return memory;

  const largest = LARGEST_JUMP * bootDeviation(before) + (before.slotsEach ?? 1);
  const jump = Math.min(largest, Math.abs(waiting + running - before.waiting - before.running));
  return {
    ...memory,
    variance: averaged(memory, before.variance, (jump ** 2 * HOUR) / forMs, forMs, LONG_MS),
    meanWaiting: averaged(memory, before.meanWaiting, waiting, forMs, LONG_MS),
    workMs: before.workMs + running * forMs,
    // A job counts half when it begins and half when it ends, so a load that rises or falls does not skew the mean length.
    workJobs: before.workJobs - (running - before.running) / 2,
  };
}
