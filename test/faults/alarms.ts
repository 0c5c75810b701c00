// The construct's alarms on the reconciler's metrics, as CloudWatch would raise them.
import { FLEET_METRICS } from '../../lib/core/names.ts';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import type { World } from './world.ts';

const PERIOD_MS = 5 * MINUTE;
/** An alarm takes three whole periods, after the rest of the period in which the trouble began. */
const RAISED_AFTER_MS = 4 * PERIOD_MS;
/** The alarm on missing safeguards is also raised by two periods with no data. */
const NO_DATA_MS = 3 * PERIOD_MS;

/** An alarm is raised when its metric stays above its threshold. A test compares these with the construct's. */
export function thresholdsFor(longestJobMs: number) {
  return {
    missing: 0,
    silent: 0,
    unknown: 0,
    orphaned: 0,
    failing: 0,
    overdue: 0,
    retained: 0,
    oldestJob: longestJobMs / SECOND,
    aboveDesired: (longestJobMs + HOUR) / SECOND,
  } as const;
}

export type Alarm = keyof ReturnType<typeof thresholdsFor>;

export class Alarms {
  readonly #world: World;
  readonly #thresholds: [Alarm, number][];
  /** The latest value of each metric, and since when all have been above the threshold. */
  readonly #latest = new Map<Alarm, { readonly at: number; readonly aboveSince?: number }>();

  constructor(world: World, longestJobMs: number) {
    this.#world = world;
    this.#thresholds = Object.entries(thresholdsFor(longestJobMs)) as [Alarm, number][];
  }

  published(metrics: Readonly<Record<string, number>>): void {
    const { now } = this.#world;
    for (const [alarm, threshold] of this.#thresholds) {
      const value = metrics[FLEET_METRICS[alarm]];
      if (value === undefined) continue;
      this.#latest.set(alarm, {
        at: now,
        aboveSince: value > threshold ? (this.#aboveSince(alarm) ?? now) : undefined,
      });
    }
  }

  /** Whether any of these is raised now. */
  raised(...alarms: readonly Alarm[]): boolean {
    const { now } = this.#world;
    if (alarms.includes('missing') && now - (this.#latest.get('missing')?.at ?? 0) >= NO_DATA_MS) return true;
    return alarms.some((alarm) => now - (this.#aboveSince(alarm) ?? now) >= RAISED_AFTER_MS);
  }

  /** A period with no data counts as a good one. */
  #aboveSince(alarm: Alarm): number | undefined {
    const latest = this.#latest.get(alarm);
    return latest && this.#world.now - latest.at <= PERIOD_MS ? latest.aboveSince : undefined;
  }
}
