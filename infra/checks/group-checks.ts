import { Annotations, type CfnResource, Stack } from 'aws-cdk-lib';
import { type AutoScalingGroup, CfnAutoScalingGroup } from 'aws-cdk-lib/aws-autoscaling';
import { CfnLaunchTemplate } from 'aws-cdk-lib/aws-ec2';
import type { Construct } from 'constructs';
import { HOUR } from '../../lib/core/timing.ts';
import { SAFE_ORDER } from '../../lib/custom-resources/update-check.ts';
import type { IdleFenceControlPlane } from '../control-plane.ts';
import type { Safeguards } from '../parts/safeguards.ts';
import { checkAtSynth, refersTo, refuse, rendered, resourcesIn, warnAtSynth } from './synth.ts';

const REFRESH =
  'Give the fence replaceOutdated in its place. If jobs are shorter than an hour, you can also use updatePolicy: ' +
  `UpdatePolicy.instanceRefresh({ strategy: InstanceRefreshStrategy.ROLLING }). ${SAFE_ORDER}`;

export function groupResource(scope: Construct, group: AutoScalingGroup | undefined): CfnAutoScalingGroup {
  const resource = group?.node?.defaultChild as CfnResource | undefined;
  if (resource?.cfnResourceType !== CfnAutoScalingGroup.CFN_RESOURCE_TYPE_NAME) {
    refuse(
      scope,
      'autoScalingGroup must be an AutoScalingGroup that this app defines. For a group that exists already, use ' +
        'IdleFenceControlPlane and `idlefence attach`.',
    );
  }
  if (resource.stack !== Stack.of(scope)) {
    refuse(scope, `The group and its fence need each other. Put the fence in the stack ${resource.stack.node.path}.`);
  }
  return resource as CfnAutoScalingGroup;
}

/** The group that the name refers to, if this stack defines it. */
export function groupIn(stack: Stack, groupName: string): CfnAutoScalingGroup | undefined {
  const logicalId: unknown = stack.resolve(groupName)?.Ref;
  return resourcesIn(stack).find(
    (resource): resource is CfnAutoScalingGroup =>
      resource.cfnResourceType === CfnAutoScalingGroup.CFN_RESOURCE_TYPE_NAME &&
      resource.stack === stack &&
      stack.resolve(resource.logicalId) === logicalId,
  );
}

/** The settings of the group's launch templates, as far as its stack defines them. */
export function launchData(group: CfnAutoScalingGroup): Record<string, unknown>[] {
  return resourcesIn(group.stack)
    .filter((resource) => resource.cfnResourceType === CfnLaunchTemplate.CFN_RESOURCE_TYPE_NAME)
    .filter((template) => refersTo(group, template))
    .map((template) => rendered(template).Properties?.LaunchTemplateData as Record<string, unknown>);
}

/** What an instance is launched with, as text: the group's launch templates, or its launch configuration. */
export function launchText(group: CfnAutoScalingGroup): string {
  const sources = resourcesIn(group.stack).filter(
    (resource) => /::Launch(Template|Configuration)$/.test(resource.cfnResourceType) && refersTo(group, resource),
  );
  return JSON.stringify(sources.map((source) => rendered(source).Properties));
}

/** Whether a deploy that changes the launch template also replaces the instances that are running. */
export function replacesInstances(group: CfnAutoScalingGroup): boolean {
  const policy = rendered(group).UpdatePolicy ?? {};
  return Boolean(
    policy.AutoScalingRollingUpdate ??
      policy.AutoScalingInstanceRefresh ??
      policy.AutoScalingReplacingUpdate?.WillReplace,
  );
}

/** Shadow mode protects no job, so any update policy would kill jobs when the worker's user data is added. */
function shadowProblem(group: CfnAutoScalingGroup): string | false {
  return (
    replacesInstances(group) &&
    "Installing the agent or the worker changes the user data, so the group's rolling update, refresh or replacement would replace every " +
      "instance, and in shadow mode that kills running jobs. Remove the group's updatePolicy, in a deploy of its " +
      'own if the group is running, or leave out worker and agent.'
  );
}

function updateProblem(group: CfnAutoScalingGroup): string | false {
  const { AutoScalingRollingUpdate, AutoScalingInstanceRefresh } = rendered(group).UpdatePolicy ?? {};
  if (AutoScalingRollingUpdate) {
    return (
      'A CloudFormation rolling update, which `init` also turns on, bypasses the termination policy and kills ' +
      `running jobs. ${REFRESH}`
    );
  }
  return (
    AutoScalingInstanceRefresh?.Strategy === 'ReplaceRootVolume' &&
    `Replacing the root volume restarts an instance under its running jobs. ${REFRESH}`
  );
}

function cycleProblem({ handler }: IdleFenceControlPlane, group: CfnAutoScalingGroup): string | undefined {
  const parts = [handler, handler.role?.node.tryFindChild('DefaultPolicy'), handler.role?.node.defaultChild];
  const culprit = parts.flatMap((part) => (part ? resourcesIn(part) : [])).find((part) => refersTo(part, group));
  return (
    culprit &&
    `${culprit.node.path} refers to the group, which needs the handler first. Take the group's name from the event, ` +
      'and scope permissions by a tag or a literal name.'
  );
}

const isRetained = (resource: CfnResource): boolean => rendered(resource).DeletionPolicy?.startsWith('Retain') === true;

/** Refuses, at synth, a group that would kill jobs or could never shrink. */
export function checkGroup(
  fence: IdleFenceControlPlane,
  group: CfnAutoScalingGroup,
  safeguards: Safeguards,
  installsWorker: boolean,
): void {
  if (!safeguards.shadow) checkAtSynth(fence, () => updateProblem(group));
  else if (installsWorker) checkAtSynth(fence, () => shadowProblem(group));
  checkAtSynth(fence, () => cycleProblem(fence, group));
  warnAtSynth(
    fence,
    'refreshAtRisk',
    () =>
      !safeguards.shadow &&
      safeguards.longestJobMs >= HOUR &&
      rendered(group).UpdatePolicy?.AutoScalingInstanceRefresh !== undefined &&
      'An instance refresh fails, and the stack rolls back, when no instance comes free for an hour. Remove ' +
        'updatePolicy, and use replaceOutdated or `idlefence replace --outdated`. If jobs are shorter, set longestJob.',
  );
  checkAtSynth(
    fence,
    () =>
      isRetained(group) &&
      !resourcesIn(fence).every(isRetained) &&
      'The group is retained when the stack is deleted, and its fence is not. Retain all that the group needs, with ' +
        'RemovalPolicies.of(stack).retain(), or nothing.',
  );
  checkAtSynth(
    fence,
    () =>
      launchData(group).some(
        (data) => (data.MetadataOptions as { HttpEndpoint?: string })?.HttpEndpoint === 'disabled',
      ) &&
      'A worker learns which instance it is from instance metadata. Remove httpEndpoint: false from the launch template.',
  );
  // This is only a warning, since ECS and other schedulers lift the protection themselves.
  if (
    !safeguards.protection &&
    !safeguards.shadow &&
    group.stack.resolve(group.newInstancesProtectedFromScaleIn) === true
  ) {
    Annotations.of(fence).addWarningV2(
      'idlefence:protectedInstances',
      'An instance that is protected from scale-in stays even when idle. Remove newInstancesProtectedFromScaleIn, ' +
        'or give the fence centralProtection, unless something else lifts the protection.',
    );
  }
}
