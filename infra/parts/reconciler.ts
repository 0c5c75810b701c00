import { Duration, Stack } from 'aws-cdk-lib';
import { CfnLifecycleHook } from 'aws-cdk-lib/aws-autoscaling';
import type { ITable } from 'aws-cdk-lib/aws-dynamodb';
import { Rule, Schedule } from 'aws-cdk-lib/aws-events';
import { LambdaFunction as FunctionTarget, SqsQueue } from 'aws-cdk-lib/aws-events-targets';
import { PolicyStatement } from 'aws-cdk-lib/aws-iam';
import type { Architecture, Function as LambdaFunction } from 'aws-cdk-lib/aws-lambda';
import { SqsEventSource } from 'aws-cdk-lib/aws-lambda-event-sources';
import type { RetentionDays } from 'aws-cdk-lib/aws-logs';
import { Queue, QueueEncryption } from 'aws-cdk-lib/aws-sqs';
import { Construct } from 'constructs';
import { HOOK } from '../../lib/core/names.ts';
import { DEFAULT_GIVE_UP_AFTER } from '../../lib/core/settings-table.ts';
import { envName } from '../../lib/core/spelling.ts';
import { PASS_MS, SECOND } from '../../lib/core/timing.ts';
import { prebuiltFunction } from '../prebuilt-function.ts';
import { grantList, grantSwap } from './records-table.ts';
import type { Safeguards } from './safeguards.ts';

export interface ReconcilerProps {
  readonly groupName: string;
  readonly table: ITable;
  readonly aliasArn: string;
  readonly safeguards: Safeguards;
  /** The surge of the roll-outs that the reconciler starts by itself, if it does. */
  readonly surge?: string;
  readonly architecture?: Architecture;
  readonly logRetention?: RetentionDays;
}

/** The timeout is longer than all the steps of a pass may take together. */
const TIMEOUT = Duration.minutes(6);

/** These are granted without `replaceOutdated` too, since an operator can start a roll-out at any time. */
const FLEET_ACTIONS = [
  'autoscaling:SetDesiredCapacity',
  'autoscaling:EnterStandby',
  'autoscaling:ExitStandby',
  'autoscaling:TerminateInstanceInAutoScalingGroup',
];

/** The reconciler's function, its schedule, and the termination hook whose notices it takes. */
export class Reconciler extends Construct {
  readonly function: LambdaFunction;

  constructor(scope: Construct, id: string, props: ReconcilerProps) {
    super(scope, id);
    const { groupName, table, safeguards, architecture, logRetention } = props;
    const settings = {
      table: table.tableName,
      group: groupName,
      longestJob: `${Math.max(1, safeguards.longestJobMs / SECOND)}s`,
      aliasArn: safeguards.policy && props.aliasArn,
      hook: safeguards.hook && HOOK,
      centralProtection: safeguards.protection && 'true',
      giveUpAfter: safeguards.giveUpAfter ?? DEFAULT_GIVE_UP_AFTER,
      workerInstalled: String(safeguards.workerInstalled),
      replaceOutdated: props.surge,
      shadow: safeguards.shadow && 'true',
    };
    const environment = Object.fromEntries(
      Object.entries(settings).flatMap(([name, value]) => (value ? [[envName(name), value]] : [])),
    );
    const description = 'Serves the termination hook, sets scale-in protection and watches the fleet';
    // A pass that failed or is late is not retried, since the next is a minute away.
    const once = { retryAttempts: 0, maxEventAge: Duration.millis(PASS_MS) };
    const options = { description, environment, architecture, memorySize: 1024, timeout: TIMEOUT, ...once };
    this.function = prebuiltFunction(this, 'reconciler', options, logRetention);
    this.#grant(props);
    new Rule(this, 'Schedule', {
      schedule: Schedule.rate(Duration.millis(PASS_MS)),
      targets: [new FunctionTarget(this.function, once)],
    });
    if (safeguards.hook) this.#addHook(groupName, safeguards.hook);
  }

  #grant({ groupName, table, safeguards: { hook, protection, shadow } }: ReconcilerProps): void {
    grantSwap(table, this.function);
    grantList(table, this.function);
    const allow = (resource: string, ...given: unknown[]): void => {
      const actions = given.filter((action) => typeof action === 'string');
      if (actions.length > 0) this.function.addToRolePolicy(new PolicyStatement({ actions, resources: [resource] }));
    };
    allow(table.tableArn, 'dynamodb:DeleteItem');
    allow(
      '*',
      'autoscaling:DescribeAutoScalingGroups',
      'autoscaling:DescribeLaunchConfigurations',
      'autoscaling:DescribeWarmPool',
      'ec2:DescribeInstances',
      hook && 'autoscaling:DescribeLifecycleHooks',
      !shadow && 'autoscaling:DescribeInstanceRefreshes',
      !shadow && 'ec2:DescribeLaunchTemplates',
      shadow && 'autoscaling:DescribeScalingActivities',
    );
    allow(
      Stack.of(this).formatArn({
        service: 'autoscaling',
        resource: `autoScalingGroup:*:autoScalingGroupName/${groupName}`,
      }),
      hook && 'autoscaling:RecordLifecycleActionHeartbeat',
      hook && 'autoscaling:CompleteLifecycleAction',
      protection && 'autoscaling:SetInstanceProtection',
      ...(shadow ? [] : FLEET_ACTIONS),
    );
  }

  #addHook(groupName: string, { timeoutMs, retains }: NonNullable<Safeguards['hook']>): void {
    // The notices need no dead-letter queue, because the scheduled pass finds every instance whose notice was lost.
    const notices = new Queue(this, 'Notices', {
      encryption: QueueEncryption.SQS_MANAGED,
      enforceSSL: true,
      visibilityTimeout: TIMEOUT,
      retentionPeriod: Duration.minutes(15),
    });
    new Rule(this, 'Terminations', {
      eventPattern: {
        source: ['aws.autoscaling'],
        detailType: ['EC2 Instance-terminate Lifecycle Action'],
        detail: { AutoScalingGroupName: [groupName], LifecycleHookName: [HOOK] },
      },
      targets: [new SqsQueue(notices)],
    });
    // Batching turns a mass scale-in into a few invocations, which do not compete for Auto Scaling's rate limit.
    const batching = { batchSize: 500, maxBatchingWindow: Duration.seconds(5), maxConcurrency: 2 };
    this.function.addEventSource(new SqsEventSource(notices, batching));

    const served = [...this.node.children];
    const hook = new CfnLifecycleHook(this, 'Hook', {
      autoScalingGroupName: groupName,
      lifecycleHookName: HOOK,
      lifecycleTransition: 'autoscaling:EC2_INSTANCE_TERMINATING',
      heartbeatTimeout: timeoutMs / SECOND,
      // Auto Scaling retains only where a timeout counts as abandoning.
      defaultResult: retains ? 'ABANDON' : 'CONTINUE',
    });
    hook.node.addDependency(...served);
  }
}
