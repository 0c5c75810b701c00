import { setTimeout as delay } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { systemRuntime } from '../../lib/aws/runtime.ts';
import { sqsQueue } from '../../lib/aws/sqs-queue.ts';
import { MemoryQueue } from '../../lib/sim/memory-queue.ts';
import { elasticMqUrl, useCloud } from '../support/cloud.ts';
import { awsError } from '../support/proxy.ts';

const scene = useCloud();

async function inMemory(facts) {
  const queue = new MemoryQueue(systemRuntime, facts);
  return { queue, send: (body, groupId) => queue.send({ body, groupId }), dead: async () => queue.deadLetters.length };
}

async function onSqs(facts) {
  const s = await scene(facts);
  return {
    ...s,
    queue: sqsQueue(s.queueUrl, { endpoint: s.proxies.sqs.url }),
    send: (body, MessageGroupId) => s.send(body, { MessageGroupId }),
    dead: async () => (await s.messages()).dead,
  };
}

const take = (queue, max = 1, waitMs = 0) => queue.receive({ max, waitMs, visibilityMs: 60_000 });

describe.each([
  ['in memory', inMemory],
  ['on SQS', onSqs],
])('a queue %s', (_, open) => {
  const onFauxqs = open === onSqs && !elasticMqUrl;

  test('describes itself', async () => {
    const facts = { fifo: true, maxReceives: 7 };
    expect(await (await open(facts)).queue.describe()).toEqual({
      ...facts,
      visibilityMs: 30_000,
      retentionMs: 345_600_000,
    });
    expect(await (await open({})).queue.describe()).toEqual({
      fifo: false,
      visibilityMs: 30_000,
      retentionMs: 345_600_000,
    });
  });

  test('ends a long poll with a message, hides it, and counts each receive', async () => {
    const { queue, send } = await open({});
    const poll = take(queue, 10, 20_000);
    await send('é');
    const [message] = await poll;
    expect([message.job.body, message.job.attempt, await take(queue)]).toEqual(['é', 1, []]);
    expect(await queue.hide(message, 0)).toBe('hidden');
    const [again] = await take(queue);
    expect([again.job.id, again.job.attempt]).toEqual([message.job.id, 2]);
    expect(await queue.hide(message, 5000)).toBe('lost');
    await queue.delete(again);
    expect(await queue.hide(again, 0)).toBe('lost');
  });

  // fauxqs ends them all, so this runs on SQS only under `npm run test:elasticmq`.
  test.skipIf(onFauxqs)(
    'leaves the other long polls open, and one of them takes a message that is handed back',
    async () => {
      const { queue, send } = await open({});
      const polls = [take(queue, 1, 20_000), take(queue, 1, 20_000)];
      // Nothing tells when a poll has begun to wait. One that begins late passes too.
      await delay(300);
      await send('job');
      await queue.hide((await Promise.race(polls))[0], 0);
      expect(
        (await Promise.all(polls))
          .flat()
          .map(({ job }) => job.attempt)
          .sort(),
      ).toEqual([1, 2]);
    },
  );

  test('dead-letters a message that is asked for after its last receive, but not one sent anew', async () => {
    const { queue, send, dead } = await open({ maxReceives: 1 });
    await send('job');
    const [message] = await take(queue);
    await queue.resend(message, 0);
    await queue.hide(message, 0);
    expect((await take(queue, 10)).map(({ job }) => [job.body, job.attempt])).toEqual([['job', 1]]);
    expect(await dead()).toBe(1);
  });

  test.each([undefined, { generation: 2, seen: 'r1', overdue: true }])(
    "carries a copy's note beside its job: %j",
    async (continuation) => {
      const { queue, send } = await open({});
      await send('job');
      const note = { id: 'first-id', sentAt: 1e12, attempts: 2, continuation };
      await queue.resend({ ...(await take(queue))[0], note }, 0);
      const [copy] = await take(queue);
      expect([copy.note, copy.job.body, copy.job.attributes]).toEqual([note, 'job', {}]);
    },
  );

  test('blocks a FIFO group until its message is deleted', async () => {
    const { queue, send } = await open({ fifo: true });
    for (const body of ['a1', 'a2', 'b1']) await send(body, body[0]);
    const taken = [...(await take(queue)), ...(await take(queue)), ...(await take(queue))];
    expect(taken.map(({ job }) => job.body)).toEqual(['a1', 'b1']);
    await queue.delete(taken[0]);
    expect((await take(queue))[0].job).toMatchObject({ body: 'a2', groupId: 'a' });
  });
});

describe('the SQS adapter', () => {
  const note = { id: 'first-id', sentAt: 1e12, attempts: 0, continuation: { generation: 1, overdue: false } };
  const ten = Object.fromEntries([...'abcdefghij'].map((name) => [name, { type: 'String', value: name }]));

  /** AWS documents that a message's attributes count towards its limit of 1 MiB. ElasticMQ counts only the body. */
  function countingAttributes(forward, { MessageBody, MessageAttributes }) {
    const parts = Object.entries(MessageAttributes).flatMap(([name, attribute]) => [name, ...Object.values(attribute)]);
    return Buffer.byteLength(MessageBody + parts.join('')) > 2 ** 20 ? awsError('InvalidParameterValue') : forward();
  }

  test.each([
    ['10 attributes', { body: 'job', attributes: ten }],
    [
      '10 attributes and a trace',
      { body: 'job', attributes: ten, traceHeader: 'Root=1-5759e988-bd862e3fe1be46a994272793' },
    ],
    ['1 MiB', { body: 'x'.repeat(2 ** 20), attributes: {} }],
  ])('puts the note of a message with %s in its trace header, and takes it out again', async (_, job) => {
    const { queue, proxies } = await onSqs({});
    if (elasticMqUrl) proxies.sqs.on.SendMessage = countingAttributes;
    await queue.resend({ job, note }, 0);
    const { MessageBody, MessageAttributes, MessageSystemAttributes } = proxies.sqs.seen.at(-1).input;
    expect(Object.keys(MessageAttributes)).toEqual(Object.keys(job.attributes));
    if (!elasticMqUrl) {
      // fauxqs does not keep trace headers.
      const Attributes = { AWSTraceHeader: MessageSystemAttributes.AWSTraceHeader.StringValue };
      const Messages = [{ Body: MessageBody, MessageAttributes, Attributes }];
      proxies.sqs.on.all = () => ({ status: 200, body: { Messages } });
    }
    const [copy] = await take(queue);
    expect([copy.note, copy.job.attributes, copy.job.traceHeader]).toEqual([note, job.attributes, job.traceHeader]);
    expect(copy.job.body === job.body).toBe(true);
  });

  test('ignores a note that another consumer has passed on to a message of its own', async () => {
    const { queue, proxies, sqs, queueUrl } = await onSqs({});
    await queue.resend({ job: { body: 'job', attributes: {} }, note }, 60_000);
    const { MessageAttributes } = proxies.sqs.seen.at(-1).input;
    await sqs.sendMessage({ QueueUrl: queueUrl, MessageBody: 'next step', MessageAttributes });
    const [next] = await take(queue);
    expect([next.job.body, next.note]).toEqual(['next step', undefined]);
  });

  test('sends attributes anew unchanged', async () => {
    const { queue, sqs, queueUrl } = await onSqs({});
    const MessageAttributes = {
      size: { DataType: 'Number.int', StringValue: '3' },
      key: { DataType: 'Binary', BinaryValue: new Uint8Array([0, 255]) },
    };
    await sqs.sendMessage({ QueueUrl: queueUrl, MessageBody: 'job', MessageAttributes });
    await queue.resend((await take(queue))[0], 0);
    expect((await take(queue))[0].job.attributes).toEqual({
      size: { type: 'Number.int', value: '3' },
      key: { type: 'Binary', value: new Uint8Array([0, 255]) },
    });
  });

  test.each(['__proto__', '__type', 'constructor', 'toString', 'hasOwnProperty', 'toJSON', 'then', '0'])(
    'receives an attribute named %s beside a plain message, and sends it anew whole',
    async (name) => {
      const { queue, proxies } = await onSqs({});
      const MessageAttributes = {
        [name]: { DataType: 'Binary.gzip', BinaryValue: 'AP8=' },
        text: { DataType: 'String', StringValue: '"\\\n\u{1F600}' },
        number: { DataType: 'Number', StringValue: '123456789012345678901234567890.5' },
      };
      const Messages = [{ Body: 'odd', MessageAttributes }, { Body: 'plain' }];
      proxies.sqs.on.all = () => ({ status: 200, body: { Messages } });
      const [odd, plain] = await take(queue, 10);
      expect([odd.job.body, plain.job.body]).toEqual(['odd', 'plain']);
      expect(Object.entries(odd.job.attributes)).toEqual([
        [name, { type: 'Binary.gzip', value: new Uint8Array([0, 255]) }],
        ['text', { type: 'String', value: MessageAttributes.text.StringValue }],
        ['number', { type: 'Number', value: MessageAttributes.number.StringValue }],
      ]);
      await queue.resend(odd, 0);
      const sent = proxies.sqs.seen.at(-1).input.MessageAttributes;
      expect(Object.entries(sent)).toEqual(Object.entries(MessageAttributes));
    },
  );

  test.each([
    ['unpadded', { DataType: 'Binary', BinaryValue: 'AP8' }, new Uint8Array([0, 255])],
    ['in lines', { DataType: 'Binary', BinaryValue: 'AP8A\r\n/w==' }, new Uint8Array([0, 255, 0, 255])],
    ['null beside a text', { DataType: 'String', StringValue: 'a', BinaryValue: null }, 'a'],
    ['in a list that SQS does not use', { DataType: 'String', StringValue: 'a', BinaryListValues: ['?'] }, 'a'],
  ])('receives an attribute whose bytes are %s', async (_, key, value) => {
    const { queue, proxies } = await onSqs({});
    proxies.sqs.on.all = () => ({ status: 200, body: { Messages: [{ Body: 'odd', MessageAttributes: { key } }] } });
    expect((await take(queue))[0].job.attributes).toEqual({ key: { type: key.DataType, value } });
  });

  test('takes an empty body for a renewal that worked', async () => {
    const { queue, proxies } = await onSqs({});
    proxies.sqs.on.all = () => ({ status: 200 });
    expect(await queue.hide({ receipt: 'x' }, 1000)).toBe('hidden');
  });

  test('shares one description among those who ask together, but not with one who asks after it was sent', async () => {
    const { queue, proxies } = await onSqs({});
    let late;
    proxies.sqs.on.GetQueueAttributes = () => {
      late ??= queue.describe();
      const RedrivePolicy = JSON.stringify({ maxReceiveCount: proxies.sqs.seen.length });
      return { status: 200, body: { Attributes: { RedrivePolicy } } };
    };
    const together = await Promise.all([queue.describe(), queue.describe(), queue.describe()]);
    expect([...together, await late].map(({ maxReceives }) => maxReceives)).toEqual([1, 1, 1, 2]);
  });

  test('batches deletes, and fails only the entry that failed', async () => {
    const { queue, proxies } = await onSqs({});
    const Failed = [{ Id: '1', Code: 'InternalError', SenderFault: false }];
    proxies.sqs.on.DeleteMessageBatch = () => ({ status: 200, body: { Successful: [{ Id: '0' }], Failed } });
    const [good, bad] = await Promise.allSettled(['a', 'b'].map((receipt) => queue.delete({ receipt })));
    expect([good.status, bad.reason.fault, proxies.sqs.seen.length]).toEqual(['fulfilled', 'unavailable', 1]);
  });

  test.each([
    ['Value 900 is invalid. Reason: Total VisibilityTimeout for the message is beyond the limit', 'capped'],
    ['Value x for parameter ReceiptHandle is invalid. Reason: The receipt handle has expired.', 'lost'],
  ])('reads "%s" as %s', async (message, result) => {
    const { queue, proxies } = await onSqs({});
    proxies.sqs.on.all = () => ({ status: 400, body: { __type: 'InvalidParameterValue', message } });
    expect(await queue.hide({ receipt: 'x' }, 900_000)).toBe(result);
  });

  test('finds the reason behind the longest receipt handle', async () => {
    const { queue, proxies } = await onSqs({});
    const receipt = 'r'.repeat(1024);
    const message = `Value ${receipt} for parameter ReceiptHandle is invalid. Reason: Message does not exist or is not available for visibility timeout change.`;
    proxies.sqs.on.all = () => ({ status: 400, body: { __type: 'InvalidParameterValue', message } });
    expect(await queue.hide({ receipt }, 900_000)).toBe('lost');
  });
});
