import type { Runtime } from '../../core/clock.ts';
import type { Job } from '../../core/ports.ts';
import type { WorkerSettings } from '../../core/settings.ts';
import { SECOND } from '../../core/timing.ts';
import { FRESH_LOOK_MS, type HoldKeeper } from '../../fence/hold-keeper.ts';
import { JobNotices, type Notice } from '../notice.ts';
import { type AbortCause, JobAborted, type JobHandler } from './job.ts';

export type AttemptSettings = Pick<WorkerSettings, 'jobTimeoutMs' | 'stopGraceMs'>;

export type Ending =
  | { readonly kind: 'returned' | 'handed-over' }
  | { readonly kind: 'threw'; readonly error: unknown }
  | { readonly kind: 'aborted'; readonly reason: JobAborted; readonly stillRunning: boolean };

/** A handler is left this long past its grace, in which a command is killed, before its message goes back. */
const KILL_MARGIN_MS = 2 * SECOND;
/** Of the half minute that the instance has left by then. */
const SPOT_GRACE_MS = 15 * SECOND;

/** One run of a handler, with its timeout, its abort and its notices. */
export class Attempt {
  /** When the handler has really returned. One that ignores its abort runs on after `run` has given up on it. */
  over: Promise<unknown> = Promise.resolve();
  readonly #runtime: Runtime;
  readonly #settings: AttemptSettings;
  readonly #controller = new AbortController();
  readonly #board = new JobNotices();
  readonly #overdue = Promise.withResolvers<undefined>();
  readonly #timers: (() => void)[] = [];
  #interrupted = false;

  constructor(runtime: Runtime, settings: AttemptSettings) {
    this.#runtime = runtime;
    this.#settings = settings;
  }

  abort(why: AbortCause): void {
    const graceMs = this.#settings.stopGraceMs + KILL_MARGIN_MS;
    this.#controller.abort(new JobAborted(why));
    this.#after(why === 'interrupted' ? Math.min(graceMs, SPOT_GRACE_MS) : graceMs, () =>
      this.#overdue.resolve(undefined),
    );
  }

  /** @param quietly the job cannot be handed over, so it is told only of what will end it. */
  notify(notice: Notice | undefined, quietly: boolean): void {
    if (notice?.deadline && !this.#interrupted) {
      this.#interrupted = true;
      this.#after(notice.deadline.getTime() - this.#runtime.clock.now(), () => this.abort('interrupted'));
    }
    if (!quietly || notice?.deadline) this.#board.post(notice);
  }

  async run(job: Job, handle: JobHandler, guard: HoldKeeper): Promise<Ending> {
    const { jobTimeoutMs } = this.#settings;
    const { signal } = this.#controller;
    if (jobTimeoutMs !== undefined) this.#after(jobTimeoutMs, () => this.abort('timeout'));
    // Until the record shows a long job, the policy takes this instance for one that will soon be free.
    if (!guard.jobsAreShort) this.#after(FRESH_LOOK_MS, () => guard.look());
    const called = this.#call(job, handle, guard);
    this.over = called;
    const ending = await Promise.race([called, this.#overdue.promise]);
    for (const cancel of this.#timers) cancel();
    return ending && !signal.aborted ? ending : { kind: 'aborted', reason: signal.reason, stillRunning: !ending };
  }

  #after(delayMs: number, action: () => void): void {
    this.#timers.push(this.#runtime.clock.after(delayMs, action));
  }

  async #call(job: Job, handle: JobHandler, { activity }: HoldKeeper): Promise<Ending> {
    const { signal } = this.#controller;
    const { report, end } = activity.begin(job.id);
    let handedOver = false;
    const handOver = (): void => {
      handedOver = true;
    };
    let ending: Ending = { kind: 'returned' };
    try {
      signal.throwIfAborted();
      await handle(job, { ...this.#board.context, signal, report, handOver });
    } catch (error) {
      ending = { kind: 'threw', error };
    }
    end(ending.kind === 'returned' && !signal.aborted && !handedOver);
    if (!handedOver) return ending;
    // With no reason to leave, a job that is always handed over would go round for ever.
    if (this.#board.latest) return { kind: 'handed-over' };
    return { kind: 'threw', error: new Error('The job was handed over, though its instance is not draining.') };
  }
}
