import type { AutoScalingGroup, CfnAutoScalingGroup } from 'aws-cdk-lib/aws-autoscaling';
import { attachedTo, rendered } from './synth.ts';

/** What the user data of an instance says when it joins an ECS or an EKS cluster. */
const JOINS_CLUSTER = /ECS_CLUSTER|\/etc\/eks\/bootstrap\.sh|nodeadm|node\.eks\.aws/;

/** Whether the template shows that the group's instances do more than run the worker. */
export function runsOtherWork(autoScalingGroup: AutoScalingGroup): boolean {
  const group = autoScalingGroup.node.defaultChild as CfnAutoScalingGroup;
  const { TargetGroupARNs, LoadBalancerNames, TrafficSources } = rendered(group).Properties ?? {};
  return (
    [TargetGroupARNs, LoadBalancerNames, TrafficSources].flat().some(Boolean) ||
    attachedTo(group, 'AWS::ECS::CapacityProvider').length > 0 ||
    // The user data is not resolved, since one of its lazy lines depends on this answer.
    JOINS_CLUSTER.test(autoScalingGroup.userData.render())
  );
}
