// What the custom resources ask of CloudFormation and Lambda.
import {
  CloudFormationClient,
  DescribeStackResourceCommand,
  DescribeStacksCommand,
  GetTemplateCommand,
  paginateListStackResources,
} from '@aws-sdk/client-cloudformation';
import { GetFunctionConfigurationCommand, InvokeCommand, LambdaClient } from '@aws-sdk/client-lambda';
import type { EmptyGroupEvent } from '../custom-resources/empty-group.ts';
import type { Stacks } from '../custom-resources/stacks.ts';
import type { UpdateCheckServices } from '../custom-resources/update-check.ts';
import { call } from './call.ts';
import { connections } from './connections.ts';
import { REQUEST_TIMEOUT_MS } from './custom-resource.ts';

export function cloudFormationStacks(): Stacks {
  const client = new CloudFormationClient(connections());
  return {
    status: (StackName) =>
      call('cloudformation:DescribeStacks', REQUEST_TIMEOUT_MS, async (options) => {
        const reply = await client.send(new DescribeStacksCommand({ StackName }), options);
        return reply.Stacks?.[0]?.StackStatus ?? '';
      }),

    template: (StackName) =>
      call('cloudformation:GetTemplate', REQUEST_TIMEOUT_MS, async (options) => {
        const { TemplateBody } = await client.send(new GetTemplateCommand({ StackName }), options);
        // An empty template would make it look as if the group had been removed.
        if (!TemplateBody) throw new Error('the reply has no template');
        return TemplateBody;
      }),

    physicalId: (StackName, LogicalResourceId) =>
      call('cloudformation:DescribeStackResource', REQUEST_TIMEOUT_MS, async (options) => {
        const reply = await client.send(new DescribeStackResourceCommand({ StackName, LogicalResourceId }), options);
        return reply.StackResourceDetail?.PhysicalResourceId || undefined;
      }),

    resources: (StackName) =>
      call('cloudformation:ListStackResources', REQUEST_TIMEOUT_MS, async (options) => {
        const pages = await Array.fromAsync(paginateListStackResources({ client }, { StackName }, options));
        return pages
          .flatMap((page) => page.StackResourceSummaries ?? [])
          .flatMap(({ LogicalResourceId: logicalId = '', PhysicalResourceId: physicalId, ResourceStatus }) =>
            physicalId && ResourceStatus !== 'DELETE_COMPLETE' ? { logicalId, physicalId } : [],
          );
      }),
  };
}

export function lambdaEnvironments(): UpdateCheckServices['environmentOf'] {
  const client = new LambdaClient(connections());
  return (FunctionName) =>
    call(`lambda:GetFunctionConfiguration on ${FunctionName}`, REQUEST_TIMEOUT_MS, async (options) => {
      const reply = await client.send(new GetFunctionConfigurationCommand({ FunctionName }), options);
      return reply.Environment?.Variables ?? {};
    });
}

export function lambdaHandOver(FunctionName: string): (event: EmptyGroupEvent) => Promise<void> {
  const client = new LambdaClient(connections());
  return async (event) => {
    const command = new InvokeCommand({ FunctionName, InvocationType: 'Event', Payload: JSON.stringify(event) });
    await call('lambda:InvokeFunction', REQUEST_TIMEOUT_MS, (options) => client.send(command, options));
  };
}
