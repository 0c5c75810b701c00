// Auto Scaling asks the policy for units of capacity, but its event does not give each instance's weight. So the
// construct passes the group's weights to the policy.
import { isDeepStrictEqual } from 'node:util';
import type { CfnAutoScalingGroup } from 'aws-cdk-lib/aws-autoscaling';
import type { Construct } from 'constructs';
import type { PolicyOptions } from '../../lib/policy/settings.ts';
import { checkAtSynth, rendered } from './synth.ts';

type Weights = PolicyOptions['weights'];
type Override = readonly [instanceType: unknown, weight: unknown];

const BY_HAND = "Give the fence weights for the types that the group can launch, such as { 'm7i.xlarge': 4 }.";

const isKnown = ([type, weight]: Override): boolean => typeof type === 'string' && Number(weight) > 0;

/** A type that is listed twice counts as the heavier, so that no more is claimed than was asked. */
function weightsIn(overrides: readonly Override[]): Weights {
  const known = overrides.filter(isKnown).map(([type, weight]) => [String(type), Number(weight)] as const);
  return known.length > 0 ? Object.fromEntries(known.sort(([, a], [, b]) => a - b)) : undefined;
}

/** The weights of the group's mixed instances policy. What `addOverride` does to them shows only at synth. */
export function readWeights(group: CfnAutoScalingGroup): Weights {
  const overrides: CfnAutoScalingGroup.LaunchTemplateOverridesProperty[] =
    group.stack.resolve(group.mixedInstancesPolicy)?.launchTemplate?.overrides ?? [];
  return weightsIn(overrides.map(({ instanceType, weightedCapacity }) => [instanceType, weightedCapacity]));
}

/** Refuses, at synth, a group whose instances do not count for what `weights` says. */
export function checkWeights(fence: Construct, group: CfnAutoScalingGroup, weights: Weights): void {
  checkAtSynth(fence, () => {
    const { DesiredCapacityType = 'units', MixedInstancesPolicy } = rendered(group).Properties ?? {};
    if (DesiredCapacityType !== 'units') {
      return `The group counts its capacity in ${JSON.stringify(DesiredCapacityType)}, not in instances. ${BY_HAND}`;
    }
    const mixed = MixedInstancesPolicy as { LaunchTemplate?: { Overrides?: Record<string, unknown>[] } } | undefined;
    const overrides = [mixed?.LaunchTemplate?.Overrides ?? []]
      .flat()
      .filter(({ WeightedCapacity }) => WeightedCapacity !== undefined)
      .map(({ InstanceType, WeightedCapacity }): Override => [InstanceType, WeightedCapacity]);
    if (!overrides.every(isKnown)) {
      return `The group has weights for types that are chosen by attributes, or known only at deployment. ${BY_HAND}`;
    }
    return (
      !isDeepStrictEqual(weightsIn(overrides), weights) &&
      `The group's weights were overridden, or changed after its fence was made. ${BY_HAND}`
    );
  });
}
