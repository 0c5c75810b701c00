import type { Context } from 'aws-lambda';
import { REQUEST_TIMEOUT_MS, resourceServices } from '../lib/aws/custom-resource.ts';
import { dynamoStore } from '../lib/aws/dynamo-store.ts';
import { stackGroups } from '../lib/aws/stack-groups.ts';
import { cloudFormationStacks, lambdaHandOver } from '../lib/aws/stack-services.ts';
import { type DrainEvent, onDrainEvent } from '../lib/custom-resources/empty-group.ts';

export function handler(event: DrainEvent, context: Context): Promise<void> {
  return onDrainEvent(event, {
    ...resourceServices(),
    store: dynamoStore({ table: event.ResourceProperties.TableName, timeoutMs: REQUEST_TIMEOUT_MS }),
    groups: stackGroups(),
    stacks: cloudFormationStacks(),
    handOver: lambdaHandOver(context.invokedFunctionArn),
  });
}
