// Estimates when busy instances will be free. That ranks cordons and paces a refresh, and has no bearing on safety.
import type { Hold, InstanceRecord } from '../../fence/record.ts';

/** The range of possible waits is summed in this many steps. */
const STEPS = 24;
/** A cautious figure covers this share of the outcomes. */
const CAUTION = 0.95;

export interface Wait {
  readonly expectedMs: number;
  /** The real wait is rarely longer than this. */
  readonly cautiousMs: number;
}

/** How many of the sorted `lengths` are at most `limit`. */
function countUpTo(lengths: readonly number[], limit: number): number {
  let [low, high] = [0, lengths.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((lengths[middle] ?? 0) <= limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The wait until jobs of these ages have all ended. Each is taken to be like one of the `lengths` that it has not outrun. */
function waitForJobs(ages: readonly number[], lengths: readonly number[]): Wait {
  const longest = lengths.at(-1) ?? 0;
  // A job that has outrun them all is expected to overrun by as much again.
  const leastMs = Math.max(0, ...ages.map((age) => age - longest));
  const jobs = ages.filter((age) => age < longest).map((age) => ({ age, outrun: countUpTo(lengths, age) }));
  const stepMs = Math.max(0, ...jobs.map(({ age }) => longest - age - leastMs)) / STEPS;
  const wait = { expectedMs: leastMs, cautiousMs: leastMs };
  for (let step = 0.5; step < STEPS && stepMs > 0; step++) {
    let allDone = 1;
    for (const { age, outrun } of jobs) {
      allDone *= (countUpTo(lengths, age + leastMs + step * stepMs) - outrun) / (lengths.length - outrun);
    }
    wait.expectedMs += (1 - allDone) * stepMs;
    if (allDone < CAUTION) wait.cautiousMs += stepMs;
  }
  return wait;
}

/** Pools the job lengths that all the workers of a queue have seen, since one that runs 3 h jobs has seen few. */
export class Forecast {
  /** The longest that a job is expected to take, on any of the queues. */
  readonly longestJobMs: number;
  readonly #lengths = new Map<string, number[]>();
  readonly #now: number;

  constructor(records: readonly InstanceRecord[], now: number) {
    this.#now = now;
    this.longestJobMs = records.reduce((longest, { usualJobMs = 0 }) => Math.max(longest, usualJobMs), 0);
    const holds = records.flatMap((record) => Object.values(record.holds)).filter((hold) => now < hold.silentAt);
    for (const [source, ofSource] of Map.groupBy(holds, (hold) => hold.source)) {
      const timings = ofSource.flatMap((hold) => hold.outlook ?? []);
      const lengths = timings.flatMap(({ lengthsMs }) => lengthsMs).sort((a, b) => a - b);
      const starts = timings.flatMap((timing) => timing.starts);
      const oldestMs = starts.reduce((oldest, start) => Math.max(oldest, now - start), 0);
      // With no job finished yet, the oldest is taken to be half done. That at least ranks instances by age.
      if (lengths.length === 0) lengths.push(2 * oldestMs);
      this.#lengths.set(source, lengths);
      const latestEndMs = timings.reduce((latest, { endsAt = now }) => Math.max(latest, endsAt - now), 0);
      this.longestJobMs = Math.max(
        this.longestJobMs,
        lengths[Math.floor(CAUTION * lengths.length)] ?? 0,
        oldestMs,
        latestEndMs,
      );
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
    const { starts = [], endsAt } = outlook ?? {};
    // A hold with no job shown was written between two jobs, and the next has probably begun.
    const between = starts.length === 0 && endsAt === undefined && !(cordoned && outlook);
    const ages = between ? [0] : starts.map((start) => Math.max(0, this.#now - start));
    return [waitForJobs(ages, this.#lengths.get(source) ?? []), exactly(Math.abs((endsAt ?? this.#now) - this.#now))];
  }
}

const exactly = (waitMs: number): Wait => ({ expectedMs: waitMs, cautiousMs: waitMs });

function longestWait(waits: readonly Wait[]): Wait {
  const latest = (figure: keyof Wait): number => Math.max(0, ...waits.map((wait) => wait[figure]));
  return { expectedMs: latest('expectedMs'), cautiousMs: latest('cautiousMs') };
}
