import { isTransient, messageOf } from '../../core/errors.ts';
import type { CopyNote, Message, QueueFacts } from '../../core/ports.ts';
import { A_FEW_TIMES, retry } from '../../core/retry.ts';
import { MINUTE, SECOND } from '../../core/timing.ts';
import { changeMarker, markerKey } from '../../fence/job-marker.ts';
import type { JobMarker } from '../../fence/record.ts';
import { CONTINUATION_DELAY_MS, earliestSwapMs, type JobDelivery, type JobServices } from './job-delivery.ts';

type Continuation = NonNullable<CopyNote['continuation']>;

type CopyVerdict =
  | { readonly kind: 'run' | 'dead-letter'; readonly marker?: JobMarker }
  | { readonly kind: 'delete'; readonly marker?: undefined }
  | { readonly kind: 'wait'; readonly marker?: undefined; readonly next: Continuation };

/** After an outage of DynamoDB, the job's worker has this long to renew the marker before it is taken for dead. */
const LAST_WAIT_MS = 2 * MINUTE;
const TRIES_BEFORE_GIVING_BACK = 10;

/**
 * Decides what to do with a message, given its job's marker. A job is taken for dead when the marker has not changed
 * over two of the continuation's delays. SQS measures those, so no two machines' clocks are compared.
 */
function judge(
  { job, note }: Message,
  found: { readonly marker: JobMarker | undefined; readonly revision: string | undefined },
  own: { readonly runId: string; readonly maxReceives: number; readonly now: number },
): CopyVerdict {
  const { marker, revision } = found;
  const { runId, maxReceives, now } = own;
  const { generation = 0, seen, overdue } = note?.continuation ?? {};
  const start = (attempts: number): CopyVerdict => ({
    kind: 'run',
    marker: { state: 'running', runId, attempts, generation },
  });
  if (!marker) return note?.continuation ? start(job.attempt) : { kind: 'run' };
  // This run is in the marker already, so the reply to this worker's own write was lost.
  if (marker.runId === runId) return start(marker.attempts);
  if (marker.state === 'done' || generation < marker.generation) return { kind: 'delete' };
  if (marker.state === 'given-up') return job.sentAt > (marker.givenUpAt ?? 0) ? start(1) : { kind: 'dead-letter' };
  if (marker.state === 'running' && !(overdue && seen === revision)) {
    return { kind: 'wait', next: { generation, seen: revision, overdue: seen === revision } };
  }
  if (marker.attempts < maxReceives) return start(Math.max(marker.attempts + 1, job.attempt));
  return { kind: 'dead-letter', marker: { ...marker, state: 'given-up', givenUpAt: Math.max(now, job.sentAt) } };
}

/** Decides whether a copy that a worker has sent is due to run, and deals with it if it is not. */
export class Copies {
  readonly #services: JobServices;
  readonly #facts: QueueFacts;
  readonly #draining: AbortSignal;

  constructor(services: JobServices, parts: { readonly facts: QueueFacts; readonly draining: AbortSignal }) {
    this.#services = services;
    this.#facts = parts.facts;
    this.#draining = parts.draining;
  }

  /** Whether the message needs `examine`. Any other message runs with no request to the table. */
  mayBeOne(message: Message): boolean {
    return message.note !== undefined || this.#mayHaveMarker(message);
  }

  /** Resolves with nothing if the job is to run, and otherwise with the step that deals with its message. */
  async examine(delivery: JobDelivery): Promise<(() => Promise<void>) | undefined> {
    // The redrive policy may have changed since start-up.
    const described = await this.#services.queue.describe().catch(() => this.#facts);
    const { maxReceives = Number.POSITIVE_INFINITY } = described;
    const verdict = await this.#verdictOn(delivery, maxReceives);
    if (verdict.kind === 'delete') return () => delivery.delete();
    if (verdict.kind === 'wait') return () => this.#postpone(delivery, verdict.next, maxReceives);
    if (verdict.kind === 'run' && verdict.marker) return void delivery.adopt(verdict.marker);
    if (verdict.kind === 'run' && delivery.job.attempt <= maxReceives) return undefined;
    // The job has no attempt left, but SQS counts only this copy's receives. It dead-letters the copy once those are
    // used up.
    return () => delivery.giveBack(SECOND);
  }

  /** An old message that is received again may be one whose worker sent a continuation, and then failed to delete it. */
  #mayHaveMarker({ job, note }: Message): boolean {
    if (note?.continuation) return true;
    const { clock, store } = this.#services;
    if (job.attempt === 1 || !store || this.#facts.fifo) return false;
    return clock.now() - job.sentAt >= earliestSwapMs(this.#facts);
  }

  async #verdictOn({ message, job }: JobDelivery, maxReceives: number): Promise<CopyVerdict> {
    const { clock, random, log, store } = this.#services;
    let verdict: CopyVerdict = { kind: 'run' };
    if (!this.#mayHaveMarker(message)) return verdict;
    const runId = random.id();
    try {
      if (!store) throw new Error('This worker has no table');
      await retry(this.#services, A_FEW_TIMES, () =>
        changeMarker({ clock, random, store }, markerKey(job), (marker, revision) => {
          verdict = judge(message, { marker, revision }, { runId, maxReceives, now: clock.now() });
          return verdict.marker;
        }),
      );
      return verdict;
    } catch (error) {
      const { generation = 0 } = message.note?.continuation ?? {};
      // A role that may not read markers cannot have written one either. Generation 0 is no running job's own
      // continuation: it is an old message, or the copy that was made of one while the table was out of reach.
      if (generation === 0 && !isTransient(error)) return { kind: 'run' };
      const text = `The job may still be running elsewhere, so its message waits: ${messageOf(error)}`;
      log({ level: 'warn', event: 'marker-unread', message: text, jobId: job.id });
      return { kind: 'wait', next: { generation } };
    }
  }

  /** Sends the message anew with a delay, so that waiting uses up neither its receives nor its retention. */
  async #postpone(delivery: JobDelivery, next: Continuation, maxReceives: number): Promise<void> {
    const delayMs = next.overdue ? LAST_WAIT_MS : CONTINUATION_DELAY_MS;
    const isLast = delivery.message.job.attempt >= maxReceives;
    const { log } = this.#services;
    const jobId = delivery.job.id;
    const retryIf = (error: unknown, failures: number): boolean => {
      if (failures === 1) log({ level: 'warn', event: 'resend-failed', message: messageOf(error), jobId });
      // A message that is given back on its last receive goes to the dead-letter queue, so that one is kept for longer.
      return failures < TRIES_BEFORE_GIVING_BACK || (isLast && !this.#draining.aborted && delivery.canKeepFor(MINUTE));
    };
    try {
      await retry(this.#services, { retryIf }, () => delivery.replace(delayMs, delivery.noteFor(next)));
    } catch {
      await delivery.giveBack(delayMs);
    }
  }
}
