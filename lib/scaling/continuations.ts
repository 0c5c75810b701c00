// Tells the messages that stand for running jobs from those that wait for a slot. Everything here is pure.
//
// A job that outlasts SQS's 12 hours swaps its message for a continuation: a delayed copy, which a worker with a free
// slot sends anew each time it appears. While no slot is free, SQS counts the copy as waiting.
import { HOUR } from '../core/timing.ts';
import type { Observation } from './learn.ts';
import type { Memory } from './memory.ts';

/** Only a worker can tell a continuation from a job for sure, so none is left waiting for longer than this. */
const LONGEST_UNCHECKED_MS = 2 * HOUR;
/** Where jobs are shorter than this on average, a job that ends as a delayed one is sent is likelier than a swap. */
const LONG_JOB_MS = HOUR;

export const areContinuationsDue = ({ at, continuations }: Memory): boolean =>
  at - (continuations?.waitingSince ?? at) >= LONGEST_UNCHECKED_MS;

/** A job whose message is swapped leaves the count of those in flight, minutes before the surveys agree that it runs. */
export function withSwaps(memory: Memory, { depth }: Observation): Memory {
  const { running, notRunning, delayed = 0, jobMs = 0, survey } = memory;
  const swapped = Math.min(running + notRunning - depth.inFlight, depth.delayed - delayed);
  if (swapped <= 0 || jobMs < LONG_JOB_MS || !survey) return memory;
  return { ...memory, notRunning: notRunning - swapped, survey: { ...survey, unmatched: survey.unmatched - swapped } };
}

/**
 * The continuations that are neither delayed nor missing are waiting. They are missing, as after a purge, once two
 * readings in a row have found too few messages.
 *
 * @param waitingInOrder the waiting messages of FIFO queues, which have no continuations
 */
export function withContinuations(memory: Memory, { depth, now }: Observation, waitingInOrder: number): Memory {
  const { continuedJobs } = memory.survey ?? {};
  const delayed = depth.delayed || undefined;
  if (!continuedJobs) return { ...memory, delayed, continuations: undefined };
  const before = memory.continuations ?? { waiting: 0, missing: 0 };
  const messages = Math.max(depth.waiting + depth.delayed, memory.waiting + before.waiting + (memory.delayed ?? 0));
  const notDelayed = Math.max(0, continuedJobs - depth.delayed);
  const missing = Math.min(notDelayed, Math.max(before.missing, continuedJobs - messages));
  const waiting = Math.min(notDelayed - missing, depth.waiting - waitingInOrder);
  const waitingSince = waiting > 0 ? (before.waitingSince ?? now) : undefined;
  return { ...memory, delayed, continuations: { waiting, missing, waitingSince } };
}
