// The checker of what is paid for. An instance that does nothing useful must go, or be behind an alarm.
import { MINUTE } from '../../lib/core/timing.ts';
import type { Alarm } from './alarms.ts';
import { JOBS_TO_SHOW_BROKEN } from './excuses.ts';
import type { FaultyFleet } from './faulty-fleet.ts';
import type { Breach } from './names.ts';
import type { ReconcilerFunction } from './reconciler-function.ts';

interface Waste {
  readonly breach: Breach;
  /** The same text for as long as the waste lasts. */
  readonly what: string;
  /** Besides the one that says that the reconciler does not run. */
  readonly shownBy: readonly Alarm[];
  readonly allowedMs: number;
}

/** A new instance's grace and an alarm's periods, with time to spare for a burst of faults. */
const UNSEEN_MS = 45 * MINUTE;
/** An instance that was answered and did not go is passed over for up to an hour, after a lease of a quarter of one. */
const SURPLUS_MS = 90 * MINUTE;
const DOUBTS = ['silent', 'unknown', 'orphaned'] as const;

function* wasteIn({ stage: { world }, group, boxes }: FaultyFleet, longestJobMs: number): Iterable<Waste> {
  const kept = { breach: 'kept-unseen', allowedMs: UNSEEN_MS } as const;
  let idle = 0;
  for (const { instance, jobs, workers, broken } of boxes.values()) {
    const { id, state } = instance;
    if (jobs.some(({ startedAt }) => world.now - startedAt > longestJobMs)) {
      const what = `${id} has run a job for longer than the longest`;
      yield { breach: 'overlong-unseen', what, shownBy: ['oldestJob', 'orphaned'], allowedMs: UNSEEN_MS };
    }
    if (broken && workers.some((worker) => worker.jobs.failedInARow.size >= JOBS_TO_SHOW_BROKEN)) {
      yield { breach: 'broken-unseen', what: `${id} fails every job`, shownBy: ['failing'], allowedMs: UNSEEN_MS };
    }
    if (jobs.length > 0) continue;
    if (/:(Wait|Retained)$/.test(state)) {
      yield { ...kept, what: `${id} is on its way out with no job`, shownBy: ['orphaned', 'overdue', 'retained'] };
    } else if (state === 'InService') {
      idle += 1;
      if (workers.length === 0) yield { ...kept, what: `${id} has no worker`, shownBy: DOUBTS };
    }
  }
  if (idle > group.desiredCapacity) {
    const what = 'More instances are idle than are desired in all';
    yield { ...kept, what, shownBy: [...DOUBTS, 'aboveDesired'], allowedMs: SURPLUS_MS };
  }
}

export class Bill {
  readonly #site: FaultyFleet;
  readonly #reconciler: ReconcilerFunction;
  #unseenSince = new Map<string, number>();

  constructor(site: FaultyFleet, reconciler: ReconcilerFunction) {
    this.#site = site;
    this.#reconciler = reconciler;
  }

  /** To be called every few minutes. */
  check(): void {
    const { world } = this.#site.stage;
    const { alarms, longestJobMs } = this.#reconciler;
    const before = this.#unseenSince;
    this.#unseenSince = new Map();
    for (const { breach, what, shownBy, allowedMs } of wasteIn(this.#site, longestJobMs)) {
      if (alarms.raised('missing', ...shownBy)) continue;
      const since = before.get(what) ?? world.now;
      this.#unseenSince.set(what, since);
      if (world.now - since > allowedMs) world.violate(breach, `${what}, and no alarm in ${allowedMs / MINUTE} min.`);
    }
  }
}
