// Faults that strike at a moment of their own, and not on the occasion of a call.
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

function strike(
  { stage: { world, network, table }, group, reconciler }: FaultyFleet,
  fault: Fault<'incident'>,
  box: FaultyMachine,
  worker: Worker,
) {
  const { dice, clock } = world;
  const { id, zone } = box.instance;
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
    // The reconciler is no instance. A hook is only promised to outlast one missed pass, so it is spared the longest.
    partition: () =>
      cut.service === 'Auto Scaling'
        ? network.cut(cut, group.terminationHook ? forMs / 6 : forMs)
        : network.cut({ ...cut, from: id }, forMs),
    'access-denied': () => network.cut({ service: 'DynamoDB', fate: 'denied' }, forMs / 20),
    'stale-index': () => table.stallIndex(forMs),
    crash: () => box.restart(worker),
    pause: () => worker.process.pause(forMs),
    'reconciler-pause': () => reconciler?.process.pause(forMs / 24),
    restart: () => worker.stop(dice.chance(0.5)),
    reboot: () => box.reboot(),
    'clock-jump': () => box.jumpClock(),
    'spot-recommendation': () => {
      box.spot = { ...box.spot, rebalanceAt: clock.now() };
    },
    'spot-interruption': () => {
      // The notice is best effort.
      const warningMs = dice.chance(0.8) ? SPOT_WARNING_MS : 0;
      box.spot = { interruptionAt: clock.now() + warningMs, ...box.spot };
      clock.after(warningMs, () => ifAllowed(() => group.terminate(id, 'spot-reclaim')));
    },
    // Auto Scaling checks the health of no retained instance.
    'health-replacement': () =>
      box.instance.state.endsWith(':Retained') || ifAllowed(() => group.terminate(id, 'unhealthy')),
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

/** These hit the whole group, and at the rate of the others would leave nothing running. */
const RARE: readonly Fault[] = ['outage', 'access-denied', 'zone-failure', 'refresh'];

/** They go on until the faults next stop. */
export function startIncidents(site: FaultyFleet): void {
  const { world } = site.stage;
  const { dice } = world;
  const { kinds, rate } = world.plan.faults.incident;
  let cancel: () => void;
  world.repairAfter(Number.POSITIVE_INFINITY, () => cancel());
  function next(): void {
    cancel = world.clock.after(dice.gap(SECOND / rate), next);
    const fault = dice.pick(kinds);
    if (fault === 'reconciler-pause' && !site.reconciler?.process.running) return;
    // Where protection is the reconciler's, lifting it by hand is a manual termination.
    if (fault === 'protection' && world.plan.group.newInstancesProtected) return;
    if (!fault || (RARE.includes(fault) && dice.chance(0.75))) return;
    const fitting = [...site.boxes.values()].filter(
      (box) => !fault.startsWith('spot') || box.instance.market === 'spot',
    );
    const busy = fitting.filter(({ workers }) => workers.some(({ jobs }) => jobs.running.size > 0));
    const box = (dice.chance(0.5) && dice.pick(busy)) || dice.pick(fitting);
    const worker = dice.pick(box?.workers ?? []);
    if (box && worker) strike(site, fault, box, worker);
  }
  next();
}
