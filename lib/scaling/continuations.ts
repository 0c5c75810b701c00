// Tells the messages that stand for running jobs from those that wait for a slot. Everything here is pure.
//
// A job that outlasts SQS's 12 hours leaves a continuation on the queue: a delayed copy of its message, which a worker
// with a free slot sends anew each time it appears. While no slot is free, SQS counts it as waiting.
import type { QueueDepth } from '../fleet/queues.ts';
import type { Memory } from './memory.ts';

/**
 * The continuations that are not delayed are waiting. After a purge of the queue that would be too many, and jobs that
 * were taken for continuations would get no slot. So the count grows only by the messages that were seen to end their
 * delay, and falls by all that were seen to leave.
 *
 * @param waitingInOrder the waiting messages of FIFO queues, which have no continuations
 */
export function withContinuations(memory: Memory, { waiting, delayed }: QueueDepth, waitingInOrder: number): Memory {
  const continuedJobs = memory.survey?.continuedJobs;
  if (!continuedJobs) return { ...memory, continuations: undefined };
  const before = memory.continuations ?? { waiting: 0, delayed };
  const appeared = Math.max(0, before.delayed - delayed);
  const left = Math.max(0, memory.waiting + before.waiting + appeared - waiting);
  const count = Math.min(continuedJobs - delayed, before.waiting + appeared - left, waiting - waitingInOrder);
  return { ...memory, continuations: { waiting: Math.max(0, count), delayed } };
}
