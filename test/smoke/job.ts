// The smoke test's job. It tries what IAM should allow and refuse, then runs until it is told to end.
import { readFileSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { DynamoDB } from '@aws-sdk/client-dynamodb';
import { type Message, SQS } from '@aws-sdk/client-sqs';
import { errorName } from '../../lib/aws/call.ts';
import { readSelf } from '../../lib/aws/instance-metadata.ts';
import { instanceIdOf, TABLE } from '../../lib/core/names.ts';
import type { Report } from './report.ts';

async function main(): Promise<void> {
  const { IDLEFENCE_TABLE: TableName = '', IDLEFENCE_JOB_ATTEMPT, REPORTS_URL, ENDINGS_URL } = process.env;
  const [job, { arn }] = await Promise.all([text(process.stdin), readSelf()]);
  const workerVersion = readFileSync('version', 'utf8');
  const dynamodb = new DynamoDB();
  const sqs = new SQS({ useQueueUrlAsEndpoint: false });
  const own = { [TABLE.key]: { S: arn } };
  const other = { [TABLE.key]: { S: arn.replace(instanceIdOf(arn), 'i-00000000000000000') } };
  const verdict = (request: Promise<unknown>): Promise<string> =>
    request.then(
      () => 'allowed',
      (error: unknown) =>
        errorName(error) === 'AccessDeniedException' ? 'denied' : `answered with ${errorName(error)}`,
    );
  const read = (key: typeof own): Promise<string> =>
    verdict(dynamodb.batchGetItem({ RequestItems: { [TableName]: { Keys: [key] } } }));
  async function report(event: Report['event'], access?: Report['access']): Promise<void> {
    const attempt = Number(IDLEFENCE_JOB_ATTEMPT);
    const body: Report = { job, event, instanceId: instanceIdOf(arn), attempt, workerVersion, access };
    await sqs.sendMessage({ QueueUrl: REPORTS_URL, MessageBody: JSON.stringify(body) });
  }

  await report('started', {
    'reading its own record': await read(own),
    "reading another instance's record": await read(other),
    "writing another instance's record": await verdict(dynamodb.putItem({ TableName, Item: other })),
    'scanning the table': await verdict(dynamodb.scan({ TableName, Limit: 1 })),
  });
  // Two jobs can run at once. Each leaves the other's message in the queue, where it shows again after a second.
  const endings = { QueueUrl: ENDINGS_URL, WaitTimeSeconds: 20, MaxNumberOfMessages: 10, VisibilityTimeout: 1 };
  let ending: Message | undefined;
  while (!ending) ending = (await sqs.receiveMessage(endings)).Messages?.find(({ Body }) => Body === job);
  await sqs.deleteMessage({ QueueUrl: ENDINGS_URL, ReceiptHandle: ending.ReceiptHandle });
  await report('finished');
}

void main();
