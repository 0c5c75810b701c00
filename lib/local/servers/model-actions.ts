// The actions of the Auto Scaling and EC2 APIs for one group of the model, to be served by `startQueryServer`.
import { ServiceError } from '../../core/errors.ts';
import { findPolicyFunction, type GroupInstance, STATES_BATCH } from '../../core/group.ts';
import { SECOND } from '../../core/timing.ts';
import type { AutoScalingGroup } from '../../sim/auto-scaling.ts';
import { simulatedAliasArn, simulatedAutoScaling, simulatedEc2 } from '../../sim/group-services.ts';
import { ROLE_ARN } from '../environment.ts';
import { type Input, invalid, refusal } from './query-server.ts';

export interface ModelActionOptions {
  /** Cuts a list into pages. @default one page */
  page?(name: string, items: readonly object[], input: Input): object;
}

type Actions = Record<string, (input: Input) => Promise<object>>;

const asList = (value: Input[string]): string[] => [value ?? []].flat();

const toAwsInstance = ({ id, zone, state, weight, template, ...instance }: GroupInstance): object => ({
  InstanceId: id,
  AvailabilityZone: zone,
  LifecycleState: state,
  WeightedCapacity: weight,
  ProtectedFromScaleIn: instance.protected,
  LaunchTemplate: { LaunchTemplateId: template?.id, Version: template?.version },
});

function refusalFor(error: unknown): unknown {
  if (!(error instanceof ServiceError)) return error;
  return error.fault === 'unavailable' ? refusal('Throttling', error.message) : invalid(error.message);
}

export function modelActions(
  model: AutoScalingGroup,
  { page = (name, items) => ({ [name]: items }) }: ModelActionOptions = {},
): Actions {
  const { name } = model.options;
  const service = simulatedAutoScaling(model);

  /** Like AWS, these actions take any instance id, where `service` would want a claim. */
  function admitted(action: string): AutoScalingGroup {
    model.api.admit(action);
    return model;
  }

  const resize = ({ DesiredCapacity }: Input): void => model.setDesiredCapacity(Number(DesiredCapacity));

  const actions: Record<string, (input: Input) => unknown> = {
    async DescribeAutoScalingGroups(input) {
      const asked = asList(input.AutoScalingGroupNames ?? name).includes(name) ? name : '';
      const group = await service.describe(asked, { instances: input.IncludeInstances !== 'false' });
      const shape = group && {
        AutoScalingGroupName: name,
        AutoScalingGroupARN: model.sampleEvent('SCALE_IN', 0).AutoScalingGroupARN,
        ServiceLinkedRoleARN: ROLE_ARN,
        TerminationPolicies: group.terminationPolicies,
        MinSize: group.minSize,
        MaxSize: model.options.maxSize,
        AvailabilityZones: group.zones,
        DesiredCapacity: group.desiredCapacity,
        NewInstancesProtectedFromScaleIn: group.protectsNewInstances,
        LaunchTemplate: {
          LaunchTemplateId: group.templates[0],
          Version: model.options.versionAlias ?? model.template.version,
        },
        InstanceLifecyclePolicy: {
          RetentionTriggers: { TerminateHookAbandon: group.retainsAbandoned ? 'retain' : 'terminate' },
        },
        WarmPoolConfiguration: group.hasWarmPool ? { PoolState: 'Stopped' } : undefined,
        Instances: group.instances.map(toAwsInstance),
      };
      return page('AutoScalingGroups', shape ? [shape] : [], input);
    },
    async DescribeInstanceRefreshes(input) {
      const at = await service.refreshStartedAt(name);
      const refreshes = at === undefined ? [] : [{ Status: 'InProgress', StartTime: new Date(at).toISOString() }];
      return page('InstanceRefreshes', refreshes, input);
    },
    DescribeScalingActivities(input) {
      const activities = model.activities.toReversed().map(({ at, statusCode, description, cause }) => {
        const time = new Date(at).toISOString();
        return { StartTime: time, EndTime: time, StatusCode: statusCode, Description: description, Cause: cause };
      });
      return page('Activities', activities, input);
    },
    async DescribeWarmPool(input) {
      const group = await service.describe(name, { instances: false });
      return page('Instances', group ? (await service.warmPool(group)).map(toAwsInstance) : [], input);
    },
    async DescribePolicies(input) {
      const names = await service.scalingPolicies(name);
      return page(
        'ScalingPolicies',
        names.map((PolicyName) => ({ PolicyName })),
        input,
      );
    },
    DescribeLifecycleHooks: async () => ({
      LifecycleHooks: (await service.terminationHooks(name)).map((hook) => ({
        LifecycleHookName: hook.name,
        LifecycleTransition: 'autoscaling:EC2_INSTANCE_TERMINATING',
        HeartbeatTimeout: hook.timeoutMs / SECOND,
        DefaultResult: hook.abandons ? 'ABANDON' : 'CONTINUE',
      })),
    }),
    RecordLifecycleActionHeartbeat: (input) =>
      admitted('RecordLifecycleActionHeartbeat').recordLifecycleActionHeartbeat(
        String(input.LifecycleHookName),
        String(input.InstanceId),
      ),
    CompleteLifecycleAction: (input) =>
      admitted('CompleteLifecycleAction').completeLifecycleAction(
        String(input.LifecycleHookName),
        String(input.InstanceId),
      ),
    SetDesiredCapacity: resize,
    EnterStandby: (input) =>
      admitted('EnterStandby').enterStandby(asList(input.InstanceIds), {
        decrement: input.ShouldDecrementDesiredCapacity === 'true',
      }),
    ExitStandby: (input) => service.exitStandby(name, asList(input.InstanceIds)),
    SetInstanceProtection: (input) =>
      admitted('SetInstanceProtection').setInstanceProtection(
        asList(input.InstanceIds),
        input.ProtectedFromScaleIn === 'true',
      ),
    TerminateInstanceInAutoScalingGroup: (input) =>
      admitted('TerminateInstanceInAutoScalingGroup').terminate(String(input.InstanceId), 'manual', {
        decrement: input.ShouldDecrementDesiredCapacity === 'true',
      }),
    async UpdateAutoScalingGroup(input) {
      const policies = asList(input.TerminationPolicies);
      const arn = findPolicyFunction(policies);
      if (arn && arn !== simulatedAliasArn(model)) throw invalid(`${arn} does not exist.`);
      if (input.DesiredCapacity !== undefined) resize(input);
      const retain = input['InstanceLifecyclePolicy.RetentionTriggers.TerminateHookAbandon'] === 'retain';
      if (policies.length > 0)
        await service.update(name, { terminationPolicies: policies, retainsAbandoned: retain || undefined });
    },
    async DescribeLaunchTemplates(input) {
      const versions = await simulatedEc2(model).templateVersions(asList(input['LaunchTemplateId.1']));
      return {
        launchTemplates: [...versions].map(([launchTemplateId, { $Latest, $Default }]) => ({
          launchTemplateId,
          latestVersionNumber: $Latest,
          defaultVersionNumber: $Default,
        })),
      };
    },
    DescribeInstances(input) {
      const ids = Object.entries(input).flatMap(([key, id]) => (key.startsWith('Filter.1.Value.') ? asList(id) : []));
      if (input['Filter.1.Name'] !== 'instance-id' || ids.length > STATES_BATCH) {
        throw refusal('FilterLimitExceeded', `Filter by instance-id, with up to ${STATES_BATCH} ids.`);
      }
      const launches = new Map(model.instances.map(({ id, launchedAt }) => [id, launchedAt]));
      const known = ids.filter((id) => model.ec2State(id));
      return {
        reservationSet: known.map((id) => ({
          instancesSet: [
            {
              instanceId: id,
              instanceState: { name: model.ec2State(id) },
              launchTime: new Date(launches.get(id) ?? 0).toISOString(),
            },
          ],
        })),
      };
    },
  };

  const withAwsErrors = (act: (input: Input) => unknown) => async (input: Input) => {
    if ((input.AutoScalingGroupName ?? name) !== name) throw invalid('AutoScalingGroup name not found');
    try {
      return (await act(input)) ?? {};
    } catch (error) {
      throw refusalFor(error);
    }
  };
  return Object.fromEntries(Object.entries(actions).map(([action, act]) => [action, withAwsErrors(act)]));
}
