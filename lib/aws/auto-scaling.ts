import {
  AutoScalingClient,
  type AutoScalingClientConfig,
  type AutoScalingGroup,
  DescribeLifecycleHooksCommand,
  type Instance,
  type LaunchTemplateSpecification,
  paginateDescribeAutoScalingGroups,
  paginateDescribeInstanceRefreshes,
  paginateDescribeLaunchConfigurations,
  paginateDescribeScalingActivities,
  paginateDescribeWarmPool,
  TerminateInstanceInAutoScalingGroupCommand,
  UpdateAutoScalingGroupCommand,
} from '@aws-sdk/client-auto-scaling';
import {
  type AutoScaling,
  type Group,
  type GroupInstance,
  phaseOf,
  type ScalingActivity,
  sourceKeyOf,
} from '../core/group.ts';
import { type Account, accountOf, instanceArn } from '../core/names.ts';
import { MINUTE, SECOND } from '../core/timing.ts';
import { connections } from './connections.ts';
import { call } from './faults.ts';
import { guardCalls, on } from './guard-calls.ts';

/** A group comes with all its instances in one reply, which for 30,000 is some 15 MB. */
const TIMEOUT_MS = 2 * MINUTE;
/** Well within a lease, so that an answer is not still on its way when its claim ends. */
const BRIEF_TIMEOUT_MS = 15 * SECOND;
const RETAIN = { RetentionTriggers: { TerminateHookAbandon: 'retain' } } as const;
const REPLACING = new Set(['Pending', 'InProgress', 'Cancelling', 'RollbackInProgress']);

const templateOf = ({
  LaunchTemplateId = '',
  Version,
}: LaunchTemplateSpecification): { id: string; version: number } => ({
  id: LaunchTemplateId,
  version: Number(Version) || 0,
});

function instanceOf(account: Account, instance: Instance): GroupInstance {
  const { InstanceId: id = '', LifecycleState: state = '', LaunchTemplate: template } = instance;
  return {
    id,
    arn: instanceArn(account, id),
    zone: instance.AvailabilityZone ?? '',
    state,
    phase: phaseOf(state),
    weight: Number(instance.WeightedCapacity ?? 1),
    protected: instance.ProtectedFromScaleIn === true,
    template: template && templateOf(template),
    configuration: instance.LaunchConfigurationName,
  };
}

function groupOf(name: string, group: AutoScalingGroup): Group {
  const account = accountOf(group.AutoScalingGroupARN ?? '');
  const mixed = group.MixedInstancesPolicy?.LaunchTemplate;
  const templates = [group.LaunchTemplate, mixed?.LaunchTemplateSpecification]
    .concat(mixed?.Overrides?.map((override) => override.LaunchTemplateSpecification))
    .flatMap((template) => (template?.LaunchTemplateId ? templateOf(template) : []));
  const sources = [...templates.map((template) => ({ template })), { configuration: group.LaunchConfigurationName }];
  return {
    name,
    account,
    terminationPolicies: group.TerminationPolicies ?? [],
    roleArn: group.ServiceLinkedRoleARN,
    desiredCapacity: group.DesiredCapacity ?? 0,
    maxInstanceLifetimeMs: group.MaxInstanceLifetime ? group.MaxInstanceLifetime * SECOND : undefined,
    protectsNewInstances: group.NewInstancesProtectedFromScaleIn === true,
    suspendedProcesses: (group.SuspendedProcesses ?? []).map(({ ProcessName = '' }) => ProcessName),
    stack: group.Tags?.find(({ Key }) => Key === 'aws:cloudformation:stack-name')?.Value,
    templates: templates.map(({ id }) => id),
    sources: sources.flatMap((source) => sourceKeyOf(source) ?? []),
    bootMs: Math.max(group.HealthCheckGracePeriod ?? 0, group.DefaultInstanceWarmup ?? 0) * SECOND,
    retainsAbandoned: group.InstanceLifecyclePolicy?.RetentionTriggers?.TerminateHookAbandon === 'retain',
    hasWarmPool: group.WarmPoolConfiguration !== undefined,
    instances: (group.Instances ?? []).map((instance) => instanceOf(account, instance)),
  };
}

export function autoScaling(config: AutoScalingClientConfig = {}): AutoScaling {
  const client = new AutoScalingClient({ ...connections(), ...config });

  const refreshStartedAt = (name: string): Promise<number | undefined> =>
    call(on('DescribeInstanceRefreshes', name), TIMEOUT_MS, async (options) => {
      for await (const page of paginateDescribeInstanceRefreshes({ client }, { AutoScalingGroupName: name }, options)) {
        const refresh = page.InstanceRefreshes?.find(({ Status = '' }) => REPLACING.has(Status));
        // One that is still pending has no start yet, and so no instance to replace.
        if (refresh) return (refresh.RollbackDetails?.RollbackStartTime ?? refresh.StartTime)?.getTime() ?? 0;
      }
      return undefined;
    });

  return {
    region: () => client.config.region(),

    describe: (name, { instances = true } = {}) =>
      call(on('DescribeAutoScalingGroups', name), TIMEOUT_MS, async (options) => {
        const input = { AutoScalingGroupNames: [name], IncludeInstances: instances };
        // A page may be empty although more follow.
        for await (const page of paginateDescribeAutoScalingGroups({ client }, input, options)) {
          const group = page.AutoScalingGroups?.find(({ AutoScalingGroupName }) => AutoScalingGroupName === name);
          if (group) return groupOf(name, group);
        }
        return undefined;
      }),

    isRefreshing: async (name) => (await refreshStartedAt(name)) !== undefined,
    refreshStartedAt,

    activitiesSince: (name, since) =>
      call(on('DescribeScalingActivities', name), TIMEOUT_MS, async (options) => {
        const found: ScalingActivity[] = [];
        for await (const page of paginateDescribeScalingActivities(
          { client },
          { AutoScalingGroupName: name },
          options,
        )) {
          for (const { StartTime, EndTime, Description = '', Cause = '' } of page.Activities ?? []) {
            const startedAt = Number(StartTime);
            if (startedAt >= since) found.push({ startedAt, description: Description, cause: Cause });
            // The unfinished ones come first, and then the others by their start.
            else if (EndTime) return found;
          }
        }
        return found;
      }),

    warmPool: ({ name, account }) =>
      call(on('DescribeWarmPool', name), TIMEOUT_MS, async (options) => {
        const pages = await Array.fromAsync(
          paginateDescribeWarmPool({ client }, { AutoScalingGroupName: name }, options),
        );
        return pages.flatMap(({ Instances = [] }) => Instances.map((instance) => instanceOf(account, instance)));
      }),

    terminationHooks: (name) =>
      call(on('DescribeLifecycleHooks', name), BRIEF_TIMEOUT_MS, async (options) => {
        const reply = await client.send(new DescribeLifecycleHooksCommand({ AutoScalingGroupName: name }), options);
        return (reply.LifecycleHooks ?? [])
          .filter(({ LifecycleTransition }) => LifecycleTransition === 'autoscaling:EC2_INSTANCE_TERMINATING')
          .map((hook) => ({
            name: hook.LifecycleHookName ?? '',
            timeoutMs: (hook.HeartbeatTimeout ?? 0) * SECOND,
            abandons: hook.DefaultResult !== 'CONTINUE',
          }));
      }),

    configurationDates: (names) =>
      call('autoscaling:DescribeLaunchConfigurations', TIMEOUT_MS, async (options) => {
        const input = { LaunchConfigurationNames: [...names] };
        const pages = await Array.fromAsync(paginateDescribeLaunchConfigurations({ client }, input, options));
        const found = pages.flatMap(({ LaunchConfigurations = [] }) => LaunchConfigurations);
        return new Map(found.map((one) => [one.LaunchConfigurationName ?? '', one.CreatedTime?.getTime() ?? 0]));
      }),

    ...guardCalls(client, BRIEF_TIMEOUT_MS),

    async terminate(InstanceId, { decrement = false } = {}) {
      const command = new TerminateInstanceInAutoScalingGroupCommand({
        InstanceId,
        ShouldDecrementDesiredCapacity: decrement,
      });
      const what = `autoscaling:TerminateInstanceInAutoScalingGroup on ${InstanceId}`;
      await call(what, BRIEF_TIMEOUT_MS, (options) => client.send(command, options));
    },

    async setTerminationPolicies(name, policies, { retain = false } = {}) {
      const input = {
        AutoScalingGroupName: name,
        TerminationPolicies: [...policies],
        InstanceLifecyclePolicy: retain ? RETAIN : undefined,
      };
      await call(on('UpdateAutoScalingGroup', name), TIMEOUT_MS, (options) =>
        client.send(new UpdateAutoScalingGroupCommand(input), options),
      );
    },
  };
}
