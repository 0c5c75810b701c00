import { describe, expect, test } from 'vitest';
import { sleep } from '../../lib/core/clock.ts';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { allOffered, decline, idsOf, rig, START, wantedBy } from '../support/model-group.ts';

const times = (entries) => entries.map(({ at }) => at);
const zonesOf = (event) => [...new Set(event.Instances.map((instance) => instance.AvailabilityZone))].sort();

describe('launching', () => {
  test('instances come into service after the launch delay, spread over zones and purchase options', async () => {
    const { group, pass, launched, countBy } = rig({ desiredCapacity: 9, onDemandPercentage: 50 });
    await pass(MINUTE - 1);
    expect(launched).toEqual([]);
    expect(group.instances.map(({ state, targetState }) => [state, targetState])).toEqual(
      Array(9).fill(['Pending', 'InService']),
    );
    await pass(1);
    expect(countBy('zone')).toEqual({ a: 3, b: 3, c: 3 });
    expect(countBy('market')).toEqual({ 'on-demand': 5, spot: 4 });
    expect(new Set(idsOf(launched)).size).toBe(9);
    for (const { id } of launched) expect(id).toMatch(/^i-[0-9a-f]{17}$/);
  });

  test('a launch that fails goes to another zone, and is tried again later when no zone has room', async () => {
    let full = ['a', 'b', 'c'];
    const { group, pass, countBy } = rig({ desiredCapacity: 2, launchFails: ({ zone }) => full.includes(zone) });
    expect(group.instances).toEqual([]);
    expect(group.activities.map(({ statusCode }) => statusCode)).toEqual(['Failed', 'Failed', 'Failed']);
    full = ['a'];
    await pass(2 * MINUTE);
    expect(countBy('zone')).toEqual({ b: 1, c: 1 });
  });

  test('a group at rest holds no timer', async () => {
    const { group, pass, timers } = rig({ desiredCapacity: 300, policy: allOffered });
    await pass(2 * MINUTE);
    group.setDesiredCapacity(200);
    await pass(MINUTE);
    expect(group.inService).toHaveLength(200);
    expect(timers.size).toBe(0);
  });

  test('a stopped group does nothing more, even with an answer on its way', async () => {
    const policy = (event, clock) => sleep(clock, 500).then(() => allOffered(event));
    const { group, pass, calls, terminated, timers } = rig({ fleet: { a: 1 }, policy });
    group.setDesiredCapacity(0);
    await pass(3100);
    group.stop();
    await pass(HOUR);
    expect([calls.length, terminated.length, timers.size]).toEqual([1, 0, 0]);
  });
});

describe('the request', () => {
  test('has the documented fields and no others', async () => {
    const { group, pass, calls, initial } = rig({ zones: ['a'], fleet: { a: 2 }, policy: decline });
    group.setDesiredCapacity(1);
    await pass(3 * SECOND);
    expect(calls).toStrictEqual([
      {
        at: 3 * SECOND,
        AutoScalingGroupARN: expect.stringMatching(
          /^arn:aws:autoscaling:eu-west-1:123456789012:autoScalingGroup:[\da-f-]{36}:autoScalingGroupName\/workers$/,
        ),
        AutoScalingGroupName: 'workers',
        CapacityToTerminate: [{ AvailabilityZone: 'a', Capacity: 1, InstanceMarketOption: 'on-demand' }],
        Instances: initial.map(({ id }) => ({
          AvailabilityZone: 'a',
          InstanceId: id,
          InstanceType: 't4g.micro',
          InstanceMarketOption: 'on-demand',
        })),
        Cause: 'SCALE_IN',
      },
    ]);
  });

  test.each([
    [{ a: 2, b: 2, c: 2 }, 1, ['a', 'b', 'c']],
    [{ a: 2, b: 3, c: 2 }, 1, ['b']],
    [{ a: 3, b: 2, c: 3 }, 1, ['a', 'c']],
    [{ a: 2, b: 3, c: 2 }, 4, ['a', 'b', 'c']],
  ])('of a fleet %o that is to lose %i offers the zones %o', async (fleet, wanted, zones) => {
    const { group, pass, calls } = rig({ fleet, policy: decline });
    group.setDesiredCapacity(group.desiredCapacity - wanted);
    await pass(3 * SECOND);
    expect(zonesOf(calls[0])).toEqual(zones);
    expect(wantedBy(calls[0])).toBe(wanted);
  });

  test('picks the purchase option before the zone, and has an entry for each pair', async () => {
    const { group, pass, calls } = rig({ zones: ['a', 'b'], onDemandPercentage: 50, policy: decline });
    const of = (count, zone, market) => Array(count).fill({ zone, market });
    group.attach([
      ...of(3, 'a', 'on-demand'),
      ...of(1, 'a', 'spot'),
      ...of(3, 'b', 'spot'),
      ...of(1, 'b', 'on-demand'),
    ]);
    group.setDesiredCapacity(7);
    await pass(3 * SECOND);
    expect(new Set(calls[0].Instances.map((instance) => instance.InstanceMarketOption))).toEqual(new Set(['spot']));
    group.setDesiredCapacity(0);
    await pass(11 * SECOND);
    expect(calls[1].CapacityToTerminate.map(Object.values)).toEqual([
      ['a', 3, 'on-demand'],
      ['a', 1, 'spot'],
      ['b', 1, 'on-demand'],
      ['b', 3, 'spot'],
    ]);
  });

  test.each([
    [30_000, undefined],
    [30_001, true],
  ])('of a fleet of %i lists 30,000, with HasMoreInstances %s', async (size, more) => {
    const { group, pass, calls } = rig({ zones: ['a'], desiredCapacity: size, policy: decline });
    await pass(MINUTE);
    group.setDesiredCapacity(size - 1);
    await pass(3 * SECOND);
    expect([calls[0].Instances.length, calls[0].HasMoreInstances]).toEqual([30_000, more]);
  });

  test('can be sampled for any cause without a change to the group', () => {
    const { group, timers } = rig({ fleet: { a: 2, b: 2, c: 2 } });
    const event = group.sampleEvent('INSTANCE_REFRESH', 2);
    expect([event.Cause, wantedBy(event), event.Instances.length]).toEqual(['INSTANCE_REFRESH', 2, 6]);
    expect([group.inService.length, timers.size]).toEqual([6, 0]);
  });
});

describe('timing', () => {
  const thrower = () => {
    throw new Error('broken');
  };

  test.each([
    ['an empty answer', decline],
    ['a thrown error', thrower],
    ['a rejection', async () => thrower()],
    ['a misspelt key', (event) => ({ InstanceIds: idsOf(event.Instances) })],
    ['null', () => null],
    ['an id from outside the group', () => ({ InstanceIDs: ['i-0123456789abcdef0'] })],
  ])('%s terminates nothing, and the same request follows every 11 s', async (_, policy) => {
    const { group, pass, calls, terminated } = rig({ fleet: { a: 1, b: 1, c: 1 }, policy });
    group.setDesiredCapacity(2);
    await pass(40 * SECOND);
    expect(times(calls)).toEqual([3000, 14_000, 25_000, 36_000]);
    expect({ ...calls[3], at: 0 }).toEqual({ ...calls[0], at: 0 });
    expect(terminated).toEqual([]);
  });

  test('a late answer is lost, and brings three overlapping attempts before the usual pause', async () => {
    let running = 0;
    let most = 0;
    async function policy(event, clock) {
      most = Math.max(most, ++running);
      await sleep(clock, 2500);
      running -= 1;
      return allOffered(event);
    }
    const { group, pass, calls, terminated } = rig({ fleet: { a: 1 }, policy });
    group.setDesiredCapacity(0);
    await pass(25 * SECOND);
    expect(times(calls)).toEqual([3000, 5000, 7000, 18_000, 20_000, 22_000]);
    expect([most, terminated.length]).toEqual([2, 0]);
  });

  test('an answer just in time is acted on a second later', async () => {
    const policy = (event, clock) => sleep(clock, 1999).then(() => allOffered(event));
    const { group, pass, calls, terminated } = rig({ fleet: { a: 1 }, policy });
    group.setDesiredCapacity(0);
    await pass(MINUTE);
    expect([times(calls), times(terminated)]).toEqual([[3000], [5999]]);
  });

  test('the time from answer to termination can be stretched', async () => {
    const timings = { actMs: (cause) => (cause === 'SCALE_IN' ? 5 * MINUTE : 0) };
    const { group, pass, terminated } = rig({ fleet: { a: 1 }, policy: allOffered, timings });
    group.setDesiredCapacity(0);
    await pass(HOUR);
    expect(times(terminated)).toEqual([3 * SECOND + 5 * MINUTE]);
  });

  test('raising the desired capacity again calls off the scale-in, even after the answer', async () => {
    const { group, pass, calls, terminated, launched } = rig({ fleet: { a: 1, b: 1 }, policy: allOffered });
    group.setDesiredCapacity(0);
    await pass(3500);
    group.setDesiredCapacity(2);
    await pass(HOUR);
    expect([calls.length, terminated.length, launched.length]).toEqual([1, 0, 0]);
  });

  test('metadata shows the termination before the machine is off', async () => {
    const { group, pass, initial, terminated } = rig({ fleet: { a: 1 }, timings: { shutdownMs: MINUTE } });
    group.setDesiredCapacity(0);
    await pass(MINUTE);
    expect([initial[0].state, initial[0].targetState, terminated.length]).toEqual(['Terminating', 'Terminated', 0]);
    await pass(3 * SECOND);
    expect([initial[0].state, terminated.length, group.instances.length]).toEqual(['Terminated', 1, 0]);
  });

  test('a termination ends the work on a machine at once, and takes 21 to 44 s', async () => {
    const { group, pass, initial, terminated } = rig({ fleet: { a: 50 } });
    for (const { id } of initial) group.terminate(id, 'manual', { decrement: true });
    expect(terminated).toHaveLength(50);
    await pass(21 * SECOND - 1);
    expect(initial.map(({ id, state }) => [state, group.ec2State(id)])).toEqual(
      Array(50).fill(['Terminating', 'shutting-down']),
    );
    await pass(10 * SECOND);
    expect(new Set(initial.map(({ state }) => state))).toEqual(new Set(['Terminating', 'Terminated']));
    await pass(13 * SECOND + 1);
    expect([group.instances, terminated.length]).toEqual([[], 50]);
  });

  test('declining shows in the history once', async () => {
    const { group, pass } = rig({ fleet: { a: 1 }, policy: decline });
    group.setDesiredCapacity(0);
    await pass(5 * MINUTE);
    expect(group.activities).toMatchObject([
      { statusCode: 'Cancelled', statusMessage: 'No terminable instances returned from the Lambda function' },
    ]);
  });
});

describe('the answer', () => {
  const aged = (group, ...minutes) =>
    group.attach(minutes.map((age) => ({ zone: 'a', launchedAt: START - age * MINUTE })));

  test('with too few ids is carried out, and the rest is asked for again', async () => {
    const policy = (event) => ({ InstanceIDs: Array(2).fill(event.Instances[0].InstanceId) });
    const { group, pass, calls, terminated } = rig({ fleet: { a: 1, b: 1, c: 1 }, policy });
    group.setDesiredCapacity(0);
    await pass(MINUTE);
    expect(calls.map(wantedBy)).toEqual([3, 2, 1]);
    expect(times(terminated)).toEqual([4000, 15_000, 26_000]);
  });

  test.each([
    ['OldestInstance', 1],
    ['NewestInstance', 0],
    ['Default', 2],
  ])('with too many ids is trimmed by %s, whatever their order', async (next, position) => {
    for (const order of ['slice', 'toReversed']) {
      const policy = (event) => ({ InstanceIDs: idsOf(event.Instances).slice(0, 3)[order]() });
      const { group, pass, terminated } = rig({ zones: ['a'], policy, builtInPolicies: [next] });
      const instances = aged(group, 10, 125, 50, 179, 1);
      group.setDesiredCapacity(4);
      await pass(MINUTE);
      expect(idsOf(terminated)).toEqual([instances[position].id]);
    }
  });

  test('may name a member that was not suggested', async () => {
    const made = rig({ fleet: { a: 2, b: 1, c: 1 }, policy: () => ({ InstanceIDs: [made.initial[2].id] }) });
    made.group.setDesiredCapacity(3);
    await made.pass(5 * SECOND);
    expect(zonesOf(made.calls[0])).toEqual(['a']);
    expect(made.terminated).toMatchObject([{ zone: 'b', reason: 'SCALE_IN' }]);
  });

  test.each([
    ['protected', (group, id) => group.setInstanceProtection([id], true), 'InService'],
    ['on standby', (group, id) => group.enterStandby(id, { decrement: true }), 'Standby'],
    ['detached', (group, id) => group.detach(id, { decrement: true }), 'Detached'],
  ])('is ignored for an instance that is %s, which is not offered either', async (_, change, targetState) => {
    const made = rig({ zones: ['a'], fleet: { a: 3 }, policy: () => ({ InstanceIDs: [made.initial[0].id] }) });
    change(made.group, made.initial[0].id);
    made.group.setDesiredCapacity(1);
    await made.pass(30 * SECOND);
    expect(made.calls.map((call) => idsOf(call.Instances))).toEqual(Array(3).fill(idsOf(made.initial.slice(1))));
    expect([made.terminated, made.initial[0].targetState]).toEqual([[], targetState]);
  });
});

describe('the default policy', () => {
  test('evens out the zones, then takes the instance closest to its next hour', async () => {
    const { group, pass, terminated } = rig({ zones: ['a', 'b'] });
    const at = (zone, minutes) => ({ zone, launchedAt: START - minutes * MINUTE });
    const instances = group.attach([at('a', 70), at('a', 40), at('a', 5), at('b', 55), at('b', 20)]);
    group.setDesiredCapacity(3);
    await pass(3 * SECOND);
    expect(idsOf(terminated)).toEqual([instances[1].id, instances[3].id]);
  });

  test('leaves a tie to chance, which a seed replays', async () => {
    async function victim(seed) {
      const { group, pass, terminated, initial } = rig({ zones: ['a'], fleet: { a: 8 }, seed });
      group.setDesiredCapacity(7);
      await pass(3 * SECOND);
      return idsOf(initial).indexOf(terminated[0].id);
    }
    const victims = await Promise.all([1, 1, 2, 3, 4, 5].map(victim));
    expect(victims[0]).toBe(victims[1]);
    expect(new Set(victims).size).toBeGreaterThan(1);
  });
});

describe('protection', () => {
  test('of every instance leaves the desired capacity lowered until it is lifted', async () => {
    const { group, pass, calls, initial } = rig({
      fleet: { a: 1, b: 1 },
      policy: allOffered,
      newInstancesProtected: true,
    });
    group.setDesiredCapacity(0);
    await pass(HOUR);
    expect([calls.length, group.inService.length, group.desiredCapacity]).toEqual([0, 2, 0]);
    expect(group.activities).toMatchObject([{ description: expect.stringContaining('are protected from scale in') }]);
    group.setInstanceProtection([initial[1].id], false);
    await pass(MINUTE);
    expect(idsOf(group.inService)).toEqual([initial[0].id]);
  });

  test('holds also where protected instances are listed', async () => {
    const made = rig({ fleet: { a: 1 }, policy: allOffered, newInstancesProtected: true, listsProtected: true });
    made.group.setDesiredCapacity(0);
    await made.pass(MINUTE);
    expect(idsOf(made.calls.at(-1).Instances)).toEqual(idsOf(made.initial));
    expect(made.terminated).toEqual([]);
  });

  test('is refused for a pending or foreign instance, and for more than 50', () => {
    const { group, initial } = rig({ fleet: { a: 51 } });
    group.setDesiredCapacity(52);
    const protect = (ids) => () => group.setInstanceProtection(ids, true);
    expect(protect([initial[0].id, group.instances[51].id])).toThrow(
      'is not in InService or EnteringStandby or Standby.',
    );
    expect(protect(['i-1'])).toThrow('The instance i-1 is not part of Auto Scaling group workers.');
    expect(protect(idsOf(initial))).toThrow('at most 50');
    expect(initial[0].protectedFromScaleIn).toBe(false);
  });

  test.each(['unhealthy', 'spot-reclaim', 'manual'])('and the policy are bypassed by %s', async (reason) => {
    const made = rig({ fleet: { a: 1 }, policy: decline, newInstancesProtected: true });
    made.group.terminate(made.initial[0].id, reason);
    await made.pass(HOUR);
    expect(made.terminated).toMatchObject([{ at: 0, reason }]);
    expect([made.calls.length, made.launched.length]).toEqual([0, 1]);
  });
});

test('an instance on standby is replaced, and raises the desired capacity when it returns', async () => {
  const { group, pass, initial, terminated } = rig({ zones: ['a'], fleet: { a: 1 } });
  group.enterStandby(initial[0].id);
  await pass(MINUTE);
  group.exitStandby(initial[0].id);
  await pass(HOUR);
  expect([group.desiredCapacity, group.inService.length, terminated.length]).toEqual([2, 2, 0]);
});

describe('weights', () => {
  const instanceTypes = [{ instanceType: 'm7g.xlarge', weight: 4 }];

  test.each([
    ['units', 8],
    ['instances', 2],
  ])('Capacity in %s, and the group never falls below the desired capacity', async (capacityCounts, wanted) => {
    const { group, pass, calls } = rig({ desiredCapacity: 22, instanceTypes, capacityCounts, policy: allOffered });
    await pass(HOUR);
    expect([group.inServiceCapacity, calls.length]).toEqual([24, 0]);
    group.setDesiredCapacity(13);
    await pass(HOUR);
    expect([calls.map(wantedBy), group.inServiceCapacity]).toEqual([[wanted], 16]);
  });
});

test('standby keeps to the size limits, and has no health checks until the instance returns', async () => {
  const { group, pass } = rig({ zones: ['a'], minSize: 1, maxSize: 2 });
  await pass(2 * MINUTE);
  const [{ id }] = group.instances;
  expect(() => group.enterStandby([id], { decrement: true })).toThrow(/below the group's minimum/);
  group.setDesiredCapacity(2);
  group.enterStandby([id], { decrement: true });
  group.switchOff(id, 'terminated');
  await pass(10 * MINUTE);
  expect([group.desiredCapacity, group.instances[0].state]).toEqual([1, 'Standby']);
  group.setDesiredCapacity(2);
  expect(() => group.exitStandby([id])).toThrow(/above the group's maximum/);
  group.setDesiredCapacity(1);
  group.exitStandby([id]);
  expect([group.desiredCapacity, group.instances[0].state]).toEqual([2, 'Terminating']);
});
