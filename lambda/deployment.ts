import { autoScaling } from '../lib/aws/auto-scaling.ts';
import { resourceServices } from '../lib/aws/custom-resource.ts';
import { stackGroups } from '../lib/aws/stack-groups.ts';
import { cloudFormationStacks, lambdaEnvironments } from '../lib/aws/stack-services.ts';
import { type DeploymentEvent, onDeploymentEvent } from '../lib/custom-resources/deployment.ts';
import { detachAlias } from '../lib/operator/detach-alias.ts';

export function handler(event: DeploymentEvent): Promise<void> {
  return onDeploymentEvent(event, {
    ...resourceServices(),
    groups: stackGroups(),
    stacks: cloudFormationStacks(),
    environmentOf: lambdaEnvironments(),
    detach: (group, aliasArn) => detachAlias(autoScaling(), group, aliasArn),
  });
}
