import { expect, onTestFinished, test } from 'vitest';
import { selfProtection } from '../../lib/aws/self-protection.ts';
import { refusal, startAutoScaling } from '../support/auto-scaling-server.ts';

async function refusing(code, message) {
  const server = await startAutoScaling();
  onTestFinished(server.stop);
  for (const action of ['SetInstanceProtection', 'RecordLifecycleActionHeartbeat', 'CompleteLifecycleAction']) {
    server.on[action] = () => Promise.reject(refusal(code, message));
  }
  return { server, ...selfProtection({ group: 'workers', instanceId: 'i-1', hook: 'bye' }, { endpoint: server.url }) };
}

test('an instance that is not in service is told so, and not failed', async () => {
  const { set } = await refusing(
    'ValidationError',
    'The instance i-1 is not in InService or EnteringStandby or Standby.',
  );
  expect(await set(true)).toBe(false);
});

test('so is one whose hook is not waiting', async () => {
  const { hook } = await refusing('ValidationError', 'No active Lifecycle Action found with instance ID i-1');
  expect([await hook.extend(), await hook.complete()]).toEqual([false, false]);
});

test('a throttled release fails, and the SDK does not send it again', async () => {
  const { set, server } = await refusing('Throttling', 'Rate exceeded');
  await expect(set(false)).rejects.toMatchObject({ fault: 'unavailable' });
  expect(server.inputsOf('SetInstanceProtection')).toEqual([
    { AutoScalingGroupName: 'workers', InstanceIds: ['i-1'], ProtectedFromScaleIn: 'false' },
  ]);
});
