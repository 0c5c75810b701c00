// The last part of a trial: a new launch template is rolled out under bursts of faults, while an operator interferes.
// Once the faults have stopped, a good image must reach every instance, and the capacity must be what it was.
import { MINUTE, SECOND } from '../../lib/core/timing.ts';
import { findGroup } from '../../lib/operator/group.ts';
import { startRollout, steerRollout } from '../../lib/operator/rollout.ts';
import { simulatedAutoScaling } from '../../lib/sim/group-services.ts';
import type { VirtualTime } from '../../lib/sim/virtual-time.ts';
import type { FaultyFleet } from './faulty-fleet.ts';
import { burst } from './long-run.ts';
import { settle } from './progress-checker.ts';

/** A request that was under way when the roll-out seemed to be over has landed, and been put right, by then. */
const AFTERMATH_MS = 5 * MINUTE;

/** The operator's own calls meet no fault. */
async function command(fleet: FaultyFleet, action: 'start' | 'pause' | 'resume' | 'cancel'): Promise<void> {
  const { world, table } = fleet.services;
  const autoScaling = simulatedAutoScaling(fleet.group);
  const services = { clock: world.clock, random: world.random, store: table, autoScaling };
  world.note?.(`the operator's roll-out command: ${action}`);
  const group = await findGroup(autoScaling, fleet.group.options.name, false);
  if (action === 'start') await startRollout(group, { surge: world.dice.pick(['1', '2', '50%', '100%']) }, services);
  else await steerRollout(group, action, services);
}

/** Starts a roll-out in the middle of a run with the scaler, whose checkers then judge the two together. */
export function rollOutBesideScaler(fleet: FaultyFleet): void {
  const { clock, dice } = fleet.services.world;
  clock.after(dice.scale(MINUTE, 20 * MINUTE), () => {
    fleet.group.changeTemplate();
    void command(fleet, 'start').catch(() => {});
  });
}

export async function rollOut(fleet: FaultyFleet, time: VirtualTime): Promise<void> {
  const { group } = fleet;
  const { world, messageChecker } = fleet.services;
  const { dice, plan } = world;
  // A command is refused if no roll-out is running, or if Auto Scaling throttles it.
  const tryTo = (action: Parameters<typeof command>[1]): void => void command(fleet, action).catch(() => {});
  const size = dice.between(3, 10);
  const standbysBefore = world.counts.get('standby');
  group.setDesiredCapacity(size);
  await time.advance(2 * MINUTE);
  const { version: original } = group.template;
  group.changeTemplate();
  if (dice.chance(0.2)) fleet.deadVersion = group.template.version;
  tryTo('start');

  const endAt = world.now + dice.scale(5 * MINUTE, 40 * MINUTE);
  while (world.now < endAt && world.violations.length === 0) {
    if (dice.chance(0.3)) burst(fleet);
    if (dice.chance(0.5)) messageChecker.send(plan.jobMs * dice.scale(0.2, 1));
    if (dice.chance(0.15) && plan.worker.jobTimeoutMs === undefined)
      messageChecker.send(dice.scale(MINUTE, 20 * MINUTE));
    if (dice.chance(0.1)) tryTo(dice.pick(['start', 'start', 'pause', 'resume', 'cancel']));
    if (dice.chance(0.02)) group.changeTemplate(dice.pick([original, undefined]));
    await time.advance(Math.ceil(dice.gap(30 * SECOND)));
  }
  world.stopFaults();
  world.settling = true;
  fleet.deadVersion = undefined;
  await time.advance(MINUTE);
  group.changeTemplate();
  tryTo('cancel');
  await time.advance(SECOND);
  tryTo('start');
  // An instance that comes back from an operator's standby raises the desired capacity.
  const expected = world.counts.get('standby') === standbysBefore ? size : undefined;
  await settle(fleet, time, undefined, () => {
    const old = group.instances.find(({ version }) => version !== group.template.version);
    return old && `${old.id} is of an old launch template.`;
  });
  await time.advance(AFTERMATH_MS);
  if (expected !== undefined && group.desiredCapacity !== expected) {
    world.violate('capacity-changed', `The desired capacity is ${group.desiredCapacity}, and was ${size}.`);
  }
}
