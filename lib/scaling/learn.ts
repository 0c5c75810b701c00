// Learns the load from the queues' depth and from the surveys. Everything here is pure.
import { type Group, isCounted, totalCapacity } from '../core/group.ts';
import { HOUR, MINUTE, PASS_MS, TICK_MS } from '../core/timing.ts';
import type { QueueDepth } from '../fleet/queues.ts';
import type { Memory } from './memory.ts';
import type { Capacities, Survey } from './survey.ts';

/** The boot time that is assumed until a worker has reported one. */
const ASSUMED_BOOT_MS = 2 * MINUTE;
/** The latest rate of jobs is averaged over this share of a job's length, and this many boots. */
const LATEST = { jobs: 0.7, boots: 15 };
/** How far back the long averages reach. */
const LONG_MS = 6 * HOUR;
/** The mean length of a job is taken from about this many jobs, or from as many job lengths of time if that is less. */
const LENGTH_MEMORY = { jobs: 2000, lengths: 8 };
/** How long after a job begins a survey counts it. */
const COUNTS_LAG_MS = 2 * MINUTE;
/** A jump in the load counts as no more than this many standard deviations, so that one rare burst buys no spare slots. */
const LARGEST_JUMP = 10;

/** The headroom stays within this many standard deviations, either way. */
const MOST_HEADROOM = 4;
/** The feedback aims a little under the target, so that the mean is met in spite of chance. */
const AIM = 0.98;
/** The headroom moves by 1 when the jobs of this much time, and this many bursts besides, have waited twice the target. */
const FEEDBACK = { timeMs: HOUR, bursts: 80 };

/** The time from the need for an instance until it takes jobs. */
export const leadMs = ({ bootMs = ASSUMED_BOOT_MS }: Memory): number => bootMs + TICK_MS / 2;

/** The mean wait of the last few hours, by Little's law. */
export const meanWaitMs = ({ meanWaiting, longRate }: Memory): number | undefined =>
  longRate * LONG_MS >= HOUR ? (meanWaiting / longRate) * HOUR : undefined;

/** The variance that each job adds to the load. It is 2 if jobs come one by one, and more if they come in batches. */
const burstiness = ({ variance, longRate }: Memory): number => (longRate > 0 ? Math.max(2, variance / longRate) : 2);

/** The standard deviation of the change in the load while an instance boots. A lone job does not foretell another. */
export function deviation(memory: Memory): number {
  const rate = Math.max(0, memory.hourlyRate - 1);
  return Math.sqrt((burstiness(memory) * rate * leadMs(memory)) / HOUR);
}

/** Bursts make the wait a matter of luck, so it takes more of it to move the headroom. */
const excessPerDeviation = (memory: Memory): number =>
  (memory.longRate * FEEDBACK.timeMs) / HOUR + FEEDBACK.bursts * burstiness(memory);

/**
 * The headroom before any feedback. A job that finds no free slot waits for about a boot, so the target says what share
 * of jobs may find none. That share falls about exponentially with the headroom.
 */
const firstHeadroom = (memory: Memory, targetWaitMs: number): number =>
  Math.max(0, Math.min(MOST_HEADROOM, Math.log(leadMs(memory) / targetWaitMs)));

/** How many standard deviations of the load to keep free. A negative number lets jobs wait for running ones to end. */
export const headroomOf = (memory: Memory, targetWaitMs: number): number =>
  Math.min(MOST_HEADROOM, firstHeadroom(memory, targetWaitMs) + memory.excessWaits / excessPerDeviation(memory));

/** Moves an average toward a value that has lasted for `forMs`. */
const averaged = ({ watchedMs }: Memory, average: number, value: number, forMs: number, overMs: number): number =>
  average + (value - average) * Math.min(1, forMs / Math.min(overMs, Math.max(watchedMs, 1)));

/** Counts waiting against the target. What no headroom can make up for is forgotten, and so is what none can use up. */
function withFeedback(memory: Memory, excessMs: number, targetWaitMs: number): Memory {
  const first = firstHeadroom(memory, targetWaitMs);
  const [least, most] = [-MOST_HEADROOM - first, MOST_HEADROOM - first];
  const step = excessPerDeviation(memory);
  const excessWaits = Math.max(least * step, Math.min(most * step, memory.excessWaits + excessMs / targetWaitMs));
  return { ...memory, excessWaits };
}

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
  readonly targetWaitMs: number;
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

export function withSurvey(before: Memory, survey: Survey, { group, depth, targetWaitMs, now }: Observation): Memory {
  const { idle, jobs, slotsPerUnit, slotsEach, bootMs, usualJobMs: _, started, countedMs, ...kept } = survey;
  const capacity = capacityIn(survey);
  const unmatched = depth.inFlight - jobs;
  const rate = countedMs > 0 ? (started * HOUR) / countedMs : 0;
  const latestMs = LATEST.jobs * (before.jobMs ?? HOUR) + LATEST.boots * leadMs(before);
  const memory: Memory = {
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
    ...jobLength(before, survey),
  };
  return started > 0 ? withFeedback(memory, -AIM * targetWaitMs * started, targetWaitMs) : memory;
}

export function withDepth(before: Memory, { depth, targetWaitMs, now }: Observation): Memory {
  const { waiting } = depth;
  const running = Math.max(0, depth.inFlight - before.notRunning);
  // Nothing is known of a time in which the scaler did not run.
  const forMs = before.at > 0 && now - before.at <= 2 * PASS_MS ? Math.max(0, now - before.at) : 0;
  const memory: Memory = {
    ...before,
    at: now,
    waiting,
    running,
    emptySince: waiting + running > 0 ? undefined : (before.emptySince ?? now),
    stalledSince: waiting === 0 ? undefined : waiting < before.waiting ? now : (before.stalledSince ?? now),
    watchedMs: before.watchedMs + forMs,
  };
  if (forMs === 0) return memory;

  const largest = LARGEST_JUMP * Math.sqrt((before.variance * leadMs(before)) / HOUR) + (before.slotsEach ?? 1);
  const jump = Math.min(largest, Math.abs(waiting + running - before.waiting - before.running));
  const learned = {
    ...memory,
    variance: averaged(memory, before.variance, (jump ** 2 * HOUR) / forMs, forMs, LONG_MS),
    meanWaiting: averaged(memory, before.meanWaiting, waiting, forMs, LONG_MS),
    workMs: before.workMs + running * forMs,
    // A job counts half when it begins and half when it ends, so a load that rises or falls does not skew the mean length.
    workJobs: before.workJobs - (running - before.running) / 2,
  };
  return waiting > 0 ? withFeedback(learned, waiting * forMs, targetWaitMs) : learned;
}
