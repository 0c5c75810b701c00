// An excuse is a case in which harm to a job is allowed, because idlefence could not have prevented it. Each rests on
// what the simulation itself did, and never on what the worker says.
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import type { Excuse } from './names.ts';
import { type Plan, queueOf } from './plan.ts';
import { hasLostItsWorker, isHindered, isTroubled, lastOutcome, type Receipt } from './receipt.ts';

/** A job is aborted this long before Spot takes its instance. */
const SPOT_MARGIN_MS = 30 * SECOND;
/** SQS hides a message for 12 hours at most, and the job needs time to stop. */
const NEAR_THE_CAP_MS = 12 * HOUR - 10 * MINUTE;
/** With fewer failures in a row than this, a worker cannot tell a broken host from bad messages. */
export const JOBS_TO_SHOW_BROKEN = 3;

/** What is true of a job at the moment that its signal is aborted. */
export interface Abort {
  /** The cause that the worker gives. */
  readonly why: unknown;
  readonly receipt: Receipt;
  readonly now: number;
  readonly startedAt: number;
  readonly toldToAbort: boolean;
  /** Another receive's run of the same job has overlapped with this one. */
  readonly hasRival: boolean;
  /** The time until Spot takes the instance, as its own clock may have seen it. Absent if no notice was given. */
  readonly spotInMs?: number;
}

/** Returns the excuse for an abort, if the cause that the worker gave is true. */
export function whyAborted(abort: Abort, plan: Plan): Excuse<'kills'> | undefined {
  const { why, receipt, now, startedAt, toldToAbort, hasRival, spotInMs = Number.POSITIVE_INFINITY } = abort;
  const { jobTimeoutMs = Number.POSITIVE_INFINITY } = plan.worker;
  const queue = queueOf(plan, receipt.job);
  if (why === 'stopped' && toldToAbort) return 'aborted-on-request';
  if (why === 'interrupted' && spotInMs <= SPOT_MARGIN_MS) return 'aborted-for-spot';
  if (why === 'timeout' && now - startedAt >= jobTimeoutMs) return 'aborted-at-its-timeout';
  if (why === 'too-long' && queue.fifo && now - receipt.receivedAt >= NEAR_THE_CAP_MS) return 'aborted-at-12-hours';
  const isLost = hasRival || (receipt.over && isHindered(receipt));
  return why === 'message-lost' && isLost ? 'aborted-without-its-message' : undefined;
}

/** Returns one excuse for each further run of the job that this receive accounts for. */
export function whyRunAgain(receipt: Receipt): Excuse<'reruns'>[] {
  const { runs, superseded, copies, duplicates, continued } = receipt;
  const returned = superseded === true && isHindered(receipt);
  // One copy takes the original's place. It is a second message only if the original came back, or was run.
  const extra = copies > 0 && !continued && isHindered(receipt) ? copies - 1 + Number(returned || runs.length > 0) : 0;
  const causes = Array<Excuse<'reruns'>>(duplicates + extra).fill('rerun-of-a-duplicate');
  for (const { outcome } of runs) {
    if (outcome === 'failed' || outcome === 'broken') causes.push('rerun-after-a-failure');
    else if (outcome === 'stopped') causes.push('rerun-after-a-stop');
    else if (returned || hasLostItsWorker(receipt)) causes.push('rerun-of-a-lost-worker');
  }
  return causes;
}

/** @param last the receive that was the job's last attempt */
export function whyDeadLettered(last: Receipt, plan: Plan): Excuse<'deadLetters'> | undefined {
  const outcome = lastOutcome(last);
  if (!last.heard) return 'dead-letter-never-heard';
  if (last.copies > 0 && !last.continued) return 'dead-letter-with-a-copy';
  if (outcome === 'failed' || (outcome === 'succeeded' && isHindered(last))) return 'dead-letter-after-its-run';
  const noCopyPossible = queueOf(plan, last.job).fifo || isTroubled(last);
  if (outcome === 'broken' && last.returnedWith) {
    const { failedInARow, inOneGroup, lookedBad, draining } = last.returnedWith;
    if (lookedBad) return 'dead-letter-on-a-host-that-broke-again';
    if (failedInARow < JOBS_TO_SHOW_BROKEN) return 'dead-letter-before-a-host-showed-broken';
    // A command's exit status shows that the host is at fault.
    if (inOneGroup && plan.jobsRunAs !== 'commands') return 'dead-letter-in-the-only-fifo-group';
    if (draining && noCopyPossible) return 'dead-letter-as-a-broken-host-drains';
  }
  if (last.handedBack) return last.handedBack === 'leaving' && noCopyPossible ? 'dead-letter-in-a-drain' : undefined;
  // The message became visible by itself. A worker that is running and can reach SQS never lets that happen.
  return isHindered(last) || hasLostItsWorker(last) ? 'dead-letter-of-a-lost-worker' : undefined;
}
