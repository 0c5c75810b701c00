import {
  ChangeMessageVisibilityCommand,
  DeleteMessageBatchCommand,
  GetQueueAttributesCommand,
  ReceiveMessageCommand,
  SendMessageCommand,
  SQSClient,
  type SQSClientConfig,
} from '@aws-sdk/client-sqs';
import DataLoader from 'dataloader';
import { ServiceError, wholeMessageOf } from '../core/errors.ts';
import { queueNameIn } from '../core/names.ts';
import type { Job, Queue } from '../core/ports.ts';
import { SECOND } from '../core/timing.ts';
import { call, errorName } from './call.ts';
import { connections } from './connections.ts';
import { readNote, withNoteInAttribute, withNoteInTraceHeader } from './copy-note.ts';
import { endpointProviderFor, parseQueueHost } from './queue-endpoint.ts';
import { parseReceivedMessages, toSqsMessage } from './sqs-messages.ts';

const TIMEOUT_MS = 5 * SECOND;
/**
 * A receive gets this long beyond its wait. That is more than other calls get, because messages in a reply that we
 * abandon stay hidden.
 */
const RECEIVE_MARGIN_MS = 15 * SECOND;
/**
 * Jobs that get the same notice end together, and each then asks for the queue's settings. Those within this time share
 * one request.
 */
const DESCRIBE_BATCH_MS = 20;
const LOST = /MessageNotInflight|ReceiptHandleIsInvalid|receipt handle has expired|Message does not exist/i;
const CAPPED = /Total VisibilityTimeout/i;

const seconds = (durationMs: number): number => Math.ceil(durationMs / SECOND);

/** A client for the queue's own region and endpoint. It makes no retries. */
export function sqsClientFor(queueUrl: string, config: SQSClientConfig = {}): SQSClient {
  const host = parseQueueHost(queueUrl);
  const client = new SQSClient({
    // There is no limit on connections, because open long polls could otherwise keep a renewal waiting for one.
    ...connections(Number.POSITIVE_INFINITY),
    ...config,
    region: host.region ?? config.region,
    useQueueUrlAsEndpoint: false,
    maxAttempts: 1,
    // TLS already shows that a body is whole, and a host in FIPS mode has no MD5.
    md5: false,
  });
  client.config.endpointProvider = endpointProviderFor(host, client.config.endpointProvider);
  return client;
}

export function sqsQueue(queueUrl: string, config: SQSClientConfig = {}): Queue {
  const client = sqsClientFor(queueUrl, config);
  const queue = { QueueUrl: queueUrl };
  const queueName = queueNameIn(queueUrl);
  const on = (action: string): string => `sqs:${action} on ${queueUrl}`;

  async function deleteBatch(receipts: readonly string[]): Promise<(undefined | Error)[]> {
    const Entries = receipts.map((ReceiptHandle, index) => ({ Id: String(index), ReceiptHandle }));
    const command = new DeleteMessageBatchCommand({ ...queue, Entries });
    const { Failed } = await call(on('DeleteMessage'), TIMEOUT_MS, (options) => client.send(command, options));
    return Entries.map(({ Id }) => {
      const failure = Failed?.find((entry) => entry.Id === Id);
      if (!failure) return undefined;
      const fault = failure.SenderFault ? 'invalid' : 'unavailable';
      return new ServiceError(fault, `${on('DeleteMessage')} failed: ${failure.Code}: ${failure.Message}`);
    });
  }
  const deletes = new DataLoader(deleteBatch, { cache: false, maxBatchSize: 10, batchScheduleFn: setImmediate });

  /** Callers share only a request that has yet to be sent, so none gets an answer older than its question. */
  const descriptions = new DataLoader(
    async (callers: readonly string[]) => {
      const command = new GetQueueAttributesCommand({ ...queue, AttributeNames: ['All'] });
      const reply = await call(on('GetQueueAttributes'), TIMEOUT_MS, (options) => client.send(command, options));
      return callers.map(() => reply);
    },
    { cache: false, batchScheduleFn: (dispatch) => setTimeout(dispatch, DESCRIBE_BATCH_MS) },
  );

  async function sendJob(job: Job, delayMs: number): Promise<void> {
    const command = new SendMessageCommand({ ...queue, ...toSqsMessage(job), DelaySeconds: seconds(delayMs) });
    await call(on('SendMessage'), TIMEOUT_MS, (options) => client.send(command, options));
  }

  return {
    async describe() {
      const reply = await descriptions.load(queueUrl);
      const {
        FifoQueue,
        VisibilityTimeout = 30,
        MessageRetentionPeriod = 345_600,
        RedrivePolicy,
      } = reply.Attributes ?? {};
      return {
        fifo: FifoQueue === 'true',
        visibilityMs: Number(VisibilityTimeout) * SECOND,
        retentionMs: Number(MessageRetentionPeriod) * SECOND,
        maxReceives: RedrivePolicy ? Number(JSON.parse(RedrivePolicy).maxReceiveCount ?? 10) : undefined,
      };
    },

    async receive({ max, waitMs, visibilityMs }) {
      const command = new ReceiveMessageCommand({
        ...queue,
        MaxNumberOfMessages: max,
        WaitTimeSeconds: seconds(waitMs),
        VisibilityTimeout: seconds(visibilityMs),
        MessageSystemAttributeNames: ['ApproximateReceiveCount', 'SentTimestamp', 'MessageGroupId', 'AWSTraceHeader'],
        MessageAttributeNames: ['All'],
      });
      const messages = parseReceivedMessages(command, queueName);
      await call(on('ReceiveMessage'), waitMs + RECEIVE_MARGIN_MS, (options) => client.send(command, options));
      return messages.map((message) => readNote(message, queueName));
    },

    hide({ receipt }, forMs) {
      const command = new ChangeMessageVisibilityCommand({
        ...queue,
        ReceiptHandle: receipt,
        VisibilityTimeout: seconds(forMs),
      });
      return call(on('ChangeMessageVisibility'), TIMEOUT_MS, async (options) => {
        try {
          await client.send(command, options);
          return 'hidden';
        } catch (error) {
          const text = `${errorName(error)} ${wholeMessageOf(error)}`;
          if (CAPPED.test(text)) return 'capped';
          if (LOST.test(text)) return 'lost';
          throw error;
        }
      });
    },

    delete: ({ receipt }) => deletes.load(receipt),

    async resend({ job, note }, delayMs) {
      if (!note) return sendJob(job, delayMs);
      const noted = withNoteInAttribute(job, note, queueName);
      try {
        if (noted) return await sendJob(noted, delayMs);
      } catch (error) {
        // The attribute may have taken the message over the queue's size limit.
        if (!(error instanceof ServiceError && error.fault === 'invalid')) throw error;
      }
      await sendJob(withNoteInTraceHeader(job, note, queueName), delayMs);
    },
  };
}
