import { messageOf, ServiceError } from '../../core/errors.ts';
import type { CopyNote, Job, Message, QueueFacts } from '../../core/ports.ts';
import { A_FEW_TIMES, retry } from '../../core/retry.ts';
import type { WorkerSettings } from '../../core/settings.ts';
import { HOUR, MINUTE } from '../../core/timing.ts';
import { changeMarker, markerKey } from '../../fence/job-marker.ts';
import type { Store } from '../../fence/ports.ts';
import { type JobMarker, MARKER_PREFIX } from '../../fence/record.ts';
import { Delivery, type DeliveryServices, isLastAttempt, type Receive } from './delivery.ts';
import { MarkedRun } from './marked-run.ts';

/** A worker that holds by scale-in protection has no store. */
export type JobServices = DeliveryServices & { readonly store?: Store };

/** How long a continuation waits before a worker looks at it. A running job outlasts an outage of that length. */
export const CONTINUATION_DELAY_MS = 10 * MINUTE;
/** SQS delays a new message by no more than this. */
export const LONGEST_DELAY_MS = 15 * MINUTE;
/** A queue with less retention gets no continuations, since they could expire as they wait. */
const SHORTEST_RETENTION_MS = HOUR;
/** A continuation is first tried this long before the job would have to be stopped for want of one. */
const CONTINUING_MS = 30 * MINUTE;
/** The time between the end of a stopped job's grace and SQS's limit of 12 hours. */
const STOP_MARGIN_MS = MINUTE;
const RETRY_MS = MINUTE / 2;
/** A job of this age has its marker read once, so that a missing permission shows while there is time to grant it. */
const CHECK_ROLE_AFTER_MS = HOUR;

const isDenial = (error: unknown): boolean => error instanceof ServiceError && error.fault === 'denied';

/** No message is swapped for a continuation while it is younger than this, unless SQS caps it early. */
export const earliestSwapMs = ({ retentionMs }: QueueFacts): number => Math.min(10 * HOUR, retentionMs / 2);

/**
 * A delivery that lasts as long as its job does. Before SQS would show the message again, or let it expire, the message
 * is swapped for a continuation: a delayed copy, which the job's marker keeps from being run. Where that cannot be done,
 * the job is stopped. The steps are marker, copy, delete, so a crash between any two leaves a message on the queue.
 */
export class JobDelivery extends Delivery {
  readonly message: Message;
  readonly #services: JobServices;
  readonly #facts: QueueFacts;
  readonly #stopMs: number;
  #job: Job;
  #run: MarkedRun | undefined;
  /** The received message has been swapped for a continuation. */
  #continued = false;
  #continuing: Promise<void> | undefined;
  #abort: ((why: 'message-lost' | 'too-long') => void) | undefined;
  #cancelNext: (() => void) | undefined;
  #warned = false;

  constructor(
    message: Message,
    receive: Receive,
    services: JobServices,
    settings: Pick<WorkerSettings, 'stopGraceMs'>,
  ) {
    super(message, receive, services);
    this.message = message;
    this.#services = services;
    this.#facts = receive.facts;
    this.#stopMs = settings.stopGraceMs + STOP_MARGIN_MS;
    const { job, note } = message;
    // A copy always has an attempt left, even if maxReceiveCount has been lowered since it was sent.
    const earlier = Math.min(note?.attempts ?? 0, (receive.facts.maxReceives ?? Number.POSITIVE_INFINITY) - 1);
    this.#job = note ? { ...job, id: note.id, sentAt: note.sentAt, attempt: earlier + job.attempt } : job;
  }

  /**
   * The job as its handler sees it. A copy has the id and the time of the first message, and goes on counting its
   * attempts.
   */
  override get job(): Job {
    return this.#job;
  }

  override get lost(): boolean {
    return super.lost || Boolean(this.#run?.taken);
  }

  get continued(): boolean {
    return this.#continued;
  }

  /** Whether this worker can keep the job from the others for at least that long. */
  canKeepFor(durationMs: number): boolean {
    return !this.lost && (this.#continued || (!this.gone && this.leftOfCapMs > durationMs));
  }

  /** The note for a copy on which the present receive does not count. */
  noteFor(continuation: CopyNote['continuation'] = this.message.note?.continuation): CopyNote {
    const { id, sentAt, attempt } = this.#job;
    // A continuation's attempts are counted in its marker.
    return { id, sentAt, attempts: continuation ? 0 : attempt - 1, continuation };
  }

  /** Takes on a marker that has just been stored for this delivery's run. */
  adopt(marker: JobMarker): MarkedRun {
    this.#job = { ...this.#job, attempt: marker.attempts };
    this.#run = new MarkedRun(this.#services as Required<JobServices>, this.#job, marker);
    this.#run.onTaken = () => this.#abort?.('message-lost');
    return this.#run;
  }

  /**
   * Keeps the job from being delivered again while it runs, or else calls `abort`. Call the result when the job ends.
   */
  watch(abort: (why: 'message-lost' | 'too-long') => void): () => void {
    const { clock } = this.#services;
    const { retentionMs } = this.#facts;
    const ageMs = (): number => clock.now() - this.message.job.sentAt;
    let cancelStop: (() => void) | undefined;
    let cancelCheck: (() => void) | undefined;
    const plan = (leftMs: number): void => {
      const stopInMs = leftMs - this.#stopMs;
      const agedInMs = Math.max(MINUTE, (3 * retentionMs) / 4 - ageMs());
      this.#continueIn(Math.min(stopInMs - CONTINUING_MS, agedInMs));
      cancelCheck ??= clock.after(CHECK_ROLE_AFTER_MS, () => this.#checkRole());
      cancelStop?.();
      cancelStop = clock.after(Math.max(0, stopInMs), async () => {
        await this.#continuing;
        // A message that is gone, or expires first, is never received again.
        if (!this.#continued && !this.gone && ageMs() + this.#stopMs < retentionMs) this.#abort?.('too-long');
      });
    };
    this.#abort = abort;
    this.onLost = () => abort('message-lost');
    this.onCapped = plan;
    // Planning waits for up to a minute, by which time most jobs are over.
    cancelStop = clock.after(Math.max(0, Math.min(MINUTE, this.leftOfCapMs - this.#stopMs - CONTINUING_MS)), () =>
      plan(this.leftOfCapMs),
    );
    return () => {
      this.#abort = this.onLost = this.onCapped = undefined;
      cancelStop?.();
      cancelCheck?.();
      this.#cancelNext?.();
    };
  }

  override async delete(): Promise<void> {
    if (this.#continuing) await this.#continuing;
    // The marker comes first, because it also settles any other copy of the message.
    if (this.#run) await this.#run.end({ state: 'done' });
    if (!this.#continued) await super.delete();
  }

  /** @param failed the run uses up an attempt. For a job with a marker, a hand-back uses up none. */
  override async giveBack(delayMs: number, failed = false): Promise<void> {
    await this.#release(failed);
    if (!this.#continued) return super.giveBack(delayMs);
    // The waiting continuation brings the job back in any case. A new one only makes that punctual.
    if (this.#run && !this.lost)
      await this.#sendContinuation(this.#run, Math.min(delayMs, LONGEST_DELAY_MS)).catch(() => {});
  }

  /** @param note for the copy. By default it has the message's own, if any, and its receives are counted afresh. */
  override async replace(delayMs: number, note?: CopyNote): Promise<void> {
    await this.#release(false);
    if (this.#continued) return this.giveBack(delayMs);
    const run = this.#run;
    // If no copy can be sent, the job may yet run here, and that run would need a marker of its own.
    this.#run = undefined;
    await super.replace(delayMs, run ? this.noteFor({ generation: run.generation }) : note);
  }

  override abandon(): void {
    super.abandon();
    void this.#release(false);
  }

  async #release(failed: boolean): Promise<void> {
    await this.#continuing;
    if (!this.#run) return;
    const { sentAt } = this.message.job;
    const spent = failed && !this.#continued && isLastAttempt(this.message.job, this.#facts);
    // SQS moves this message to the dead-letter queue by itself.
    if (spent) return this.#run.end({ state: 'given-up', givenUpAt: Math.max(this.#services.clock.now(), sentAt) });
    await this.#run.end({ state: 'waiting', attempts: this.#job.attempt - (failed ? 0 : 1) });
  }

  #continueIn(delayMs: number): void {
    const { clock, store } = this.#services;
    this.#cancelNext?.();
    if (!store || !this.#abort || this.#facts.fifo || this.#facts.retentionMs < SHORTEST_RETENTION_MS) return;
    this.#cancelNext = clock.after(Math.max(0, delayMs), () => {
      this.#continuing ??= this.#continue(store).finally(() => {
        this.#continuing = undefined;
      });
    });
  }

  async #continue(store: Store): Promise<void> {
    const { log } = this.#services;
    if (this.lost) return;
    try {
      const run = this.#run ?? (await this.#mark(store));
      await this.#sendContinuation(run, CONTINUATION_DELAY_MS);
    } catch (error) {
      this.#warnOnce(error);
      return this.#continueIn(RETRY_MS);
    }
    // Each worker that receives the continuation sends it anew. In a fleet that is always busy none may, so this one
    // renews it before it expires.
    this.#continueIn(this.#facts.retentionMs / 2);
    if (this.#continued) return;
    this.#continued = true;
    const message = 'The job goes on, and a continuation takes the place of its message.';
    log({ level: 'info', event: 'job-continued', message, jobId: this.#job.id });
    await super.delete();
  }

  #checkRole(): void {
    const { store } = this.#services;
    if (!store || this.#facts.fifo) return;
    const read = (): Promise<unknown> => store.get([markerKey(this.#job)]);
    retry(this.#services, A_FEW_TIMES, read).catch((error: unknown) => isDenial(error) && this.#warnOnce(error));
  }

  #warnOnce(error: unknown): void {
    if (this.#warned) return;
    this.#warned = true;
    const risk = this.#continued
      ? "The job's continuation cannot be renewed, and may expire"
      : 'The job cannot be continued, and unless that changes it will be stopped just before 12 hours';
    const advice = isDenial(error) ? ` The role needs sqs:SendMessage, and the table's ${MARKER_PREFIX}* items.` : '';
    this.warn('continuation-failed', `${risk}: ${messageOf(error)}.${advice}`);
  }

  async #mark(store: Store): Promise<MarkedRun> {
    const services = { ...this.#services, store };
    let marker: JobMarker = {
      state: 'running',
      runId: services.random.id(),
      attempts: this.#job.attempt,
      generation: 0,
    };
    await retry(services, A_FEW_TIMES, () =>
      changeMarker(services, markerKey(this.#job), (stored) => {
        marker = { ...marker, generation: stored?.generation ?? 0 };
        return marker;
      }),
    );
    return this.adopt(marker);
  }

  async #sendContinuation(run: MarkedRun, delayMs: number): Promise<void> {
    const generation = run.generation + 1;
    await this.#services.queue.resend({ ...this.message, note: this.noteFor({ generation }) }, delayMs);
    await run.sent(generation);
  }
}
