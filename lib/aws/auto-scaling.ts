import {
  AutoScalingClient,
  type AutoScalingClientConfig,
  type AutoScalingGroup,
  DescribeLifecycleHooksCommand,
  EnterStandbyCommand,
  ExitStandbyCommand,
  type Instance,
  type LaunchTemplateSpecification,
  paginateDescribeAutoScalingGroups,
  paginateDescribeInstanceRefreshes,
  paginateDescribeLaunchConfigurations,
  paginateDescribePolicies,
  paginateDescribeScalingActivities,
  paginateDescribeWarmPool,
  SetDesiredCapacityCommand,
  TerminateInstanceInAutoScalingGroupCommand,
  UpdateAutoScalingGroupCommand,
} from '@aws-sdk/client-auto-scaling';
import { type Group, type GroupInstance, launchSourceKey, type ScalingActivity, toPhase } from '../core/group.ts';
import { type Account, accountOf, instanceArn } from '../core/names.ts';
import { MINUTE, SECOND } from '../core/timing.ts';
import type { AutoScaling } from '../fleet/auto-scaling.ts';
import { call } from './call.ts';
import { connections } from './connections.ts';
import { hookAndProtectionCalls, on } from './hook-and-protection.ts';

/** A group comes with all its instances in one reply, which for 30,000 is some 15 MB. */
const TIMEOUT_MS = 2 * MINUTE;
/** This is well within a lease, so a call that lets an instance go is not still on its way when its claim lapses. */
const BRIEF_TIMEOUT_MS = 15 * SECOND;
const REPLACING = new Set(['Pending', 'InProgress', 'Cancelling', 'RollbackInProgress']);

const toTemplate = ({
  LaunchTemplateId = '',
  Version,
}: LaunchTemplateSpecification): { id: string; version: number } => ({
  id: LaunchTemplateId,
  version: Number(Version) || 0,
});

function toInstance(account: Account, instance: Instance): GroupInstance {
  const { InstanceId: id = '', LifecycleState: state = '', LaunchTemplate: template } = instance;
  return {
    id,
    arn: instanceArn(account, id),
    zone: instance.AvailabilityZone ?? '',
    state,
    phase: toPhase(state),
    weight: Number(instance.WeightedCapacity ?? 1),
    protected: instance.ProtectedFromScaleIn === true,
    template: template && toTemplate(template),
    configuration: instance.LaunchConfigurationName,
  };
}

function toGroup(name: string, group: AutoScalingGroup): Group {
  const account = accountOf(group.AutoScalingGroupARN ?? '');
  const mixed = group.MixedInstancesPolicy?.LaunchTemplate;
  const specifications = [group.LaunchTemplate, mixed?.LaunchTemplateSpecification]
    .concat(mixed?.Overrides?.map((override) => override.LaunchTemplateSpecification))
    .flatMap((template) => (template?.LaunchTemplateId ? template : []));
  const templates = specifications.map(toTemplate);
  const sources = [...templates.map((template) => ({ template })), { configuration: group.LaunchConfigurationName }];
  return {
    name,
    account,
    terminationPolicies: group.TerminationPolicies ?? [],
    roleArn: group.ServiceLinkedRoleARN,
    desiredCapacity: group.DesiredCapacity ?? 0,
    minSize: group.MinSize ?? 0,
    maxSize: group.MaxSize ?? Number.POSITIVE_INFINITY,
    zones: group.AvailabilityZones ?? [],
    closed: group.MaxSize === 0,
    deletionProtected: group.DeletionProtection === 'prevent-all-deletion',
    maxInstanceLifetimeMs: group.MaxInstanceLifetime ? group.MaxInstanceLifetime * SECOND : undefined,
    protectsNewInstances: group.NewInstancesProtectedFromScaleIn === true,
    suspendedProcesses: (group.SuspendedProcesses ?? []).map(({ ProcessName = '' }) => ProcessName),
    stack: group.Tags?.find(({ Key }) => Key === 'aws:cloudformation:stack-name')?.Value,
    templates: templates.map(({ id }) => id),
    sources: sources.flatMap((source) => launchSourceKey(source) ?? []),
    // A version that is left out means `$Default`.
    floatingTemplates: specifications.flatMap(({ LaunchTemplateId: id = '', Version: alias = '$Default' }) =>
      alias === '$Latest' || alias === '$Default' ? { id, alias } : [],
    ),
    bootMs: Math.max(group.HealthCheckGracePeriod ?? 0, group.DefaultInstanceWarmup ?? 0) * SECOND,
    retainsAbandoned: group.InstanceLifecyclePolicy?.RetentionTriggers?.TerminateHookAbandon === 'retain',
    hasWarmPool: group.WarmPoolConfiguration !== undefined,
    instances: (group.Instances ?? []).map((instance) => toInstance(account, instance)),
  };
}

/** @param timeoutMs the limit for the calls that can be slow for a large group */
export function autoScaling(config: AutoScalingClientConfig = {}, timeoutMs: number = TIMEOUT_MS): AutoScaling {
  const client = new AutoScalingClient({ ...connections(), ...config });
  const { extendHook, completeHook, setProtection } = hookAndProtectionCalls(client, BRIEF_TIMEOUT_MS);

  return {
    region: () => client.config.region(),

    describe: (name, { instances = true } = {}) =>
      call(on('DescribeAutoScalingGroups', name), timeoutMs, async (options) => {
        const input = { AutoScalingGroupNames: [name], IncludeInstances: instances };
        // A page may be empty although more follow.
        for await (const page of paginateDescribeAutoScalingGroups({ client }, input, options)) {
          const group = page.AutoScalingGroups?.find(({ AutoScalingGroupName }) => AutoScalingGroupName === name);
          if (group) return toGroup(name, group);
        }
        return undefined;
      }),

    refreshStartedAt: (name) =>
      call(on('DescribeInstanceRefreshes', name), timeoutMs, async (options) => {
        const input = { AutoScalingGroupName: name };
        for await (const page of paginateDescribeInstanceRefreshes({ client }, input, options)) {
          const refresh = page.InstanceRefreshes?.find(({ Status = '' }) => REPLACING.has(Status));
          // A pending refresh has no start time yet. With 0, no instance counts as older than the refresh.
          if (refresh) return (refresh.RollbackDetails?.RollbackStartTime ?? refresh.StartTime)?.getTime() ?? 0;
        }
        return undefined;
      }),

    activitiesSince: (name, since) =>
      call(on('DescribeScalingActivities', name), timeoutMs, async (options) => {
        const found: ScalingActivity[] = [];
        for await (const page of paginateDescribeScalingActivities(
          { client },
          { AutoScalingGroupName: name },
          options,
        )) {
          for (const { StartTime, EndTime, Description = '', Cause = '' } of page.Activities ?? []) {
            const startedAt = Number(StartTime);
            if (startedAt >= since) found.push({ startedAt, description: Description, cause: Cause });
            // AWS lists unfinished activities first, and then the others from the newest down.
            else if (EndTime) return found;
          }
        }
        return found;
      }),

    warmPool: ({ name, account }) =>
      call(on('DescribeWarmPool', name), timeoutMs, async (options) => {
        const pages = await Array.fromAsync(
          paginateDescribeWarmPool({ client }, { AutoScalingGroupName: name }, options),
        );
        return pages.flatMap(({ Instances = [] }) => Instances.map((instance) => toInstance(account, instance)));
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

    scalingPolicies: (name) =>
      call(on('DescribePolicies', name), timeoutMs, async (options) => {
        const pages = await Array.fromAsync(
          paginateDescribePolicies({ client }, { AutoScalingGroupName: name }, options),
        );
        return pages
          .flatMap(({ ScalingPolicies = [] }) => ScalingPolicies)
          .filter(({ Enabled }) => Enabled !== false)
          .filter(({ PredictiveScalingConfiguration: forecast }) => !forecast || forecast.Mode === 'ForecastAndScale')
          .map(({ PolicyName = '' }) => PolicyName);
      }),

    configurationDates: (names) =>
      call('autoscaling:DescribeLaunchConfigurations', timeoutMs, async (options) => {
        const input = { LaunchConfigurationNames: [...names] };
        const pages = await Array.fromAsync(paginateDescribeLaunchConfigurations({ client }, input, options));
        const found = pages.flatMap(({ LaunchConfigurations = [] }) => LaunchConfigurations);
        return new Map(found.map((one) => [one.LaunchConfigurationName ?? '', one.CreatedTime?.getTime() ?? 0]));
      }),

    async update(name, { terminationPolicies, retainsAbandoned, closed }) {
      const retention = { TerminateHookAbandon: retainsAbandoned ? 'retain' : 'terminate' } as const;
      const command = new UpdateAutoScalingGroupCommand({
        AutoScalingGroupName: name,
        TerminationPolicies: terminationPolicies && [...terminationPolicies],
        InstanceLifecyclePolicy: retainsAbandoned === undefined ? undefined : { RetentionTriggers: retention },
        ...(closed && { MinSize: 0, MaxSize: 0, DesiredCapacity: 0 }),
      });
      await call(on('UpdateAutoScalingGroup', name), timeoutMs, (options) => client.send(command, options));
    },

    async setDesiredCapacity(name, DesiredCapacity) {
      const command = new SetDesiredCapacityCommand({ AutoScalingGroupName: name, DesiredCapacity });
      await call(on('SetDesiredCapacity', name), BRIEF_TIMEOUT_MS, (options) => client.send(command, options));
    },

    async enterStandby(name, ids) {
      const input = { AutoScalingGroupName: name, InstanceIds: [...ids], ShouldDecrementDesiredCapacity: true };
      await call(on('EnterStandby', name), BRIEF_TIMEOUT_MS, (options) =>
        client.send(new EnterStandbyCommand(input), options),
      );
    },

    async exitStandby(name, ids) {
      const command = new ExitStandbyCommand({ AutoScalingGroupName: name, InstanceIds: [...ids] });
      await call(on('ExitStandby', name), BRIEF_TIMEOUT_MS, (options) => client.send(command, options));
    },

    extendHook,
    protect: (name, ids) => setProtection(name, ids, true),
    completeHook: (name, hook, { instanceId }) => completeHook(name, hook, instanceId),
    liftProtection: (name, claims) =>
      setProtection(
        name,
        claims.map(({ instanceId }) => instanceId),
        false,
      ),

    async terminate({ instanceId: InstanceId }) {
      const input = { InstanceId, ShouldDecrementDesiredCapacity: false };
      await call(`autoscaling:TerminateInstanceInAutoScalingGroup on ${InstanceId}`, BRIEF_TIMEOUT_MS, (options) =>
        client.send(new TerminateInstanceInAutoScalingGroupCommand(input), options),
      );
    },
  };
}
