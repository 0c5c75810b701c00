// The calls that keep an instance or let it go. The reconciler makes them, and so does an instance that protects itself.
import {
  type AutoScalingClient,
  CompleteLifecycleActionCommand,
  RecordLifecycleActionHeartbeatCommand,
  SetInstanceProtectionCommand,
} from '@aws-sdk/client-auto-scaling';
import { type AutoScaling, wasActive } from '../core/group.ts';
import { call } from './faults.ts';

export const on = (action: string, name: string): string => `autoscaling:${action} on group ${name}`;

export function guardCalls(
  client: AutoScalingClient,
  timeoutMs: number,
): Pick<AutoScaling, 'extendHook' | 'completeHook' | 'setProtection'> {
  return {
    extendHook(name, LifecycleHookName, InstanceId) {
      const command = new RecordLifecycleActionHeartbeatCommand({
        AutoScalingGroupName: name,
        LifecycleHookName,
        InstanceId,
      });
      return call(on('RecordLifecycleActionHeartbeat', name), timeoutMs, (options) =>
        wasActive(client.send(command, options)),
      );
    },

    completeHook(name, LifecycleHookName, InstanceId) {
      const action = { AutoScalingGroupName: name, LifecycleHookName, InstanceId };
      const command = new CompleteLifecycleActionCommand({ ...action, LifecycleActionResult: 'CONTINUE' });
      return call(on('CompleteLifecycleAction', name), timeoutMs, (options) =>
        wasActive(client.send(command, options)),
      );
    },

    async setProtection(name, ids, ProtectedFromScaleIn) {
      const command = new SetInstanceProtectionCommand({
        AutoScalingGroupName: name,
        InstanceIds: [...ids],
        ProtectedFromScaleIn,
      });
      await call(on('SetInstanceProtection', name), timeoutMs, (options) => client.send(command, options));
    },
  };
}
