import {
  GetQueueAttributesCommand,
  SendMessageBatchCommand,
  type SQSClient,
  type SQSClientConfig,
} from '@aws-sdk/client-sqs';
import { ServiceError } from '../core/errors.ts';
import { SECOND } from '../core/timing.ts';
import type { ScalingQueues } from '../fleet/queues.ts';
import { call } from './call.ts';
import { sqsClientFor } from './sqs-queue.ts';

const TIMEOUT_MS = 3 * SECOND;

export function scalingQueues(config: SQSClientConfig = {}): ScalingQueues {
  const clients = new Map<string, SQSClient>();
  function clientFor(queueUrl: string): SQSClient {
    const client = clients.get(queueUrl) ?? sqsClientFor(queueUrl, config);
    clients.set(queueUrl, client);
    return client;
  }

  return {
    async depth(QueueUrl) {
      const what = `sqs:GetQueueAttributes on ${QueueUrl}`;
      const command = new GetQueueAttributesCommand({
        QueueUrl,
        AttributeNames: [
          'ApproximateNumberOfMessages',
          'ApproximateNumberOfMessagesNotVisible',
          'ApproximateNumberOfMessagesDelayed',
        ],
      });
      const { Attributes } = await call(what, TIMEOUT_MS, (options) => clientFor(QueueUrl).send(command, options));
      const waiting = Number(Attributes?.ApproximateNumberOfMessages);
      const inFlight = Number(Attributes?.ApproximateNumberOfMessagesNotVisible);
      const delayed = Number(Attributes?.ApproximateNumberOfMessagesDelayed);
      // A reply without the counts must not be taken for an empty queue.
      if (!(waiting >= 0 && inFlight >= 0 && delayed >= 0))
        throw new ServiceError('unavailable', `${what} gave no count of messages.`);
      return { waiting, inFlight, delayed };
    },

    async send(QueueUrl, messages) {
      const what = `sqs:SendMessage on ${QueueUrl}`;
      const Entries = messages.map(({ body, delayMs }, index) => ({
        Id: String(index),
        MessageBody: body,
        DelaySeconds: Math.round(delayMs / SECOND),
      }));
      const command = new SendMessageBatchCommand({ QueueUrl, Entries });
      const { Failed } = await call(what, TIMEOUT_MS, (options) => clientFor(QueueUrl).send(command, options));
      const [failure] = Failed ?? [];
      if (!failure) return;
      const fault = failure.SenderFault ? 'invalid' : 'unavailable';
      throw new ServiceError(fault, `${what} failed: ${failure.Code}: ${failure.Message}`);
    },
  };
}
