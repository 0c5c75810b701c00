// A fleet with the shipped workers, policy and reconciler, whose launch template changes.
import { sleep } from '../../lib/core/clock.ts';
import { groupItemKey } from '../../lib/core/names.ts';
import { MINUTE } from '../../lib/core/timing.ts';
import { parseGroupItem } from '../../lib/fleet/group-item.ts';
import { startRollout, steerRollout } from '../../lib/operator/rollout.ts';
import { SIMULATED_ACCOUNT } from '../../lib/sim/fakes.ts';
import { fleet, RETAINING } from '../support/reconciled-fleet.ts';
import { ZONES } from '../support/scene.ts';
import { steering } from '../support/steered-fleet.ts';

export const JOB_MS = 10 * MINUTE;

/**
 * @param image how version 2 of the template behaves: `fails` its jobs, or is `dead` and starts no worker
 * @param busy whether the queue never runs empty
 */
export async function rolling({ size = 4, busy = true, image, group, policy, reconciler, each, ...options } = {}) {
  const handle = ({ body }, { clock, signal, instance }) =>
    image === 'fails' && instance.version === 2
      ? sleep(clock, 1000).then(() => Promise.reject(new Error('A library is missing.')))
      : sleep(clock, Number(body), signal);
  const s = steering(
    fleet({
      policyAttached: true,
      policy,
      reconciler: { policy, workerInstalled: true, ...reconciler },
      group: { terminationHook: RETAINING, maxSize: 100, ...group },
      handle,
      ...options,
    }),
  );
  if (image === 'dead') {
    const boot = s.group.options.onLaunch;
    s.group.options.onLaunch = (instance) => instance.version === 2 || boot(instance);
  }
  // The queue is filled once, which is quicker than topping it up.
  s.feed = () => Array.from({ length: 400 }, () => s.queue.send({ body: String(JOB_MS) }));
  if (busy) await s.saturate(size, JOB_MS, undefined, each);
  else await s.add(...Array.from({ length: size }, (_, index) => ({ zone: ZONES[index % 3], ...each?.(index) })));

  const alive = () => s.group.instances.filter(({ state }) => !state.startsWith('Terminat'));
  const working = () =>
    s.group.inService.filter(({ id }) => s.recordOf(id) && !s.recordOf(id).cordon && !s.recordOf(id).claim);
  const extremes = { most: 0, fewestWorking: size };
  (function watch() {
    extremes.most = Math.max(extremes.most, alive().length);
    extremes.fewestWorking = Math.min(extremes.fewestWorking, working().length);
    s.time.clock.after(5000, watch);
  })();
  const described = () => s.services.autoScaling.describe('simulated');
  const rollout = () => {
    const record = s.store.peek(groupItemKey(SIMULATED_ACCOUNT, 'simulated'));
    return parseGroupItem(record ? { kind: 'found', record } : { kind: 'absent' }).rollout;
  };
  return Object.assign(s, {
    old: s.group.instances.map(({ id }) => id),
    extremes,
    rollout,
    described,
    onStandby: () => s.group.instances.filter(({ state }) => state === 'Standby').map(({ id }) => id),
    async start(surge, { all = false } = {}) {
      if (!all) s.group.changeTemplate();
      await startRollout(await described(), { surge, all }, s.services);
    },
    steer: async (action) => steerRollout(await described(), action, s.services),
    /** Waits until the roll-out has ended and the last termination with it. */
    async ended(limitMs = 16 * JOB_MS) {
      await s.until(() => rollout()?.endedAt !== undefined, limitMs);
      await s.advance(2 * MINUTE);
      return rollout().state;
    },
    /** All that a roll-out could leave behind. */
    aftermath: () => ({
      desired: s.group.desiredCapacity,
      versions: s.group.instances.map(({ version }) => version).sort(),
      notWorking: s.group.instances.length - working().length,
      killed: s.killed.length,
    }),
  });
}

/** The aftermath of a fleet at rest, whose instances have these versions. */
export const atRest = (...versions) => ({ desired: versions.length, versions, notWorking: 0, killed: 0 });
