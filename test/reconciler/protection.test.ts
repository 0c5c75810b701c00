import { describe, expect, test } from 'vitest';
import { ServiceError } from '../../lib/core/errors.ts';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { withClaim } from '../../lib/fence/transitions.ts';
import { labelled } from '../../lib/policy/rules/built-in.ts';
import { SimulatedReconciler } from '../../lib/sim/reconciler.ts';
import { fleet, HOOK, staged } from '../support/reconciled-fleet.ts';
import { ZONES } from '../support/scene.ts';

const guarded = (options, group) => fleet({ group: { newInstancesProtected: true, ...group }, ...options });
const unprotected = (s) => s.group.inService.filter((one) => !one.protectedFromScaleIn).map(({ id }) => id);

/** An idle instance whose protection has been lifted, and that Auto Scaling then no longer wants to go. */
async function calledOff() {
  const s = guarded({}, { timings: { firstCallMs: 30 * SECOND } });
  const [id] = await s.add({});
  s.group.setDesiredCapacity(0);
  await s.until(() => unprotected(s).length === 1, 2 * MINUTE, SECOND);
  s.group.setDesiredCapacity(1);
  s.queue.send({ body: '1000' });
  return Object.assign(s, { id });
}

describe('central protection', () => {
  test.each([
    ['alone', {}, {}],
    ['with a policy and a hook', { policyAttached: true }, { terminationHook: HOOK }],
    ['with a policy that is offered protected instances', { policyAttached: true }, { listsProtected: true }],
  ])('shrinks a saturated fleet and loses no job, %s', async (_, options, group) => {
    const s = guarded({ slots: 2, ...options }, group);
    await s.saturate(9, 5 * MINUTE);
    expect(s.callsOf('SetInstanceProtection')).toBe(0);
    await s.shrinkTo(3, 15 * MINUTE);
    await s.advance(10 * MINUTE);
    expect(s.killed).toEqual([]);
    expect(s.callsOf('SetInstanceProtection')).toBeLessThanOrEqual(8);
    expect([s.cordoned(), s.claimed(), unprotected(s)]).toEqual([[], [], []]);
  });

  test.each([false, true])(
    'has the policy return the released instance where Auto Scaling suggests another (strict zones: %s)',
    async (strictZones) => {
      const group = { listsProtected: true, onDemandPercentage: 100 };
      const s = guarded({ policyAttached: true, policy: { strictZones } }, group);
      // Auto Scaling asks for the Spot instance, and the reconciler releases one in the fullest zone.
      const [, , spot] = await s.add({}, {}, { zone: ZONES[1], market: 'spot' });
      await s.shrinkTo(2, 2 * MINUTE);
      expect(s.calls[0].event.Instances.map(({ InstanceId }) => InstanceId)).toEqual([spot]);
      expect(s.gone()).not.toContain(spot);
    },
  );

  test("keeps a claim for a refresh's lease, though a scale-in has answered since", async () => {
    const s = await calledOff();
    for (const cause of ['INSTANCE_REFRESH', 'SCALE_IN']) {
      await s.edit(s.id, (record) => withClaim(record, { id: cause, cause, leaseMs: MINUTE }, s.now()));
    }
    await s.advance(14 * MINUTE);
    expect(s.runs).toEqual([]);
    await s.advance(5 * MINUTE);
    expect(s.runs).toHaveLength(1);
  });

  test('takes from the fullest zones', async () => {
    const s = await staged(Array(8).fill('idle'), { newInstancesProtected: true });
    s.group.setDesiredCapacity(3);
    await s.advance(2 * MINUTE);
    expect(s.group.inService.map(({ zone }) => zone).sort()).toEqual(ZONES);
  });

  test('loses no job while the desired capacity swings and passes overlap', async () => {
    const s = guarded({ seed: 7 }, { timings: { firstCallMs: 50 * SECOND, roundMs: 50 * SECOND } });
    await s.saturate(6, 90 * SECOND);
    new SimulatedReconciler(s);
    for (let turn = 0; turn < 30; turn++) {
      s.group.setDesiredCapacity(2 + Math.floor(6 * s.time.random.fraction()));
      await s.advance(Math.ceil(4 * MINUTE * s.time.random.fraction()));
    }
    expect(s.gone().length).toBeGreaterThan(5);
    expect(s.killed).toEqual([]);
  });

  test.each([
    ['an instance refresh', {}, (group) => group.startInstanceRefresh()],
    [
      'a refresh that launches first',
      {},
      (group) => group.startInstanceRefresh({ minHealthyPercentage: 100, maxHealthyPercentage: 150 }),
    ],
    ['a maximum lifetime', {}, (group) => group.setMaxInstanceLifetime(HOUR)],
  ])('lets %s replace the old instances, and no other', async (_, group, begin) => {
    const s = guarded({}, group);
    await s.saturate(4, 3 * MINUTE);
    const old = s.group.inService.map(({ id }) => id);
    begin(s.group);
    await s.advance(45 * MINUTE);
    expect(s.gone().sort()).toEqual(old.sort());
    expect(s.killed).toEqual([]);
  });

  test('keeps an unprotected instance out of work for as long as the reconciler is away', async () => {
    const s = await calledOff();
    s.reconciler.stop();
    await s.advance(HOUR);
    expect(s.runs).toEqual([]);
  });

  test('protects again what is no longer wanted, and ends the claim a lease later', async () => {
    const s = await calledOff();
    await s.until(() => unprotected(s).length === 0, 2 * MINUTE, SECOND);
    expect(await s.until(() => !s.recordOf(s.id).claim, 4 * MINUTE, SECOND)).toBeGreaterThanOrEqual(
      2 * MINUTE - SECOND,
    );
    await s.advance(MINUTE);
    expect(s.runs).toHaveLength(1);
  });

  test.each([
    ['a new answer', (s) => s.edit(s.id, ({ claim }) => ({ claim: { ...claim, id: 'newer' } }))],
    ['a call that lands late', (s) => s.group.setInstanceProtection([s.id], false)],
  ])('counts that lease anew after %s', async (_, disturb) => {
    const s = await calledOff();
    await s.until(() => unprotected(s).length === 0, 2 * MINUTE, SECOND);
    await s.advance(90 * SECOND);
    await disturb(s);
    expect(await s.until(() => !s.recordOf(s.id).claim, 5 * MINUTE, SECOND)).toBeGreaterThan(2 * MINUTE);
  });

  test('does not end a claim by what a slow pass saw before a late call lifted the protection', async () => {
    const s = await calledOff();
    await s.until(() => unprotected(s).length === 0, 2 * MINUTE, SECOND);
    s.reconciler.stop();
    await s.advance(45 * SECOND);
    const { store } = s.reconciler.services;
    const list = store.list.bind(store);
    const slow = Promise.withResolvers();
    store.list = (...call) => slow.promise.then(() => list(...call));
    const pass = s.reconciler.invoke();
    await s.advance(5 * SECOND);
    s.group.setInstanceProtection([s.id], false);
    await s.advance(80 * SECOND);
    slow.resolve();
    await s.advance(MINUTE);
    await pass;
    expect([unprotected(s), s.runs]).toEqual([[s.id], []]);
  });

  test('gives its claims a lease when it is switched off', async () => {
    const s = await calledOff();
    s.reconciler.stop();
    new SimulatedReconciler(s, { centralProtection: false });
    await s.advance(18 * MINUTE);
    expect(s.runs).toHaveLength(1);
  });

  test("keeps whatever is busy, in doubt or kept by the user's rules", async () => {
    const options = { newInstancesProtected: true, reconciler: { policy: { keep: [labelled('cache')] } } };
    const s = await staged(['idle', 'idle', 'busy', 'silent', 'orphaned', 'unknown'], options);
    await s.edit(s.ids[1], () => ({ labels: { w: { values: { cache: '' }, silentAt: Number.MAX_SAFE_INTEGER } } }));
    s.group.setDesiredCapacity(0);
    await s.advance(5 * MINUTE);
    expect(s.group.instances.map(({ id }) => id)).toEqual(s.ids.slice(1));
    s.group.setDesiredCapacity(5);
    expect(s.recordOf(s.ids[2]).cordon.cause).toBe('PROTECTION');
    await s.advance(MINUTE);
    expect(s.recordOf(s.ids[2]).cordon).toBeUndefined();
  });

  test('finds the few that may be cordoned in a large, busy fleet in one pass', async () => {
    const reconciler = { centralProtection: true, policy: { keep: [labelled('warm')] } };
    const s = await staged(Array(900).fill('busy'), { newInstancesProtected: true, reconciler });
    const free = [100, 401, 702].map((index) => s.ids[index]);
    const labels = { worker: { values: { warm: '' }, silentAt: Number.MAX_SAFE_INTEGER } };
    for (const id of s.ids) if (!free.includes(id)) await s.edit(id, () => ({ labels }));
    s.group.setDesiredCapacity(897);
    await s.advance(MINUTE);
    expect(s.ids.filter((id) => s.recordOf(id).cordon)).toEqual(free);
  });

  test('sends 50 ids a call, and backs off when throttled', async () => {
    const s = await staged(Array(600).fill('idle'), {
      newInstancesProtected: true,
      apiLimit: { burst: 3, perSecond: 1 },
    });
    s.group.setDesiredCapacity(100);
    await s.advance(110 * SECOND);
    expect(s.group.inService).toHaveLength(100);
    expect(s.group.api.throttled).toBeGreaterThan(0);
    expect(s.callsOf('SetInstanceProtection') - s.group.api.throttled).toBe(10);
  });

  test('protects the others when one id of a batch is refused', async () => {
    const s = await staged(Array(50).fill('busy'), { reconciler: { centralProtection: true } });
    const { autoScaling } = s.reconciler.services;
    const { protect } = autoScaling;
    autoScaling.protect = (...call) => {
      s.group.terminate(s.ids[17], 'manual');
      autoScaling.protect = protect;
      return protect(...call);
    };
    await s.reconciler.invoke();
    expect(unprotected(s)).toEqual([]);
    expect(s.callsOf('SetInstanceProtection')).toBeLessThanOrEqual(13);
  });

  test.each([
    ['vanishes', async () => {}],
    ['is denied', async () => Promise.reject(new ServiceError('denied', 'no'))],
  ])('repairs a call that %s on the next pass', async (_, lose) => {
    const s = await staged(['idle', 'idle'], { newInstancesProtected: true });
    const { autoScaling } = s.reconciler.services;
    const { protect, liftProtection } = autoScaling;
    Object.assign(autoScaling, { protect: lose, liftProtection: lose });
    s.group.setDesiredCapacity(1);
    await s.advance(90 * SECOND);
    Object.assign(autoScaling, { protect, liftProtection });
    await s.advance(MINUTE);
    expect(s.group.inService.map(({ id }) => s.recordOf(id).claim)).toEqual([undefined]);
  });
});
