// The first part of a trial: minutes of short jobs, in which a large fleet grows and shrinks under unbroken faults.
import { MINUTE, SECOND } from '../../lib/core/timing.ts';
import type { VirtualTime } from '../../lib/sim/virtual-time.ts';
import type { FaultyFleet } from './faulty-fleet.ts';
import { startIncidents } from './incidents.ts';
import type { TrialServices } from './trial-services.ts';

/** The faults stop once this many instances have been launched, or after the longest storm. */
const LAUNCHES = 100;
const LONGEST_STORM_MS = 20 * MINUTE;
/** After this many, only the ambushes bring work. More would cost time, and add no terminations. */
const MOST_ARRIVALS = 500;

function send({ world: { dice, plan, stormy }, ledger }: TrialServices): void {
  // A longer backlog would only take longer to clear.
  if (stormy && ledger.queue.visible < 5) ledger.send(plan.jobMs * dice.scale(0.2, 2));
}

/** Left to chance, a message would seldom come in the moments in which the policy reads, claims and answers. */
export function ambush(stage: TrialServices): void {
  const { clock, dice, stormy } = stage.world;
  if (!stormy) return;
  for (let count = dice.between(0, 3); count > 0; count--) clock.after(dice.scale(1, SECOND), () => send(stage));
}

function arrive(site: FaultyFleet, left: number): void {
  const { clock, dice, plan, stormy } = site.stage.world;
  const slots = Math.max(1, site.boxes.size) * plan.workersEach * plan.worker.concurrency;
  send(site.stage);
  const gapMs = Math.min(dice.gap(plan.jobMs / slots / plan.load), 10 * SECOND);
  if (stormy && left > 1) clock.after(gapMs, () => arrive(site, left - 1));
}

export async function storm(site: FaultyFleet, time: VirtualTime): Promise<void> {
  const { group, boxes } = site;
  const { world } = site.stage;
  const { dice, plan } = world;
  const swingMs = (): number => Math.ceil(dice.scale(0.3, 2) * plan.swingMs);
  const launched = (): number => (world.counts.get('termination') ?? 0) + boxes.size;
  world.stir();
  arrive(site, MOST_ARRIVALS);
  startIncidents(site);
  while (launched() < LAUNCHES && world.now < LONGEST_STORM_MS && world.violations.length === 0) {
    group.setDesiredCapacity(dice.between(Math.ceil(0.7 * plan.peak), plan.peak));
    await time.advance((plan.group.timings?.launchMs ?? 0) + swingMs());
    group.setDesiredCapacity(dice.between(0, Math.ceil(0.3 * plan.peak)));
    await time.advance(10 * SECOND + 2 * swingMs());
  }
  world.calm();
}
