import { createHash } from 'node:crypto';
import { CfnOutput, type Duration, Stack } from 'aws-cdk-lib';
import { ManagedPolicy } from 'aws-cdk-lib/aws-iam';
import { Queue } from 'aws-cdk-lib/aws-sqs';
import type { Construct } from 'constructs';
import {
  type GuardProps,
  IdleFenceControlPlane,
  type PolicyOptions,
  type RecordAccess,
  type ReplaceOutdatedProps,
} from '../index.ts';
import { type AlarmSettings, alarmTopic } from './alarm-topic.ts';

export interface ControlPlaneStackProps extends GuardProps, AlarmSettings {
  readonly group: string;
  readonly queueArn?: string;
  readonly queueKeyArn?: string;
  readonly targetWait?: Duration | false;
  readonly replaceOutdated?: false | ReplaceOutdatedProps;
  readonly retainOnAbandon?: boolean;
  readonly roleSuffix?: string;
  readonly recordAccess?: RecordAccess;
  readonly policy?: PolicyOptions;
}

/**
 * Each group has its own stack. If the group's name must be altered to name a stack, a hash is added so that two groups
 * never share one.
 */
function stackNameFor(group: string): string {
  const plain = group.replace(/[^a-z\d-]/gi, '-').slice(0, 100);
  const hash = plain === group ? '' : `-${createHash('sha256').update(group).digest('hex').slice(0, 8)}`;
  return `idlefence-for-${plain}${hash}`;
}

/** The table, the policy and the reconciler, for a group that something else has made. */
export class ControlPlaneStack extends Stack {
  constructor(scope: Construct, props: ControlPlaneStackProps) {
    super(scope, stackNameFor(props.group), {
      description: 'The termination policy of an existing Auto Scaling group',
    });
    const { group, queueArn, queueKeyArn: keyArn, retainOnAbandon, roleSuffix, policy: rules, ...rest } = props;
    const fence = new IdleFenceControlPlane(this, 'Fence', {
      ...rest,
      ...rules,
      groupName: group,
      queue: queueArn === undefined ? undefined : Queue.fromQueueAttributes(this, 'Jobs', { queueArn, keyArn }),
      scaling: props.targetWait ? { targetWait: props.targetWait } : undefined,
      alarmTopic: alarmTopic(this, props),
      terminationHook: props.terminationHook !== false && { retainOnAbandon },
      serviceLinkedRoleSuffix: roleSuffix,
    });
    const policy = new ManagedPolicy(this, 'InstancePolicy', { description: 'What an idlefence worker needs' });
    fence.grantWorker(policy);

    const outputs = {
      AliasArn: fence.alias.functionArn,
      InstancePolicyArn: policy.managedPolicyArn,
      TableName: fence.table.tableName,
      ReconcilerLogGroup: fence.reconciler.logGroup.logGroupName,
      PolicyLogGroup: fence.handler.logGroup.logGroupName,
    };
    for (const [name, value] of Object.entries(outputs)) new CfnOutput(this, name, { value });
  }
}
