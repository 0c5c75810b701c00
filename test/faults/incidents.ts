// Incidents are faults that happen at a random moment, and not during a particular call.
import { ServiceError } from '../../lib/core/errors.ts';
import { MINUTE, SECOND } from '../../lib/core/timing.ts';
import type { FaultyFleet } from './faulty-fleet.ts';
import type { FaultyMachine } from './faulty-machine.ts';
import type { Fault } from './names.ts';
import { SERVICES } from './network.ts';
import type { Worker } from './worker.ts';

const SPOT_WARNING_MS = 2 * MINUTE;

/** Auto Scaling refuses what no longer fits the instance's state, and then nothing happens. */
function ifAllowed(request: () => void): void {
  try {
    request();
  } catch (error) {
    if (!(error instanceof ServiceError)) throw error;
  }
}

function causeIncident(
  { services: { world, network, table }, group, reconciler }: FaultyFleet,
  fault: Fault<'incident'>,
  machine: FaultyMachine,
  worker: Worker,
) {
  const { dice, clock } = world;
  const { id, zone } = machine.instance;
  const forMs = dice.scale(SECOND, 4 * MINUTE);
  const cut = {
    service: dice.pick(SERVICES),
    fate: dice.pick(['throttled', 'request-lost', 'reply-lost'] as const),
  };
  const forAWhile = (begin: () => void, end: () => void): void =>
    ifAllowed(() => {
      begin();
      world.repairAfter(forMs, () => ifAllowed(end));
    });
  const incidents: Record<Fault<'incident'>, () => void> = {
    outage: () => network.cut(cut, forMs / 6),
    // Only the reconciler calls Auto Scaling. A hook is promised to outlast just one missed pass, so with a hook the
    // cut is shorter.
    partition: () =>
      cut.service === 'Auto Scaling'
        ? network.cut(cut, group.terminationHook ? forMs / 6 : forMs)
        : network.cut({ ...cut, from: id }, forMs),
    'access-denied': () => network.cut({ service: 'DynamoDB', fate: 'denied' }, forMs / 20),
    'stale-index': () => table.stallIndex(forMs),
    crash: () => machine.restart(worker),
    pause: () => worker.process.pause(forMs),
    'reconciler-pause': () => reconciler?.process.pause(forMs / 24),
    restart: () => worker.stop(dice.chance(0.5)),
    reboot: () => machine.reboot(),
    'clock-jump': () => machine.jumpClock(),
    'spot-recommendation': () => {
      machine.spot = { ...machine.spot, rebalanceAt: clock.now() };
    },
    'spot-interruption': () => {
      // The notice is best effort.
      const warningMs = dice.chance(0.8) ? SPOT_WARNING_MS : 0;
      machine.spot = { interruptionAt: clock.now() + warningMs, ...machine.spot };
      clock.after(warningMs, () => ifAllowed(() => group.terminate(id, 'spot-reclaim')));
    },
    // Auto Scaling checks the health of no retained instance.
    'health-replacement': () =>
      machine.instance.state.endsWith(':Retained') || ifAllowed(() => group.terminate(id, 'unhealthy')),
    'zone-failure': () =>
      forAWhile(
        () => group.failZone(zone),
        () => group.recoverZone(zone),
      ),
    refresh: () =>
      forAWhile(
        () => group.startInstanceRefresh({ minHealthyPercentage: dice.pick([0, 50, 90]) }),
        () => group.cancelInstanceRefresh(),
      ),
    protection: () =>
      forAWhile(
        () => group.setInstanceProtection([id], true),
        () => group.setInstanceProtection([id], false),
      ),
    standby: () =>
      forAWhile(
        () => group.enterStandby(id),
        () => group.exitStandby(id),
      ),
  };
  world.note?.(`${fault} on ${worker.process.name}`);
  world.count(fault);
  incidents[fault]();
}

/** These incidents hit the whole group. At the rate of the others they would leave nothing running. */
const RARE: readonly Fault[] = ['outage', 'access-denied', 'zone-failure', 'refresh'];

/** Causes incidents at random until the faults next stop. */
export function startIncidents(fleet: FaultyFleet): void {
  const { world } = fleet.services;
  const { dice } = world;
  const { kinds, rate } = world.plan.faults.incident;
  let cancel: () => void;
  world.repairAfter(Number.POSITIVE_INFINITY, () => cancel());
  function next(): void {
    cancel = world.clock.after(dice.gap(SECOND / rate), next);
    const fault = dice.pick(kinds);
    if (fault === 'reconciler-pause' && !fleet.reconciler?.process.running) return;
    // With central protection, lifting protection by hand amounts to a manual termination.
    if (fault === 'protection' && world.plan.group.newInstancesProtected) return;
    if (!fault || (RARE.includes(fault) && dice.chance(0.75))) return;
    const fitting = [...fleet.machines.values()].filter(
      (machine) => !fault.startsWith('spot') || machine.instance.market === 'spot',
    );
    const busy = fitting.filter(({ workers }) => workers.some(({ jobs }) => jobs.running.size > 0));
    const machine = (dice.chance(0.5) && dice.pick(busy)) || dice.pick(fitting);
    const worker = dice.pick(machine?.workers ?? []);
    if (machine && worker) causeIncident(fleet, fault, machine, worker);
  }
  next();
}
