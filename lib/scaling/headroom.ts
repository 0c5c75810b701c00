// Sets the headroom from the waits that were measured, so that their mean comes to just under the target. It is pure.
//
// The headroom is a first guess plus a correction in two parts. One follows the wait that jobs have had beyond the
// target, all added up. The other slowly takes over from it, so that this sum returns to zero even if the guess was poor.
import { HOUR, SECOND } from '../core/timing.ts';
import type { SizingReason } from '../fleet/sizing.ts';
import { burstiness, burstsIn, leadMs } from './learn.ts';
import type { Memory } from './memory.ts';

/** A job that finds no free slot waits for about a boot, so the first guess grows with the logarithm of boots to a target. */
const FIRST_GUESS = { base: -0.3, slope: 0.65 };
/** The bounds of the correction. While the group cannot shrink, short waits do not lower it past `whileTooLarge`. */
const CORRECTION = { least: -3, most: 5, whileTooLarge: -1 };
/** The feedback aims under the target, so that the mean is met in spite of chance. Few jobs or large batches need more. */
const MARGIN = { least: 0.005, deviations: 0.3, most: 0.3 };
/**
 * The headroom moves by 1 when the jobs of a certain time, and a few bursts besides, have waited twice the target. That
 * time starts short and grows with the time watched, since a steady headroom wastes less than one that follows chance.
 */
const RESPONSE = { leastMs: 1.25 * HOUR, shareOfWatched: 0.2, mostMs: 6 * HOUR, bursts: 10 };
/** The slow part of the correction takes this many times as long to respond. */
const SETTLING = 10;
/** A free slot spares more jobs a wait while many arrive. The headroom moves by this with the logarithm of the rate. */
const WITH_RATE = { slope: 0.3, leastPerHour: 0.36 };
/**
 * An idle instance is terminated with its poll still open, for `pollMs` on average. A message that the poll takes comes
 * back after about `returnsMs`, and SQS does not count it as waiting meanwhile.
 */
const LAST_POLL = { pollMs: 10 * SECOND, returnsMs: 30 * SECOND };

/** More headroom would have changed nothing, so these waits must not buy spare slots for the hours that follow. */
const CANNOT_GROW: readonly SizingReason[] = ['at-maximum', 'launches-failing', 'workers-failing'];
const CANNOT_SHRINK: readonly SizingReason[] = ['at-minimum', 'paused', 'unguarded', 'table-unreadable'];

const clamp = (value: number, least: number, most: number): number => Math.max(least, Math.min(most, value));

/** How many jobs must wait twice the target for the headroom to move by 1. The rate does not show the waiting ones yet. */
function responseJobs(memory: Memory): number {
  const timeMs = Math.min(RESPONSE.mostMs, RESPONSE.leastMs + RESPONSE.shareOfWatched * memory.watchedMs);
  return (memory.longRate * timeMs) / HOUR + RESPONSE.bursts * burstiness(memory) + memory.waiting;
}

const correction = (memory: Memory): number => memory.settledHeadroom + memory.excessWaits / responseJobs(memory);

/** How many standard deviations of the load to keep free. A negative number lets jobs wait for running ones to end. */
export function currentHeadroom(memory: Memory, targetWaitMs: number): number {
  const guess = FIRST_GUESS.base + FIRST_GUESS.slope * Math.log(leadMs(memory) / targetWaitMs);
  const busyness = (memory.latestRate + WITH_RATE.leastPerHour) / (memory.longRate + WITH_RATE.leastPerHour);
  return guess + clamp(correction(memory), CORRECTION.least, CORRECTION.most) + WITH_RATE.slope * Math.log(busyness);
}

/** What has happened since the last decision. */
export interface Outcome {
  /** The time for which jobs were seen to wait, all together. */
  readonly waitedMs: number;
  /** The jobs that workers have counted as begun. */
  readonly started: number;
  /** The idle instances that are given up now. */
  readonly released: number;
  readonly reason: SizingReason;
}

/** Counts the waits against the target. What no headroom can make up for is forgotten, and so is what none can use up. */
export function withFeedback(memory: Memory, outcome: Outcome, targetWaitMs: number): Memory {
  const { waitedMs, started, released, reason } = outcome;
  // Only one instance is launched until it has shown its slots.
  if (CANNOT_GROW.includes(reason) || !memory.slotsPerUnit) return memory;
  const lostPolls = memory.waiting > 0 ? 0 : Math.min(released, burstsIn(memory, LAST_POLL.pollMs));
  const dailyDeviation = Math.sqrt(burstiness(memory) / (1 + 24 * memory.longRate));
  const aim = 1 - Math.min(MARGIN.most, MARGIN.least + MARGIN.deviations * dailyDeviation);
  const excess = (waitedMs + lostPolls * LAST_POLL.returnsMs) / targetWaitMs - aim * started;
  if (excess < 0 && CANNOT_SHRINK.includes(reason) && correction(memory) < CORRECTION.whileTooLarge) return memory;

  const jobs = responseJobs(memory);
  const takenOver = (memory.excessWaits / jobs) * Math.min(1, started / (SETTLING * jobs));
  const settledHeadroom = clamp(memory.settledHeadroom + takenOver, CORRECTION.least, -CORRECTION.least);
  const [least, most] = [CORRECTION.least - settledHeadroom, CORRECTION.most - settledHeadroom];
  return { ...memory, settledHeadroom, excessWaits: clamp(memory.excessWaits + excess, least * jobs, most * jobs) };
}
