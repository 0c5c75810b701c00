import type { Job } from '../../core/ports.ts';
import type { DrainContext } from '../job-notices.ts';
import type { Report } from '../report.ts';

export interface WorkContext extends DrainContext {
  /** Says when the job will end, so that the soonest free instances are cordoned, or sets labels. */
  report(report: Report): void;
}

export interface JobContext extends WorkContext {
  /** Aborted, with a `JobAborted`, when the job should stop. Its message is then not deleted, however it ends. */
  readonly signal: AbortSignal;
  /**
   * Gives the job to another worker when the handler ends, however it ends: call it after a checkpoint.
   * In a drain that does not count as a failure. At any other time the job is retried with backoff.
   */
  handOver(): void;
}

/** Returning deletes the message. Throwing retries it. */
export type JobHandler = (job: Job, context: JobContext) => unknown;

const EXPLANATIONS = {
  timeout: 'The job ran past its timeout.',
  'too-long': 'The job has run for as long as SQS hides a message, and its message could not be continued.',
  'message-lost': "The job's message is back in the queue.",
  stopped: 'The worker is stopping without waiting for the job.',
  interrupted: 'The Spot instance is about to be interrupted.',
} as const;

/**
 * `too-long`: the job is near 12 hours, on a worker that cannot go past them. `message-lost`: another worker may have
 * the job. `stopped`: the worker was told not to wait.
 */
export type AbortCause = keyof typeof EXPLANATIONS;

/** The `reason` of a job's signal. */
export class JobAborted extends Error {
  override readonly name = 'JobAborted';
  readonly why: AbortCause;

  constructor(why: AbortCause) {
    super(EXPLANATIONS[why]);
    this.why = why;
  }
}

/** A handler throws this in place of starting a job. The job is then handed back, and does not count as failed. */
export class JobDeclined extends Error {
  /** `declined`: the handler's side learned of the drain first. `unable`: it could not start any job. */
  readonly why: 'declined' | 'unable';

  constructor(why: JobDeclined['why']) {
    super(why);
    this.why = why;
  }
}

/** A command has exited as a shell does when it cannot find or run a program. The instance is the likely cause. */
export class ProgramMissing extends Error {}
