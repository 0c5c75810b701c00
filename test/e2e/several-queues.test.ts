import { expect, test } from 'vitest';
import { queueNameIn } from '../../lib/core/names.ts';
import { startAutoScaling } from '../support/auto-scaling-server.ts';
import { EMPTY, useInstance, WAIT } from '../support/instance.ts';
import { CLI, eventually } from '../support/processes.ts';
import { GROUP } from '../support/records.ts';

const onInstance = useInstance();
const NOTE_RUN = 'echo "$IDLEFENCE_JOB_QUEUE $IDLEFENCE_JOB_ID $IDLEFENCE_JOB_ATTEMPT" >> "$DIR/runs"';

test.concurrent('run takes from a FIFO queue and then from a standard one, and tells the command which', async (context) => {
  const s = await onInstance(context);
  const ordered = await s.createQueue({}, true);
  const last = await s.send('last');
  const expected = [];
  for (const MessageBody of ['first', 'second']) {
    const { MessageId } = await s.sqs.sendMessage({ QueueUrl: ordered, MessageBody, MessageGroupId: 'one' });
    expected.push(`${queueNameIn(ordered)} ${MessageId} 1`);
  }
  s.run(NOTE_RUN, '--queue-url', ordered, '--queue-url', s.queueUrl);
  await eventually(() => s.lines('runs').length === 3);
  expect(s.lines('runs')).toEqual([...expected, `${queueNameIn(s.queueUrl)} ${last.MessageId} 1`]);
});

test.concurrent('a message that arrives after the last slot is taken keeps its id and its only attempt', async (context) => {
  const s = await onInstance(context, { maxReceives: 1 });
  const urgent = await s.createQueue();
  const worker = s.run(`${NOTE_RUN}; ${WAIT}`, '--queue-url', urgent, '--queue-url', s.queueUrl, '--poll-wait', '20s');
  await eventually(() => s.proxies.sqs.count('ReceiveMessage') >= 2);
  const first = await s.sqs.sendMessage({ QueueUrl: urgent, MessageBody: 'first' });
  await eventually(() => s.lines('runs').length === 1);
  const second = await s.send('second');
  await worker.logged('no-free-slot');
  expect(await s.messages()).toEqual({ ...EMPTY, visible: 1 });
  expect(await s.holds()).toMatchObject([{ source: [urgent, s.queueUrl].map(queueNameIn).join() }]);

  s.go();
  await eventually(() => s.lines('runs').length === 2);
  expect(s.lines('runs')).toEqual([
    `${queueNameIn(urgent)} ${first.MessageId} 1`,
    `${queueNameIn(s.queueUrl)} ${second.MessageId} 1`,
  ]);
  await eventually(async () => (await s.messages()).hidden === 0);
  expect(await s.messages()).toEqual(EMPTY);
});

test.concurrent('runWorker takes a list, and a copy has all that its message had', async (context) => {
  const s = await onInstance(context, { maxReceives: 1 });
  const urgent = await s.createQueue();
  const program = `
    import { existsSync } from 'node:fs';
    import { setTimeout } from 'node:timers/promises';
    import { runWorker } from 'idlefence/worker';
    await runWorker({ queueUrl: process.argv.slice(1), queueWeights: [3, 1], pollWait: '20s', async handle(job) {
      console.log('job', JSON.stringify(job));
      while (!existsSync(process.env.DIR + '/go')) await setTimeout(20);
    } });`;
  const worker = s.node(['--input-type=module', '--eval', program, urgent, s.queueUrl]);
  const jobs = () => worker.out.filter((line) => line.startsWith('job ')).map((line) => JSON.parse(line.slice(4)));
  await eventually(() => s.proxies.sqs.count('ReceiveMessage') >= 2);
  await s.sqs.sendMessage({ QueueUrl: urgent, MessageBody: 'first' });
  await eventually(() => jobs().length === 1);
  const second = await s.send('second', { MessageAttributes: { frame: { DataType: 'Number', StringValue: '7' } } });
  const sentBy = Date.now();
  await worker.logged('no-free-slot');
  s.go();
  await eventually(() => jobs().length === 2);
  expect(jobs()).toMatchObject([
    { queue: queueNameIn(urgent), body: 'first' },
    { queue: queueNameIn(s.queueUrl), body: 'second', id: second.MessageId, attempt: 1 },
  ]);
  expect(jobs()[1].attributes).toEqual({ frame: { type: 'Number', value: '7' } });
  expect(jobs()[1].sentAt).toBeLessThanOrEqual(sentBy);
});

test.concurrent('workers on one instance tell the scaler which of them serve the same queues, and a lone one need not', async (context) => {
  const s = await onInstance(context);
  const mailUrl = await s.createQueue();
  const reports = async () => Object.values((await s.record('i-1'))?.slots ?? {}).sort((a, b) => a.count - b.count);
  s.run(WAIT, '--queue-url', s.queueUrl, '--queue-url', mailUrl, '--concurrency', '1');
  await eventually(async () => (await reports()).length === 1);
  expect((await reports())[0].queueSets).toBeUndefined();

  s.run(WAIT, '--queue-url', mailUrl, '--queue-url', s.queueUrl, '--concurrency', '2');
  s.run(WAIT, '--queue-url', mailUrl, '--concurrency', '3');
  await eventually(async () => (await reports()).filter(({ queueSets }) => queueSets).length === 3);
  const [both, reversed, mail] = (await reports()).map(({ queueSets }) => queueSets);
  expect(reversed).toEqual(both);
  expect(mail).not.toEqual(both);
});

test.concurrent('doctor checks each queue and names one that is left out, and explain gives each job its own', async (context) => {
  const s = await onInstance(context, { maxReceives: 5 });
  const aws = await startAutoScaling();
  s.whenDone(() => aws.stop());
  aws.addGroup(GROUP, [{ id: 'i-1' }]);
  const bulkUrl = await s.createQueue();
  const [urgent, bulk] = [s.queueUrl, bulkUrl].map(queueNameIn);
  const both = ['--queue-url', s.queueUrl, '--queue-url', bulkUrl];
  const sent = [await s.send('first'), await s.sqs.sendMessage({ QueueUrl: bulkUrl, MessageBody: 'second' })];
  s.run(WAIT, ...both, '--concurrency', '2');
  await eventually(async () => (await s.holds())[0]?.outlook?.names?.length === 2);
  async function ask(...words) {
    const { closed, out } = s.node([CLI, ...words, '--group', GROUP], { AWS_ENDPOINT_URL_AUTO_SCALING: aws.url });
    await closed;
    return out.join('\n');
  }
  const queueChecks = async (...flags) =>
    JSON.parse(await ask('doctor', '--json', ...flags)).checks.filter(({ name }) => name === 'queue');

  const [all, one, explanation] = await Promise.all([queueChecks(...both), queueChecks(), ask('explain', 'i-1')]);
  const sound = { result: 'ok', subject: expect.stringContaining(urgent) };
  expect(all).toMatchObject([
    sound,
    { subject: expect.stringContaining(bulk), findings: [{ reason: 'no-dead-letter-queue' }] },
  ]);
  expect(one).toMatchObject([sound, { result: 'skipped', subject: `give --queue-url to check ${bulk}` }]);
  expect(explanation).toContain(`${sent[0].MessageId} from ${urgent},`);
  expect(explanation).toContain(`${sent[1].MessageId} from ${bulk},`);
});
