import { describe, expect, test } from 'vitest';
import { ServiceError } from '../../lib/core/errors.ts';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { parseTrigger } from '../../lib/reconciler/events.ts';
import { fleet, HOOK, staged } from '../support/reconciled-fleet.ts';
import { holdOf } from '../support/records.ts';

const WAITING = 'Terminating:Wait';
const hooked = (options, group) => fleet({ group: { terminationHook: HOOK, ...group }, ...options });

async function leaving(state, options) {
  const s = await staged([state], { terminationHook: HOOK, ...options });
  s.group.terminate(s.ids[0], 'manual', { decrement: true });
  return Object.assign(s, { id: s.ids[0] });
}

describe('a wait that does not end', () => {
  test.each([
    ['an hour past the longest job', 30 * MINUTE, undefined, 13 * HOUR],
    ['three quarters of the way to a cap that comes sooner', 6 * MINUTE, '10h', 7.5 * HOUR],
  ])('is overdue %s', async (_, heartbeatTimeoutMs, longestJob, dueMs) => {
    const terminationHook = { ...HOOK, heartbeatTimeoutMs };
    const s = await leaving('busy', { terminationHook, reconciler: { longestJob } });
    await s.advance(dueMs - MINUTE);
    expect(s.reconciler.metrics.FleetOverdue).toBe(0);
    expect(s.events()).not.toContain('hook-overdue');
    await s.advance(2 * MINUTE);
    expect(s.reconciler.metrics.FleetOverdue).toBe(1);
    expect(s.reconciler.logs.find(({ event }) => event === 'hook-overdue').instances).toEqual([s.id]);
    expect(s.stateOf(s.id)).toBe(WAITING);

    // The alarm takes the minimum, so a call that sees only some instances must publish no count.
    const [other] = s.group.attach([{ zone: 'us-east-1a' }]);
    s.group.terminate(other.id, 'manual', { decrement: true });
    await s.advance(30 * SECOND);
    expect([s.stateOf(other.id), s.reconciler.metrics.FleetOverdue]).toEqual([expect.not.stringMatching(WAITING), 1]);

    await s.edit(s.id, () => ({ holds: {} }));
    await s.advance(2 * MINUTE);
    expect(s.reconciler.metrics.FleetOverdue).toBe(0);
  });
});

describe('the termination hook', () => {
  test.each(['unhealthy', 'manual'])('sees a job of many timeouts through a termination that is %s', async (reason) => {
    const s = hooked();
    const [id] = await s.add({ jobs: [HOUR] });
    s.group.terminate(id, reason);
    await s.advance(59 * MINUTE);
    expect(s.stateOf(id)).toBe(WAITING);
    expect(s.recordOf(id).cordon.cause).toBe('TERMINATION_HOOK');
    await s.advance(2 * MINUTE + SECOND);
    expect(s.gone()).toEqual([id]);
    expect(s.runs.map(({ end }) => end.how)).toEqual(['finished']);
    expect(s.callsOf('RecordLifecycleActionHeartbeat')).toBeLessThanOrEqual(31);
  });

  test.each([0, 1, 3])('loses no job of a busy fleet when each notice arrives %i times', async (times) => {
    const s = hooked({ slots: 2, reconciler: { deliveries: () => times } });
    await s.saturate(6, 8 * MINUTE);
    s.group.setDesiredCapacity(2);
    await s.until(() => s.gone().length === 4, 10 * MINUTE);
    expect(s.killed).toEqual([]);
    expect(s.callsOf('CompleteLifecycleAction')).toBe(4);
    expect(s.events()).not.toContain('step-failed');
  });

  test('is the backstop for an answer that Auto Scaling acts on after the lease', async () => {
    const s = hooked({ policyAttached: true }, { timings: { actMs: 5 * MINUTE } });
    await s.add({});
    s.group.setDesiredCapacity(0);
    await s.advance(4 * MINUTE);
    s.queue.send({ body: String(20 * MINUTE) });
    await s.until(() => s.gone().length === 1, 25 * MINUTE);
    expect(s.runs.map(({ end }) => end.how)).toEqual(['finished']);
  });

  test.each(['idle', 'claimed', 'silent', 'unknown'])(
    'lets an instance that is %s go at once, under its own claim',
    async (state) => {
      const s = await leaving(state);
      await s.advance(6 * SECOND);
      expect(s.stateOf(s.id)).toBe('gone');
      expect(s.recordOf(s.id).claim.cause).toBe('TERMINATION_HOOK');
    },
  );

  test.each(['idle', 'unknown'])('waits for a job that starts just before an %s instance is claimed', async (state) => {
    const s = await leaving(state);
    const swap = s.store.swap.bind(s.store);
    s.store.swap = async (next, expected) => {
      s.store.swap = swap;
      await swap({ ...next, claim: undefined, holds: { late: holdOf() }, revision: 'first' }, expected);
      return swap(next, expected);
    };
    await s.advance(20 * MINUTE);
    expect(s.stateOf(s.id)).toBe(WAITING);
  });

  test('waits for an announced onTerminate, also on a claimed instance', async () => {
    const s = await leaving('claimed');
    await s.edit(s.id, () => ({ farewells: { w: { silentAt: Number.MAX_SAFE_INTEGER } } }));
    await s.advance(20 * MINUTE);
    expect(s.stateOf(s.id)).toBe(WAITING);
    await s.edit(s.id, () => ({ farewells: {} }));
    await s.advance(MINUTE);
    expect(s.stateOf(s.id)).toBe('gone');
  });

  test('extends a silent hold for the longest job, and then leaves the hook to time out', async () => {
    const s = await leaving('orphaned', { reconciler: { longestJob: '2h' } });
    await s.advance(2 * HOUR);
    expect(s.stateOf(s.id)).toBe(WAITING);
    await s.advance(7 * MINUTE);
    expect(s.stateOf(s.id)).toBe('gone');
    expect(s.callsOf('CompleteLifecycleAction')).toBe(0);
  });

  test('with retain-on-abandon, keeps that instance and counts it', async () => {
    const terminationHook = { ...HOOK, defaultResult: 'ABANDON', retainOnAbandon: true };
    const s = await leaving('orphaned', { terminationHook, reconciler: { longestJob: '10m' } });
    await s.advance(20 * MINUTE);
    expect(s.stateOf(s.id)).toBe('Terminating:Retained');
    expect(s.reconciler.metrics.FleetRetained).toBe(1);
  });

  test.each(['stopped', 'terminated'])('completes for a silent hold once EC2 says %s', async (state) => {
    const s = await leaving('orphaned');
    await s.advance(10 * MINUTE);
    s.group.switchOff(s.id, state);
    await s.advance(MINUTE);
    expect(s.stateOf(s.id)).toBe('gone');
  });

  test('asks EC2 about a hold whose heartbeat a fast clock has dated tomorrow', async () => {
    const s = await leaving('orphaned');
    await s.edit(s.id, () => ({ holds: { fast: { ...holdOf(), silentAt: s.time.clock.now() + 24 * HOUR } } }));
    await s.advance(10 * MINUTE);
    expect(s.stateOf(s.id)).toBe(WAITING);
    s.group.switchOff(s.id, 'terminated');
    await s.advance(MINUTE);
    expect(s.stateOf(s.id)).toBe('gone');
  });

  test("does not apply EC2's word to a hold that came after it", async () => {
    const s = await leaving('orphaned');
    await s.advance(10 * SECOND);
    s.group.switchOff(s.id, 'stopped');
    s.beforeWrite(s.id, () => s.edit(s.id, () => ({ holds: { restarted: holdOf() } })));
    await s.advance(MINUTE);
    expect(s.stateOf(s.id)).toBe(WAITING);
  });

  test.each([
    ['is down', async () => Promise.reject(new ServiceError('unavailable', 'down'))],
    [
      'holds a record that cannot be read',
      async (arns) => arns.map(() => ({ kind: 'unreadable', problem: 'version' })),
    ],
  ])('only extends while the table %s', async (_, get) => {
    const s = await leaving('idle');
    s.store.get = get;
    await s.advance(20 * MINUTE);
    expect(s.stateOf(s.id)).toBe(WAITING);
    expect(s.reconciler.metrics.ReconcilerFaults).toBeGreaterThan(0);
  });

  test('extends every busy instance while the table can be read but not written', async () => {
    const s = await staged([...Array(30).fill('busy'), 'orphaned'], { terminationHook: HOOK });
    s.store.swap = async () => Promise.reject(new ServiceError('unavailable', 'throttled'));
    s.group.setDesiredCapacity(0);
    await s.advance(10 * MINUTE);
    expect(s.ids.map(s.stateOf)).toEqual(Array(31).fill(WAITING));
  });

  test('takes turns among more instances than a pass can extend while the table is down', async () => {
    const terminationHook = { ...HOOK, heartbeatTimeoutMs: 30 * MINUTE };
    const s = await staged(Array(80).fill('busy'), { terminationHook, apiLimit: { burst: 5, perSecond: 1 } });
    s.store.get = async () => Promise.reject(new ServiceError('denied', 'no'));
    s.group.setDesiredCapacity(0);
    await s.advance(40 * MINUTE);
    expect(s.ids.map(s.stateOf)).toEqual(Array(80).fill(WAITING));
  });

  test('extends first those that have waited longest, when more are due than a pass can extend', async () => {
    const terminationHook = { ...HOOK, heartbeatTimeoutMs: 9 * MINUTE };
    const s = await staged(Array(240).fill('busy'), { terminationHook, apiLimit: { burst: 5, perSecond: 1 } });
    s.group.setDesiredCapacity(0);
    await s.advance(25 * MINUTE);
    expect(s.ids.map(s.stateOf)).toEqual(Array(240).fill(WAITING));
  });

  test('drains into the warm pool, and the instance works again on its return', async () => {
    const s = hooked({}, { warmPoolSize: 1, zones: ['us-east-1a'] });
    const [id] = await s.add({ jobs: [15 * MINUTE] });
    s.group.setDesiredCapacity(0);
    await s.advance(20 * MINUTE);
    expect(s.stateOf(id)).toBe('Warmed:Stopped');
    s.group.setDesiredCapacity(1);
    s.queue.send({ body: '1000' });
    await s.advance(4 * MINUTE);
    expect(s.runs.map((run) => [run.instanceId, run.end.how])).toEqual(Array(2).fill([id, 'finished']));
  });

  test('gets through a mass scale-in under throttling, and lets no busy instance time out', async () => {
    const states = Array.from({ length: 900 }, (_, index) => (index % 3 ? 'idle' : 'busy'));
    const s = await staged(states, { terminationHook: HOOK, apiLimit: { burst: 20, perSecond: 5 } });
    s.group.setDesiredCapacity(0);
    await s.advance(15 * MINUTE);
    expect(s.group.api.throttled).toBeGreaterThan(0);
    expect(s.group.instances.map(({ id }) => id)).toEqual(s.ids.filter((_, index) => states[index] === 'busy'));
  });
});

describe('notices', () => {
  const detail = {
    LifecycleTransition: 'autoscaling:EC2_INSTANCE_TERMINATING',
    AutoScalingGroupName: 'workers',
    LifecycleHookName: 'idlefence',
    EC2InstanceId: 'i-1',
  };
  const sqs = (...bodies) => ({ Records: bodies.map((body) => ({ body: JSON.stringify(body) })) });
  const Message = JSON.stringify(detail);

  test.each([
    ['directly', detail],
    ['from EventBridge', { 'detail-type': 'EC2 Instance-terminate Lifecycle Action', detail }],
    ['from SNS', { Records: [{ Sns: { Message } }] }],
    ['from SQS', sqs(detail)],
    ['from EventBridge by way of SQS', sqs({ detail })],
    ['from SNS by way of SQS', sqs({ Type: 'Notification', Message })],
  ])('are read %s', (_, event) => {
    expect(parseTrigger(event)).toMatchObject({ notices: [{ instanceId: 'i-1', hookName: 'idlefence' }], ignored: 0 });
  });

  test('that are tests, launches, junk or for others cause no call', async () => {
    const s = await staged(['idle'], { terminationHook: HOOK });
    const event = sqs(
      { Event: 'autoscaling:TEST_NOTIFICATION', AutoScalingGroupName: 'workers' },
      { ...detail, LifecycleTransition: 'autoscaling:EC2_INSTANCE_LAUNCHING' },
      { ...detail, LifecycleHookName: 'theirs' },
      { ...detail, AutoScalingGroupName: 'others' },
      { ...detail, EC2InstanceId: '../x' },
      null,
    );
    await s.reconciler.invoke({ Records: [...event.Records, { body: 'not JSON' }] });
    expect(s.reconciler.logs).toMatchObject([{ event: 'notices-ignored', ignored: 7 }]);
    expect(s.group.api.calls.size).toBe(0);
  });

  test('that come after a return from the warm pool leave the instance alone', async () => {
    const s = await staged(['idle', 'busy'], { terminationHook: HOOK });
    await s.reconciler.invoke(
      sqs(...s.ids.map((EC2InstanceId) => ({ ...detail, EC2InstanceId, Destination: 'WarmPool' }))),
    );
    expect(s.ids.map((id) => s.recordOf(id).claim ?? s.recordOf(id).cordon)).toEqual([undefined, undefined]);
  });
});
