import { expect, test } from 'vitest';
import { queueNameIn } from '../../lib/core/names.ts';
import { EMPTY, useInstance, WAIT } from '../support/instance.ts';
import { eventually } from '../support/processes.ts';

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
