import type { Job } from '../../lib/core/ports.ts';
import { MINUTE } from '../../lib/core/timing.ts';
import type { Process } from './process.ts';

export interface Receiver {
  readonly process: Process;
  /** Whether the worker has been told to stop, or that its instance is going. */
  readonly leaving: boolean;
}

export interface Run {
  /**
   * `stopped`: it was handed over, or aborted through no fault of its own, so its return to the queue is a hand-back.
   * `broken`: it failed because its host is broken. A job that lost its message or its worker stays `running`.
   */
  outcome: 'running' | 'succeeded' | 'failed' | 'stopped' | 'broken';
  endedAt?: number;
}

/** What became of one receive of one message. */
export interface Receipt {
  /** The job as SQS gave it, with this very message's id and count of receives. */
  readonly job: Job;
  /** The attempts that a copy says were made before it was sent. */
  readonly earlierAttempts: number;
  /** A failing worker may keep a message, and run its job again. */
  readonly runs: Run[];
  readonly receiver: Receiver;
  readonly receivedAt: number;
  hiddenUntil: number;
  heard?: boolean;
  /** When a call about this message last met a fault. */
  troubledAt?: number;
  /** The queue has truly said that this receive is over. */
  over?: boolean;
  /** The last reply to a renewal was a false "message does not exist". */
  misled?: boolean;
  /** The message has been received again since. */
  superseded?: boolean;
  /** How many copies its worker has sent, with those of a request that landed twice. */
  copies: number;
  /** Its job was run, and a copy was sent to stand in for it beyond SQS's 12 hours. */
  continued?: boolean;
  /** How many copies SQS has made by itself. */
  duplicates: number;
  handedBack?: 'leaving' | 'staying';
  /** What its worker could know when it returned the message. */
  returnedWith?: {
    /** How many different jobs had failed there in a row, not counting those that looked bad. */
    readonly failedInARow: number;
    /** Those were all of one FIFO group, so no job could have succeeded while the message was kept. */
    readonly inOneGroup: boolean;
    /** The job had failed there before another succeeded, as a bad message's does. */
    readonly lookedBad: boolean;
    /** The worker was to take no more work, if only for a cordon. */
    readonly draining: boolean;
  };
}

export const receiveKey = ({ id, attempt }: Job): string => `${id}/${attempt}`;

export const lastOutcome = ({ runs }: Receipt): Run['outcome'] | undefined => runs.at(-1)?.outcome;

/** How long a fault can affect a message: the longest renewal, plus the latest that a request lands. */
const FAULT_EFFECT_MS = 21 * MINUTE;

export function isTroubled({ troubledAt = Number.NEGATIVE_INFINITY, hiddenUntil }: Receipt): boolean {
  return troubledAt >= hiddenUntil - FAULT_EFFECT_MS;
}

/**
 * Whether the worker could not keep the message hidden, because it had ended or was paused, or a call about the message
 * met a fault.
 */
export function isHindered(receipt: Receipt): boolean {
  const { receiver, receivedAt, hiddenUntil } = receipt;
  const { endedAt = Number.POSITIVE_INFINITY, pauses } = receiver.process;
  const since = Math.max(receivedAt, hiddenUntil - FAULT_EFFECT_MS);
  const paused = pauses.some(({ from, to }) => from <= hiddenUntil && to >= since);
  return endedAt <= hiddenUntil || paused || isTroubled(receipt);
}

/** Whether the worker ended in mid-job or, for a continued job, before it was sure to have recorded the job's end. */
export function hasLostItsWorker({ runs, continued, receiver: { process } }: Receipt): boolean {
  const run = runs.at(-1);
  if (!run || process.endedAt === undefined) return false;
  return run.endedAt === undefined || (continued === true && process.endedAt <= run.endedAt + 5 * MINUTE);
}
