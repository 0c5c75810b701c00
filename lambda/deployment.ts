import { autoScaling } from '../lib/aws/auto-scaling.ts';
import { REQUEST_TIMEOUT_MS, resourceServices } from '../lib/aws/custom-resource.ts';
import { cloudFormationStacks, lambdaEnvironments } from '../lib/aws/stack-services.ts';
import { type DeploymentEvent, onDeploymentEvent } from '../lib/custom-resources/deployment.ts';
import { detachAlias } from '../lib/operator/detach.ts';

export function handler(event: DeploymentEvent): Promise<void> {
  return onDeploymentEvent(event, {
    ...resourceServices(),
    autoScaling: autoScaling({}, REQUEST_TIMEOUT_MS),
    stacks: cloudFormationStacks(),
    environmentOf: lambdaEnvironments(),
    detach: (group, aliasArn) => detachAlias(autoScaling(), group, aliasArn),
  });
}
