import { describe, expect, it } from 'vitest';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { idsOf, rig } from '../support/model-group.ts';

async function waiting(hook = {}, options = {}) {
  const terminationHook = { name: 'drain', heartbeatTimeoutMs: MINUTE, ...hook };
  const scene = rig({ fleet: { a: 1 }, zones: ['a'], terminationHook, ...options });
  const notices = [];
  scene.group.onLifecycleNotice((notice) => notices.push(notice));
  scene.group.setDesiredCapacity(0);
  await scene.pass(4 * SECOND);
  return { ...scene, notices, instance: scene.initial[0], id: scene.initial[0].id };
}

describe('the termination hook of the model', () => {
  it('keeps the machine running until the action is completed, once and by its name', async () => {
    const { group, instance, id, notices, terminated } = await waiting();
    expect(instance).toMatchObject({ state: 'Terminating:Wait', targetState: 'Terminated', ec2State: 'running' });
    expect(notices).toMatchObject([{ EC2InstanceId: id, LifecycleHookName: 'drain', Destination: 'EC2' }]);
    expect(() => group.completeLifecycleAction('other', id)).toThrow('No active Lifecycle Action');
    group.completeLifecycleAction('drain', id);
    expect(terminated).toMatchObject([{ id, reason: 'SCALE_IN' }]);
    expect(() => group.completeLifecycleAction('drain', id)).toThrow('No active Lifecycle Action');
  });

  it.each([
    [MINUTE, 100 * MINUTE],
    [2 * HOUR, 48 * HOUR],
  ])('with a timeout of %i ms, extends no further than %i ms', async (heartbeatTimeoutMs, capMs) => {
    const { group, id, terminated, pass } = await waiting({ heartbeatTimeoutMs });
    while (terminated.length === 0) {
      group.recordLifecycleActionHeartbeat('drain', id);
      await pass(heartbeatTimeoutMs / 2);
    }
    expect(terminated[0].at).toBe(3 * SECOND + capMs);
  });

  it('retains on a timeout only if that counts as abandoning, until a second termination', async () => {
    const going = await waiting({ retainOnAbandon: true, defaultResult: 'CONTINUE' });
    await going.pass(MINUTE);
    expect(going.terminated).toHaveLength(1);
    const { group, instance, id, pass } = await waiting({ retainOnAbandon: true });
    await pass(HOUR);
    expect(instance).toMatchObject({ state: 'Terminating:Retained', ec2State: 'running' });
    group.terminate(id, 'manual');
    expect(instance.state).toBe('Terminating:Wait');
    group.completeLifecycleAction('drain', id, 'CONTINUE');
    await pass(44 * SECOND);
    expect(group.ec2State(id)).toBe('terminated');
    await pass(HOUR);
    expect(group.ec2State(id)).toBeUndefined();
  });

  it('cannot delay a Spot reclaim or a stop through EC2', async () => {
    const spot = await waiting();
    spot.group.terminate(spot.id, 'spot-reclaim');
    expect(spot.instance).toMatchObject({ state: 'Terminating:Wait', ec2State: 'terminated' });
    const { group, instance, id, terminated, pass } = await waiting();
    group.switchOff(id, 'stopped');
    expect(instance).toMatchObject({ state: 'Terminating:Wait', ec2State: 'stopped' });
    await pass(MINUTE);
    expect(terminated).toHaveLength(1);
  });

  it('fires for a return to the warm pool, from which the same machine comes back', async () => {
    const { group, instance, id, notices, launched, pass } = await waiting({}, { warmPoolSize: 1 });
    expect(notices).toMatchObject([{ Destination: 'WarmPool' }]);
    expect(group.instances).toEqual([]);
    group.completeLifecycleAction('drain', id);
    expect(instance).toMatchObject({ state: 'Warmed:Stopped', ec2State: 'stopped' });
    group.setDesiredCapacity(1);
    await pass(MINUTE);
    expect(idsOf(launched)).toEqual([id]);
  });
});

it('throttles calls past the burst, until the bucket refills', async () => {
  const { group, pass } = rig({ apiLimit: { burst: 2, perSecond: 1 } });
  const call = () => group.api.admit('SetInstanceProtection');
  call();
  call();
  expect(call).toThrow('Rate exceeded');
  await pass(SECOND);
  call();
  expect(call).toThrow('Rate exceeded');
});
