import type { ChangeSignal } from '../../core/change-signal.ts';
import type { Runtime } from '../../core/clock.ts';
import type { Job, Log } from '../../core/ports.ts';
import { MINUTE, SECOND } from '../../core/timing.ts';
import type { Failing } from '../../fence/record.ts';

/** A worker that has failed this many different jobs in a row is failing. */
const JOBS_TO_BE_FAILING = 3;
const MOST_REMEMBERED = 10_000;
const REST_MS = { least: SECOND, most: 30 * SECOND };
/** A failing worker goes round the jobs that it keeps failing in about this time, so a good job behind them gets its turn. */
const ROUND_MS = 4 * MINUTE;

function remember<Value>(map: Map<string, Value>, jobId: string, value: Value): void {
  if (!map.has(jobId)) map.set(jobId, value);
  if (map.size > MOST_REMEMBERED) map.delete(map.keys().next().value as string);
}

/**
 * Tells a broken worker from bad jobs. The only evidence for that is whether other jobs of the same queue succeed on this
 * worker. Another queue's jobs may need other programs, so each queue has a streak of its own.
 */
export class FailureStreak {
  /** When the worker began to fail, on the wall clock. It is absent unless the worker is failing. */
  failingSince: number | undefined;
  readonly #services: Runtime & { readonly log: Log };
  readonly #changes: ChangeSignal;
  /** The jobs that have failed since the last success, with their message groups. Jobs known to be bad are left out. */
  readonly #streak = new Map<string, string | undefined>();
  /** The jobs that have failed here, with the start of their first failed run, on the monotonic clock. */
  readonly #firstFailures = new Map<string, number>();
  /** The latest start of a job that went on to succeed. The worker was healthy at that time. */
  #healthyAt = Number.NEGATIVE_INFINITY;
  /** An earlier worker's part of this streak was in several message groups. */
  #inheritedSeveralGroups = false;
  #restMs = REST_MS.least;
  #restsUntil = 0;
  #cancelRest: (() => void) | undefined;

  constructor(services: Runtime & { readonly log: Log }, changes: ChangeSignal) {
    this.#services = services;
    this.#changes = changes;
  }

  get failing(): boolean {
    return this.failingSince !== undefined;
  }

  /** What the record keeps of the streak, for the operator and for the next worker on this instance. */
  get summary(): Failing | undefined {
    const since = this.failingSince;
    return since === undefined ? undefined : { since, inSeveralGroups: this.#inSeveralGroups || undefined };
  }

  /** Whether to wait before the next receive. */
  get resting(): boolean {
    return this.#cancelRest !== undefined;
  }

  /** How much longer the next receive is put off. */
  get restLeftMs(): number {
    return this.resting ? Math.max(0, this.#restsUntil - this.#services.clock.monotonic()) : 0;
  }

  /** Whether the worker is failing, and all its failures are of one message group. */
  get failingInOneGroup(): boolean {
    return this.failing && !this.#inSeveralGroups;
  }

  get #inSeveralGroups(): boolean {
    return this.#inheritedSeveralGroups || new Set(this.#streak.values()).size > 1;
  }

  /** Whether the fault is the job's: it has failed here, and a job that started no sooner has succeeded. */
  isBad({ id }: Job): boolean {
    return (this.#firstFailures.get(id) ?? Number.POSITIVE_INFINITY) <= this.#healthyAt;
  }

  inherit({ since, inSeveralGroups = false }: Failing): void {
    this.#inheritedSeveralGroups ||= inSeveralGroups;
    if (!this.failing) this.#begin(since, 'The last worker on this instance was failing its jobs.');
  }

  failed(job: Job, startedAt: number): void {
    const isNew = !this.#firstFailures.has(job.id);
    remember(this.#firstFailures, job.id, startedAt);
    if (!this.isBad(job)) remember(this.#streak, job.id, job.groupId);
    if (!this.failing && this.#streak.size >= JOBS_TO_BE_FAILING) {
      this.#begin(this.#services.clock.now(), `${JOBS_TO_BE_FAILING} different jobs have failed in a row.`);
    }
    // After a new job the pause is short, since the next one may succeed. Going round the same failed jobs is less
    // urgent.
    this.#restMs = isNew
      ? REST_MS.least
      : Math.min(Math.max(ROUND_MS / this.#streak.size, REST_MS.least), REST_MS.most);
    this.rest();
    this.#changes.announce();
  }

  succeeded(startedAt: number): void {
    this.#healthyAt = Math.max(this.#healthyAt, startedAt);
    if (this.#streak.size === 0 && !this.failing) return;
    if (this.failing) {
      const message = 'A job has succeeded, so the worker is back at full speed.';
      this.#services.log({ level: 'info', event: 'worker-sound', message });
    }
    this.#streak.clear();
    this.#inheritedSeveralGroups = false;
    this.failingSince = undefined;
    this.#cancelRest?.();
    this.#cancelRest = undefined;
    this.#changes.announce();
  }

  /** Puts off the next receive, if the worker is failing. */
  rest(forMs: number = this.#restMs): void {
    const { clock } = this.#services;
    if (!this.failing || (this.resting && clock.monotonic() + forMs <= this.#restsUntil)) return;
    this.#restsUntil = clock.monotonic() + forMs;
    this.#cancelRest?.();
    this.#cancelRest = clock.after(forMs, () => {
      this.#cancelRest = undefined;
      this.#changes.announce();
    });
  }

  /** Cancels the timer, which would keep the process from exiting. */
  stop(): void {
    this.#cancelRest?.();
  }

  #begin(since: number, why: string): void {
    this.failingSince = since;
    const message = `${why} Until a job succeeds, this worker slows down and keeps messages from the dead-letter queue.`;
    this.#services.log({ level: 'error', event: 'worker-failing', message });
  }
}
