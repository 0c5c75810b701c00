import { CustomResource, Duration } from 'aws-cdk-lib';
import type { CfnAutoScalingGroup } from 'aws-cdk-lib/aws-autoscaling';
import type { ITable } from 'aws-cdk-lib/aws-dynamodb';
import { Policy, PolicyStatement } from 'aws-cdk-lib/aws-iam';
import type { RetentionDays } from 'aws-cdk-lib/aws-logs';
import { Construct } from 'constructs';
import { SECOND } from '../../lib/core/timing.ts';
import { type EmptyGroupProperties, LONGEST_WAIT_MS } from '../../lib/custom-resources/empty-group.ts';
import { prebuiltFunction } from '../prebuilt-function.ts';
import { stackGroups } from './own-resources.ts';
import { grantSwap } from './records-table.ts';

export interface EmptyGroupProps {
  readonly group: CfnAutoScalingGroup;
  readonly table: ITable;
  readonly totalWaitMs: number;
  readonly logRetention?: RetentionDays;
}

/**
 * Empties the group before CloudFormation deletes it. CloudFormation waits about an hour for one resource, so a longer
 * wait is a chain of them. They are deleted from the last to the first, and only the first fails if jobs still run.
 */
export class EmptyGroup extends Construct {
  constructor(scope: Construct, id: string, { group, table, totalWaitMs, logRetention }: EmptyGroupProps) {
    super(scope, id);
    const { stack } = group;
    const description = 'Lets running jobs finish before the Auto Scaling group is deleted';
    const options = { description, memorySize: 256, timeout: Duration.minutes(15) };
    const handler = prebuiltFunction(this, 'drain', options, logRetention);
    grantSwap(table, handler);
    const statements = [
      {
        actions: [
          'cloudformation:DescribeStacks',
          'cloudformation:DescribeStackResource',
          'cloudformation:GetTemplate',
        ],
        resources: [stack.stackId],
      },
      { actions: ['autoscaling:DescribeAutoScalingGroups', 'autoscaling:DescribeLifecycleHooks'], resources: ['*'] },
      {
        actions: [
          'autoscaling:UpdateAutoScalingGroup',
          'autoscaling:TerminateInstanceInAutoScalingGroup',
          'autoscaling:RecordLifecycleActionHeartbeat',
          'autoscaling:CompleteLifecycleAction',
        ],
        ...stackGroups(stack),
      },
    ];
    for (const statement of statements) handler.addToRolePolicy(new PolicyStatement(statement));
    // This needs its own policy. The function depends on its role's default policy, which therefore cannot name it.
    let previous: Construct = new Policy(this, 'CallItself', {
      roles: handler.role && [handler.role],
      statements: [new PolicyStatement({ actions: ['lambda:InvokeFunction'], resources: [handler.functionArn] })],
    });

    const waits = Math.ceil(totalWaitMs / LONGEST_WAIT_MS);
    for (let position = 1; position <= waits; position++) {
      const wait = new CustomResource(this, `Wait${position}`, {
        resourceType: 'Custom::IdleFenceDrain',
        serviceToken: handler.functionArn,
        properties: {
          GroupName: group.ref,
          GroupLogicalId: group.logicalId,
          TableName: table.tableName,
          WaitSeconds: String(Math.ceil(totalWaitMs / waits / SECOND)),
          Afterwards: position === 1 ? 'fail' : 'wait',
        } satisfies EmptyGroupProperties,
      });
      wait.node.addDependency(previous);
      previous = wait;
    }
  }
}
