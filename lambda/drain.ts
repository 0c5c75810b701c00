import type { Context } from 'aws-lambda';
import { autoScaling } from '../lib/aws/auto-scaling.ts';
import { REQUEST_TIMEOUT_MS, resourceServices } from '../lib/aws/custom-resource.ts';
import { dynamoStore } from '../lib/aws/dynamo-store.ts';
import { cloudFormationStacks, lambdaHandOver } from '../lib/aws/stack-services.ts';
import { type EmptyGroupEvent, onEmptyGroupEvent } from '../lib/custom-resources/empty-group.ts';

export function handler(event: EmptyGroupEvent, context: Context): Promise<void> {
  return onEmptyGroupEvent(event, {
    ...resourceServices(),
    store: dynamoStore({ table: event.ResourceProperties.TableName, timeoutMs: REQUEST_TIMEOUT_MS }),
    autoScaling: autoScaling({}, REQUEST_TIMEOUT_MS),
    stacks: cloudFormationStacks(),
    handOver: lambdaHandOver(context.invokedFunctionArn),
  });
}
