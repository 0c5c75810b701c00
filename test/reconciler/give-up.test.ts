import { describe, expect, test } from 'vitest';
import { ServiceError } from '../../lib/core/errors.ts';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { fleet, RETAINING, staged } from '../support/reconciled-fleet.ts';

const idle = (count) => Array(count).fill('idle');
const left = (s) => s.ids.filter((id) => s.stateOf(id) !== 'InService');
const givenUp = (s) => s.events().filter((event) => event === 'given-up').length;

/** A group with the policy. Unless a test says otherwise, no successor comes into service. */
const guarded = (states, options) =>
  staged(states, { policy: () => ({ InstanceIDs: [] }), timings: { launchMs: 240 * HOUR }, ...options });

/** Changes what Auto Scaling says of the group from now on. */
function describeAs(s, change) {
  const { autoScaling } = s.reconciler.services;
  const { describe } = autoScaling;
  autoScaling.describe = async (...args) => {
    const group = await describe(...args);
    return { ...group, ...change(group) };
  };
}

test.each([
  [1, 2, 1],
  [2, 4, 2],
])('with %i dead workers of %i, and a scale-in to %i, the jobs run', async (dead, size, desired) => {
  const s = fleet({ policyAttached: true, group: { terminationHook: RETAINING, zones: ['us-east-1a'] } });
  const ids = await s.add(...Array(size).fill({}));
  for (const id of ids.slice(0, dead)) s.machines.get(id).switchOff();
  await s.advance(2 * MINUTE);
  await s.shrinkTo(desired, 5 * MINUTE);
  expect(s.group.inService.map(({ id }) => id)).toEqual(ids.slice(0, dead));
  for (const _ of Array(desired)) s.queue.send({ body: String(HOUR) });
  await s.until(() => s.runs.length === desired, 45 * MINUTE);
  await s.advance(HOUR);
  expect(s.runs.map(({ end }) => end.how)).toEqual(Array(desired).fill('finished'));
});

describe('an instance whose clock is a day ahead', () => {
  async function ahead(states) {
    const s = await guarded(states);
    const beat = (id) => {
      const heartbeatAt = s.time.clock.now() + 24 * HOUR;
      const silentAt = heartbeatAt + MINUTE;
      const renewed = (holds) => Object.entries(holds).map(([key, hold]) => [key, { ...hold, silentAt }]);
      return s.edit(id, ({ holds }) => ({ heartbeatAt, silentAt, holds: Object.fromEntries(renewed(holds)) }));
    };
    for (const id of s.ids) await beat(id);
    return Object.assign(s, { beat });
  }

  test('is reported once its worker has died, and replaced unless it has a hold', async () => {
    const s = await ahead(['idle', 'busy']);
    await s.advance(15 * MINUTE);
    expect(s.reconciler.metrics).toMatchObject({ FleetSilent: 1, FleetOrphanedHolds: 1 });
    await s.advance(HOUR);
    expect(left(s)).toEqual([s.ids[0]]);
  });

  test('stays while its worker lives', async () => {
    const s = await ahead(['idle']);
    for (let minutes = 0; minutes < 90; minutes++) await s.advance(MINUTE).then(() => s.beat(s.ids[0]));
    expect(left(s)).toEqual([]);
  });
});

describe('a silent instance', () => {
  test('goes under a claim 30 minutes after it was noticed, and one with a hold never does', async () => {
    const s = await guarded(['silent', 'orphaned', 'idle']);
    await s.edit(s.ids[0], () => ({ heartbeatAt: 0, silentAt: 0 }));
    await s.advance(30 * MINUTE);
    expect(left(s)).toEqual([]);
    await s.advance(MINUTE);
    expect([left(s), s.recordOf(s.ids[0]).claim.cause]).toEqual([[s.ids[0]], 'GIVEN_UP']);
    await s.advance(3 * HOUR);
    expect(left(s)).toEqual([s.ids[0]]);
  });

  test('goes under central protection too', async () => {
    const s = await guarded(['silent', 'idle'], { policy: undefined, newInstancesProtected: true });
    await s.advance(32 * MINUTE);
    expect(left(s)).toEqual([s.ids[0]]);
  });

  test('does not keep the hook waiting for the onTerminate of its dead worker', async () => {
    const s = await guarded(['silent'], { terminationHook: RETAINING });
    await s.edit(s.ids[0], ({ silentAt }) => ({ farewells: { w: { silentAt } } }));
    await s.advance(34 * MINUTE);
    expect(s.stateOf(s.ids[0])).toBe('gone');
  });

  test.each([
    ['giving up is off', { giveUpAfter: 'never' }],
    ['the reconciler is a shadow', { shadow: true }],
    ['the policy is off the group', {}, (s) => s.group.setPolicyAttached(false)],
    ["the group asks another's function", { aliasArn: 'arn:aws:lambda:us-east-1:000000000000:function:x:idlefence' }],
    ['it is drained', {}, (s) => s.edit(s.ids[0], () => ({ drain: { since: 0 } }))],
    ['it is protected', {}, (s) => s.group.setInstanceProtection([s.ids[0]], true)],
    ['terminations are suspended', {}, (s) => describeAs(s, () => ({ suspendedProcesses: ['Terminate'] }))],
    ['launches are suspended', {}, (s) => describeAs(s, () => ({ suspendedProcesses: ['Launch'] }))],
  ])('stays while %s', async (_, reconciler, change) => {
    const s = await guarded(['silent', 'idle'], { reconciler });
    await s.advance(5 * MINUTE);
    await change?.(s);
    await s.advance(2 * HOUR);
    expect(left(s)).toEqual([]);
  });

  test.each([
    ['speaks', (s) => ({ heartbeatAt: s.time.clock.now() })],
    ['is drained', () => ({ drain: { since: 0 } })],
  ])('stays if it %s at the last moment', async (_, change) => {
    const s = await guarded(['silent', ...idle(3)]);
    await s.advance(30 * MINUTE);
    s.beforeWrite(s.ids[0], () => s.edit(s.ids[0], () => change(s)));
    await s.advance(5 * MINUTE);
    expect(left(s)).toEqual([]);
  });

  test('that cannot be terminated holds up no other', async () => {
    const s = await guarded(['silent', 'silent']);
    const { autoScaling } = s.reconciler.services;
    const { terminate } = autoScaling;
    autoScaling.terminate = (claim) =>
      claim.instanceId === s.ids[0] ? Promise.reject(new ServiceError('invalid', 'No.')) : terminate(claim);
    await s.advance(42 * MINUTE);
    expect(left(s)).toEqual([s.ids[1]]);
  });
});

describe('many that fall silent together', () => {
  test.each([
    [4, [1, 2, 3]],
    [200, [10, 19, 28]],
  ])('go a twentieth of %i, or one, in each ten minutes', async (size, expected) => {
    const s = await guarded(Array(size).fill('silent'));
    await s.advance(30 * MINUTE);
    const counts = [];
    for (const _ of expected) {
      await s.advance(10 * MINUTE);
      counts.push(left(s).length);
    }
    expect(counts).toEqual(expected);
  });

  test('for want of a route to the table lose no job, and the rest work again afterwards', async () => {
    const group = { terminationHook: RETAINING, zones: ['us-east-1a'], timings: { launchMs: 20 * MINUTE } };
    const s = fleet({ policyAttached: true, group });
    await s.add({ jobs: [3 * HOUR] }, { jobs: [3 * HOUR] }, {}, {}, {}, {});
    const { store } = s;
    const [get, swap, list, remove] = ['get', 'swap', 'list', 'remove'].map((name) => store[name].bind(store));
    s.reconciler.services.store = { get, swap, list, remove };
    store.swap = () => Promise.reject(new ServiceError('unavailable', 'No route.'));
    await s.advance(45 * MINUTE);
    store.swap = swap;
    await s.advance(140 * MINUTE);
    expect([givenUp(s), s.reconciler.metrics.FleetIdle]).toEqual([2, 6]);
    expect(s.runs.map(({ end }) => end.how)).toEqual(['finished', 'finished']);
  });
});

describe('an instance with no record', () => {
  const reconciler = { workerInstalled: true };

  test('stays, and is given no record, unless the worker was installed', async () => {
    const s = await guarded(['unknown']);
    await s.advance(3 * HOUR);
    expect([left(s), s.recordOf(s.ids[0])]).toEqual([[], undefined]);
  });

  test.each([
    [0, 40],
    [HOUR, 90],
  ])('in a group that allows %i ms to boot goes after %i minutes', async (bootMs, minutes) => {
    const s = await guarded(['unknown'], { reconciler });
    describeAs(s, () => ({ bootMs }));
    await s.advance(minutes * MINUTE);
    expect(left(s)).toEqual([]);
    await s.advance(MINUTE);
    expect(left(s)).toEqual(s.ids);
  });

  test('stays if it is from before the worker, even where the group got its new template late', async () => {
    const s = await guarded(['unknown'], { reconciler });
    await s.advance(10 * MINUTE);
    describeAs(s, () => ({ sources: ['lt-simulated:2'] }));
    await s.advance(3 * HOUR);
    expect(left(s)).toEqual([]);
  });

  test('goes if it is from a bad release that a later one has followed', async () => {
    const s = await guarded([], { reconciler });
    await s.advance(HOUR);
    s.ids = s.group.attach([{ zone: 'us-east-1a' }]).map(({ id }) => id);
    describeAs(s, () => ({ sources: ['lt-simulated:2'] }));
    await s.advance(42 * MINUTE);
    expect(left(s)).toEqual(s.ids);
  });

  test('stays if its record is only unreadable', async () => {
    const s = await guarded(['idle'], { reconciler });
    await s.edit(s.ids[0], () => ({ version: 2 }));
    await s.advance(2 * HOUR);
    expect(left(s)).toEqual([]);
  });

  test('leaves its successor more time, so that a slow installation gets through', async () => {
    const s = await guarded(['unknown'], { reconciler, timings: {} });
    const lives = [];
    while (lives.length < 3) {
      const [{ id, launchedAt }] = s.group.inService;
      while (s.stateOf(id) === 'InService' || s.group.inService.length === 0) await s.advance(MINUTE);
      lives.push(Math.floor((s.time.clock.now() - launchedAt) / (10 * MINUTE)) * 10);
    }
    expect(lives).toEqual([40, 70, 190]);
  });
});
