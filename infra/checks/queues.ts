import { Token } from 'aws-cdk-lib';
import type { CfnQueue, IQueue } from 'aws-cdk-lib/aws-sqs';
import type { Construct } from 'constructs';
import { MOST_QUEUES } from '../../lib/core/settings-table.ts';
import { checkQueue } from '../../lib/worker/queue/loop.ts';
import { checked, refuse } from './synth.ts';

/** Reads the prop `queue` as a list, and refuses what would keep a worker from starting. */
export function readQueues(scope: Construct, given: IQueue | readonly IQueue[] | undefined): readonly IQueue[] {
  if (given === undefined) return [];
  const queues = [given].flat();
  if (queues.length === 0 || queues.length > MOST_QUEUES || !queues.every((queue) => queue?.queueUrl)) {
    refuse(scope, `queue must be an SQS queue, or a list of 1 to ${MOST_QUEUES} of them.`);
  }
  for (const [index, queue] of queues.entries()) {
    if (queues.findIndex(({ queueName }) => queueName === queue.queueName) < index) {
      refuse(scope, `queue has the name of ${queue.node.path} twice. Give each queue once, with a name of its own.`);
    }
    const maxReceives = (queue.node.defaultChild as CfnQueue | undefined)?.redrivePolicy?.maxReceiveCount;
    if (Token.isUnresolved(maxReceives)) continue;
    checked(scope, () => checkQueue({ fifo: queue.fifo, maxReceives }, queue.node.path));
  }
  return queues;
}
