// Checks that once the faults have stopped, the queue empties and the group reaches its desired capacity.
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import type { VirtualTime } from '../../lib/sim/virtual-time.ts';
import type { FaultyFleet } from './faulty-fleet.ts';

/** The group gets this long, since an instance can have a lease of 15 minutes and then be passed over for an hour. */
const SETTLING_MS = 2 * HOUR;

/** What is not yet as it should be, if anything. */
function unsettled(
  { services: { world, messageChecker }, group, machines }: FaultyFleet,
  size: number | undefined,
): string | undefined {
  const { instances, desiredCapacity } = group;
  if (desiredCapacity !== (size ?? desiredCapacity))
    return `The desired capacity is ${desiredCapacity}, and not ${size}.`;
  const between = instances.find(({ state }) => state !== 'InService');
  if (between) return `${between.id} is in ${between.state}.`;
  if (instances.length !== desiredCapacity) return `The group has ${instances.length} of ${desiredCapacity} instances.`;
  if (messageChecker.total('size') > 0) return `${messageChecker.total('size')} messages are left.`;
  const busy = [...machines.values()].find(({ jobs }) => jobs.length > 0);
  if (busy) return `${busy.instance.id} runs a job.`;

  // A worker under a claim or a cordon does not poll, so a poll shows that neither is left.
  const { worker, workersEach } = world.plan;
  const since = world.now - worker.pollWaitMs - SECOND;
  const shut = [...machines.values()].find(
    ({ workers }) => workers.filter(({ polledAt }) => polledAt >= since).length < workersEach,
  );
  return shut && `${shut.instance.id} takes no work.`;
}

/**
 * The time allowed counts from the end of the last job that was already running, which may have days to go.
 * @param size the desired capacity to expect, unless the caller checks that
 * @param unfinished says what else is not yet as it should be, if anything
 */
export async function settle(
  fleet: FaultyFleet,
  time: VirtualTime,
  size: number | undefined,
  unfinished?: () => string | undefined,
): Promise<void> {
  const { world, messageChecker } = fleet.services;
  const calmAt = world.now;
  let fedAt = calmAt;
  // On a small fleet, the attempts that bad messages are due can by themselves take longer than `SETTLING_MS`.
  const slots = Math.max(1, size ?? 1) * world.plan.workersEach * world.plan.worker.concurrency;
  const allowedMs = SETTLING_MS + messageChecker.badWorkMs / slots;
  let giveUpAt = calmAt + allowedMs;
  const nextProblem = (): string | undefined => unsettled(fleet, size) ?? unfinished?.();
  for (let problem = nextProblem(); problem && world.violations.length === 0; problem = nextProblem()) {
    if (world.now >= giveUpAt) return world.violate('never-settled', problem);
    const waitedMs = world.now - calmAt;
    for (const machine of fleet.machines.values()) {
      if (machine.jobs.some(({ startedAt }) => startedAt <= calmAt)) giveUpAt = world.now + allowedMs;
      // A reboot is the documented remedy for a hold that no worker can prove to be gone.
      if (waitedMs < MINUTE || !machine.hasDeathOutOfSight || machine.dead || machine.jobs.length > 0) continue;
      world.count('hold-out-of-sight');
      machine.reboot();
    }
    // Only a success tells a worker that the fault is in the messages, so good ones go on arriving among the bad.
    if (world.counts.has('bad-messages') && messageChecker.total('size') > 0 && world.now - fedAt >= 3 * MINUTE) {
      fedAt = world.now;
      for (const to of Object.keys(world.plan.queues))
        for (const _ of fleet.machines) messageChecker.send(SECOND, { to });
    }
    await time.advance(waitedMs < 5 * MINUTE ? 5 * SECOND : MINUTE);
  }
}

/**
 * Requires the group to settle with a few instances, and then with none, where a hold that was left behind would keep
 * its instance.
 */
export async function checkProgress(fleet: FaultyFleet, time: VirtualTime): Promise<void> {
  const { world } = fleet.services;
  world.settling = true;
  for (const desired of [world.dice.between(1, 3), 0]) {
    fleet.group.setDesiredCapacity(desired);
    await settle(fleet, time, desired);
  }
  world.settling = false;
}
