// Works through a queue with 10 slots. A body is a job's length in milliseconds, `@` and the time of its sending, or
// `!` for a job that runs the command `true`.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout } from 'node:timers/promises';
import type { Message } from '@aws-sdk/client-sqs';

export interface Consumed {
  /** From the first start to the last one, while there was work for every slot. */
  readonly spanMs: number;
  /** The time that slots spent in jobs within that span. */
  readonly workedMs: number;
  readonly delaysMs: number[];
}

const [kind, count] = process.argv.slice(2);
const SLOTS = 10;
const now = (): number => performance.timeOrigin + performance.now();
const runs: { startedAt: number; endedAt: number }[] = [];
const delaysMs: number[] = [];

async function job(body = ''): Promise<void> {
  const run = { startedAt: now(), endedAt: Number.POSITIVE_INFINITY };
  if (body.startsWith('@')) delaysMs.push(run.startedAt - Number(body.slice(1)));
  if (runs.push(run) === Number(count)) {
    const workedMs = runs.reduce(
      (sum, { startedAt, endedAt }) => sum + Math.min(endedAt, run.startedAt) - startedAt,
      0,
    );
    process.send?.({ spanMs: run.startedAt - (runs[0]?.startedAt ?? 0), workedMs, delaysMs } satisfies Consumed);
  }
  if (Number(body) > 0) await setTimeout(Number(body));
  if (body === '!') {
    const child = spawn('true', { stdio: ['pipe', 'inherit', 'inherit'] });
    child.stdin.on('error', () => {}).end(body);
    await once(child, 'exit');
  }
  run.endedAt = now();
}

/** One round trip to DynamoDB, and nothing else, before each job. */
async function writer(): Promise<() => Promise<unknown>> {
  const { DynamoDB } = await import('@aws-sdk/client-dynamodb');
  const { marshall } = await import('@aws-sdk/util-dynamodb');
  const { makeRecord } = await import('../records.ts');
  const client = new DynamoDB();
  const record = makeRecord({ id: 'i-0123456789abcdef0', zone: 'us-east-1a' }, 'busy', Date.now());
  const Item = marshall(record, { removeUndefinedValues: true });
  return () => client.putItem({ TableName: process.env.IDLEFENCE_TABLE, Item });
}

if (kind === 'idlefence') {
  const { runWorker } = await import('idlefence/worker');
  await runWorker({ concurrency: SLOTS, handle: ({ body }) => job(body) });
} else {
  const { Consumer } = await import('sqs-consumer');
  const write = kind === 'writing' ? await writer() : undefined;
  async function one(message: Message): Promise<Message> {
    if (write) await write();
    await job(message.Body);
    return message;
  }
  const handling =
    kind === 'batch'
      ? { handleMessageBatch: (messages: Message[]) => Promise.all(messages.map(one)) }
      : { handleMessage: one };
  const queue = { queueUrl: process.env.IDLEFENCE_QUEUE_URL ?? '', useQueueUrlAsEndpoint: false };
  const [consumers, batchSize] = kind === 'apart' ? [SLOTS, 1] : [1, SLOTS];
  for (let index = 0; index < consumers; index++) Consumer.create({ ...queue, batchSize, ...handling }).start();
}
