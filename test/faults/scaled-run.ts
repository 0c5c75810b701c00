// A trial in which only the scaler sets the desired capacity. The group must wake for one message, stay in proportion to
// its work through waves of jobs and faults, and return to zero.
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import type { VirtualTime } from '../../lib/sim/virtual-time.ts';
import type { FaultyFleet } from './faulty-fleet.ts';
import { startIncidents } from './incidents.ts';
import { settle } from './progress-checker.ts';

const WAKE_MS = 15 * SECOND;
const WAVES = 3;
/**
 * The group may have this many times the instances that would run every message at once, and a few more. That is room for
 * headroom, and for making up for instances that take no work.
 */
const RUNAWAY = { times: 3, plus: 8 };

async function checkWaking(fleet: FaultyFleet, time: VirtualTime): Promise<void> {
  const { world, messageChecker } = fleet.services;
  if (world.violations.length > 0) return;
  // Ticks that faults have lost come back with the next pass.
  await time.advance(world.dice.between(3 * MINUTE, 4 * MINUTE));
  messageChecker.send(world.plan.jobMs);
  for (let leftMs = WAKE_MS; leftMs > 0 && fleet.group.desiredCapacity === 0; leftMs -= SECOND)
    await time.advance(SECOND);
  if (fleet.group.desiredCapacity > 0) world.count('woken');
  else world.violate('not-woken', `A message has waited for ${WAKE_MS / SECOND} s, and no instance is desired.`);
}

function watchSize({ services: { world, messageChecker }, group }: FaultyFleet): void {
  let mostMessages = 0;
  function check(): void {
    mostMessages = Math.max(mostMessages, messageChecker.total('size'));
    const allowed = RUNAWAY.times * Math.ceil(mostMessages / world.plan.worker.concurrency) + RUNAWAY.plus;
    if (group.desiredCapacity <= allowed) world.clock.after(5 * SECOND, check);
    else world.violate('ran-away', `${group.desiredCapacity} instances are desired for ${mostMessages} messages.`);
  }
  check();
}

async function wave(fleet: FaultyFleet, time: VirtualTime): Promise<void> {
  const { world, messageChecker } = fleet.services;
  const { dice } = world;
  const lengthMs = dice.scale(10 * SECOND, 10 * MINUTE);
  const forMs = dice.scale(MINUTE, 6 * MINUTE);
  for (let left = dice.between(1, 25); left > 0; left--) {
    world.clock.after(dice.chance(0.5) ? 0 : dice.scale(1, forMs), () =>
      messageChecker.send(lengthMs * dice.scale(0.2, 2)),
    );
  }
  world.startFaults();
  startIncidents(fleet);
  await time.advance(Math.ceil(forMs));
  world.stopFaults();
  await time.advance(dice.between(0, 5 * MINUTE));
}

/** No new instance gets its worker to start, while jobs wait. Then an operator mends them all. */
async function badRelease(fleet: FaultyFleet, time: VirtualTime): Promise<void> {
  const { world, messageChecker } = fleet.services;
  world.count('bad-release');
  fleet.releaseIsBad = true;
  for (let left = 3; left > 0; left--) messageChecker.send(world.plan.jobMs);
  await time.advance(HOUR);
  fleet.releaseIsBad = false;
  for (const machine of fleet.machines.values()) if (machine.dead) machine.reboot();
}

async function checkRest(fleet: FaultyFleet, time: VirtualTime): Promise<void> {
  const { world } = fleet.services;
  world.settling = true;
  await settle(fleet, time, 0);
  world.settling = false;
}

export async function scaledRun(fleet: FaultyFleet, time: VirtualTime): Promise<void> {
  const { world } = fleet.services;
  watchSize(fleet);
  await checkWaking(fleet, time);
  if (world.dice.chance(0.25)) {
    await checkRest(fleet, time);
    await badRelease(fleet, time);
  }
  for (let left = WAVES; left > 0 && world.violations.length === 0; left--) await wave(fleet, time);
  await checkRest(fleet, time);
  await checkWaking(fleet, time);
  await checkRest(fleet, time);
}
