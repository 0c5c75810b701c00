import type { Runtime } from '../../core/clock.ts';
import type { Notice } from '../../core/notice.ts';
import type { WorkerSettings } from '../../core/settings.ts';
import { SECOND } from '../../core/timing.ts';
import { STALE_AFTER_MS } from '../../fence/hold-keeper.ts';
import { JobNotices } from '../job-notices.ts';
import type { WorkerState } from '../work.ts';
import { type AbortCause, JobAborted, type JobHandler } from './job.ts';
import type { JobDelivery } from './job-delivery.ts';

export type AttemptSettings = Pick<WorkerSettings, 'jobTimeoutMs' | 'stopGraceMs'>;

export type AttemptEnding =
  | { readonly kind: 'returned' | 'handed-over' }
  | { readonly kind: 'threw'; readonly error: unknown }
  | { readonly kind: 'aborted'; readonly reason: JobAborted; readonly stillRunning: boolean };

/** After its grace, a handler has this much longer before its message is returned. A command is killed in that time. */
const KILL_MARGIN_MS = 2 * SECOND;
/** A Spot abort comes 30 s before the instance goes. The job gets 15 s, and the rest is for returning its message. */
const SPOT_GRACE_MS = 15 * SECOND;

/** One run of a handler, with its timeout, its abort and its notices. */
export class Attempt {
  /**
   * Resolves when the handler has really returned. One that ignores its abort runs on after `run` has given up on it.
   */
  over: Promise<unknown> = Promise.resolve();
  readonly #runtime: Runtime;
  readonly #settings: AttemptSettings;
  readonly #state: WorkerState;
  readonly #controller = new AbortController();
  readonly #notices = new JobNotices();
  readonly #overdue = Promise.withResolvers<undefined>();
  readonly #timers: (() => void)[] = [];
  #interrupted = false;

  constructor(runtime: Runtime, settings: AttemptSettings, state: WorkerState) {
    this.#runtime = runtime;
    this.#settings = settings;
    this.#state = state;
  }

  abort(why: AbortCause): void {
    const graceMs = this.#settings.stopGraceMs + KILL_MARGIN_MS;
    this.#controller.abort(new JobAborted(why));
    this.#after(why === 'interrupted' ? Math.min(graceMs, SPOT_GRACE_MS) : graceMs, () =>
      this.#overdue.resolve(undefined),
    );
  }

  /** @param cannotHandOver no other worker could take the job, so it is told only of a notice that will end it */
  notify(notice: Notice | undefined, cannotHandOver: boolean): void {
    if (notice?.deadline && !this.#interrupted) {
      this.#interrupted = true;
      this.#after(this.#state.instance.untilDeadlineMs, () => this.abort('interrupted'));
    }
    if (!cannotHandOver || notice?.deadline) this.#notices.post(notice);
  }

  async run(delivery: JobDelivery, handle: JobHandler): Promise<AttemptEnding> {
    const { keeper, stats } = this.#state;
    const { jobTimeoutMs } = this.#settings;
    const { signal } = this.#controller;
    if (jobTimeoutMs !== undefined) this.#after(jobTimeoutMs, () => this.abort('timeout'));
    // Until the record shows a long job, the policy takes this instance for one that will soon be free.
    if (!stats.jobsAreShort) this.#after(STALE_AFTER_MS, () => keeper.refreshIfStale());
    const called = this.#call(delivery, handle);
    this.over = called;
    const ending = await Promise.race([called, this.#overdue.promise]);
    for (const cancel of this.#timers) cancel();
    return ending && !signal.aborted ? ending : { kind: 'aborted', reason: signal.reason, stillRunning: !ending };
  }

  #after(delayMs: number, action: () => void): void {
    this.#timers.push(this.#runtime.clock.after(delayMs, action));
  }

  async #call(delivery: JobDelivery, handle: JobHandler): Promise<AttemptEnding> {
    const { job } = delivery;
    const { signal } = this.#controller;
    const { report, end } = this.#state.stats.begin(job.id, {
      queue: job.queue,
      isContinued: () => delivery.continued,
    });
    let handedOver = false;
    const handOver = (): void => {
      handedOver = true;
    };
    let ending: AttemptEnding = { kind: 'returned' };
    try {
      signal.throwIfAborted();
      await handle(job, { ...this.#notices.context, signal, report, handOver });
    } catch (error) {
      ending = { kind: 'threw', error };
    }
    end(ending.kind === 'returned' && !signal.aborted && !handedOver);
    if (!handedOver) return ending;
    // With no reason to leave, a job that is always handed over would go round for ever.
    if (this.#notices.latest) return { kind: 'handed-over' };
    return { kind: 'threw', error: new Error('The job was handed over, though its instance is not draining.') };
  }
}
