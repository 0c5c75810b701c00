// The parts of an IAM statement that confine it to what this stack has made, by the tag that CloudFormation sets.
import type { Stack } from 'aws-cdk-lib';
import type { PolicyStatementProps } from 'aws-cdk-lib/aws-iam';

type Confinement = Pick<PolicyStatementProps, 'resources' | 'conditions'>;

export function madeBy(stack: Stack, service: string, resource: string): Confinement {
  return {
    resources: [stack.formatArn({ service, resource })],
    conditions: { StringEquals: { 'aws:ResourceTag/aws:cloudformation:stack-id': stack.stackId } },
  };
}

/**
 * Selects the stack's groups by tag, since a group that is being replaced no longer has the name that the template
 * refers to.
 */
export const stackGroups = (stack: Stack): Confinement => madeBy(stack, 'autoscaling', 'autoScalingGroup:*');
