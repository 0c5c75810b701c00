import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { allOffered, decline, idsOf, rig, START, wantedBy } from '../support/model-group.ts';

const DAY = 24 * HOUR;
const causesOf = (calls) => calls.map(({ Cause }) => Cause);

/** The least capacity in service, and the most that is running or launching, over a time. */
async function extremes({ group, pass }, durationMs) {
  const seen = { least: Number.POSITIVE_INFINITY, most: 0 };
  for (let elapsed = 0; elapsed < durationMs; elapsed += 2 * SECOND) {
    seen.least = Math.min(seen.least, group.inService.length);
    seen.most = Math.max(seen.most, group.instances.filter(({ state }) => state !== 'Terminating').length);
    await pass(2 * SECOND);
  }
  return seen;
}

describe('instance refresh', () => {
  test.each([
    [20, {}, { least: 18, most: 20 }],
    [20, { minHealthyPercentage: 50 }, { least: 10, most: 20 }],
    [20, { minHealthyPercentage: 100, maxHealthyPercentage: 110 }, { least: 20, most: 22 }],
    [20, { minHealthyPercentage: 90, maxHealthyPercentage: 120 }, { least: 18, most: 24 }],
    [3, {}, { least: 2, most: 3 }],
    [3, { maxHealthyPercentage: 100 }, { least: 3, most: 4 }],
  ])('of %i instances with %o stays within %o', async (desiredCapacity, preferences, range) => {
    const made = rig({ desiredCapacity, policy: allOffered });
    await made.pass(MINUTE);
    const old = idsOf(made.group.inService);
    const refresh = made.group.startInstanceRefresh(preferences);
    expect(await extremes(made, 25 * MINUTE)).toEqual(range);
    expect(refresh.status).toBe('Successful');
    expect(
      made.terminated
        .filter(({ reason }) => reason === 'INSTANCE_REFRESH')
        .map(({ id }) => id)
        .sort(),
    ).toEqual(old.sort());
    expect(made.group.inService.map(({ version }) => version)).toEqual(Array(desiredCapacity).fill(2));
  });

  const hooked = (options, hook) => {
    const terminationHook = { name: 'drain', heartbeatTimeoutMs: 2 * HOUR, ...hook };
    return rig({ zones: ['a'], fleet: { a: 2 }, policy: allOffered, terminationHook, ...options });
  };
  const waiter = (group) => group.instances.find(({ state }) => state === 'Terminating:Wait');

  test.each([
    ['terminates first', {}],
    ['launches first', { maxHealthyPercentage: 100 }],
  ])('that %s waits for each termination to end, before the next batch and before its own end', async (_, range) => {
    const { group, pass, launched, calls } = hooked();
    const refresh = group.startInstanceRefresh(range);
    for (const done of [1, 2]) {
      await pass(30 * MINUTE);
      group.completeLifecycleAction('drain', waiter(group).id);
      await pass(20 * SECOND);
      expect([launched.length, calls.length, group.instances.length]).toEqual([done, done, 3]);
      expect(refresh.status).toBe('InProgress');
    }
    await pass(24 * SECOND);
    expect(refresh.status).toBe('Successful');
  });

  test.each([
    [true, 'Failed'],
    [false, 'Successful'],
  ])(
    'with refreshCountsWaiting %s, and hooks that wait for two hours, has %s',
    async (refreshCountsWaiting, status) => {
      const { group, pass } = hooked({ refreshCountsWaiting });
      const refresh = group.startInstanceRefresh();
      await pass(5 * HOUR);
      expect(refresh.status).toBe(status);
    },
  );

  test('does not wait for a retained instance', async () => {
    const { group, pass } = hooked({}, { heartbeatTimeoutMs: 10 * MINUTE, retainOnAbandon: true });
    const refresh = group.startInstanceRefresh();
    await pass(21 * MINUTE);
    expect([refresh.status, group.instances.length]).toEqual(['Successful', 4]);
  });

  test('offers only old instances, and waits for each new one to warm up', async () => {
    const { group, pass, calls, initial } = rig({ zones: ['a'], fleet: { a: 2 }, policy: allOffered });
    const refresh = group.startInstanceRefresh({ warmupMs: 5 * MINUTE });
    await pass(HOUR);
    expect(calls.map(({ at, Instances }) => [at, Instances.length])).toEqual([
      [3 * SECOND, 2],
      [6 * MINUTE + 7 * SECOND, 1],
    ]);
    expect(idsOf(initial)).toContain(calls[1].Instances[0].InstanceId);
    expect(refresh.endedAt - START).toBe(12 * MINUTE + 8 * SECOND);
  });

  test('fails an hour after its last termination, and the surplus then goes by scale-in', async () => {
    let answerAt = 50 * MINUTE;
    function policy(event, clock) {
      if (clock.monotonic() < answerAt) return decline();
      answerAt = DAY;
      return allOffered(event);
    }
    const { group, pass, calls, terminated } = rig({ fleet: { a: 1, b: 1, c: 1 }, policy });
    const refresh = group.startInstanceRefresh({ minHealthyPercentage: 100, maxHealthyPercentage: 110 });
    await pass(2 * HOUR);
    expect(terminated).toHaveLength(1);
    expect(refresh).toMatchObject({ status: 'Failed', endedAt: START + terminated[0].at + HOUR });
    expect([...new Set(causesOf(calls))]).toEqual(['INSTANCE_REFRESH', 'SCALE_IN']);
  });

  test('fails at its overall limit, however steady its progress', async () => {
    const { group, pass } = rig({ fleet: { a: 3, b: 3, c: 3 }, timings: { longestRefreshMs: 2 * HOUR } });
    const refresh = group.startInstanceRefresh({ warmupMs: 30 * MINUTE });
    await pass(DAY);
    expect(refresh).toMatchObject({ status: 'Failed', endedAt: START + 2 * HOUR });
  });

  test.each([
    [{ scaleInProtectedInstances: undefined }, 'Failed', 'InService'],
    [{ scaleInProtectedInstances: 'Ignore' }, 'Successful', 'InService'],
    [{ scaleInProtectedInstances: 'Refresh' }, 'Successful', 'Terminated'],
    [{ standbyInstances: undefined }, 'Failed', 'Standby'],
    [{ standbyInstances: 'Ignore' }, 'Successful', 'Standby'],
    [{ standbyInstances: 'Terminate' }, 'Successful', 'Terminated'],
  ])('with %o ends as %s, with that instance %s', async (preferences, status, state) => {
    const { group, pass, initial } = rig({ fleet: { a: 1, b: 1, c: 1 }, policy: allOffered });
    if ('standbyInstances' in preferences) group.enterStandby(initial[0].id, { decrement: true });
    else group.setInstanceProtection([initial[0].id], true);
    const refresh = group.startInstanceRefresh(preferences);
    await pass(2 * HOUR);
    expect([refresh.status, ...initial.map((instance) => instance.state)]).toEqual([
      status,
      state,
      'Terminated',
      'Terminated',
    ]);
  });

  test('runs one at a time, and can be cancelled', async () => {
    const { group, pass, calls } = rig({ fleet: { a: 1 }, policy: decline });
    const refresh = group.startInstanceRefresh();
    expect(() => group.startInstanceRefresh()).toThrow('in progress');
    await pass(5 * SECOND);
    group.cancelInstanceRefresh();
    await pass(2 * HOUR);
    expect([refresh.status, calls.length]).toEqual(['Cancelled', 1]);
  });
});

describe('maximum instance lifetime', () => {
  test('asks for the expired instance alone, and never gives up', async () => {
    let policy = decline;
    const made = rig({ fleet: { a: 1, b: 1 }, maxInstanceLifetimeMs: 40 * DAY, policy: (event) => policy(event) });
    const [old] = made.group.attach([{ zone: 'c', launchedAt: START - DAY }]);
    await made.pass(39 * DAY + 2 * HOUR);
    expect(made.calls[0]).toMatchObject({ at: 39 * DAY + 3 * SECOND, Cause: 'MAX_INSTANCE_LIFETIME' });
    expect(idsOf(made.calls.at(-1).Instances)).toEqual([old.id]);
    policy = allOffered;
    await made.pass(2 * MINUTE);
    expect(made.terminated).toMatchObject([{ id: old.id, reason: 'MAX_INSTANCE_LIFETIME' }]);
    expect(made.countBy('zone')).toEqual({ a: 1, b: 1, c: 1 });
  });

  test('spares a protected instance, and follows the maintenance policy', async () => {
    const maintenancePolicy = { minHealthyPercentage: 100, maxHealthyPercentage: 150 };
    const made = rig({ fleet: { a: 2, b: 2, c: 2 }, maintenancePolicy });
    made.group.setInstanceProtection([made.initial[0].id], true);
    await made.pass(2 * DAY);
    made.group.setMaxInstanceLifetime(DAY);
    expect(await extremes(made, 5 * MINUTE)).toEqual({ least: 6, most: 9 });
    expect(made.initial.map(({ state }) => state)).toEqual(['InService', ...Array(5).fill('Terminated')]);
  });

  test('renews 300 instances day after day', async () => {
    const { group, pass, terminated } = rig({ desiredCapacity: 300, maxInstanceLifetimeMs: DAY, policy: allOffered });
    await pass(7 * DAY + HOUR);
    expect([terminated.length, group.inService.length]).toEqual([2100, 300]);
  });
});

describe('rebalancing', () => {
  test('probes, launches, and only then scales in', async () => {
    const { pass, calls, launched, terminated } = rig({ fleet: { a: 3, b: 1, c: 2 }, policy: allOffered });
    await pass(HOUR);
    expect(calls.map((call) => [call.at, call.Cause, wantedBy(call), call.Instances.length])).toEqual([
      [3 * SECOND, 'REBALANCE', 1, 3],
      [67 * SECOND, 'SCALE_IN', 1, 3],
    ]);
    expect(launched).toMatchObject([{ at: 64 * SECOND, zone: 'b' }]);
    expect(terminated).toMatchObject([{ at: 68 * SECOND, zone: 'a', reason: 'SCALE_IN' }]);
  });

  test('launches nothing while the probe is declined', async () => {
    const { group, pass, calls } = rig({ fleet: { a: 2 }, policy: decline });
    await pass(30 * SECOND);
    expect([causesOf(calls), group.instances.length]).toEqual([Array(3).fill('REBALANCE'), 2]);
  });

  test('leaves a difference of one alone', () => {
    expect(rig({ fleet: { a: 2, b: 1, c: 1 }, policy: allOffered }).timers.size).toBe(0);
  });

  test('keeps within 10% of the desired capacity', async () => {
    const made = rig({ fleet: { a: 30 }, policy: allOffered });
    expect(await extremes(made, 15 * MINUTE)).toEqual({ least: 30, most: 33 });
    expect(made.countBy('zone')).toEqual({ a: 10, b: 10, c: 10 });
  });

  test('terminates nothing when the replacement never launches, and probes again after a pause', async () => {
    const made = rig({ fleet: { a: 2, b: 2 }, policy: allOffered, launchFails: ({ zone }) => zone === 'c' });
    await made.pass(3 * MINUTE);
    expect(causesOf(made.calls)).toEqual(Array(3).fill('REBALANCE'));
    expect([made.launched, made.terminated]).toEqual([[], []]);
  });

  test('follows a detach', async () => {
    const { group, pass, initial, countBy } = rig({ fleet: { a: 2, b: 2, c: 2 }, policy: allOffered });
    for (const { id } of initial.slice(0, 2)) group.detach(id, { decrement: true });
    await pass(HOUR);
    expect(Object.values(countBy('zone')).sort()).toEqual([1, 1, 2]);
    expect(initial[0].state).toBe('Detached');
  });

  test('empties a zone that has left the list, and fills a new one', async () => {
    const { group, pass, countBy } = rig({ fleet: { a: 2, b: 2, c: 2 }, policy: allOffered });
    group.setZones(['a', 'b', 'd']);
    await pass(HOUR);
    expect(countBy('zone')).toEqual({ a: 2, b: 2, d: 2 });
  });

  test("replaces a failed zone's instances elsewhere, and moves back when it recovers", async () => {
    const { group, pass, calls, terminated, countBy } = rig({ fleet: { a: 2, b: 2, c: 2 }, policy: allOffered });
    group.failZone('c');
    await pass(HOUR);
    expect(terminated.map(({ reason }) => reason)).toEqual(['unhealthy', 'unhealthy']);
    expect([countBy('zone'), calls]).toEqual([{ a: 3, b: 3 }, []]);
    group.recoverZone('c');
    await pass(HOUR);
    expect(countBy('zone')).toEqual({ a: 2, b: 2, c: 2 });
  });
});

test('after any history, a group with a willing policy comes to rest at its desired capacity', async () => {
  const zone = fc.constantFrom('a', 'b', 'c');
  const withOne = (change) =>
    fc.nat().map((n) => (group) => {
      const instance = group.inService[n % group.inService.length];
      if (instance) change(group, instance.id);
    });
  const step = fc.oneof(
    fc.nat(24).map((capacity) => (group) => group.setDesiredCapacity(capacity)),
    fc.subarray(['a', 'b', 'c'], { minLength: 1 }).map((zones) => (group) => group.setZones(zones)),
    zone.map((name) => (group) => group.failZone(name)),
    withOne((group, id) => group.detach(id, { decrement: true })),
    withOne((group, id) => group.enterStandby(id)),
    withOne((group, id) => group.terminate(id, 'spot-reclaim')),
  );
  const history = fc.array(fc.tuple(step, fc.nat(2 * MINUTE)), { maxLength: 8 });
  const shape = fc.record({
    onDemandPercentage: fc.constantFrom(0, 30, 100),
    policy: fc.constantFrom(undefined, allOffered),
    weights: fc.constantFrom([1], [3], [1, 2, 4]),
    refreshes: fc.boolean(),
  });
  const settles = fc.asyncProperty(shape, history, async ({ weights, refreshes, ...options }, steps) => {
    const instanceTypes = weights.map((weight) => ({ instanceType: `w${weight}`, weight }));
    const { group, pass, timers, countBy } = rig({ ...options, instanceTypes, desiredCapacity: 9 });
    await pass(MINUTE);
    if (refreshes) group.startInstanceRefresh({ minHealthyPercentage: 100, maxHealthyPercentage: 120 });
    for (const [change, waitMs] of steps) {
      change(group);
      await pass(waitMs);
    }
    group.setZones(['a', 'b', 'c']);
    for (const name of ['a', 'b', 'c']) group.recoverZone(name);
    await pass(3 * HOUR);

    expect(timers.size).toBe(0);
    const surplus = group.inServiceCapacity - group.desiredCapacity;
    expect(surplus).toBeGreaterThanOrEqual(0);
    expect(group.inService.filter(({ weight }) => weight <= surplus)).toEqual([]);
    const counts = Object.values({ a: 0, b: 0, c: 0, ...countBy('zone') });
    if (weights.length === 1) expect(Math.max(...counts) - Math.min(...counts)).toBeLessThanOrEqual(1);
  });
  await fc.assert(settles);
});
