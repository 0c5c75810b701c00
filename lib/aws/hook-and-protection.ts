// The calls that auto-scaling.ts shares with self-protection.ts. They have their own file so that a worker's bundle
// leaves out the rest of Auto Scaling's API.
import {
  type AutoScalingClient,
  CompleteLifecycleActionCommand,
  RecordLifecycleActionHeartbeatCommand,
  SetInstanceProtectionCommand,
} from '@aws-sdk/client-auto-scaling';
import { wasActive } from '../core/group.ts';
import { call } from './call.ts';

/** Names a call for its error message. */
export const on = (action: string, name: string): string => `autoscaling:${action} on group ${name}`;

/** The adapters that use these decide what a caller must show before an instance may go. */
interface HookAndProtectionCalls {
  extendHook(name: string, hook: string, instanceId: string): Promise<boolean>;
  completeHook(name: string, hook: string, instanceId: string): Promise<boolean>;
  setProtection(name: string, instanceIds: readonly string[], protect: boolean): Promise<void>;
}

export function hookAndProtectionCalls(client: AutoScalingClient, timeoutMs: number): HookAndProtectionCalls {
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
