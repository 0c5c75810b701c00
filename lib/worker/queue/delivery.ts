import { backoffMs, type Clock, type Runtime } from '../../core/clock.ts';
import { messageOf } from '../../core/errors.ts';
import type { CopyNote, Job, Log, Message, Queue, QueueFacts } from '../../core/ports.ts';
import { forUpTo, retry } from '../../core/retry.ts';
import { HOUR, MINUTE, SECOND } from '../../core/timing.ts';

export interface DeliveryServices extends Runtime {
  readonly queue: Queue;
  readonly log: Log;
}

/** One moment on both clocks. The monotonic one stands still while the machine is suspended, and the other can jump. */
export interface Moment {
  readonly monotonic: number;
  readonly wall: number;
}

export const momentOn = (clock: Clock): Moment => ({ monotonic: clock.monotonic(), wall: clock.now() });

/** Whether the queue's redrive policy allows no attempt after this one. */
export const isLastAttempt = ({ attempt }: Job, { maxReceives }: QueueFacts): boolean =>
  maxReceives !== undefined && attempt >= maxReceives;

export interface Receive {
  /** When the receive was sent: the earliest that the visibility timeout, and SQS's 12 hours, can have begun. */
  readonly askedAt: Moment;
  readonly visibilityMs: number;
  readonly facts: QueueFacts;
}

/** SQS refuses to hide a message beyond 12 hours from its receive. */
export const VISIBILITY_CAP_MS = 12 * HOUR - 10 * SECOND;
export const LONGEST_RENEWAL_MS = 15 * MINUTE;
const SHORTEST_SETTLING_MS = MINUTE;
const CLOCK_MARGIN_MS = 5 * SECOND;
/** SQS can say that a message does not exist and then renew it, so it must say so this often before a job is aborted. */
const REPLIES_TO_CONFIRM_LOSS = 3;
const LONGEST_CONFIRMING_GAP_MS = 2 * SECOND;
/** A job starts only with this much visibility left, in which a renewal can still arrive. */
const LONGEST_START_MARGIN_MS = 5 * SECOND;

/** One receive of one message. It keeps the message hidden until it is settled. */
export class Delivery {
  readonly #message: Message;
  readonly #services: DeliveryServices;
  readonly #receive: Receive;
  readonly #receivedAt: number;
  /** The last request that SQS confirmed. The message is surely hidden for that long after it was sent. */
  #confirmed: { readonly askedAt: Moment; readonly forMs: number };
  /** When the message is taken to become visible again, on the monotonic clock. */
  #hiddenUntil: number;
  /** The message has been visible, so another worker may have it even though SQS accepts our receipt. */
  #maybeTaken = false;
  /** No renewal will follow, because the message is gone or at the 12 h cap. */
  #beyondRenewal = false;
  /** How often SQS has said that the message is gone, since it last renewed it. */
  #lossReplies = 0;
  #lost = false;
  #gone = false;
  #settling = false;
  /** The renewal that is under way. */
  #renewal: Promise<void> | undefined;
  /** Called when a renewal has ended, whether it succeeded or not. */
  #onRenewal: (() => void) | undefined;
  #cancelRenewal: (() => void) | undefined;
  /** Called when SQS refuses a renewal sooner than 12 hours after this receive, with the time that is left. */
  protected onCapped: ((leftMs: number) => void) | undefined;
  /** Called when SQS says that the message is no longer ours, and may be another's. An outage alone proves no such thing. */
  onLost: (() => void) | undefined;

  constructor(message: Message, receive: Receive, services: DeliveryServices) {
    this.#message = message;
    this.#services = services;
    this.#receive = receive;
    this.#receivedAt = services.clock.monotonic();
    this.#confirmed = { askedAt: receive.askedAt, forMs: receive.visibilityMs };
    this.#hiddenUntil = this.#receivedAt + receive.visibilityMs;
    // SQS may have hidden it as soon as it was asked, and its reply may have been slow.
    const safeForMs = receive.askedAt.monotonic + (2 * receive.visibilityMs) / 3 - this.#receivedAt;
    this.#renewIn(Math.max(0, Math.min(receive.visibilityMs / 3, safeForMs)), 0);
  }

  get job(): Job {
    return this.#message.job;
  }

  get lost(): boolean {
    return this.#lost;
  }

  /** SQS no longer has the message for this worker, whether or not another can receive it. */
  protected get gone(): boolean {
    return this.#gone;
  }

  /** The wall time from which `mayStart` has to be asked again before the job starts. */
  get startBy(): number {
    return this.#runsRegardless ? Number.POSITIVE_INFINITY : this.#services.clock.now() + this.#leftToStartMs();
  }

  /**
   * Whether the message is still hidden for this worker. A job that started otherwise could run beside a second copy,
   * or after later jobs of its FIFO group. It asks SQS only if a renewal is due in any case, or the clocks disagree.
   */
  async mayStart(): Promise<boolean> {
    const { clock } = this.#services;
    for (let renewals = 0; !this.#runsRegardless; renewals++) {
      if (this.#beyondRenewal || this.#maybeTaken || clock.monotonic() > this.#hiddenUntil) return false;
      if (this.#leftToStartMs() > 0) break;
      // After a suspension, the timer of the next renewal knows nothing of the time that has passed.
      if (renewals === 0 && !this.#renewal) this.#renewIn(0, 0);
      await new Promise<void>((resolve) => {
        this.#onRenewal = resolve;
      });
    }
    return true;
  }

  delete(): Promise<void> {
    return this.#delete();
  }

  /** Makes the message visible again after `delayMs`. */
  async giveBack(delayMs: number): Promise<void> {
    this.#stopRenewing();
    // A renewal that landed after this would hide the message again.
    await this.#renewal;
    if (this.#lost) return;
    await this.#settle(async () => {
      const leftMs = this.leftOfCapMs;
      if (leftMs > 0) await this.#services.queue.hide(this.#message, Math.min(delayMs, leftMs));
    });
  }

  /**
   * Replaces the message with a copy. It sends first and then deletes, so a failure in between gives a duplicate and
   * never a loss. It rejects if nothing was sent.
   */
  async replace(delayMs: number, note: CopyNote | undefined = this.#message.note): Promise<void> {
    await this.#services.queue.resend({ ...this.#message, note }, delayMs);
    await this.#delete();
  }

  /** Stops renewing, and leaves the message to reappear by itself. */
  abandon(): void {
    this.#stopRenewing();
  }

  #delete(): Promise<void> {
    this.#stopRenewing();
    return this.#settle(() => this.#services.queue.delete(this.#message));
  }

  #stopRenewing(): void {
    this.#settling = true;
    this.#cancelRenewal?.();
  }

  /**
   * The last receive from a standard queue runs even if it is late: no other worker can get it, and it has no order to
   * keep.
   */
  get #runsRegardless(): boolean {
    return this.#isLastReceive && !this.#receive.facts.fifo;
  }

  get #isLastReceive(): boolean {
    return isLastAttempt(this.#message.job, this.#receive.facts);
  }

  #leftToStartMs(): number {
    const { clock } = this.#services;
    const { askedAt, forMs } = this.#confirmed;
    const passedMs = Math.max(clock.monotonic() - askedAt.monotonic, clock.now() - askedAt.wall);
    return forMs - passedMs - Math.min(forMs / 3, LONGEST_START_MARGIN_MS);
  }

  /** The time until SQS's limit of 12 hours, in whole seconds. */
  protected get leftOfCapMs(): number {
    const leftMs = this.#receive.askedAt.monotonic + VISIBILITY_CAP_MS - this.#services.clock.monotonic();
    return Math.floor(leftMs / SECOND) * SECOND;
  }

  #renewIn(delayMs: number, failures: number): void {
    if (this.#settling) return;
    this.#cancelRenewal?.();
    this.#cancelRenewal = this.#services.clock.after(delayMs, () => {
      this.#renewal = this.#renew(failures).finally(() => {
        this.#renewal = undefined;
        this.#onRenewal?.();
      });
    });
  }

  async #renew(failures: number): Promise<void> {
    const { clock, queue, random } = this.#services;
    const { visibilityMs } = this.#receive;
    const askedAt = momentOn(clock);
    const now = askedAt.monotonic;
    // The more work a job has done, the longer the outage of SQS that it should outlast.
    const wantedMs = Math.max(visibilityMs, Math.min(now - this.#receivedAt, LONGEST_RENEWAL_MS));
    const forMs = Math.min(wantedMs, this.leftOfCapMs);
    try {
      const result = forMs > 0 ? await queue.hide(this.#message, forMs) : 'capped';
      this.#lossReplies = result === 'lost' ? this.#lossReplies + 1 : 0;
      if (this.#lossReplies >= REPLIES_TO_CONFIRM_LOSS) return this.#lose();
      if (result === 'lost') return this.#renewIn(Math.min(visibilityMs / 10, LONGEST_CONFIRMING_GAP_MS), 0);
      if (now > this.#hiddenUntil) {
        this.#maybeTaken = !this.#isLastReceive;
        this.warn('renewed-late', 'The message was visible for a while, and may run twice.');
      }
      if (result === 'hidden') {
        this.#confirmed = { askedAt, forMs };
        this.#hiddenUntil = now + forMs;
      }
      if (result === 'hidden' && forMs === wantedMs) return this.#renewIn(forMs / 3, 0);
      this.#beyondRenewal = true;
      if (result === 'capped' && !this.#settling) this.onCapped?.(this.#hiddenUntil - clock.monotonic());
    } catch (error) {
      if (failures === 0) this.warn('renewal-failed', messageOf(error));
      this.#renewIn(backoffMs(random, failures + 1, 100, Math.min(wantedMs / 10, 10 * SECOND)), failures + 1);
    }
  }

  #lose(): void {
    this.#beyondRenewal = true;
    this.#gone = true;
    if (this.#settling) return;
    const { retentionMs } = this.#receive.facts;
    const expired = this.#services.clock.now() + CLOCK_MARGIN_MS >= this.#message.job.sentAt + retentionMs;
    if (expired || this.#isLastReceive) {
      this.warn('last-copy', 'The message is gone, and no worker will receive it again. The job goes on.');
      return;
    }
    this.#lost = true;
    this.onLost?.();
  }

  /** Deletes or returns the message, and retries for as long as it stays hidden, or for a minute if that is longer. */
  async #settle(attempt: () => Promise<void>): Promise<void> {
    const { clock } = this.#services;
    const hiddenForMs = Math.min(this.#hiddenUntil - clock.monotonic(), LONGEST_RENEWAL_MS);
    const limitMs = Math.max(hiddenForMs, SHORTEST_SETTLING_MS);
    try {
      await retry(this.#services, forUpTo(clock, { outageMs: limitMs, refusalMs: limitMs }), attempt);
    } catch (error) {
      this.warn('settle-failed', `The message will reappear by itself: ${messageOf(error)}`);
    }
  }

  protected warn(event: string, message: string): void {
    this.#services.log({ level: 'warn', event, message, jobId: this.job.id });
  }
}
