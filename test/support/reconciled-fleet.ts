import { instanceArn } from '../../lib/core/names.ts';
import { MINUTE } from '../../lib/core/timing.ts';
import { seal } from '../../lib/fence/transitions.ts';
import { AutoScalingGroup } from '../../lib/sim/auto-scaling.ts';
import { SIMULATED_ACCOUNT } from '../../lib/sim/fakes.ts';
import { MemoryStore } from '../../lib/sim/memory-store.ts';
import { SimulatedReconciler } from '../../lib/sim/reconciler.ts';
import { virtualTime } from '../../lib/sim/virtual-time.ts';
import { GROUP, recordOf } from './records.ts';
import { scene, ZONES } from './scene.ts';

export const HOOK = { name: 'idlefence', heartbeatTimeoutMs: 6 * MINUTE, defaultResult: 'CONTINUE' };
/** As the construct sets it up by default. */
export const RETAINING = {
  name: 'idlefence',
  heartbeatTimeoutMs: 30 * MINUTE,
  defaultResult: 'ABANDON',
  retainOnAbandon: true,
};
export const arnOf = (id) => instanceArn(SIMULATED_ACCOUNT, id);

function withReconciler(s, options) {
  const reconciler = new SimulatedReconciler(s, options);
  return Object.assign(s, {
    reconciler,
    callsOf: (action) => s.group.api.calls.get(action) ?? 0,
    events: () => reconciler.logs.map(({ event }) => event),
    /** A machine is off from the moment that it is `Terminating`, though the group lists it for a while longer. */
    stateOf: (id) =>
      [...s.group.instances, ...s.group.warmPool].find((one) => one.id === id && one.state !== 'Terminating')?.state ??
      'gone',
    edit(id, change) {
      const record = s.recordOf(id);
      return s.store.swap(
        seal({ ...record, ...change(record) }, s.time.random.id(), s.time.clock.now()),
        record.revision,
      );
    },
    /** Runs `act` just before the next write to this instance's record. */
    beforeWrite(id, act) {
      const swap = s.store.swap.bind(s.store);
      s.store.swap = async (next, expected) => {
        if (next.arn === arnOf(id)) {
          s.store.swap = swap;
          await act();
        }
        return swap(next, expected);
      };
    },
  });
}

/** Real workers. The group has no policy unless asked. */
export function fleet({ policyAttached = false, reconciler, ...options } = {}) {
  const s = scene(options);
  s.group.setPolicyAttached(policyAttached);
  return withReconciler(s, reconciler);
}

/** No workers: each instance has the record that its state names, and `unknown` has none. The living stay fresh. */
export async function staged(states, { reconciler, ...options } = {}) {
  const time = virtualTime();
  const store = new MemoryStore();
  const group = new AutoScalingGroup(time, { name: GROUP, account: SIMULATED_ACCOUNT, zones: ZONES, ...options });
  const instances = group.attach(states.map((_, index) => ({ zone: ZONES[index % 3] })));
  for (const [index, { id, zone }] of instances.entries()) {
    const state = states[index];
    if (state === 'unknown') continue;
    const record = { ...recordOf({ id, zone, state }, time.clock.now()), arn: arnOf(id) };
    if (state !== 'silent' && state !== 'orphaned') {
      for (const entry of [record, ...Object.values(record.holds)]) entry.silentAt = Number.MAX_SAFE_INTEGER;
    }
    await store.swap(record, undefined);
  }
  const ids = instances.map(({ id }) => id);
  return withReconciler(
    { time, store, group, ids, advance: time.advance, recordOf: (id) => store.peek(arnOf(id)) },
    reconciler,
  );
}
