// The checker of progress, for when the faults have stopped.
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import type { VirtualTime } from '../../lib/sim/virtual-time.ts';
import type { FaultyFleet } from './faulty-fleet.ts';

/** An instance can be passed over for an hour, after a lease of a quarter of one. */
const SETTLING_MS = 2 * HOUR;

/** What is not yet as it should be, if anything. */
function unsettled({ stage: { world, ledger }, group, boxes }: FaultyFleet): string | undefined {
  const { instances, desiredCapacity } = group;
  const between = instances.find(({ state }) => state !== 'InService');
  if (between) return `${between.id} is in ${between.state}.`;
  if (instances.length !== desiredCapacity) return `The group has ${instances.length} of ${desiredCapacity} instances.`;
  if (ledger.queue.size > 0) return `${ledger.queue.size} messages are left.`;
  const busy = [...boxes.values()].find(({ jobs }) => jobs.length > 0);
  if (busy) return `${busy.instance.id} runs a job.`;

  // A worker under a claim or a cordon does not poll, so a poll shows that neither is left.
  const { worker, workersEach } = world.plan;
  const since = world.now - worker.pollWaitMs - SECOND;
  const shut = [...boxes.values()].find(
    ({ workers }) => workers.filter(({ polledAt }) => polledAt >= since).length < workersEach,
  );
  return shut && `${shut.instance.id} takes no work.`;
}

/** The time allowed counts from the end of the last job that was already running, which may have days to go. */
async function settle(site: FaultyFleet, time: VirtualTime): Promise<void> {
  const { world, ledger } = site.stage;
  const calmAt = world.now;
  let fedAt = calmAt;
  let giveUpAt = calmAt + SETTLING_MS;
  for (let problem = unsettled(site); problem && world.violations.length === 0; problem = unsettled(site)) {
    if (world.now >= giveUpAt) return world.violate('never-settled', problem);
    const waitedMs = world.now - calmAt;
    for (const box of site.boxes.values()) {
      if (box.jobs.some(({ startedAt }) => startedAt <= calmAt)) giveUpAt = world.now + SETTLING_MS;
      // The guarantee's remedy for a hold that nobody can prove gone.
      if (waitedMs < MINUTE || !box.hasDeathOutOfSight || box.dead || box.jobs.length > 0) continue;
      world.count('hold-out-of-sight');
      box.reboot();
    }
    // Only a success tells a worker that the fault is in the messages, so good ones go on arriving among the bad.
    if (world.counts.has('bad-messages') && ledger.queue.size > 0 && world.now - fedAt >= 3 * MINUTE) {
      fedAt = world.now;
      for (const _ of site.boxes) ledger.send(SECOND);
    }
    await time.advance(waitedMs < 5 * MINUTE ? 5 * SECOND : MINUTE);
  }
}

/** First with a few instances, and then with none, where a hold that was left behind would keep its instance. */
export async function comeToRest(site: FaultyFleet, time: VirtualTime): Promise<void> {
  const { world } = site.stage;
  world.settling = true;
  for (const desired of [world.dice.between(1, 3), 0]) {
    site.group.setDesiredCapacity(desired);
    await settle(site, time);
  }
  world.settling = false;
}
