// The second part of a trial: hours or days of long jobs on a small fleet, with breakdowns and bursts of faults.
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import type { VirtualTime } from '../../lib/sim/virtual-time.ts';
import type { FaultyFleet } from './faulty-fleet.ts';
import { startIncidents } from './incidents.ts';
import type { Fault } from './names.ts';
import type { Plan } from './plan.ts';

/** About this many things happen in a run, however long it is. */
const EVENTS = 12;
/** SQS hides a message for no longer. A job that outlasts this is at its most exposed shortly before. */
const VISIBILITY_CAP_MS = 12 * HOUR;
/** Long enough to raise the alarm. A shorter gap in the metrics would only delay the other alarms. */
const SHORTEST_DOWNTIME_MS = 20 * MINUTE;

function sendShortJobs({ stage: { world, ledger } }: FaultyFleet, count: number, options?: { bad: boolean }): void {
  for (let left = count; left > 0; left--) ledger.send(world.plan.jobMs * world.dice.scale(0.2, 1), options);
}

function breakDown(site: FaultyFleet, fault: Fault<'breakdown'>): void {
  const { group, reconciler } = site;
  const { world } = site.stage;
  const { dice, plan } = world;
  const serving = [...site.boxes.values()].filter(({ instance }) => instance.state === 'InService');
  const box = dice.pick(serving);
  const busy = dice.pick(serving.filter(({ jobs }) => jobs.length > 0));
  // Each further failed installation gets four times as long to boot, which soon outlasts a trial.
  const isRepeat = fault === 'worker-not-installed' && world.counts.has(fault);
  // With no dead-letter queue, a bad message goes round for ever.
  if (!box || !reconciler || isRepeat || (fault === 'bad-messages' && plan.queue.maxReceives === undefined)) return;
  const replaceBusy = (): void => busy && group.terminate(busy.instance.id, 'unhealthy');
  const breakdowns: Record<Fault<'breakdown'>, () => void> = {
    'worker-dies': () => box.die(),
    'workers-die-together': () => {
      for (const one of serving) if (dice.chance(0.6)) one.die();
    },
    'worker-not-installed': () => {
      site.installationFails = true;
      group.setDesiredCapacity(serving.length + 1);
    },
    'host-breaks': () => {
      box.broken = true;
      sendShortJobs(site, dice.between(1, 30));
    },
    'bad-messages': () => sendShortJobs(site, dice.between(1, 15), { bad: true }),
    // This matters most to an instance that waits on the hook.
    'reconciler-down': () => {
      reconciler.downUntil = world.now + dice.scale(SHORTEST_DOWNTIME_MS, 90 * MINUTE);
      if (dice.chance(0.7)) replaceBusy();
    },
    'unhealthy-in-mid-job': replaceBusy,
  };
  world.note?.(`${fault}, where ${box.instance.id} is chosen`);
  world.count(fault);
  breakdowns[fault]();
}

/** Each of the seed's faults strikes as often as in the storm, for a few minutes. */
function burst(site: FaultyFleet): void {
  const { world } = site.stage;
  if (world.stormy || world.settling) return;
  world.stir();
  startIncidents(site);
  world.repairAfter(world.dice.scale(5 * SECOND, 4 * MINUTE), () => world.calm());
}

function happen(site: FaultyFleet, size: number, leftMs: number): void {
  const { world, ledger } = site.stage;
  const { dice } = world;
  const { kinds, rate } = world.plan.faults.breakdown;
  if (dice.chance(0.3)) burst(site);
  if (dice.chance(0.4)) site.group.setDesiredCapacity(dice.between(1, size));
  if (dice.chance(0.4)) sendShortJobs(site, dice.between(1, 10));
  if (dice.chance(0.2) && leftMs > 10 * MINUTE) ledger.send(dice.scale(10 * MINUTE, leftMs));
  const fault = dice.chance(rate) ? dice.pick(kinds) : undefined;
  if (fault) world.clock.after(dice.scale(1, MINUTE), () => world.settling || breakDown(site, fault));
}

export async function longRun(
  site: FaultyFleet,
  time: VirtualTime,
  { lengthMs, size }: NonNullable<Plan['longRun']>,
): Promise<void> {
  const { world, ledger } = site.stage;
  const { dice } = world;
  const endAt = world.now + lengthMs;
  world.count('long-run');
  site.group.setDesiredCapacity(size);
  for (let left = dice.between(1, 2); left > 0; left--) ledger.send(lengthMs);
  if (dice.chance(0.5)) world.clock.after(VISIBILITY_CAP_MS - dice.scale(SECOND, HOUR), () => burst(site));
  while (world.now < endAt && world.violations.length === 0) {
    await time.advance(Math.ceil(Math.min(dice.gap(lengthMs / EVENTS), endAt - world.now)));
    happen(site, size, endAt - world.now);
  }
  world.calm();
  site.installationFails = false;
  for (const box of site.boxes.values()) box.broken = false;
  if (site.reconciler)
    site.reconciler.downUntil = Math.min(site.reconciler.downUntil, world.now + SHORTEST_DOWNTIME_MS);
}
