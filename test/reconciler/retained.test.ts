import { describe, expect, test } from 'vitest';
import { ServiceError } from '../../lib/core/errors.ts';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { SimulatedReconciler } from '../../lib/sim/reconciler.ts';
import { fleet, RETAINING, staged } from '../support/reconciled-fleet.ts';
import { holdOf } from '../support/records.ts';

const RETAINED = 'Terminating:Retained';

/** The reconciler has been down for a whole timeout, and is about to make a pass. */
async function retained(state, { reconciler, ...options } = {}) {
  const s = await staged([state], { terminationHook: RETAINING, ...options });
  const [id] = s.ids;
  s.reconciler.stop();
  s.group.setDesiredCapacity(0);
  await s.advance(31 * MINUTE);
  expect(s.stateOf(id)).toMatch(/:Retained$/);
  return Object.assign(s, { id, reconciler: new SimulatedReconciler(s, reconciler) });
}

test('a job outlives an outage of the reconciler, which then terminates its instance', async () => {
  const s = fleet({ group: { terminationHook: RETAINING } });
  const [id] = await s.add({ jobs: [2 * HOUR] });
  s.group.terminate(id, 'manual', { decrement: true });
  await s.advance(MINUTE);
  s.reconciler.stop();
  await s.advance(HOUR);
  const { metrics } = new SimulatedReconciler(s);
  await s.advance(55 * MINUTE);
  expect([s.stateOf(id), metrics.FleetRetained]).toEqual([RETAINED, 1]);
  expect(metrics.SecondsOldestJob).toBeGreaterThan(110 * 60);
  await s.until(() => s.gone().length === 1, 7 * MINUTE);
  expect(s.runs.map(({ end }) => end.how)).toEqual(['finished']);
});

test("a hold outlives the hook's cap of 48 hours", async () => {
  const s = await staged(['busy'], { terminationHook: RETAINING });
  const [id] = s.ids;
  s.group.setDesiredCapacity(0);
  await s.advance(50 * HOUR);
  expect([s.stateOf(id), s.callsOf('CompleteLifecycleAction')]).toEqual([RETAINED, 0]);
  expect(s.recordOf(id).cordon.renewedAt).toBeGreaterThan(s.time.clock.now() - 15 * MINUTE);
  await s.edit(id, () => ({ holds: {} }));
  await s.advance(2 * MINUTE);
  expect(s.stateOf(id)).toBe('gone');
});

test.each([
  ['idle', 0],
  ['silent', 0],
  ['unknown', 0],
  ['idle', 1],
])(
  'a retained instance that is %s, with a warm pool of %i, is terminated under a claim',
  async (state, warmPoolSize) => {
    const s = await retained(state, { warmPoolSize });
    const { autoScaling } = s.reconciler.services;
    const { terminate } = autoScaling;
    const claims = [];
    autoScaling.terminate = (claim) => claims.push(s.recordOf(claim.instanceId).claim.cause) && terminate(claim);
    await s.advance(2 * MINUTE);
    expect([s.stateOf(s.id), claims]).toEqual(['gone', ['TERMINATION_HOOK']]);
  },
);

test('a retained instance that takes a job just before the claim stays', async () => {
  const s = await retained('idle');
  s.beforeWrite(s.id, () => s.edit(s.id, () => ({ holds: { late: holdOf() } })));
  await s.advance(10 * MINUTE);
  expect(s.stateOf(s.id)).toBe(RETAINED);
});

test('a retained instance stays while the table is down', async () => {
  const s = await retained('idle');
  s.store.get = () => Promise.reject(new ServiceError('unavailable', 'down'));
  await s.advance(10 * MINUTE);
  expect(s.stateOf(s.id)).toBe(RETAINED);
});

test('a silent hold keeps a retained instance for as long as EC2 says that it runs', async () => {
  const s = await retained('orphaned', { reconciler: { longestJob: '10m' } });
  await s.advance(HOUR);
  expect([s.stateOf(s.id), s.reconciler.metrics.FleetRetained]).toEqual([RETAINED, 1]);
  s.reconciler.services.ec2.states = async () => new Map([[s.id, 'stopped']]);
  await s.advance(2 * MINUTE);
  expect(s.stateOf(s.id)).toBe('gone');
});

test("a dead worker's onTerminate keeps a retained instance for the longest job, and no longer", async () => {
  const s = await retained('silent', { reconciler: { longestJob: '1h' } });
  await s.edit(s.id, () => ({ farewells: { w: { silentAt: s.time.clock.now() } } }));
  await s.advance(59 * MINUTE);
  expect(s.stateOf(s.id)).toBe(RETAINED);
  await s.advance(3 * MINUTE);
  expect(s.stateOf(s.id)).toBe('gone');
});

test('a retained instance that only another hook can have retained is left to its owner', async () => {
  const s = await retained('idle');
  s.reconciler.services.autoScaling.terminationHooks = async () => [
    { name: 'idlefence', timeoutMs: HOUR, abandons: false },
    { name: 'back-up', timeoutMs: HOUR, abandons: true },
  ];
  await s.advance(10 * MINUTE);
  expect(s.stateOf(s.id)).toBe(RETAINED);
});

describe("beside a user's hook that is always left to time out with ABANDON", () => {
  /** The model has one hook. This adds a second, which keeps the instance waiting until it is completed or 10 minutes are over. */
  async function withDelayHook(reconciler) {
    const s = await staged(['idle'], { terminationHook: RETAINING, reconciler });
    const [id] = s.ids;
    const { autoScaling } = s.reconciler.services;
    const { terminationHooks, terminate } = autoScaling;
    const theirs = [];
    let open = new Set();
    s.group.onLifecycleNotice(() => {
      const mine = new Set(['idlefence', 'delay']);
      open = mine;
      s.time.clock.after(10 * MINUTE, () => {
        if (!mine.has('delay')) return;
        mine.clear();
        theirs.push('timed out');
        s.group.completeLifecycleAction('idlefence', id, 'ABANDON');
      });
    });
    autoScaling.terminationHooks = async (name) => [
      ...(await terminationHooks(name)),
      { name: 'delay', timeoutMs: 10 * MINUTE, abandons: true },
    ];
    autoScaling.completeHook = async (_, hook) => {
      if (!open.delete(hook)) return false;
      if (hook === 'delay') theirs.push('completed');
      if (open.size === 0) s.group.completeLifecycleAction('idlefence', id);
      return true;
    };
    // A retained instance that is terminated passes the hooks as one in service does.
    autoScaling.terminate = (claim) => {
      s.group.instances[0].state = 'InService';
      return terminate(claim);
    };
    s.group.setDesiredCapacity(0);
    return Object.assign(s, { id, theirs });
  }

  test('an instance gives that hook its whole time once, and then goes', async () => {
    const s = await withDelayHook();
    await s.advance(15 * MINUTE);
    expect([s.stateOf(s.id), s.theirs]).toEqual(['gone', ['timed out', 'completed']]);
  });

  test('an instance stays, and is counted, where the user turned retention on for that hook', async () => {
    const s = await withDelayHook({ keepRetained: true });
    await s.advance(HOUR);
    expect([s.stateOf(s.id), s.theirs, s.reconciler.metrics.FleetRetained]).toEqual([RETAINED, ['timed out'], 1]);
  });
});

test('with no other hook, a retained instance goes although the user turned retention on', async () => {
  const s = await retained('idle', { reconciler: { keepRetained: true } });
  await s.advance(2 * MINUTE);
  expect(s.stateOf(s.id)).toBe('gone');
});

test('a retained instance goes after the hook has been deleted, as Terraform does before it destroys the group', async () => {
  const s = await retained('busy');
  s.group.setTerminationHook(undefined);
  await s.advance(10 * MINUTE);
  expect(s.stateOf(s.id)).toBe(RETAINED);
  await s.edit(s.id, () => ({ holds: {} }));
  await s.advance(2 * MINUTE);
  expect(s.stateOf(s.id)).toBe('gone');
});
