// Keeps a backlog from waiting without end, however little headroom there is. Everything here is pure.
import { areContinuationsDue } from './continuations.ts';
import { jobLengthMs, leadMs } from './learn.ts';
import type { Memory } from './memory.ts';

/** A backlog is overdue once it has stalled for a boot and this many target waits. */
const LONGEST_WAITS = 10;

const stalledMs = ({ at, stalledSince = at }: Memory): number => at - stalledSince;

const untilOverdueMs = (memory: Memory, targetWaitMs: number): number =>
  Math.max(0, leadMs(memory) + LONGEST_WAITS * targetWaitMs - stalledMs(memory));

/**
 * Jobs that leave a backlog take their share off the time for which it has stalled, so a trickle of starts cannot hide a
 * long wait. An overdue backlog stays so until it is gone.
 */
export function withStall(memory: Memory, departed: number, targetWaitMs: number): Memory {
  const { at, waiting } = memory;
  if (waiting === 0) return { ...memory, stalledSince: undefined };
  const kept = untilOverdueMs(memory, targetWaitMs) > 0 ? waiting / (waiting + departed) : 1;
  return { ...memory, stalledSince: Math.round(at - kept * stalledMs(memory)) };
}

/** The fewest slots that start every waiting job before the backlog is overdue, or as soon as they can once it is. */
export function slotsForBacklog(memory: Memory, waiting: number, running: number, targetWaitMs: number): number {
  if (waiting === 0) return areContinuationsDue(memory) ? running + 1 : 0;
  const leftMs = untilOverdueMs(memory, targetWaitMs);
  // The mean length is slow to follow a change, so for an overdue backlog the age of the running jobs counts too.
  const lengthMs = Math.max(jobLengthMs(memory), leftMs > 0 ? 0 : (memory.survey?.usualJobMs ?? 0));
  const late = waiting - (running * leftMs) / lengthMs;
  // A slot that is added works off several jobs, if they are short.
  return Math.max(1, running + (late * lengthMs) / (lengthMs + Math.max(leadMs(memory), leftMs)));
}
