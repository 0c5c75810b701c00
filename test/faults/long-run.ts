// The second part of a trial: hours or days of long jobs on a small fleet, with breakdowns and bursts of faults.
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import type { VirtualTime } from '../../lib/sim/virtual-time.ts';
import type { FaultyFleet } from './faulty-fleet.ts';
import { startIncidents } from './incidents.ts';
import type { Fault } from './names.ts';
import type { Plan } from './plan.ts';

/** About this many things happen in a run, however long it is. */
const EVENTS = 12;
/** SQS hides a message for no longer than this. A longer job is most at risk shortly before. */
const VISIBILITY_CAP_MS = 12 * HOUR;
/**
 * The reconciler is down for long enough to raise its alarm. A shorter gap in the metrics would only delay the other
 * alarms.
 */
const SHORTEST_DOWNTIME_MS = 20 * MINUTE;

function sendShortJobs(
  { services: { world, messageChecker } }: FaultyFleet,
  count: number,
  options?: { bad: boolean },
): void {
  for (let left = count; left > 0; left--) messageChecker.send(world.plan.jobMs * world.dice.scale(0.2, 1), options);
}

function breakDown(fleet: FaultyFleet, fault: Fault<'breakdown'>): void {
  const { group, reconciler } = fleet;
  const { world } = fleet.services;
  const { dice, plan } = world;
  const serving = [...fleet.machines.values()].filter(({ instance }) => instance.state === 'InService');
  const machine = dice.pick(serving);
  const busy = dice.pick(serving.filter(({ jobs }) => jobs.length > 0));
  // Each further failed installation gets four times as long to boot, which soon outlasts a trial.
  const isRepeat = fault === 'worker-not-installed' && world.counts.has(fault);
  // With no dead-letter queue, a bad message goes round for ever.
  const isEndless = Object.values(plan.queues).some(({ maxReceives }) => maxReceives === undefined);
  if (!machine || !reconciler || isRepeat || (fault === 'bad-messages' && isEndless)) return;
  const replaceBusy = (): void => busy && group.terminate(busy.instance.id, 'unhealthy');
  const breakdowns: Record<Fault<'breakdown'>, () => void> = {
    'worker-dies': () => machine.die(),
    'workers-die-together': () => {
      for (const one of serving) if (dice.chance(0.6)) one.die();
    },
    'worker-not-installed': () => {
      fleet.installationFails = true;
      group.setDesiredCapacity(serving.length + 1);
    },
    'host-breaks': () => {
      machine.broken = true;
      sendShortJobs(fleet, dice.between(1, 30));
    },
    'bad-messages': () => sendShortJobs(fleet, dice.between(1, 15), { bad: true }),
    // A reconciler that is down matters most to an instance that waits on the hook, so one is usually terminated too.
    'reconciler-down': () => {
      reconciler.downUntil = world.now + dice.scale(SHORTEST_DOWNTIME_MS, 90 * MINUTE);
      if (dice.chance(0.7)) replaceBusy();
    },
    'unhealthy-in-mid-job': replaceBusy,
  };
  world.note?.(`${fault}, where ${machine.instance.id} is chosen`);
  world.count(fault);
  breakdowns[fault]();
}

/** Turns the seed's faults on for a few minutes, at the same rates as in the storm. */
export function burst(fleet: FaultyFleet): void {
  const { world } = fleet.services;
  if (world.faultsOn || world.settling) return;
  world.startFaults();
  startIncidents(fleet);
  world.repairAfter(world.dice.scale(5 * SECOND, 4 * MINUTE), () => world.stopFaults());
}

function causeRandomEvents(fleet: FaultyFleet, size: number, leftMs: number): void {
  const { world, messageChecker } = fleet.services;
  const { dice } = world;
  const { kinds, rate } = world.plan.faults.breakdown;
  if (dice.chance(0.3)) burst(fleet);
  if (dice.chance(0.4)) fleet.group.setDesiredCapacity(dice.between(1, size));
  if (dice.chance(0.4)) sendShortJobs(fleet, dice.between(1, 10));
  if (dice.chance(0.2) && leftMs > 10 * MINUTE) messageChecker.send(dice.scale(10 * MINUTE, leftMs));
  const fault = dice.chance(rate) ? dice.pick(kinds) : undefined;
  if (fault) world.clock.after(dice.scale(1, MINUTE), () => world.settling || breakDown(fleet, fault));
}

export async function longRun(
  fleet: FaultyFleet,
  time: VirtualTime,
  { lengthMs, size }: NonNullable<Plan['longRun']>,
): Promise<void> {
  const { world, messageChecker } = fleet.services;
  const { dice } = world;
  const endAt = world.now + lengthMs;
  world.count('long-run');
  fleet.group.setDesiredCapacity(size);
  for (let left = dice.between(1, 2); left > 0; left--) messageChecker.send(lengthMs);
  if (dice.chance(0.5)) world.clock.after(VISIBILITY_CAP_MS - dice.scale(SECOND, HOUR), () => burst(fleet));
  while (world.now < endAt && world.violations.length === 0) {
    await time.advance(Math.ceil(Math.min(dice.gap(lengthMs / EVENTS), endAt - world.now)));
    causeRandomEvents(fleet, size, endAt - world.now);
  }
  world.stopFaults();
  fleet.installationFails = false;
  for (const machine of fleet.machines.values()) machine.broken = false;
  if (fleet.reconciler)
    fleet.reconciler.downUntil = Math.min(fleet.reconciler.downUntil, world.now + SHORTEST_DOWNTIME_MS);
}
