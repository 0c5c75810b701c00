// DynamoDB, SQS and instance metadata on loopback, for tests that use the real adapters or real processes.
import { randomUUID } from 'node:crypto';
import { SQS } from '@aws-sdk/client-sqs';
import { afterAll, beforeAll, inject, onTestFinished } from 'vitest';
import { createTable } from '../../lib/aws/create-table.ts';
import { dynamoStore } from '../../lib/aws/dynamo-store.ts';
import { isTransient } from '../../lib/core/errors.ts';
import { loopbackEnvironment } from '../../lib/local/environment.ts';
import { startDynamoDb, startSqs } from '../../lib/local/servers/emulators.ts';
import { startMetadata } from '../../lib/local/servers/metadata-server.ts';
import { startProxy } from './proxy.ts';
import { arnOf, GROUP, recordOf } from './records.ts';

/** Set by `npm run test:elasticmq`, which starts and stops that server. Otherwise SQS is fauxqs. */
export const elasticMqUrl = inject('elasticMqUrl');

/** Call it at the top of a file. Each test then makes a scene of its own. */
export function useCloud() {
  const servers = {};
  beforeAll(async () => {
    servers.dynamodb = await startDynamoDb();
    servers.sqs = elasticMqUrl ? { url: elasticMqUrl, stop() {} } : await startSqs();
  });
  afterAll(() => Promise.all(Object.values(servers).map((server) => server.stop())));
  return (options) => scene(servers, options);
}

/** The adapter leaves retries to its caller, and a server may close an idle connection just as it is used again. */
function retrying(store) {
  const again = (call, tries) =>
    call().catch((error) => (isTransient(error) && tries > 1 ? again(call, tries - 1) : Promise.reject(error)));
  return Object.fromEntries(
    Object.entries(store).map(([name, method]) => [name, (...args) => again(() => method(...args), 4)]),
  );
}

async function scene(servers, { fifo = false, maxReceives, whenDone = onTestFinished } = {}) {
  const table = `fence-${randomUUID()}`;
  const client = { endpoint: servers.dynamodb.url };
  await createTable(table, client);
  const store = retrying(dynamoStore({ table, timeoutMs: 30_000, client }));

  const sqs = new SQS({ endpoint: servers.sqs.url, useQueueUrlAsEndpoint: false });
  async function createQueue(attributes, isFifo = fifo) {
    const Attributes = { ...attributes, ...(isFifo && { FifoQueue: 'true', ContentBasedDeduplication: 'true' }) };
    // With longer names, whether a record has room to name its jobs would depend on this machine's process ids.
    const QueueName = `jobs-${randomUUID().slice(-12)}${isFifo ? '.fifo' : ''}`;
    return (await sqs.createQueue({ QueueName, Attributes })).QueueUrl;
  }
  const attributesOf = async (QueueUrl) =>
    (await sqs.getQueueAttributes({ QueueUrl, AttributeNames: ['All'] })).Attributes;
  const deadLetterUrl = await createQueue();
  const redrive = { deadLetterTargetArn: (await attributesOf(deadLetterUrl)).QueueArn, maxReceiveCount: maxReceives };
  const queueUrl = await createQueue(maxReceives ? { RedrivePolicy: JSON.stringify(redrive) } : {});

  const proxies = { dynamodb: await startProxy(servers.dynamodb.url), sqs: await startProxy(servers.sqs.url) };
  whenDone(() => Promise.all(Object.values(proxies).map((proxy) => proxy.stop())));
  const environment = (metadata) => ({
    ...loopbackEnvironment({ dynamodb: proxies.dynamodb.url, sqs: proxies.sqs.url, metadata }),
    IDLEFENCE_TABLE: table,
    IDLEFENCE_QUEUE_URL: queueUrl,
  });

  return {
    table,
    client,
    store,
    sqs,
    queueUrl,
    createQueue,
    proxies,
    environment,
    whenDone,
    send: (MessageBody, rest) => sqs.sendMessage({ QueueUrl: queueUrl, MessageBody, ...rest }),
    record: async (id) => (await store.get([arnOf(id)]))[0].record,
    async seed(instances) {
      for (const instance of instances) await store.swap(recordOf(instance, Date.now()), undefined);
      return instances;
    },
    async messages() {
      const [live, dead] = await Promise.all([queueUrl, deadLetterUrl].map(attributesOf));
      return {
        visible: Number(live.ApproximateNumberOfMessages),
        hidden: Number(live.ApproximateNumberOfMessagesNotVisible) + Number(live.ApproximateNumberOfMessagesDelayed),
        dead: Number(dead.ApproximateNumberOfMessages),
      };
    },
    async instance(id, details) {
      const facts = { id, zone: 'us-east-1a', market: 'on-demand', launchedAt: 1e12, group: GROUP, ...details };
      facts.targetState = 'InService';
      const server = await startMetadata(facts);
      whenDone(() => server.stop());
      return Object.assign(facts, { env: { ...environment(server.url), IDLEFENCE_POLL_WAIT: '1s' } });
    },
  };
}
