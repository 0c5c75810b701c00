// One seed: a storm, and then a long run. After each, the group must come to rest.
import { MINUTE } from '../../lib/core/timing.ts';
import { virtualTime } from '../../lib/sim/virtual-time.ts';
import { CostChecker } from './cost-checker.ts';
import { FaultyFleet } from './faulty-fleet.ts';
import { longRun } from './long-run.ts';
import type { Counted } from './names.ts';
import { answerAlarms } from './operator.ts';
import { checkProgress } from './progress-checker.ts';
import { sendDuringPolicyCall, storm } from './storm.ts';
import { createServices } from './trial-services.ts';
import { type Tracer, type Violation, World } from './world.ts';

export interface TrialResult {
  readonly violations: readonly Violation[];
  readonly counts: ReadonlyMap<Counted, number>;
  readonly virtualMs: number;
}

export interface TrialOptions {
  readonly trace?: Tracer;
  /** Runs one part alone, which is quicker where a test needs only that. @default both */
  readonly only?: 'storm' | 'long-run';
}

const WATCH_EVERY_MS = 5 * MINUTE;

function watchAlarms(fleet: FaultyFleet): void {
  const { reconciler } = fleet;
  if (!reconciler) return;
  const costChecker = new CostChecker(fleet, reconciler);
  const watch = (): void => {
    costChecker.check();
    answerAlarms(fleet, reconciler.alarms);
    fleet.services.world.clock.after(WATCH_EVERY_MS, watch);
  };
  watch();
}

/** The same seed gives the same trial, to the millisecond. */
export async function runTrial(seed: number, { trace, only }: TrialOptions = {}): Promise<TrialResult> {
  const time = virtualTime(seed);
  const world = new World(time, trace);
  const { plan, violations, counts } = world;
  const services = createServices(world);
  const fleet = new FaultyFleet(services, () => sendDuringPolicyCall(services));
  trace?.(0, JSON.stringify(plan));
  if (plan.safeguards === 'defaults') world.count('seed-on-the-defaults');
  watchAlarms(fleet);

  if (only !== 'long-run') {
    await storm(fleet, time);
    await checkProgress(fleet, time);
  }
  if (only !== 'storm' && plan.longRun && violations.length === 0) {
    await longRun(fleet, time, plan.longRun);
    await checkProgress(fleet, time);
  }
  if (violations.length === 0) services.messageChecker.close();
  return { violations, counts, virtualMs: world.now };
}
