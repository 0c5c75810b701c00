// The built programs, against replies that AWS gives and the emulators do not.
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { get } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { useCloud } from '../support/cloud.ts';
import { CLI, eventually, scratchFolder, startNode } from '../support/processes.ts';
import { awsError, reset } from '../support/proxy.ts';

const scene = useCloud();
const moduleOf = (source) => ['--input-type=module', '--eval', source];
const WORKERS = [
  ['run', [CLI, 'run', '--', 'sh', '-c', 'cat; echo']],
  [
    'runWorker',
    moduleOf(`import { runWorker } from 'idlefence/worker';
      await runWorker({ handle: ({ body }) => console.log(body) });`),
  ],
];

async function setUp({ onTestFinished: whenDone }, options) {
  const s = await scene({ whenDone, ...options });
  const instance = await s.instance('i-1', { launchedAt: Date.now() });
  const env = { ...instance.env, IDLEFENCE_HEARTBEAT: '200ms' };
  return { ...s, instance, start: (args, more) => startNode(args, { ...env, ...more }, whenDone) };
}

/** Gives `reply` to the first request that `fits`, and forwards all others. */
function firstOnly(reply, fits = () => true) {
  let given = false;
  return (forward, input) => {
    if (given || !fits(input)) return forward();
    given = true;
    return reply(forward);
  };
}
const denial = () => awsError('InvalidClientTokenId', 403);
const hasHold = ({ Item }) => Object.keys(Item.holds.M).length > 0;
const isRealReceipt = (input) => !JSON.stringify(input).includes('permission-check');

describe.concurrent.for(WORKERS)('%s', ([, program]) => {
  test('runs a job once although each kind of request is denied once', async (context) => {
    const s = await setUp(context, { maxReceives: 1 });
    Object.assign(s.proxies.sqs.on, {
      GetQueueAttributes: firstOnly(denial),
      ChangeMessageVisibility: firstOnly(denial),
      ReceiveMessage: firstOnly(denial),
      DeleteMessageBatch: firstOnly(denial, isRealReceipt),
    });
    Object.assign(s.proxies.dynamodb.on, { BatchGetItem: firstOnly(denial), PutItem: firstOnly(denial, hasHold) });
    await s.send('job');
    const worker = s.start(program);
    await Promise.race([worker.closed, worker.logged('job-done')]);
    worker.child.kill();
    expect([await worker.closed, worker.out]).toEqual([0, ['job']]);
    expect([await s.messages(), s.proxies.sqs.count('SendMessage')]).toEqual([{ visible: 0, hidden: 0, dead: 0 }, 0]);
  });

  test('receives nothing on a new instance until it has a target state', async (context) => {
    const s = await setUp(context);
    s.instance.targetState = undefined;
    await s.send('job');
    const worker = s.start(program);
    await eventually(() => s.proxies.dynamodb.count('PutItem') >= 4);
    expect(s.proxies.sqs.count('ReceiveMessage')).toBe(0);
    s.instance.targetState = 'InService';
    await worker.printed(/job/);
  });

  test('does not start a FIFO job that was done elsewhere while it was frozen', async (context) => {
    const s = await setUp(context, { fifo: true, maxReceives: 5 });
    const frozen = Promise.withResolvers();
    const freeze = (forward) => {
      frozen.resolve(worker.child.kill('SIGSTOP'));
      return forward();
    };
    s.proxies.dynamodb.on.PutItem = firstOnly(freeze, hasHold);
    await s.send('first', { MessageGroupId: 'g' });
    const worker = s.start(program, { IDLEFENCE_VISIBILITY: '2s' });
    await frozen.promise;
    const QueueUrl = s.queueUrl;
    const taken = await eventually(async () => (await s.sqs.receiveMessage({ QueueUrl })).Messages?.[0]);
    await s.sqs.deleteMessage({ QueueUrl, ReceiptHandle: taken.ReceiptHandle });
    await s.send('second', { MessageGroupId: 'g' });
    worker.child.kill('SIGCONT');
    await worker.printed(/second/);
    await worker.logged('job-done');
    const events = worker.logs().flatMap(({ event }) => (event.startsWith('job-') ? event : []));
    expect([worker.out, events]).toEqual([['second'], ['job-skipped', 'job-done']]);
  });
});

describe.concurrent('the other programs', () => {
  test('one "message does not exist" does not abort a command', async (context) => {
    const s = await setUp(context);
    const message = 'ReceiptHandle is invalid. Reason: Message does not exist or is not available.';
    const gone = () => ({ status: 400, body: { __type: 'InvalidParameterValue', message } });
    s.proxies.sqs.on.ChangeMessageVisibility = firstOnly(gone, isRealReceipt);
    await s.send('job');
    const worker = s.start([CLI, 'run', '--visibility', '3s', '--', 'sleep', '60']);
    const aborted = () => worker.logs().some(({ event }) => event === 'job-aborted');
    // One is the check of the permission, and one gets the false reply.
    await eventually(() => s.proxies.sqs.count('ChangeMessageVisibility') >= 4 || aborted());
    expect(aborted()).toBe(false);
    await eventually(() => !worker.child.kill('SIGINT'));
  });

  test.for([
    ['runs on its first receive if it was kept hidden', undefined, 'second 1'],
    ['does not start if its message reappeared meanwhile', reset, 'job-skipped'],
  ])('a job that waits behind a handler that blocks the thread %s', async ([, renewal, outcome], context) => {
    const s = await setUp(context);
    const GO = join(scratchFolder(context.onTestFinished), 'go');
    const program = moduleOf(`import { existsSync } from 'node:fs';
      import { runWorker } from 'idlefence/worker';
      await runWorker({ concurrency: 2, visibility: '3s', handle({ body, attempt }) {
        console.log(body, attempt);
        while (!existsSync(process.env.GO)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
      } });`);
    // Only the waiting job's renewals fail. If the running job's message reappeared too, it could be received next.
    const bodyOfReceipt = new Map();
    Object.assign(s.proxies.sqs.on, {
      async ReceiveMessage(forward) {
        const reply = await forward();
        for (const { ReceiptHandle, Body } of reply.body.Messages ?? []) bodyOfReceipt.set(ReceiptHandle, Body);
        return reply;
      },
      ChangeMessageVisibility: (forward, { ReceiptHandle }) =>
        renewal && bodyOfReceipt.get(ReceiptHandle) === 'second' ? renewal() : forward(),
    });
    await s.send('first');
    const worker = s.start(program, { GO });
    await worker.printed(/first/);
    await s.send('second');
    await eventually(async () => (await s.messages()).hidden === 2);
    const renewals = s.proxies.sqs.count('ChangeMessageVisibility');
    const receive = async () => (await s.sqs.receiveMessage({ QueueUrl: s.queueUrl })).Messages?.[0];
    if (renewal) await eventually(async () => (await receive())?.Body === 'second');
    else await eventually(() => s.proxies.sqs.count('ChangeMessageVisibility') >= renewals + 7);
    writeFileSync(GO, '');
    const skipped = () => worker.logs().find(({ event }) => event === 'job-skipped')?.event;
    expect(await eventually(() => worker.out[1] ?? skipped())).toBe(outcome);
  });

  test('createFence and the agent grant no hold on a new instance until it has a target state', async (context) => {
    const s = await setUp(context);
    s.instance.targetState = undefined;
    const fence = s.start(
      moduleOf(`import { createFence } from 'idlefence/worker';
        const fence = await createFence();
        console.log(await fence.hold(() => 'held').catch(({ why }) => why));
        await fence.untilOpen();
        console.log(await fence.hold(() => 'held'));
        await fence.close();`),
    );
    const socketPath = join(scratchFolder(context.onTestFinished), 'agent.sock');
    const agent = s.start([CLI, 'agent', '--socket', socketPath]);
    await Promise.all([fence.printed(/./), agent.logged('started')]);
    const stateOfAgent = async (path) => (await json((await once(get({ socketPath, path }), 'response'))[0])).state;
    expect(await stateOfAgent('/state')).toBe('out-of-service');
    s.instance.targetState = 'InService';
    expect(await stateOfAgent('/state?after=out-of-service')).toBe('open');
    expect([await fence.closed, fence.out]).toEqual([0, ['out-of-service', 'held']]);
  });
});
