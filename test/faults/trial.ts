// One seed: a storm, and then a long run. After each, the group must come to rest.
import { MINUTE } from '../../lib/core/timing.ts';
import { virtualTime } from '../../lib/sim/virtual-time.ts';
import { Bill } from './bill.ts';
import { FaultyFleet } from './faulty-fleet.ts';
import { longRun } from './long-run.ts';
import type { Counted } from './names.ts';
import { answerAlarms } from './operator.ts';
import { comeToRest } from './settling.ts';
import { ambush, storm } from './storm.ts';
import { stageOf } from './trial-services.ts';
import { type Trace, type Violation, World } from './world.ts';

export interface Verdict {
  readonly violations: readonly Violation[];
  readonly counts: ReadonlyMap<Counted, number>;
  readonly virtualMs: number;
}

export interface TrialOptions {
  readonly trace?: Trace;
  /** Runs one part alone, which is quicker where a test needs only that. @default both */
  readonly only?: 'storm' | 'long-run';
}

const WATCH_EVERY_MS = 5 * MINUTE;

function watchAlarms(site: FaultyFleet): void {
  const { reconciler } = site;
  if (!reconciler) return;
  const bill = new Bill(site, reconciler);
  const watch = (): void => {
    bill.check();
    answerAlarms(site, reconciler.alarms);
    site.stage.world.clock.after(WATCH_EVERY_MS, watch);
  };
  watch();
}

/** The same seed gives the same trial, to the millisecond. */
export async function runTrial(seed: number, { trace, only }: TrialOptions = {}): Promise<Verdict> {
  const time = virtualTime(seed);
  const world = new World(time, trace);
  const { plan, violations, counts } = world;
  const stage = stageOf(world);
  const site = new FaultyFleet(stage, () => ambush(stage));
  trace?.(0, JSON.stringify(plan));
  if (plan.guards === 'defaults') world.count('seed-on-the-defaults');
  watchAlarms(site);

  if (only !== 'long-run') {
    await storm(site, time);
    await comeToRest(site, time);
  }
  if (only !== 'storm' && plan.longRun && violations.length === 0) {
    await longRun(site, time, plan.longRun);
    await comeToRest(site, time);
  }
  if (violations.length === 0) stage.ledger.close();
  return { violations, counts, virtualMs: world.now };
}
