import { backoffMs } from '../../core/clock.ts';
import { messageOf } from '../../core/errors.ts';
import type { QueueFacts } from '../../core/ports.ts';
import { A_FEW_TIMES, retry } from '../../core/retry.ts';
import type { WorkerSettings } from '../../core/settings.ts';
import { HOUR, MINUTE, SECOND } from '../../core/timing.ts';
import type { WorkerState } from '../work.ts';
import { type DeliveryServices, isLastAttempt, VISIBILITY_CAP_MS } from './delivery.ts';
import type { FailureStreak } from './failure-streak.ts';
import { type JobDelivery, LONGEST_DELAY_MS } from './job-delivery.ts';
import type { Slot } from './slots.ts';

export interface JobFailure {
  /** On the monotonic clock. */
  readonly startedAt: number;
  readonly slot: Slot;
  /** The handler has ignored its abort. */
  readonly stillRunning: boolean;
  /** The command's exit status points to the instance, and not to the job. */
  readonly programMissing: boolean;
}

interface FailedRun {
  readonly receivesLeft: number;
  readonly runMs: number;
}

type FailedJobsSettings = Pick<WorkerSettings, 'retryDelayMs' | 'pollWaitMs'>;

interface FailedJobsParts extends WorkerState {
  readonly facts: QueueFacts;
  readonly streak: FailureStreak;
  readonly draining: AbortSignal;
}

/** A worker with no other job running waits no longer than this to learn whether it is failing. */
const IDLE_WAIT_MS = 5 * MINUTE;
/** A message with two receives left is kept this long, so that another worker can come free to take it. */
const RESERVE_MS = 15 * MINUTE;
const KEEP_MS = MINUTE;
/** This is long enough for the worker to take a message of another FIFO group, if there is one. */
const OTHER_GROUPS_TURN_MS = 5 * SECOND;

/**
 * Returns the messages of failed jobs to the queue. A worker that fails every job may be broken itself, so it takes
 * care that none of its messages goes to the dead-letter queue.
 */
export class FailedJobs {
  readonly #services: DeliveryServices;
  readonly #settings: FailedJobsSettings;
  readonly #parts: FailedJobsParts;
  /** When the last in line of the kept jobs is due to run again, on the monotonic clock. */
  #lastTurnAt = 0;

  constructor(services: DeliveryServices, settings: FailedJobsSettings, parts: FailedJobsParts) {
    this.#services = services;
    this.#settings = settings;
    this.#parts = parts;
  }

  /** Counts the attempt, and has the job delivered again after a backoff, of which `waitedMs` have passed. */
  retry(delivery: JobDelivery, waitedMs = 0): Promise<void> {
    const delayMs = backoffMs(this.#services.random, delivery.job.attempt, this.#settings.retryDelayMs, HOUR);
    return delivery.giveBack(Math.max(0, delayMs - waitedMs), true);
  }

  /** Resolves with `again` if the message has been kept, and has a slot to run in once more. */
  async settle(delivery: JobDelivery, failure: JobFailure): Promise<'settled' | 'again'> {
    const { clock, queue } = this.#services;
    const { keeper, streak, facts } = this.#parts;
    const { job } = delivery;
    const endedAt = clock.monotonic();
    const wasFailing = streak.failing;
    streak.failed(job, failure.startedAt);
    if (streak.failing && !wasFailing) void keeper.writeNow();

    const runMs = endedAt - failure.startedAt;
    // This may be the first failure of a broken worker, and the next few jobs will tell.
    const isKnown = (): boolean => streak.failing || streak.isBad(job);
    if (isLastAttempt(job, facts)) await this.#awaitOtherJobs(delivery, failure, runMs, isKnown);
    if (!streak.failing || delivery.lost) {
      await this.retry(delivery, clock.monotonic() - endedAt);
      return 'settled';
    }

    // The redrive policy may have changed since start-up.
    const { fifo, maxReceives } = await queue.describe().catch(() => facts);
    const delayMs = Math.min(Math.max(this.#settings.retryDelayMs, SECOND), LONGEST_DELAY_MS);
    if (maxReceives === undefined) await delivery.giveBack(delayMs);
    else if (fifo || !(await this.#sendAnew(delivery, delayMs))) {
      return this.#spareReceives(delivery, failure, { receivesLeft: maxReceives - job.attempt, runMs });
    }
    return 'settled';
  }

  /** Keeps a message whose last attempt has failed, so that other jobs can show who is at fault before it is dead-lettered. */
  async #awaitOtherJobs(
    delivery: JobDelivery,
    failure: JobFailure,
    runMs: number,
    isKnown: () => boolean,
  ): Promise<void> {
    const { stats } = this.#parts;
    let leftMs = Math.max(this.#settings.retryDelayMs, SECOND) + 3 * runMs;
    while (leftMs > 0 && !isKnown() && !this.#mustLetGo(delivery)) {
      await this.#keep(delivery, failure, Math.min(leftMs, IDLE_WAIT_MS), isKnown);
      // With no other job running, there is nothing more to wait for.
      leftMs = stats.timings.jobs ? leftMs - IDLE_WAIT_MS : 0;
    }
  }

  /** Replaces the message with a copy on which the failed attempt does not count. Says whether that succeeded. */
  async #sendAnew(delivery: JobDelivery, delayMs: number): Promise<boolean> {
    try {
      await retry(this.#services, A_FEW_TIMES, () => delivery.replace(delayMs, delivery.noteFor()));
      return true;
    } catch (error) {
      this.#services.log({ level: 'warn', event: 'resend-failed', message: messageOf(error), jobId: delivery.job.id });
      return false;
    }
  }

  /**
   * For a message that cannot be copied: each return uses up a receive, so the worker is slow to return it. The last
   * receive is left for whoever gets the message once this worker has gone. Until then, this worker runs the job again
   * itself.
   */
  async #spareReceives(
    delivery: JobDelivery,
    failure: JobFailure,
    { receivesLeft, runMs }: FailedRun,
  ): Promise<'settled' | 'again'> {
    const { clock } = this.#services;
    const { streak, facts } = this.#parts;
    const keep = (forMs: number): Promise<void> => this.#keep(delivery, failure, forMs, () => !streak.failing);
    // If the message blocks the only group that has work, no job can succeed until it is dead-lettered.
    const mayBlockAllWork = (): boolean => facts.fifo && streak.failingInOneGroup && !failure.programMissing;
    if (mayBlockAllWork()) await this.#awaitOtherGroups(delivery, failure, { receivesLeft, runMs });
    if (mayBlockAllWork()) return this.#leaveToOthers(delivery);
    if (receivesLeft > 1) {
      // A FIFO queue hands out its oldest message first, so only while this one is kept do other groups get a turn.
      await keep(receivesLeft === 2 ? RESERVE_MS : Math.min(KEEP_MS * 2 ** delivery.job.attempt, RESERVE_MS));
    } else if (failure.stillRunning) {
      // Running it again would put a second copy beside the first.
      await keep(VISIBILITY_CAP_MS);
    } else {
      // Kept jobs take turns. Otherwise they would fill the slots, and a good message would never be received.
      this.#lastTurnAt = Math.max(this.#lastTurnAt, clock.monotonic()) + runMs + KEEP_MS;
      await keep(this.#lastTurnAt - clock.monotonic());
      if (!streak.failing) this.#lastTurnAt = 0;
      const givenUp = (): boolean => this.#mustLetGo(delivery);
      if (await failure.slot.keepingMessage(() => failure.slot.retake(givenUp))) return 'again';
    }
    return this.#leaveToOthers(delivery);
  }

  /** The message reappears after this worker's open poll has ended and before its next, so an idle worker gets it first. */
  async #leaveToOthers(delivery: JobDelivery): Promise<'settled'> {
    const delayMs = this.#settings.pollWaitMs + SECOND;
    this.#parts.streak.rest(delayMs + 2 * SECOND);
    await delivery.giveBack(delayMs, true);
    return 'settled';
  }

  /** Keeps a FIFO message while the worker tries another group, which shows whether the message or the worker is at fault. */
  async #awaitOtherGroups(
    delivery: JobDelivery,
    failure: JobFailure,
    { receivesLeft, runMs }: FailedRun,
  ): Promise<void> {
    const { streak } = this.#parts;
    const isKnown = (): boolean => !streak.failingInOneGroup;
    // Giving back the last receive cannot be undone, so that waits for the worker's rest and for the other job to end.
    const isLast = receivesLeft <= 0;
    await this.#keep(delivery, failure, OTHER_GROUPS_TURN_MS + (isLast ? streak.restLeftMs : 0), isKnown);
    if (isLast && this.#parts.stats.timings.jobs) await this.#awaitOtherJobs(delivery, failure, runMs, isKnown);
  }

  #mustLetGo(delivery: JobDelivery): boolean {
    const { keeper, draining } = this.#parts;
    const leaving = draining.aborted || (keeper.notice !== undefined && keeper.notice.why !== 'unavailable');
    return leaving || !delivery.canKeepFor(2 * MINUTE);
  }

  /** Keeps the message hidden for a while, with its slot free, unless `enough` comes true or the worker is leaving. */
  async #keep(delivery: JobDelivery, { slot }: JobFailure, forMs: number, enough: () => boolean): Promise<void> {
    const { changes } = this.#parts.keeper;
    const isOver = (): boolean => enough() || this.#mustLetGo(delivery);
    await slot.keepingMessage(() => changes.untilOrAfter(this.#services.clock, forMs, isOver));
  }
}
