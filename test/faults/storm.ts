// The first part of a trial: minutes of short jobs, in which a large fleet grows and shrinks under unbroken faults.
import { MINUTE, SECOND } from '../../lib/core/timing.ts';
import type { VirtualTime } from '../../lib/sim/virtual-time.ts';
import type { FaultyFleet } from './faulty-fleet.ts';
import { startIncidents } from './incidents.ts';
import type { TrialServices } from './trial-services.ts';

/** The faults stop once this many instances have been launched, or after the longest storm. */
const LAUNCHES = 100;
const LONGEST_STORM_MS = 20 * MINUTE;
/** After this many arrivals, only `sendDuringPolicyCall` brings work. More would cost time and add no terminations. */
const MAX_ARRIVALS = 500;

function send({ world: { dice, plan, faultsOn }, messageChecker }: TrialServices): void {
  // A longer backlog would only take longer to clear.
  if (faultsOn && messageChecker.total('visible') < 5) messageChecker.send(plan.jobMs * dice.scale(0.2, 2));
}

/**
 * Sends a few jobs while the policy reads, claims and answers. By chance alone, a job would seldom arrive in those
 * moments.
 */
export function sendDuringPolicyCall(services: TrialServices): void {
  const { clock, dice, faultsOn } = services.world;
  if (!faultsOn) return;
  for (let count = dice.between(0, 3); count > 0; count--) clock.after(dice.scale(1, SECOND), () => send(services));
}

function arrive(fleet: FaultyFleet, left: number): void {
  const { clock, dice, plan, faultsOn } = fleet.services.world;
  const slots = Math.max(1, fleet.machines.size) * plan.workersEach * plan.worker.concurrency;
  send(fleet.services);
  const gapMs = Math.min(dice.gap(plan.jobMs / slots / plan.load), 10 * SECOND);
  if (faultsOn && left > 1) clock.after(gapMs, () => arrive(fleet, left - 1));
}

export async function storm(fleet: FaultyFleet, time: VirtualTime): Promise<void> {
  const { group, machines } = fleet;
  const { world } = fleet.services;
  const { dice, plan } = world;
  const swingMs = (): number => Math.ceil(dice.scale(0.3, 2) * plan.swingMs);
  const launched = (): number => (world.counts.get('termination') ?? 0) + machines.size;
  world.startFaults();
  arrive(fleet, MAX_ARRIVALS);
  startIncidents(fleet);
  while (launched() < LAUNCHES && world.now < LONGEST_STORM_MS && world.violations.length === 0) {
    group.setDesiredCapacity(dice.between(Math.ceil(0.7 * plan.peak), plan.peak));
    await time.advance((plan.group.timings?.launchMs ?? 0) + swingMs());
    group.setDesiredCapacity(dice.between(0, Math.ceil(0.3 * plan.peak)));
    await time.advance(10 * SECOND + 2 * swingMs());
  }
  world.stopFaults();
}
