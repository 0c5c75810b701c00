import { type ChildProcess, fork } from 'node:child_process';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { SQS } from '@aws-sdk/client-sqs';
import { systemRuntime } from '../lib/aws/runtime.ts';
import type { Market } from '../lib/core/names.ts';
import { startMetadata } from '../lib/local/servers/metadata-server.ts';
import type { Harness } from './harness.ts';

/** `idlefence` is `runWorker`, and the others are ways to set up sqs-consumer. See programs/consumer.ts. */
export type ConsumerKind = 'idlefence' | 'batch' | 'single' | 'apart' | 'writing';

export interface BenchInstance {
  readonly env: NodeJS.ProcessEnv;
  send(bodies: readonly string[]): Promise<void>;
  /** Resolves once every message has been deleted, and rejects if that does not come. */
  emptied(): Promise<void>;
  /** Kills this process when the instance ends. */
  own<Child extends ChildProcess>(child: Child): Child;
  /** Starts one of the programs. */
  start(program: string, ...args: (string | number)[]): ChildProcess;
}

/** An instance with a table and an empty queue, for as long as `use` runs. */
export async function onInstance<Result>(
  harness: Harness,
  use: (instance: BenchInstance) => Promise<Result>,
  market: Market = 'on-demand',
): Promise<Result> {
  await harness.meter();
  const sqs = new SQS({ endpoint: harness.endpoints.sqs, useQueueUrlAsEndpoint: false });
  const { QueueUrl } = await sqs.createQueue({ QueueName: systemRuntime.random.id() });
  const facts = { id: 'i-0123456789abcdef0', zone: 'us-east-1a', group: 'bench', targetState: 'InService' };
  const metadata = await startMetadata({ ...facts, market, launchedAt: Date.now() });
  const settings = { IDLEFENCE_TABLE: await harness.newTable(), IDLEFENCE_QUEUE_URL: QueueUrl };
  const env = harness.environment(settings, { metadata: metadata.url });
  const children: ChildProcess[] = [];
  function own<Child extends ChildProcess>(child: Child): Child {
    children.push(child);
    return child;
  }
  function start(program: string, ...args: (string | number)[]): ChildProcess {
    const path = join(import.meta.dirname, 'programs', program);
    return own(fork(path, args.map(String), { env, stdio: ['ignore', 'ignore', 'ignore', 'ipc'] }));
  }
  async function send(bodies: readonly string[]): Promise<void> {
    for (let first = 0; first < bodies.length; first += 10) {
      const Entries = bodies.slice(first, first + 10).map((MessageBody, index) => ({ Id: `${index}`, MessageBody }));
      await sqs.sendMessageBatch({ QueueUrl, Entries });
    }
  }
  async function emptied(): Promise<void> {
    for (let tries = 0; tries < 50; tries++) {
      const { Attributes: counts } = await sqs.getQueueAttributes({ QueueUrl, AttributeNames: ['All'] });
      if (counts?.ApproximateNumberOfMessages === '0' && counts.ApproximateNumberOfMessagesNotVisible === '0') return;
      await setTimeout(50);
    }
    throw new Error('The jobs have run, but their messages are not all deleted.');
  }
  try {
    return await use({ env, send, emptied, own, start });
  } finally {
    for (const child of children) child.kill('SIGKILL');
    await metadata.stop();
  }
}
