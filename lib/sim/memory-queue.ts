import type { Runtime } from '../core/clock.ts';
import { ServiceError } from '../core/errors.ts';
import type { CopyNote, Job, Message, Queue, QueueFacts } from '../core/ports.ts';
import { HOUR, SECOND } from '../core/timing.ts';
import type { QueueDepth } from '../fleet/queues.ts';

interface StoredMessage {
  job: Job;
  readonly note?: CopyNote;
  /** The receipt and the time of the latest receive. */
  receipt?: string;
  receivedAt?: number;
  cancelReturn?: () => void;
}

interface Poll {
  readonly max: number;
  readonly visibilityMs: number;
  answer(messages: Message[]): void;
}

const VISIBILITY_CAP_MS = 12 * HOUR;

/** SQS in memory. As in SQS, a message ends only one long poll, so tests can see a message bounce between workers. */
export class MemoryQueue implements Queue {
  readonly deadLetters: Job[] = [];
  /**
   * Messages that outlasted the queue's retention. A message is found to have expired when it is next received or
   * renewed.
   */
  readonly expired: Job[] = [];
  readonly #runtime: Runtime;
  readonly #facts: QueueFacts;
  readonly #name: string;
  /** All messages, in the order in which they were sent. */
  readonly #stored = new Set<StoredMessage>();
  readonly #visible = new Set<StoredMessage>();
  readonly #inFlight = new Set<StoredMessage>();
  readonly #byReceipt = new Map<string, StoredMessage>();
  readonly #polls = new Set<Poll>();

  constructor(runtime: Runtime, facts: Partial<QueueFacts> = {}, name = 'jobs') {
    this.#runtime = runtime;
    this.#name = name;
    this.#facts = { fifo: false, visibilityMs: 30 * SECOND, retentionMs: 96 * HOUR, ...facts };
  }

  /** Messages that have been neither deleted nor dead-lettered. */
  get size(): number {
    return this.#stored.size;
  }

  get visible(): number {
    return this.#visible.size;
  }

  get depth(): QueueDepth {
    const [waiting, inFlight] = [this.#visible.size, this.#inFlight.size];
    return { waiting, inFlight, delayed: this.size - waiting - inFlight };
  }

  send(content: Pick<Job, 'body'> & Partial<Job>, delayMs = 0, note?: CopyNote): void {
    const { clock, random } = this.#runtime;
    const job = { attributes: {}, ...content, queue: this.#name, id: random.id(), attempt: 0, sentAt: clock.now() };
    const stored = { job, note };
    this.#stored.add(stored);
    this.#hide(stored, delayMs);
  }

  purge(): void {
    for (const stored of this.#stored) this.#remove(stored);
  }

  async describe(): Promise<QueueFacts> {
    return this.#facts;
  }

  receive({ max, waitMs, visibilityMs }: Parameters<Queue['receive']>[0]): Promise<Message[]> {
    return new Promise((resolve) => {
      const poll: Poll = {
        max,
        visibilityMs,
        answer: (messages) => {
          cancel();
          this.#polls.delete(poll);
          resolve(messages);
        },
      };
      const cancel = this.#runtime.clock.after(waitMs, () => poll.answer([]));
      this.#polls.add(poll);
      this.#deliver();
    });
  }

  async hide({ receipt }: Message, forMs: number): Promise<'hidden' | 'lost' | 'capped'> {
    const stored = this.#byReceipt.get(receipt);
    if (!stored || this.#expire(stored) || this.#visible.has(stored)) return 'lost';
    if (this.#runtime.clock.monotonic() + forMs > (stored.receivedAt ?? 0) + VISIBILITY_CAP_MS) return 'capped';
    this.#hide(stored, Math.ceil(forMs / SECOND) * SECOND);
    return 'hidden';
  }

  /** With an old receipt this succeeds and deletes nothing, as SQS may. */
  async delete({ receipt }: Message): Promise<void> {
    const stored = this.#byReceipt.get(receipt);
    if (stored) this.#remove(stored);
    this.#deliver();
  }

  async resend({ job, note }: Message, delayMs: number): Promise<void> {
    if (this.#facts.fifo) throw new ServiceError('invalid', 'A FIFO queue takes no delay for one message.');
    this.send(job, delayMs, note);
  }

  #expire(stored: StoredMessage): boolean {
    if (this.#runtime.clock.now() < stored.job.sentAt + this.#facts.retentionMs) return false;
    this.#remove(stored);
    this.expired.push(stored.job);
    return true;
  }

  #remove(stored: StoredMessage): void {
    stored.cancelReturn?.();
    this.#stored.delete(stored);
    this.#visible.delete(stored);
    this.#inFlight.delete(stored);
    this.#byReceipt.delete(stored.receipt ?? '');
  }

  #hide(stored: StoredMessage, forMs: number): void {
    const show = (): void => {
      this.#inFlight.delete(stored);
      this.#visible.add(stored);
      this.#deliver();
    };
    stored.cancelReturn?.();
    this.#visible.delete(stored);
    if (forMs > 0) stored.cancelReturn = this.#runtime.clock.after(forMs, show);
    else show();
  }

  /** In a FIFO queue, a group with a hidden message is blocked from that message on. */
  *#receivable(): Iterable<StoredMessage> {
    if (!this.#facts.fifo) return yield* this.#visible;
    const blocked = new Set<string | undefined>();
    for (const stored of this.#stored) {
      if (!this.#visible.has(stored)) blocked.add(stored.job.groupId);
      else if (!blocked.has(stored.job.groupId)) yield stored;
    }
  }

  #deliver(): void {
    while (this.#polls.size > 0 && this.#visible.size > 0) {
      const polls = [...this.#polls];
      const poll = polls[Math.floor(this.#runtime.random.fraction() * polls.length)] as Poll;
      const taken: StoredMessage[] = [];
      for (const stored of this.#receivable()) {
        if (this.#expire(stored)) continue;
        if (stored.job.attempt >= (this.#facts.maxReceives ?? Number.POSITIVE_INFINITY)) {
          this.#remove(stored);
          this.deadLetters.push(stored.job);
        } else if (taken.push(stored) === poll.max) break;
      }
      if (taken.length === 0) return;
      poll.answer(taken.map((stored) => this.#markReceived(stored, poll.visibilityMs)));
    }
  }

  #markReceived(stored: StoredMessage, visibilityMs: number): Message {
    this.#byReceipt.delete(stored.receipt ?? '');
    stored.receipt = this.#runtime.random.id();
    stored.receivedAt = this.#runtime.clock.monotonic();
    stored.job = { ...stored.job, attempt: stored.job.attempt + 1 };
    this.#byReceipt.set(stored.receipt, stored);
    this.#inFlight.add(stored);
    this.#hide(stored, Math.max(1, visibilityMs));
    return { job: stored.job, note: stored.note, receipt: stored.receipt };
  }
}
