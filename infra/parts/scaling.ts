import { Duration } from 'aws-cdk-lib';
import type { Function as LambdaFunction } from 'aws-cdk-lib/aws-lambda';
import { type IQueue, Queue, QueueEncryption } from 'aws-cdk-lib/aws-sqs';
import { Construct } from 'constructs';
import { readSetting } from '../../lib/core/settings.ts';
import { envName } from '../../lib/core/spelling.ts';
import { PASS_MS, SECOND } from '../../lib/core/timing.ts';
import { checkScaling } from '../checks/scaling.ts';
import { checked, durationMs, refuse } from '../checks/synth.ts';

export interface ScalingProps {
  /** How long a job may wait for a free slot on average, from 1 second to 12 hours. */
  readonly targetWait: Duration;
}

interface Parts {
  readonly groupName: string;
  readonly reconciler: LambdaFunction;
  readonly queues: readonly IQueue[];
  readonly shadow?: boolean;
}

function readTargetWait(fence: Construct, props: ScalingProps): string {
  const targetWait = `${durationMs(fence, 'scaling.targetWait', props.targetWait) / SECOND}s`;
  checked(fence, () => readSetting('targetWait', targetWait, {}));
  return targetWait;
}

/** Has the reconciler size the fleet: its settings, its rights, and the queue that wakes it between its passes. */
export class Scaling extends Construct {
  /** The queues of jobs. */
  readonly queues: readonly IQueue[];

  constructor(fence: Construct, id: string, props: ScalingProps, { groupName, reconciler, queues, shadow }: Parts) {
    super(fence, id);
    if (queues.length === 0) refuse(fence, 'scaling follows the backlog of a queue. Give the fence its queue.');
    if (shadow) refuse(fence, 'Shadow mode leaves the group as it is. Add scaling when you turn shadow off.');
    checkScaling(fence, groupName);
    this.queues = queues;

    // The ticks need no dead-letter queue, because every pass sends new ones.
    const ticks = new Queue(this, 'Ticks', {
      encryption: QueueEncryption.SQS_MANAGED,
      enforceSSL: true,
      // Lambda refuses a queue that would show a message again before the function's timeout.
      visibilityTimeout: reconciler.timeout,
      // A tick's delay, of up to one pass, counts toward its retention.
      retentionPeriod: Duration.millis(2 * PASS_MS),
    });
    // A batching window would delay each tick. A limit on concurrency would keep Lambda from polling an idle queue less.
    reconciler.addEventSourceMapping('Ticks', { eventSourceArn: ticks.queueArn });
    ticks.grant(reconciler, 'sqs:SendMessage', 'sqs:ReceiveMessage', 'sqs:DeleteMessage', 'sqs:GetQueueAttributes');
    for (const queue of queues) queue.grant(reconciler, 'sqs:GetQueueAttributes');

    reconciler.addEnvironment(envName('targetWait'), readTargetWait(fence, props));
    reconciler.addEnvironment(envName('queueUrls'), queues.map(({ queueUrl }) => queueUrl).join(','));
    reconciler.addEnvironment(envName('tickQueueUrl'), ticks.queueUrl);
  }
}
