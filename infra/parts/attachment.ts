import { Aspects, CfnResource, Token } from 'aws-cdk-lib';
import type { CfnAutoScalingGroup } from 'aws-cdk-lib/aws-autoscaling';
import type { IConstruct } from 'constructs';
import { checkAtSynth, refuse, rendered } from '../checks/synth.ts';
import type { IdleFenceControlPlane } from '../control-plane.ts';

/** The group does not depend on resources of these types, so CloudFormation would delete them while jobs still run. */
const NETWORK = new Set(
  [
    'NetworkAclEntry',
    'Route',
    'SecurityGroupEgress',
    'SecurityGroupIngress',
    'SubnetNetworkAclAssociation',
    'SubnetRouteTableAssociation',
    'TransitGatewayAttachment',
    'VPCDHCPOptionsAssociation',
    'VPCEndpoint',
    'VPCGatewayAttachment',
  ].map((type) => `AWS::EC2::${type}`),
);

const isFunction = (policy: unknown): boolean =>
  typeof policy !== 'string' || Token.isUnresolved(policy) || policy.startsWith('arn:');

/** Puts the alias first among the group's termination policies, and keeps the others after it. */
export function attachPolicy(fence: IdleFenceControlPlane, group: CfnAutoScalingGroup): void {
  const others = group.terminationPolicies ?? [];
  if (others.some(isFunction)) {
    refuse(
      fence,
      'The group has a Lambda termination policy or a fence already, and AWS allows one. Remove it. ' +
        'To add logic of your own, write it with createHandler and pass that function as handler. ' +
        'To keep a function that is not ours, give terminationPolicy: false and centralProtection: true.',
    );
  }
  group.terminationPolicies = [fence.alias.functionArn, ...others];

  const same = (a: unknown, b: unknown): boolean => JSON.stringify(a) === JSON.stringify(group.stack.resolve(b));
  checkAtSynth(fence, () => {
    const { TerminationPolicies = [], ServiceLinkedRoleARN } = rendered(group).Properties ?? {};
    if (!same((TerminationPolicies as unknown[])[0], fence.alias.functionArn)) {
      return "The group's termination policies were overwritten. Give them as its terminationPolicies prop instead.";
    }
    return (
      ServiceLinkedRoleARN !== undefined &&
      !same(ServiceLinkedRoleARN, fence.serviceLinkedRoleArn) &&
      "The group's service-linked role may not call the policy. Give the fence that role as serviceLinkedRoleArn."
    );
  });
}

/** Names the group's policies even where they are the default, since CloudFormation may leave an omitted list as it was. */
export function detachPolicy(group: CfnAutoScalingGroup): void {
  if (!group.terminationPolicies?.length) group.terminationPolicies = ['Default'];
}

/** Whether the app itself has put this resource after the group. */
function follows(resource: CfnResource, group: CfnAutoScalingGroup): boolean {
  const awaited = [
    ...resource.obtainDependencies(),
    ...resource.node.scopes.flatMap((scope) => scope.node.dependencies),
  ];
  return awaited.some((other) => group.node.scopes.includes(other));
}

/**
 * Has the stack's routes, endpoints and rules created before the group and deleted after it. Those of other stacks
 * already are.
 */
export function dependOnNetwork(group: CfnAutoScalingGroup): void {
  Aspects.of(group.stack).add({
    visit(node: IConstruct): void {
      if (!CfnResource.isCfnResource(node) || !NETWORK.has(node.cfnResourceType)) return;
      if (node.stack === group.stack && !follows(node, group)) group.node.addDependency(node);
    },
  });
}
