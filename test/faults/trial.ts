// One seed: a storm, a long run and a roll-out, or a run with the scaler. After each, the group must come to rest.
import { MINUTE } from '../../lib/core/timing.ts';
import { virtualTime } from '../../lib/sim/virtual-time.ts';
import { CostChecker } from './cost-checker.ts';
import { FaultyFleet } from './faulty-fleet.ts';
import { longRun } from './long-run.ts';
import type { Counted } from './names.ts';
import { answerAlarms } from './operator.ts';
import { checkProgress } from './progress-checker.ts';
import { rollOut, rollOutBesideScaler } from './roll-out.ts';
import { scaledRun } from './scaled-run.ts';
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
  /** Runs one part alone, which is quicker where a test needs only that. @default all that the seed has */
  readonly only?: 'storm' | 'long-run' | 'roll-out' | 'scaled';
  /** Leaves out the further queues that the seed would draw. */
  readonly oneQueue?: boolean;
}

/** One seed in this many has a run with the scaler, in place of the storm and the long run. */
const SCALED_EVERY = 13;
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
export async function runTrial(seed: number, { trace, only, oneQueue }: TrialOptions = {}): Promise<TrialResult> {
  const time = virtualTime(seed);
  const world = new World(time, trace, oneQueue);
  const { plan, violations, counts } = world;
  const services = createServices(world);
  const isScaled = only ? only === 'scaled' : seed % SCALED_EVERY === 0 && plan.reconciler !== undefined;
  const targetWait = isScaled ? world.dice.pick(['5s', '30s', '10m']) : undefined;
  const fleet = new FaultyFleet(services, () => sendDuringPolicyCall(services), targetWait);
  trace?.(0, JSON.stringify(plan));
  if (plan.safeguards === 'defaults') world.count('seed-on-the-defaults');
  watchAlarms(fleet);

  if (isScaled && seed % 2 === 0) rollOutBesideScaler(fleet);
  if (isScaled && plan.reconciler) await scaledRun(fleet, time);
  const runs = (part: TrialOptions['only']): boolean => !isScaled && (only ?? part) === part && violations.length === 0;
  if (runs('storm')) {
    await storm(fleet, time);
    await checkProgress(fleet, time);
  }
  if (runs('long-run') && plan.longRun) {
    await longRun(fleet, time, plan.longRun);
    await checkProgress(fleet, time);
  }
  if (runs('roll-out') && plan.reconciler) {
    await rollOut(fleet, time);
    await checkProgress(fleet, time);
  }
  if (violations.length === 0) services.messageChecker.close();
  return { violations, counts, virtualMs: world.now };
}
