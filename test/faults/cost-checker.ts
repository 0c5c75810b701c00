// Checks that no money is wasted unseen. An instance that does nothing useful must be terminated, or raise an alarm.
import { MINUTE } from '../../lib/core/timing.ts';
import type { Alarm } from './alarms.ts';
import { JOBS_TO_SHOW_BROKEN } from './excuses.ts';
import type { FaultyFleet } from './faulty-fleet.ts';
import type { Breach } from './names.ts';
import type { ReconcilerFunction } from './reconciler-function.ts';
import type { Worker } from './worker.ts';

interface Waste {
  readonly breach: Breach;
  /** Describes the waste, and identifies it from one check to the next. */
  readonly what: string;
  /** The alarms that report this waste. The alarm that says that the reconciler does not run always counts too. */
  readonly shownBy: readonly Alarm[];
  readonly allowedMs: number;
}

/**
 * Waste may go unreported for a new instance's grace and an alarm's periods, with time to spare for a burst of faults.
 */
const UNSEEN_MS = 45 * MINUTE;
/**
 * An instance that the policy returned and Auto Scaling kept has a lease of 15 minutes, and is then passed over for up
 * to an hour.
 */
const SURPLUS_MS = 90 * MINUTE;
const DOUBTS = ['silent', 'unknown', 'orphaned'] as const;

function* wasteIn({ services: { world }, group, machines }: FaultyFleet, longestJobMs: number): Iterable<Waste> {
  const kept = { breach: 'kept-unseen', allowedMs: UNSEEN_MS } as const;
  const showsBroken = ({ jobs }: Worker): boolean =>
    Object.keys(world.plan.queues).some((queue) => jobs.failuresOf(queue).failedInARow.size >= JOBS_TO_SHOW_BROKEN);
  let idle = 0;
  for (const { instance, jobs, workers, broken } of machines.values()) {
    const { id, state } = instance;
    if (jobs.some(({ startedAt }) => world.now - startedAt > longestJobMs)) {
      const what = `${id} has run a job for longer than the longest`;
      yield { breach: 'overlong-unseen', what, shownBy: ['oldestJob', 'orphaned'], allowedMs: UNSEEN_MS };
    }
    if (broken && workers.some(showsBroken)) {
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

export class CostChecker {
  readonly #fleet: FaultyFleet;
  readonly #reconciler: ReconcilerFunction;
  #unseenSince = new Map<string, number>();

  constructor(fleet: FaultyFleet, reconciler: ReconcilerFunction) {
    this.#fleet = fleet;
    this.#reconciler = reconciler;
  }

  /** Call this every few minutes. */
  check(): void {
    const { world } = this.#fleet.services;
    const { alarms, longestJobMs } = this.#reconciler;
    const before = this.#unseenSince;
    this.#unseenSince = new Map();
    for (const { breach, what, shownBy, allowedMs } of wasteIn(this.#fleet, longestJobMs)) {
      if (alarms.raised('missing', ...shownBy)) continue;
      const since = before.get(what) ?? world.now;
      this.#unseenSince.set(what, since);
      if (world.now - since > allowedMs) world.violate(breach, `${what}, and no alarm in ${allowedMs / MINUTE} min.`);
    }
  }
}
