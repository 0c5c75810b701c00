// Sets the headroom from the waits that were measured, so that their mean comes to just under the target. It is pure.
//
// The headroom is a first guess plus a correction in two parts. The quick part follows the wait that jobs have had beyond
// the target, all added up. The settled part slowly takes over from it, so that this sum returns to zero even if the guess
// was poor.
import { HOUR, MINUTE, SECOND } from '../core/timing.ts';
import type { SizingReason } from '../fleet/sizing.ts';
import { bootDeviation, burstiness, burstsIn, leadMs } from './learn.ts';
import type { Memory } from './memory.ts';

/**
 * The first guess is `base`, plus a multiple of the logarithm of each of these: how many times longer a boot is than the
 * target, an instance's slots, and the size of a batch. Large instances have free slots anyway, and batches need more.
 */
const FIRST_GUESS = { base: -0.55, boot: 0.5, slots: -0.6, batch: 0.33 };
/** How far each part of the correction may go, up or down. */
const CORRECTION = { quick: 1, settled: 3 };
/** While the group cannot shrink, short waits lower the correction no further than this. */
const LEAST_WHILE_TOO_LARGE = -1;
/** The feedback aims under the target, so that the mean is met in spite of chance. Few jobs or large batches need more. */
const MARGIN = { least: 0.005, deviations: 0.3, most: 0.3 };
/**
 * The headroom moves by 1 when the jobs of a certain time, and a few bursts besides, have waited twice the target. That
 * time starts short and grows with the time watched, since a steady headroom wastes less than one that follows chance.
 * The jobs are counted at the long-run rate, but at no more than `hourlyRates` times the last hour's, in case the load has
 * fallen for good.
 */
const RESPONSE = { leastMs: HOUR, shareOfWatched: 0.2, mostMs: 6 * HOUR, bursts: 12, hourlyRates: 2 };
/** The settled part takes this many times as long to respond. */
const SETTLING = 4.5;
/**
 * Waits that would take the quick part past its bound are forgotten within about `withinMs`, so that one bad hour does not
 * buy spare slots for days. Meanwhile they move the settled part, by at most `perHour`.
 */
const OVERFLOW = { withinMs: 20 * MINUTE, perHour: 0.15 };
/** A backlog counts as out of reach of any headroom beyond the usual arrivals of `boots` boots, plus `deviations`. */
const REACH = { boots: 2, deviations: 5 };
/**
 * A free slot spares more jobs a wait while many arrive. So the headroom moves by `slope` with the logarithm of the latest
 * rate over the long-run one, for as long as they are within a factor of `mostTimes`.
 */
const WITH_RATE = { slope: 0.3, leastPerHour: 0.36, mostTimes: 8 };
/**
 * An idle instance is terminated with its poll still open, for `pollMs` on average. A message that the poll takes comes
 * back after about `returnsMs`, and SQS does not count it as waiting meanwhile. Other workers poll too, so that poll takes
 * only a `share` of the messages.
 */
const LAST_POLL = { pollMs: 10 * SECOND, returnsMs: 30 * SECOND, share: 0.5 };

/** More headroom would have changed nothing, so these waits must not buy spare slots for the hours that follow. */
const CANNOT_GROW: readonly SizingReason[] = ['at-maximum', 'launches-failing', 'workers-failing'];
const CANNOT_SHRINK: readonly SizingReason[] = ['at-minimum', 'paused', 'unguarded', 'table-unreadable'];

const within = (value: number, bound: number): number => Math.max(-bound, Math.min(bound, value));

/** How many jobs must wait twice the target for the headroom to move by 1. The rate does not show the waiting ones yet. */
function responseJobs(memory: Memory): number {
  const timeMs = Math.min(RESPONSE.mostMs, RESPONSE.leastMs + RESPONSE.shareOfWatched * memory.watchedMs);
  const rate = Math.min(memory.longRate, RESPONSE.hourlyRates * memory.hourlyRate);
  return (rate * timeMs) / HOUR + RESPONSE.bursts * burstiness(memory) + memory.waiting;
}

const correction = (memory: Memory): number =>
  memory.settledHeadroom + within(memory.excessWaits / responseJobs(memory), CORRECTION.quick);

function firstGuess(memory: Memory, targetWaitMs: number): number {
  const { base, boot, slots, batch } = FIRST_GUESS;
  const forBoot = boot * Math.log(leadMs(memory) / targetWaitMs);
  return base + forBoot + slots * Math.log(memory.slotsEach ?? 1) + batch * Math.log(burstiness(memory) - 1);
}

/** How many standard deviations of the load to keep free. A negative number lets jobs wait for running ones to end. */
export function currentHeadroom(memory: Memory, targetWaitMs: number): number {
  const { slope, leastPerHour, mostTimes } = WITH_RATE;
  const busyness = Math.log((memory.latestRate + leastPerHour) / (memory.longRate + leastPerHour));
  return firstGuess(memory, targetWaitMs) + correction(memory) + slope * within(busyness, Math.log(mostTimes));
}

/** What has happened since the last decision. */
export interface Outcome {
  readonly elapsedMs: number;
  /** The jobs that wait for a slot now. */
  readonly waiting: number;
  /** The jobs that workers have counted as begun. */
  readonly started: number;
  /** The idle instances that are given up now. */
  readonly released: number;
  readonly reason: SizingReason;
}

/** How much longer jobs have waited than the target allows, all together and in units of the target. */
function excessWait(memory: Memory, outcome: Outcome, targetWaitMs: number): number {
  const { elapsedMs, waiting, started, released } = outcome;
  const usualArrivals = (memory.longRate * leadMs(memory)) / HOUR;
  const reach = REACH.boots * usualArrivals + REACH.deviations * bootDeviation(memory) + (memory.slotsEach ?? 1);
  // The jobs that are out of reach must wait for a boot, so they are allowed that long.
  const outOfReach = Math.max(0, waiting - reach);
  const waited =
    elapsedMs * ((waiting - outOfReach) / targetWaitMs + outOfReach / Math.max(targetWaitMs, leadMs(memory)));
  const lostPolls = memory.waiting > 0 ? 0 : LAST_POLL.share * Math.min(released, burstsIn(memory, LAST_POLL.pollMs));
  const dailyDeviation = Math.sqrt(burstiness(memory) / (1 + 24 * memory.longRate));
  const aim = 1 - Math.min(MARGIN.most, MARGIN.least + MARGIN.deviations * dailyDeviation);
  return waited + (lostPolls * LAST_POLL.returnsMs) / targetWaitMs - aim * started;
}

/** Counts the waits against the target, except while a change of headroom could not have changed them. */
export function withFeedback(memory: Memory, outcome: Outcome, targetWaitMs: number): Memory {
  const { elapsedMs, started, reason } = outcome;
  // Only one instance is launched until it has shown its slots.
  if (CANNOT_GROW.includes(reason) || !memory.slotsPerUnit) return memory;
  const excess = excessWait(memory, outcome, targetWaitMs);
  if (excess < 0 && CANNOT_SHRINK.includes(reason) && correction(memory) <= LEAST_WHILE_TOO_LARGE) return memory;

  const jobs = responseJobs(memory);
  const unbounded = (memory.excessWaits + excess) / jobs;
  const quick = within(unbounded, CORRECTION.quick);
  const forgotten = ((unbounded - quick) * elapsedMs) / OVERFLOW.withinMs;
  const takenOver = quick * Math.min(1, started / (SETTLING * jobs));
  const pushed = within(forgotten, (OVERFLOW.perHour * elapsedMs) / HOUR);
  const settledHeadroom = within(memory.settledHeadroom + takenOver + pushed, CORRECTION.settled);
  return { ...memory, settledHeadroom, excessWaits: (unbounded - forgotten) * jobs };
}
