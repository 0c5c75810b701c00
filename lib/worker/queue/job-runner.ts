import { messageOf } from '../../core/errors.ts';
import { mostUrgent, type Notice } from '../../core/notice.ts';
import type { QueueFacts } from '../../core/ports.ts';
import { forUpTo, pauseAfter, retry } from '../../core/retry.ts';
import type { WorkerSettings } from '../../core/settings.ts';
import { STALE_AFTER_MS } from '../../fence/hold-keeper.ts';
import type { WorkerState } from '../work.ts';
import { Attempt, type AttemptSettings } from './attempt.ts';
import { type DeliveryServices, isLastAttempt } from './delivery.ts';
import { FailedJobs } from './failed-jobs.ts';
import type { FailureStreak } from './failure-streak.ts';
import { type JobContext, JobDeclined, type JobHandler, ProgramMissing } from './job.ts';
import type { JobDelivery } from './job-delivery.ts';
import type { Slot } from './slots.ts';

export type RunnerSettings = AttemptSettings & Pick<WorkerSettings, 'retryDelayMs' | 'pollWaitMs'>;

export interface RunnerParts extends WorkerState {
  readonly handle: JobHandler;
  readonly facts: QueueFacts;
  readonly streak: FailureStreak;
  /** Aborted when the worker is to take no new jobs. */
  readonly draining: AbortSignal;
}

/** What the runner gives its handler, which may have to pass the job to a thread that is blocked. */
export interface Offer extends JobContext {
  /** A wall time. A handler that cannot start the job before it throws `JobDeclined`, and is offered the job anew. */
  readonly startBy: number;
}

export interface MessageHooks {
  /** Called once the job has been given a hold, or refused one. */
  onAdmission(): void;
  readonly slot: Slot;
}

/** `again`: the job failed, and its message was kept so that it can run here once more. */
type RunOutcome = 'settled' | 'again' | JobDeclined['why'];

const LAST_TRIES_WHEN_DRAINING = 10;
/**
 * A last receive is run here only after this many copies have failed, since running it can prolong a drain by hours.
 */
const RESENDS_BEFORE_RUNNING = 3;

/** Takes one message from its receive to its end: hold, run, settle. */
export class JobRunner {
  readonly #services: DeliveryServices;
  readonly #settings: RunnerSettings;
  readonly #parts: RunnerParts;
  readonly #failedJobs: FailedJobs;
  readonly #pollsEnded: () => Promise<void>;
  readonly #running = new Set<{ readonly attempt: Attempt; readonly cannotHandOver: boolean }>();
  #notice: Notice | undefined;
  #stopped = false;

  constructor(
    services: DeliveryServices,
    settings: RunnerSettings,
    parts: RunnerParts,
    pollsEnded: () => Promise<void>,
  ) {
    this.#pollsEnded = pollsEnded;
    this.#services = services;
    this.#settings = settings;
    this.#parts = parts;
    this.#failedJobs = new FailedJobs(services, settings, parts);
    parts.keeper.changes.on(() => this.#spreadNotice());
  }

  abortAll(): void {
    this.#stopped = true;
    for (const { attempt } of this.#running) attempt.abort('stopped');
  }

  /** Resolves when the message is settled and the job has ended. */
  async process(delivery: JobDelivery, { onAdmission, slot }: MessageHooks): Promise<void> {
    const { keeper, draining } = this.#parts;
    let letGo = draining.aborted ? undefined : await keeper.hold();
    onAdmission();
    let kept = !letGo || draining.aborted;
    if (kept) {
      letGo?.();
      letGo = await this.#handBack(delivery, true);
    }
    while (letGo) {
      const held = letGo;
      try {
        const result = await this.#runWhileOurs(delivery, kept, slot);
        if (result === 'settled') return;
        if (result === 'skipped') break;
        kept = true;
        // Rule 2: the hold lasts until the message is back. An instance that went sooner would leave it hidden, or to
        // be dead-lettered.
        letGo = await this.#handBack(delivery, result === 'declined');
      } finally {
        held();
      }
    }
    slot.free();
  }

  #spreadNotice(): void {
    const { keeper, draining } = this.#parts;
    const notice = mostUrgent(keeper.notice, draining.aborted ? { why: 'shutdown' } : undefined);
    if (notice?.why === this.#notice?.why) return;
    this.#notice = notice;
    for (const { attempt, cannotHandOver } of this.#running) attempt.notify(notice, cannotHandOver);
  }

  /** @param kept the message could not be handed back, so its job runs even while the worker drains */
  async #runWhileOurs(
    delivery: JobDelivery,
    kept: boolean,
    slot: Slot,
  ): Promise<Exclude<RunOutcome, 'again'> | 'skipped'> {
    while (await delivery.mayStart()) {
      // The worker may have been told to stop while `mayStart` waited for SQS.
      if (this.#stopped || (this.#parts.draining.aborted && !kept)) return 'declined';
      const result = await this.#run(delivery, kept, slot);
      if (result !== 'late' && result !== 'again') return result;
    }
    // The message is not handed back, because an outdated receipt could take it from the worker that has it now.
    delivery.abandon();
    const message = 'The message was no longer hidden when its job could start, so the job is left to the queue.';
    const { id: jobId, attempt } = delivery.job;
    this.#services.log({ level: 'warn', event: 'job-skipped', message, jobId, attempt });
    return 'skipped';
  }

  async #run(delivery: JobDelivery, kept: boolean, slot: Slot): Promise<RunOutcome | 'late'> {
    const { clock, log } = this.#services;
    const { streak, handle, facts } = this.#parts;
    const { job, startBy } = delivery;
    const attempt = new Attempt(this.#services, this.#settings, this.#parts);
    // Handing over the last receive of a FIFO message would dead-letter it.
    const cannotHandOver = kept || (facts.fifo && isLastAttempt(job, facts));
    const stopWatching = delivery.watch((why) => attempt.abort(why));
    this.#spreadNotice();
    attempt.notify(this.#notice, cannotHandOver);
    const running = { attempt, cannotHandOver };
    this.#running.add(running);

    const startedAt = clock.monotonic();
    const offer: JobHandler = (_, context) => handle(job, { ...context, startBy } satisfies Offer as JobContext);
    const ending = await attempt.run(delivery, offer);
    this.#running.delete(running);
    stopWatching();
    if (ending.kind === 'threw' && ending.error instanceof JobDeclined) {
      return ending.error.why === 'declined' && clock.now() >= startBy ? 'late' : ending.error.why;
    }
    const details = { jobId: job.id, attempt: job.attempt, durationMs: Math.round(clock.monotonic() - startedAt) };
    if (ending.kind === 'handed-over') {
      log({ level: 'info', event: 'job-handed-over', message: 'The job is left to another worker.', ...details });
      return 'declined';
    }
    // A handler that ignores its signal loses its message, but keeps its slot and the hold: it is still running.
    const freed = attempt.over.then(slot.free);
    const stillRunning = ending.kind === 'aborted' && ending.stillRunning;
    const programMissing = ending.kind === 'threw' && ending.error instanceof ProgramMissing;
    const failed = (): Promise<'settled' | 'again'> =>
      this.#failedJobs.settle(delivery, { startedAt, slot, stillRunning, programMissing });
    let outcome: RunOutcome = 'settled';

    if (ending.kind === 'aborted') {
      const { why, message } = ending.reason;
      log({ level: 'warn', event: 'job-aborted', message, why, stillRunning, ...details });
      if (why === 'stopped' || why === 'interrupted') await this.#handBack(delivery, false);
      else if (why === 'timeout') outcome = await failed();
      else await this.#failedJobs.retry(delivery);
    } else if (ending.kind === 'threw') {
      const stack = ending.error instanceof Error ? ending.error.stack?.slice(0, 4000) : undefined;
      log({ level: 'warn', event: 'job-failed', message: messageOf(ending.error), stack, ...details });
      outcome = await failed();
    } else {
      log({ level: 'info', event: 'job-done', message: 'The job is done.', ...details });
      streak.succeeded(startedAt);
      await delivery.delete();
    }
    await freed;
    return outcome;
  }

  /**
   * Returns a message that this worker cannot run. One on its last receive that cannot be sent anew is kept instead,
   * and this resolves with a hold to run it under: giving it back would dead-letter it.
   */
  async #handBack(delivery: JobDelivery, mayRun: boolean): Promise<(() => void) | undefined> {
    const { clock, log, queue } = this.#services;
    const { keeper, draining } = this.#parts;
    const { id: jobId, attempt } = delivery.job;
    // After this delay every claimed or draining worker has ended its poll. Sooner, the message would bounce among
    // them.
    const lullMs = this.#settings.pollWaitMs + 2 * STALE_AFTER_MS;
    // The redrive policy may have changed since start-up.
    const described = retry(this.#services, forUpTo(clock, { outageMs: 0 }), () => queue.describe());
    const { fifo, maxReceives = Number.POSITIVE_INFINITY } = await described.catch(() => this.#parts.facts);
    // A worker that leaves on its own leaves nothing hidden, unless the message may already be bouncing.
    const leaving = draining.aborted || keeper.notice?.why === 'spot-interruption';
    const delayMs = leaving && (attempt === 1 || maxReceives === Number.POSITIVE_INFINITY) ? 0 : lullMs;
    log({ level: 'info', event: 'handing-back', message: 'The job cannot run here now.', jobId, attempt, delayMs });

    // Our own open poll would take it straight back.
    if (delayMs === 0) await this.#pollsEnded();

    let triesLeft = LAST_TRIES_WHEN_DRAINING;
    for (let failures = 1; attempt >= maxReceives && !delivery.lost; failures++) {
      try {
        if (!fifo) return await delivery.replace(delayMs).then(() => undefined);
      } catch (error) {
        if (failures === 1) log({ level: 'warn', event: 'resend-failed', message: messageOf(error), jobId });
      }
      const noCopy = fifo || failures >= RESENDS_BEFORE_RUNNING;
      const letGo = noCopy && mayRun && !this.#stopped && !keeper.refusal ? await keeper.hold() : undefined;
      if (letGo) return letGo;
      if ((draining.aborted || keeper.notice?.deadline) && --triesLeft === 0) {
        log({ level: 'error', event: 'last-receive-spent', message: 'The message will be dead-lettered.', jobId });
        break;
      }
      await pauseAfter(this.#services, failures);
    }
    await delivery.giveBack(delayMs);
    return undefined;
  }
}
