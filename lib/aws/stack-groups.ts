import {
  AutoScalingClient,
  type AutoScalingGroup,
  paginateDescribeAutoScalingGroups,
  UpdateAutoScalingGroupCommand,
  type UpdateAutoScalingGroupCommandInput,
} from '@aws-sdk/client-auto-scaling';
import { accountOf, instanceArn } from '../core/names.ts';
import type { GroupFacts, Groups } from '../custom-resources/groups.ts';
import type { Member } from '../custom-resources/leavers.ts';
import { autoScaling } from './auto-scaling.ts';
import { connections } from './connections.ts';
import { REQUEST_TIMEOUT_MS } from './custom-resource.ts';
import { call } from './faults.ts';
import { on } from './guard-calls.ts';

function stateOf(lifecycleState: string): Member['state'] {
  if (lifecycleState === 'Terminating:Wait') return 'waiting';
  // A retained instance stays until it is terminated once more.
  return /^Terminat(?!.*Retained)/.test(lifecycleState) ? 'going' : 'staying';
}

function factsOf(group: AutoScalingGroup): GroupFacts {
  const account = accountOf(group.AutoScalingGroupARN ?? '');
  return {
    closed: group.MaxSize === 0,
    undeletable: group.DeletionProtection === 'prevent-all-deletion',
    retains: group.InstanceLifecyclePolicy?.RetentionTriggers?.TerminateHookAbandon === 'retain',
    members: (group.Instances ?? []).map(({ InstanceId = '', AvailabilityZone = '', LifecycleState = '' }) => ({
      id: InstanceId,
      arn: instanceArn(account, InstanceId),
      zone: AvailabilityZone,
      state: stateOf(LifecycleState),
      retained: LifecycleState.endsWith(':Retained'),
    })),
  };
}

export function stackGroups(): Groups {
  const client = new AutoScalingClient(connections());
  const { terminationHooks, extendHook, completeHook, terminate } = autoScaling();

  async function update(name: string, change: Partial<UpdateAutoScalingGroupCommandInput>): Promise<void> {
    const command = new UpdateAutoScalingGroupCommand({ ...change, AutoScalingGroupName: name });
    await call(on('UpdateAutoScalingGroup', name), REQUEST_TIMEOUT_MS, (options) => client.send(command, options));
  }

  return {
    terminationHooks,
    extendHook,
    completeHook,
    terminate,

    describe: (name) =>
      call(on('DescribeAutoScalingGroups', name), REQUEST_TIMEOUT_MS, async (options) => {
        // A page may be empty although more follow, and a missing group reads as one that is drained.
        for await (const page of paginateDescribeAutoScalingGroups(
          { client },
          { AutoScalingGroupNames: [name] },
          options,
        )) {
          const [group] = page.AutoScalingGroups ?? [];
          if (group) return factsOf(group);
        }
        return undefined;
      }),

    close: (name) => update(name, { MinSize: 0, MaxSize: 0, DesiredCapacity: 0 }),

    setRetention: (name, retains) =>
      update(name, {
        InstanceLifecyclePolicy: { RetentionTriggers: { TerminateHookAbandon: retains ? 'retain' : 'terminate' } },
      }),
  };
}
