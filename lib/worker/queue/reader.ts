import { Outage } from '../../core/outage.ts';
import type { Message } from '../../core/ports.ts';
import { forUpTo, type RetryOptions } from '../../core/retry.ts';
import type { WorkerSettings } from '../../core/settings.ts';
import { SECOND } from '../../core/timing.ts';
import { Copies } from './copies.ts';
import { LONGEST_RENEWAL_MS, momentOn, type Receive } from './delivery.ts';
import { JobDelivery, type JobServices } from './job-delivery.ts';
import { JobRunner, type RunnerParts, type RunnerSettings } from './job-runner.ts';
import type { Slot, Slots } from './slots.ts';
import { placeSurplus } from './surplus.ts';
import { Turn } from './turn.ts';

export type ReaderSettings = RunnerSettings & Pick<WorkerSettings, 'concurrency' | 'visibilityMs'>;

export interface ReaderParts extends RunnerParts {
  readonly slots: Slots;
  /** Other queues share the slots. */
  readonly shared: boolean;
}

const RECEIVE_BATCH = 10;
/** The bounds on how long a receive is taken to last, when deciding whether jobs are shorter than one. */
const RECEIVE_MS = { least: 3, most: 20 };
const SHORTEST_VISIBILITY_MS = 10 * SECOND;
const BETWEEN_SHORT_POLLS_MS = SECOND;
/** The longest that a finished FIFO job keeps its slot while its message is deleted. */
const DELETING_MS = SECOND;

/** Receives from one queue, when the loop says so, and sees each message to its end. */
export class QueueReader {
  /**
   * A FIFO message cannot be copied, so it must never arrive without a slot. A long poll would keep that slot from
   * the other queues, so a FIFO queue among several is asked once a second instead.
   */
  readonly shortPolls: boolean;
  /** How many messages it has received. */
  received = 0;
  /** SQS has gone on refusing the very first receive, which is a wrong setting and no outage. */
  refusal: unknown;
  readonly #services: JobServices;
  readonly #settings: ReaderSettings;
  readonly #parts: ReaderParts;
  readonly #runner: JobRunner;
  readonly #copies: Copies;
  readonly #outage: Outage;
  readonly #turn: Turn | undefined;
  #polls = 0;
  /** Of the open polls, those that have yet to show that the queue is empty. */
  #pollsInTurn = 0;
  #unsettled = 0;
  /** Of the unsettled messages, those that are kept on purpose after their job has failed. */
  #kept = 0;
  #backlog = false;
  /** How long the last receive took that found a backlog. */
  #receiveMs = 0;
  /** Limits the retries of the first receive. Once one has succeeded, the worker outlasts every failure. */
  #firstReceive: RetryOptions | undefined;
  /** Set between two short polls of an empty queue. */
  #cancelPause: (() => void) | undefined;

  constructor(services: JobServices, settings: ReaderSettings, parts: ReaderParts) {
    const { keeper, draining, facts, shared } = parts;
    this.#services = services;
    this.#settings = settings;
    this.#parts = parts;
    this.shortPolls = shared && facts.fifo;
    this.#turn = shared && !facts.fifo ? new Turn(services.clock) : undefined;
    this.#runner = new JobRunner(services, settings, parts, () =>
      keeper.changes.until(() => this.#polls === 0 || !(draining.aborted || keeper.notice)),
    );
    this.#copies = new Copies(services, parts);
    this.#outage = new Outage('SQS', services);
    this.#firstReceive = forUpTo(services.clock, { outageMs: Number.POSITIVE_INFINITY });
  }

  /** Whether to send a receive, given a free slot. */
  get isDue(): boolean {
    // Finished jobs whose deletes are failing must not pile up without end.
    const settling = this.#unsettled - this.#kept >= 3 * this.#settings.concurrency;
    if (settling || this.#parts.streak.resting || this.#cancelPause) return false;
    // One long poll serves a quiet queue. With a backlog, a freed slot does not wait for another slot's receive.
    return this.#polls === 0 || this.#backlog;
  }

  /** The queue may be about to answer with work, so later queues wait. */
  get hasTurn(): boolean {
    return this.#pollsInTurn > 0;
  }

  get isIdle(): boolean {
    return this.#polls === 0 && this.#unsettled === 0;
  }

  /**
   * How long to wait for more free slots, so that one receive fills them all. That saves SQS requests when jobs take
   * less time than a receive, since the other slots then come free before this one could be refilled.
   */
  get waitForSlotsMs(): number {
    const { stats, facts, slots } = this.#parts;
    const { usualJobMs = Number.POSITIVE_INFINITY } = stats;
    if (!this.#backlog || facts.fifo || usualJobMs > this.#receiveMs) return 0;
    // A slot whose job has turned out long is not waited for.
    const expected = Math.min(RECEIVE_BATCH, this.#settings.concurrency - stats.countOver(2 * RECEIVE_MS.most));
    return slots.free < expected ? 2 * this.#receiveMs : 0;
  }

  abortJobs(): void {
    this.#runner.abortAll();
  }

  /** Lets the next short poll go at once. It also cancels the timer, which would keep the process from exiting. */
  endPause(): void {
    this.#cancelPause?.();
    this.#cancelPause = undefined;
  }

  async poll(): Promise<void> {
    const { clock, queue } = this.#services;
    const { facts, draining, streak, slots, shared, keeper, stats } = this.#parts;
    // One FIFO message at a time leaves the order to SQS, and no message waits behind one that fails.
    const max = Math.min(slots.available, facts.fifo || streak.failing ? 1 : RECEIVE_BATCH);
    const visibilityMs =
      this.#settings.visibilityMs ?? Math.min(Math.max(facts.visibilityMs, SHORTEST_VISIBILITY_MS), LONGEST_RENEWAL_MS);
    const receive = { askedAt: momentOn(clock), visibilityMs, facts };
    const release = slots.reserve(max);
    let inTurn = true;
    const endTurn = (): void => {
      if (inTurn) this.#pollsInTurn -= 1;
      inTurn = false;
      release();
      keeper.changes.announce();
    };
    // After its turn the poll stays open with no slot, to hear of the queue's next message.
    const cancelTurn =
      this.#turn &&
      clock.after(this.#turn.leftMs(stats.usualJobMs), () => {
        this.#backlog = false;
        endTurn();
      });
    this.#polls += 1;
    this.#pollsInTurn += 1;
    let messages: Message[] = [];
    try {
      messages = await queue.receive({ max, waitMs: this.shortPolls ? 0 : this.#settings.pollWaitMs, visibilityMs });
      const tookMs = clock.monotonic() - receive.askedAt.monotonic;
      const lostSlot = !inTurn && messages.length > Math.max(0, slots.available);
      this.#turn?.answered({ tookMs, full: messages.length === max, lostSlot });
      this.#answered(messages.length, max, tookMs);
    } catch (error) {
      this.#backlog = false;
      if (this.#firstReceive && !this.#firstReceive.retryIf(error, 1)) this.refusal = error;
      // Among several queues, the worker may go on despite a refusal.
      if (shared || !this.refusal) this.#outage.failed(error);
      // The other queues go on meanwhile.
      if (shared) endTurn();
      await this.#outage.wait(draining);
    }
    cancelTurn?.();
    const wasReserved = release();
    const admissions = messages.map((message) => this.#process(message, receive, wasReserved || slots.available > 0));
    // The next receive waits to hear whether these jobs got their hold.
    await Promise.all(admissions);
    this.#polls -= 1;
    endTurn();
  }

  #answered(count: number, max: number, tookMs: number): void {
    const { streak, keeper } = this.#parts;
    this.received += count;
    this.#firstReceive = undefined;
    this.#outage.succeeded();
    this.#backlog = count === max && tookMs < SECOND && !streak.failing;
    if (count > 0) streak.rest();
    if (this.#backlog) this.#receiveMs = Math.min(Math.max(tookMs, RECEIVE_MS.least), RECEIVE_MS.most);
    if (!this.shortPolls) return;
    this.endPause();
    if (count > 0) return;
    this.#cancelPause = this.#services.clock.after(BETWEEN_SHORT_POLLS_MS, () => {
      this.endPause();
      keeper.changes.announce();
    });
  }

  /** Resolves when the message has been given a hold or refused one, or has no slot. The rest goes on by itself. */
  #process(message: Message, receive: Receive, hasSlot: boolean): Promise<void> {
    const admission = Promise.withResolvers<void>();
    const { slot, settled } = this.#slot(hasSlot);
    const delivery = new JobDelivery(message, receive, this.#services, this.#settings);
    const run = (): Promise<void> => this.#runner.process(delivery, { onAdmission: admission.resolve, slot });
    const runIfPlaced = async (): Promise<void> => {
      admission.resolve();
      if (await placeSurplus(this.#services, this.#parts, delivery, slot)) await run();
    };
    const start = hasSlot ? run : runIfPlaced;
    const startIfDue = async (): Promise<void> => {
      const dealWith = await this.#copies.examine(delivery);
      if (!dealWith) return start();
      slot.free();
      admission.resolve();
      await dealWith();
    };
    this.#unsettled += 1;
    void (this.#copies.mayBeOne(message) ? startIfDue() : start()).finally(() => {
      this.#unsettled -= 1;
      settled();
      this.#parts.keeper.changes.announce();
    });
    return admission.promise;
  }

  #slot(taken: boolean): { readonly slot: Slot; settled(): void } {
    const { slots, keeper } = this.#parts;
    let afterDelete: (() => void) | undefined;
    if (taken) slots.take();
    const slot: Slot = {
      free: () => {
        if (!taken) return keeper.changes.announce();
        taken = false;
        slots.giveBack();
        if (!this.shortPolls) return;
        // SQS hides the group's next message until this one is deleted. Asked sooner, the queue would look empty.
        const release = slots.reserve(1);
        const cancel = this.#services.clock.after(DELETING_MS, () => release() && keeper.changes.announce());
        afterDelete = () => {
          cancel();
          release();
          this.endPause();
        };
      },
      retake: async (givenUp) => {
        taken = await slots.takeNext(givenUp);
        return taken;
      },
      keepingMessage: async (wait) => {
        this.#kept += 1;
        keeper.changes.announce();
        return wait().finally(() => (this.#kept -= 1));
      },
    };
    return { slot, settled: () => afterDelete?.() };
  }
}
