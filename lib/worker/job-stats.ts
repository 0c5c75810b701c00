import type { Runtime } from '../core/clock.ts';
import { type Labels, MOST_LABELS } from '../core/labels.ts';
import type { Log } from '../core/ports.ts';
import { MINUTE, SECOND } from '../core/timing.ts';
import type { JobName, JobTimings, Slots } from '../fence/record.ts';
import { parseReport } from './report.ts';

/** One job, from its start to its end. */
export interface TrackedJob {
  /** A wrong report is logged once and ignored. It must not cost a job of hours. */
  report(given: unknown): void;
  /** The timings of this job alone, for a job that has a hold to itself. */
  timings(): JobTimings;
  /** @param completed the job ran to its end, so its length helps to predict other jobs */
  end(completed: boolean): void;
}

interface JobDetails {
  readonly queue?: string;
  /** Whether the job's message has been swapped for a continuation. */
  isContinued?(): boolean;
}

interface RunningJob extends JobDetails {
  readonly id: string;
  /** On the monotonic clock, as is `endsAt`. */
  readonly startedAt: number;
  endsAt?: number;
}

type StartCounts = Pick<Slots, 'minute' | 'started'>;

/** These limits keep a record under the kilobyte that one write unit covers. */
const MOST_STARTS = 8;
const MOST_LENGTHS = 6;
const MOST_NAMES = 16;
const MINUTES_COUNTED = 4;

/** What a worker tells the policy about its work: its labels, and when its jobs are likely to end. */
export class JobStats {
  readonly #services: Runtime & { readonly log: Log };
  readonly #heartbeatMs: number;
  readonly #labels: Map<string, string>;
  /** Oldest first. */
  readonly #running = new Set<RunningJob>();
  #lengthsMs: number[] = [];
  #starts: StartCounts = { minute: 0, started: [] };

  constructor(
    services: Runtime & { readonly log: Log },
    { heartbeatMs, labels = {} }: { readonly heartbeatMs: number; readonly labels?: Labels },
  ) {
    this.#services = services;
    this.#heartbeatMs = heartbeatMs;
    this.#labels = new Map(Object.entries(labels));
  }

  get labels(): Labels {
    return Object.fromEntries(this.#labels);
  }

  get timings(): JobTimings {
    return this.#timingsOf([...this.#running]);
  }

  #timingsOf(running: readonly RunningJob[]): JobTimings {
    const { clock } = this.#services;
    const wall = (monotonic: number): number => Math.round(clock.now() + monotonic - clock.monotonic());
    const estimates = running.flatMap(({ endsAt }) => endsAt ?? []);
    const unestimated = running.filter(({ endsAt }) => endsAt === undefined).slice(-MOST_STARTS);
    return {
      jobs: running.length,
      starts: unestimated.map(({ startedAt }) => wall(startedAt)),
      oldestStart: running[0] && wall(running[0].startedAt),
      endsAt: estimates.length > 0 ? wall(Math.max(...estimates)) : undefined,
      lengthsMs: this.#lengthsMs,
    };
  }

  /** The oldest running jobs, for operators. They go with whatever write comes next, and never cause one. */
  get names(): JobName[] | undefined {
    const named = [...this.#running].slice(0, MOST_NAMES);
    const [oldest] = named;
    if (!oldest) return undefined;
    const seconds = (monotonic: number): number => Math.round((monotonic - oldest.startedAt) / SECOND);
    return named.map(({ id, queue, startedAt, endsAt }) => ({
      id,
      queue,
      at: seconds(startedAt) || undefined,
      end: endsAt === undefined ? undefined : seconds(endsAt),
    }));
  }

  /** How many jobs began in the present minute, and in each of the few before it. */
  get startCounts(): StartCounts {
    const minute = Math.floor(this.#services.clock.now() / MINUTE);
    const passed = minute - this.#starts.minute;
    return {
      minute,
      started: Array.from({ length: MINUTES_COUNTED }, (_, ago) => this.#starts.started[ago - passed] ?? 0),
    };
  }

  get continuedJobs(): number {
    return [...this.#running].filter((job) => job.isContinued?.()).length;
  }

  /** The median length of the last few jobs. */
  get usualJobMs(): number | undefined {
    return this.#lengthsMs.toSorted((a, b) => a - b)[this.#lengthsMs.length >> 1];
  }

  /** How many jobs have been running for longer than this. */
  countOver(ageMs: number): number {
    const startedBy = this.#services.clock.monotonic() - ageMs;
    return [...this.#running].filter(({ startedAt }) => startedAt < startedBy).length;
  }

  /** All recent jobs were over within a heartbeat, so a write for each job would cost more than it tells the policy. */
  get jobsAreShort(): boolean {
    return this.#lengthsMs.length > 0 && this.#lengthsMs.every((lengthMs) => lengthMs < this.#heartbeatMs);
  }

  /** @param ageMs how long the job has been running already */
  begin(jobId: string, { ageMs = 0, ...details }: JobDetails & { readonly ageMs?: number } = {}): TrackedJob {
    const { clock, log } = this.#services;
    const running: RunningJob = { id: jobId, ...details, startedAt: clock.monotonic() - ageMs };
    this.#running.add(running);
    const { minute, started } = this.startCounts;
    this.#starts = { minute, started: started.with(0, (started[0] ?? 0) + 1) };
    let warned = false;
    return {
      report: (given) => {
        const problem = this.#apply(running, given);
        if (!problem || warned) return;
        warned = true;
        log({ level: 'warn', event: 'report-ignored', message: problem, jobId });
      },
      timings: () => this.#timingsOf([running]),
      end: (completed) => {
        this.#running.delete(running);
        const lengthMs = Math.round(clock.monotonic() - running.startedAt);
        if (completed) this.#lengthsMs = [...this.#lengthsMs, lengthMs].slice(-MOST_LENGTHS);
      },
    };
  }

  /** Applies a job's report, and returns what is wrong with it, if anything. */
  #apply(running: RunningJob, given: unknown): string | undefined {
    const report = parseReport(given);
    if (typeof report === 'string') return report;
    const { progress = 0, remaining, labels = {} } = report;
    const now = this.#services.clock.monotonic();
    if (remaining !== undefined) running.endsAt = now + remaining;
    // Progress of under a hundredth says too little, and the estimate could be too large to store.
    else if (progress >= 0.01) running.endsAt = running.startedAt + (now - running.startedAt) / progress;

    for (const [key, value] of Object.entries(labels)) if (value === null) this.#labels.delete(key);
    for (const [key, value] of Object.entries(labels)) {
      if (value === null) continue;
      if (this.#labels.size >= MOST_LABELS && !this.#labels.has(key))
        return `A worker has ${MOST_LABELS} labels at most.`;
      this.#labels.set(key, value);
    }
    return undefined;
  }
}
