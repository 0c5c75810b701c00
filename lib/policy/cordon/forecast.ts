// Estimates when busy instances will be free. That ranks cordons and paces a refresh, and has no bearing on safety.
import type { Hold, InstanceRecord, JobTimings } from '../../fence/record.ts';
import { JobLengths } from './job-lengths.ts';

/** The range of possible waits is summed in this many steps. */
const STEPS = 24;
/** A cautious figure covers this share of the outcomes. */
const CAUTION = 0.95;

export interface Wait {
  readonly expectedMs: number;
  /** The real wait is rarely longer than this. */
  readonly cautiousMs: number;
}

interface JobsOfAge {
  readonly ageMs: number;
  readonly count: number;
}

/**
 * The ages of the jobs that have not said when they will end. A hold shows the starts of its youngest jobs, oldest first,
 * and that of its oldest. The other jobs are taken to lie between those two.
 */
function agesOfJobs({ jobs = 0, starts, oldestStart, endsAt }: JobTimings, now: number): JobsOfAge[] {
  const ageOf = (start: number): number => Math.max(0, now - start);
  const shown = starts.map((start) => ({ ageMs: ageOf(start), count: 1 }));
  const [first] = starts;
  if (first === undefined || endsAt !== undefined || jobs <= starts.length) return shown;
  const oldestMs = ageOf(oldestStart ?? first);
  const others = { ageMs: Math.sqrt(oldestMs * ageOf(first)), count: jobs - starts.length - 1 };
  return [{ ageMs: oldestMs, count: 1 }, others, ...shown];
}

/** The wait until all of these jobs have ended. */
function waitForJobs(running: readonly JobsOfAge[], lengths: JobLengths): Wait {
  const { longestMs } = lengths;
  // A job that has outrun every expectation is taken to overrun by as much again.
  const leastMs = Math.max(0, ...running.map(({ ageMs }) => ageMs - longestMs));
  const jobs = running
    .map((some) => ({ ...some, shareSoOld: lengths.shareOver(some.ageMs) }))
    .filter(({ ageMs, shareSoOld }) => ageMs < longestMs && shareSoOld > 0);
  const rangeMs = Math.max(0, ...jobs.map(({ ageMs }) => longestMs - ageMs - leastMs));
  // The steps grow, since most of the range is for waits that are unlikely.
  const afterSteps = (steps: number): number => leastMs + rangeMs * (steps / STEPS) ** 2;
  const wait = { expectedMs: leastMs, cautiousMs: leastMs };
  for (let step = 0; step < STEPS && rangeMs > 0; step++) {
    let allDone = 1;
    for (const { ageMs, count, shareSoOld } of jobs) {
      allDone *= (1 - lengths.shareOver(ageMs + afterSteps(step + 0.5)) / shareSoOld) ** count;
    }
    const stepMs = afterSteps(step + 1) - afterSteps(step);
    wait.expectedMs += (1 - allDone) * stepMs;
    if (allDone < CAUTION) wait.cautiousMs += stepMs;
  }
  return wait;
}

/** Pools the job lengths that all the workers of a queue have seen, since one that runs 3 h jobs has seen few. */
export class Forecast {
  /** The longest that a job is expected to take, on any of the queues. */
  readonly longestJobMs: number;
  readonly #lengths = new Map<string, JobLengths>();
  readonly #now: number;

  constructor(records: readonly InstanceRecord[], now: number) {
    this.#now = now;
    this.longestJobMs = records.reduce((longest, { usualJobMs = 0 }) => Math.max(longest, usualJobMs), 0);
    const holds = records.flatMap((record) => Object.values(record.holds)).filter((hold) => now < hold.silentAt);
    for (const [source, ofSource] of Map.groupBy(holds, (hold) => hold.source)) {
      const timings = ofSource.flatMap((hold) => hold.outlook ?? []);
      const finished = timings.flatMap(({ lengthsMs }) => lengthsMs);
      const starts = timings.flatMap((timing) => timing.starts);
      const oldestMs = starts.reduce((oldest, start) => Math.max(oldest, now - start), 0);
      // With no job finished yet, the oldest is taken to be half done. That at least ranks instances by age.
      const lengths = new JobLengths(finished.length > 0 ? finished : [2 * oldestMs]);
      this.#lengths.set(source, lengths);
      const latestEndMs = timings.reduce((latest, { endsAt = now }) => Math.max(latest, endsAt - now), 0);
      this.longestJobMs = Math.max(this.longestJobMs, lengths.quantileMs(CAUTION), oldestMs, latestEndMs);
    }
  }

  /** How long the instance would take to become idle if it were cordoned now. */
  waitFor(record: InstanceRecord): Wait {
    return longestWait(Object.values(record.holds).flatMap((hold) => this.#waitsForHold(hold, Boolean(record.cordon))));
  }

  #waitsForHold({ outlook, runner, source, silentAt }: Hold, cordoned: boolean): Wait[] {
    // The hold's worker is silent, and nothing says when the hold will be removed.
    if (this.#now >= silentAt) return [exactly(Number.MAX_SAFE_INTEGER)];
    if (runner) return [];
    const { starts = [], endsAt, jobs = 0 } = outlook ?? {};
    // A hold with no job shown was written between two jobs, and the next has probably begun.
    const between = !outlook || (starts.length === 0 && endsAt === undefined && !cordoned);
    const running = between ? [{ ageMs: 0, count: Math.max(1, jobs) }] : agesOfJobs(outlook, this.#now);
    return [
      waitForJobs(running, this.#lengths.get(source) ?? new JobLengths([0])),
      exactly(Math.abs((endsAt ?? this.#now) - this.#now)),
    ];
  }
}

const exactly = (waitMs: number): Wait => ({ expectedMs: waitMs, cautiousMs: waitMs });

function longestWait(waits: readonly Wait[]): Wait {
  const latest = (figure: keyof Wait): number => Math.max(0, ...waits.map((wait) => wait[figure]));
  return { expectedMs: latest('expectedMs'), cautiousMs: latest('cautiousMs') };
}
