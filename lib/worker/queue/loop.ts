import { SettingError } from '../../core/errors.ts';
import { Outage } from '../../core/outage.ts';
import type { Message, QueueFacts } from '../../core/ports.ts';
import { forUpTo, type RetryOptions } from '../../core/retry.ts';
import { describeSetting, type WorkerSettings } from '../../core/settings.ts';
import { SECOND } from '../../core/timing.ts';
import type { HoldKeeper } from '../../fence/hold-keeper.ts';
import { Copies } from './copies.ts';
import { LONGEST_RENEWAL_MS, momentOn, type Receive } from './delivery.ts';
import type { Slot } from './failed-jobs.ts';
import { JobDelivery, type JobServices } from './job-delivery.ts';
import { JobRunner, type RunnerParts, type RunnerSettings } from './job-runner.ts';

export type LoopSettings = RunnerSettings & Pick<WorkerSettings, 'concurrency' | 'visibilityMs'>;

const RECEIVE_BATCH = 10;
/** The bounds on how long a receive is taken to last, when deciding whether jobs are shorter than one. */
const RECEIVE_MS = { least: 3, most: 20 };
const SHORTEST_VISIBILITY_MS = 10 * SECOND;
export const FEWEST_FIFO_RECEIVES = 5;

export function checkQueue({ fifo, maxReceives }: Pick<QueueFacts, 'fifo' | 'maxReceives'>): void {
  if (!fifo || maxReceives === undefined || maxReceives >= FEWEST_FIFO_RECEIVES) return;
  throw new SettingError(
    `The FIFO queue in ${describeSetting('queueUrl')} has a maxReceiveCount of ${maxReceives}. Raise it to ` +
      `${FEWEST_FIFO_RECEIVES} or more: handing a message back during a scale-in uses up a receive.`,
  );
}

/** Keeps the slots filled from the queue while the keeper has no notice. */
export class QueueLoop {
  readonly #services: JobServices;
  readonly #settings: LoopSettings;
  readonly #parts: RunnerParts;
  readonly #keeper: HoldKeeper;
  readonly #runner: JobRunner;
  readonly #copies: Copies;
  readonly #outage: Outage;
  /** How many slots neither run a job nor wait for a receive. */
  #free: number;
  #polls = 0;
  #unsettled = 0;
  /** Of the unsettled messages, those that are kept on purpose after their job has failed. */
  #kept = 0;
  /** How many kept messages wait for a slot. They come before new ones. */
  #wantSlots = 0;
  #backlog = false;
  /** How long the last receive took that found a backlog. */
  #receiveMs = 0;
  /** Limits the retries of the first receive. Once one has succeeded, the worker outlasts every failure. */
  #firstReceive: RetryOptions | undefined;
  /** SQS has gone on refusing the very first receive, which is a wrong setting and no outage. */
  #refusal: unknown;

  constructor(services: JobServices, settings: LoopSettings, parts: RunnerParts) {
    this.#services = services;
    this.#settings = settings;
    this.#parts = parts;
    this.#keeper = parts.keeper;
    this.#runner = new JobRunner(services, settings, parts, () =>
      parts.keeper.changes.until(() => this.#polls === 0 || !(parts.draining.aborted || parts.keeper.notice)),
    );
    this.#copies = new Copies(services, parts);
    this.#outage = new Outage('SQS', services);
    this.#firstReceive = forUpTo(services.clock, { outageMs: Number.POSITIVE_INFINITY });
    this.#free = settings.concurrency;
  }

  abortJobs(): void {
    this.#runner.abortAll();
  }

  /** Resolves once it has been told to drain and every poll, job and message has come to its end. */
  async run(): Promise<void> {
    const { draining } = this.#parts;
    const { changes } = this.#keeper;
    changes.announceOnAbort(draining);
    while (!draining.aborted) {
      await changes.until(() => draining.aborted || this.#refusal !== undefined || this.#wantsMessages());
      if (this.#refusal) throw this.#refusal;
      if (this.#shouldWaitForSlots())
        await changes.untilOrAfter(this.#services.clock, 2 * this.#receiveMs, () => !this.#shouldWaitForSlots());
      // A claim that we have not seen would cost a message a receive, and an unseen cordon would take effect one job
      // late.
      if (!draining.aborted && !(this.#keeper.held && this.#parts.stats.jobsAreShort))
        await this.#keeper.refreshIfStale();
      if (!draining.aborted && this.#wantsMessages()) void this.#poll();
    }
    await changes.until(() => this.#polls === 0 && this.#unsettled === 0);
  }

  #wantsMessages(): boolean {
    // Finished jobs whose deletes are failing must not pile up without end.
    const settling = this.#unsettled - this.#kept >= 3 * this.#settings.concurrency;
    if (settling || this.#parts.streak.resting) return false;
    // One long poll serves a quiet queue. With a backlog, a freed slot does not wait for another slot's receive.
    return this.#free > this.#wantSlots && (this.#polls === 0 || this.#backlog) && !this.#keeper.notice;
  }

  /**
   * Whether to wait a moment for more free slots, so that one receive fills them all. That saves SQS requests when jobs
   * take less time than a receive, since the other slots then come free before this one could be refilled.
   */
  #shouldWaitForSlots(): boolean {
    const { stats } = this.#parts;
    const { usualJobMs = Number.POSITIVE_INFINITY } = stats;
    if (!this.#backlog || this.#parts.facts.fifo || usualJobMs > this.#receiveMs) return false;
    // A slot whose job has turned out long is not waited for.
    return this.#free < Math.min(RECEIVE_BATCH, this.#settings.concurrency - stats.countOver(2 * RECEIVE_MS.most));
  }

  async #poll(): Promise<void> {
    const { clock, queue } = this.#services;
    const { facts, draining, streak } = this.#parts;
    // One FIFO message at a time leaves the order to SQS, and no message waits behind one that fails.
    const max = Math.min(this.#free - this.#wantSlots, facts.fifo || streak.failing ? 1 : RECEIVE_BATCH);
    const visibilityMs =
      this.#settings.visibilityMs ?? Math.min(Math.max(facts.visibilityMs, SHORTEST_VISIBILITY_MS), LONGEST_RENEWAL_MS);
    const receive = { askedAt: momentOn(clock), visibilityMs, facts };
    this.#free -= max;
    this.#polls += 1;
    let messages: Message[] = [];
    try {
      messages = await queue.receive({ max, waitMs: this.#settings.pollWaitMs, visibilityMs });
      this.#firstReceive = undefined;
      this.#outage.succeeded();
      const tookMs = clock.monotonic() - receive.askedAt.monotonic;
      this.#backlog = messages.length === max && tookMs < SECOND && !streak.failing;
      if (messages.length > 0) streak.rest();
      if (this.#backlog) this.#receiveMs = Math.min(Math.max(tookMs, RECEIVE_MS.least), RECEIVE_MS.most);
    } catch (error) {
      this.#backlog = false;
      if (this.#firstReceive && !this.#firstReceive.retryIf(error, 1)) this.#refusal = error;
      else this.#outage.failed(error);
      await this.#outage.wait(draining);
    }
    this.#free += max - messages.length;
    const admissions = messages.map((message) => this.#process(message, receive));
    // The next receive waits to hear whether these jobs got their hold.
    await Promise.all(admissions);
    this.#polls -= 1;
    this.#keeper.changes.announce();
  }

  /** Resolves when the message has been given a hold or refused one. The rest goes on by itself. */
  #process(message: Message, receive: Receive): Promise<void> {
    const { changes } = this.#keeper;
    const admission = Promise.withResolvers<void>();
    const slot = this.#slot();
    const delivery = new JobDelivery(message, receive, this.#services, this.#settings);
    const run = (): Promise<void> => this.#runner.process(delivery, { onAdmission: admission.resolve, slot });
    const runIfDue = async (): Promise<void> => {
      const dealWith = await this.#copies.examine(delivery);
      if (!dealWith) return run();
      slot.free();
      admission.resolve();
      await dealWith();
    };
    this.#unsettled += 1;
    void (this.#copies.mayBeOne(message) ? runIfDue() : run()).finally(() => {
      this.#unsettled -= 1;
      changes.announce();
    });
    return admission.promise;
  }

  /** The slot that a received message has taken. */
  #slot(): Slot {
    const { changes } = this.#keeper;
    let taken = true;
    return {
      free: () => {
        if (taken) this.#free += 1;
        taken = false;
        changes.announce();
      },
      retake: async (givenUp) => {
        this.#wantSlots += 1;
        while (this.#free === 0 && !givenUp()) await changes.until(() => this.#free > 0 || givenUp());
        this.#wantSlots -= 1;
        taken = !givenUp();
        if (taken) this.#free -= 1;
        changes.announce();
        return taken;
      },
      keepingMessage: async (wait) => {
        this.#kept += 1;
        changes.announce();
        return wait().finally(() => (this.#kept -= 1));
      },
    };
  }
}
