// With `scaling`, the reconciler must be the only one to set the group's desired capacity.
import { isDeepStrictEqual } from 'node:util';
import { type CfnResource, Stack } from 'aws-cdk-lib';
import type { CfnAutoScalingGroup, CfnScalingPolicy } from 'aws-cdk-lib/aws-autoscaling';
import type { Construct } from 'constructs';
import { groupIn } from './group-checks.ts';
import { attachedTo, checkAtSynth, rendered, resourcesIn, warnAtSynth } from './synth.ts';

/** The app's scaling policies on the group, in whichever stack. One that only forecasts changes no size. */
function policiesOn(fence: Construct, names: readonly (string | undefined)[]): CfnResource[] {
  const stack = Stack.of(fence);
  return resourcesIn(fence.node.root).filter((resource) => {
    if (resource.cfnResourceType !== 'AWS::AutoScaling::ScalingPolicy') return false;
    const { PredictiveScalingConfiguration: forecast, AutoScalingGroupName } = rendered(resource).Properties ?? {};
    if (forecast && (forecast as { Mode?: string }).Mode !== 'ForecastAndScale') return false;
    // Another stack's template has an import where this one has the group, and another region may use the same name.
    if (resource.stack.environment !== stack.environment) return false;
    const target = stack.resolve((resource as CfnScalingPolicy).autoScalingGroupName) ?? AutoScalingGroupName;
    return names.some((name) => isDeepStrictEqual(stack.resolve(name), target));
  });
}

/** ECS puts a scaling policy of its own on the group of a capacity provider with managed scaling. */
function capacityProvidersOn(group: CfnAutoScalingGroup): CfnResource[] {
  return attachedTo(group, 'AWS::ECS::CapacityProvider').filter((provider) => {
    const settings = rendered(provider).Properties?.AutoScalingGroupProvider as {
      ManagedScaling?: { Status?: string };
    };
    return settings?.ManagedScaling?.Status === 'ENABLED';
  });
}

function rivalProblem(fence: Construct, groupName: string): string | false {
  const group = groupIn(Stack.of(fence), groupName);
  const rivals = [
    ...policiesOn(fence, [groupName, group?.autoScalingGroupName]),
    ...(group ? capacityProvidersOn(group) : []),
  ];
  return (
    rivals.length > 0 &&
    `The group has another scaling policy, from ${rivals.map(({ node }) => node.path).join(' and ')}. The two would ` +
      "undo each other's changes. Remove it, or leave out scaling."
  );
}

export function checkScaling(fence: Construct, groupName: string): void {
  const settings = (): Readonly<Record<string, unknown>> => {
    const group = groupIn(Stack.of(fence), groupName);
    return (group && rendered(group).Properties) ?? {};
  };
  checkAtSynth(fence, () => rivalProblem(fence, groupName));
  checkAtSynth(
    fence,
    () =>
      settings().DesiredCapacity !== undefined &&
      'A deploy would set the group back to its desiredCapacity, whatever the backlog. Remove desiredCapacity, and ' +
        'give minCapacity and maxCapacity.',
  );
  warnAtSynth(fence, 'fixedSize', () => {
    const { MinSize, MaxSize } = settings();
    return (
      MaxSize !== undefined &&
      MinSize === MaxSize &&
      `The group's minimum and maximum are both ${MaxSize}, so scaling cannot change its size. Give it minCapacity and maxCapacity.`
    );
  });
}
