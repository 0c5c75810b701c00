import { CreateQueueCommand, GetQueueAttributesCommand, SendMessageCommand, SQSClient } from '@aws-sdk/client-sqs';
import { createTable } from '../aws/create-table.ts';
import { dynamoStore } from '../aws/dynamo-store.ts';
import { messageOf, SettingError } from '../core/errors.ts';
import { SECOND } from '../core/timing.ts';
import type { Store } from '../fence/ports.ts';
import { type Endpoints, LOCAL_REGION, LOCAL_TABLE } from './environment.ts';
import { startDynamoDb, startSqs } from './servers/emulators.ts';

export interface LocalQueue {
  readonly url: string;
  /** Resolves with the message's id. */
  send(body: string): Promise<string>;
  /** Counts the queue's messages: visible, in flight and delayed. */
  size(): Promise<number>;
}

/** The emulators of DynamoDB, with the table in it, and of SQS. Both keep their data in memory. */
export interface Cloud {
  readonly endpoints: Required<Pick<Endpoints, 'dynamodb' | 'sqs'>>;
  readonly store: Store;
  createQueue(name: string): Promise<LocalQueue>;
  stop(): Promise<void>;
}

const clientFor = (endpoint: string) => ({
  endpoint,
  region: LOCAL_REGION,
  credentials: { accessKeyId: 'local', secretAccessKey: 'local' },
});

async function createQueue(client: SQSClient, endpoint: string, name: string): Promise<LocalQueue> {
  const { QueueUrl: unresolvable = '' } = await client.send(new CreateQueueCommand({ QueueName: name }));
  // The emulator's URL has a host that does not resolve, which would break tools that follow a queue's URL.
  const QueueUrl = endpoint + new URL(unresolvable).pathname;
  return {
    url: QueueUrl,
    send: async (MessageBody) => (await client.send(new SendMessageCommand({ QueueUrl, MessageBody }))).MessageId ?? '',
    async size() {
      const { Attributes } = await client.send(new GetQueueAttributesCommand({ QueueUrl, AttributeNames: ['All'] }));
      const counts = Object.entries(Attributes ?? {}).filter(([key]) => key.startsWith('ApproximateNumberOfMessages'));
      return counts.reduce((sum, [, count]) => sum + Number(count), 0);
    },
  };
}

/** @param dynamodbPort any free one by default */
export async function startCloud(dynamodbPort = 0): Promise<Cloud> {
  const dynamodb = await startDynamoDb(dynamodbPort).catch((cause: unknown) => {
    throw new SettingError(`DynamoDB cannot listen on port ${dynamodbPort}: ${messageOf(cause)}`, { cause });
  });
  const sqs = await startSqs();
  const client = new SQSClient({ ...clientFor(sqs.url), useQueueUrlAsEndpoint: false });
  async function stop(): Promise<void> {
    client.destroy();
    await Promise.all([dynamodb.stop(), sqs.stop()]);
  }
  await createTable(LOCAL_TABLE, clientFor(dynamodb.url)).catch(async (error: unknown) => {
    await stop();
    throw error;
  });
  return {
    endpoints: { dynamodb: dynamodb.url, sqs: sqs.url },
    store: dynamoStore({ table: LOCAL_TABLE, timeoutMs: 30 * SECOND, client: clientFor(dynamodb.url) }),
    createQueue: (name) => createQueue(client, sqs.url, name),
    stop,
  };
}
