import { describe, expect, test } from 'vitest';
import { alive, eventually, startLambda, untilSound } from '../support/processes.ts';
import { awsError } from '../support/proxy.ts';
import { eventOf } from '../support/records.ts';
import { useCeleryFleet } from './fleet.ts';

const setUp = useCeleryFleet();
const HOUR = 3_600_000;
const LATE = { settings: { task_acks_late: true } };
const BOTH_ACKS = [
  ['early', {}],
  ['late', LATE],
];

describe.concurrent.each(['SQS', 'Redis'])('Celery on %s', (broker) => {
  /** On SQS, a worker whose processes are all busy with long tasks fetches nothing. */
  const prefetches = broker === 'Redis';

  /** Has a worker with one process run a long task while another waits in it. */
  async function runOneAndKeepOne(s) {
    s.skipDelays();
    if (!prefetches) await s.send('quick', 'scheduled', { countdown: 3600 }).then(() => s.untilQueueHas(0, 1));
    await s.send('long', 'film');
    const started = await s.happened('start');
    if (prefetches) await s.send('quick', 'prefetched');
    await s.untilQueueHas(0, 2);
    return started;
  }

  test('has its idle instance scaled in, and its busy one kept until the task ends', async (context) => {
    const s = await setUp(context, broker);
    await s.agent();
    s.celery();
    await s.send('long', 'film');
    await s.happened('start');
    await s.second();
    await eventually(async () => (await s.holds())[0].outlook?.endsAt > Date.now() + 2 * HOUR);
    expect(await s.holds()).toMatchObject([{ client: 'tasks.long' }]);

    const policy = startLambda(s.environment(), s.whenDone);
    const ask = async (wanted) =>
      (await untilSound(policy, eventOf([{ id: 'i-1' }, { id: 'i-2' }], wanted))).answer.InstanceIDs;
    await eventually(async () => (await ask(1)).length > 0);
    expect([(await s.record('i-1')).claim, (await s.record('i-2')).claim?.cause]).toEqual([undefined, 'SCALE_IN']);
    await eventually(async () => {
      expect(await ask(2)).not.toContain('i-1');
      return s.events('cordoned').length > 0;
    });
    s.go();
    await eventually(async () => (await ask(2)).includes('i-1'));
    expect(s.seen('end')).toEqual(['film@i-1']);
  });

  test.for(BOTH_ACKS)('starts nothing under a claim, and loses nothing, with %s acks', async ([, acks], context) => {
    const s = await setUp(context, broker, acks);
    // With so slow a heartbeat, the agent hears of the claim only when it asks for a hold.
    await s.agent('--heartbeat', '1m');
    const worker = s.celery();
    await worker.said(/Taking tasks/);
    await s.claim();
    await s.send('quick', 'a', { compression: 'gzip', expires: 3600 });
    await worker.said(/Not starting tasks.quick.* claimed/);
    await worker.said(/Handed/);
    for (const name of ['b', 'c']) await s.send('quick', name);
    await s.second();
    await s.happened('end', 3);
    await s.untilQueueHas(0);
    expect(s.seen('start')).toEqual(['a@i-2', 'b@i-2', 'c@i-2']);
  });

  test('hands back all that waits at a cordon, and fills its free slots once that is lifted', async (context) => {
    const s = await setUp(context, broker);
    await s.agent();
    const worker = s.celery({}, `--concurrency=${prefetches ? 2 : 3}`);
    const waiting = prefetches ? 3 : 2;
    s.skipDelays();
    await s.send('limited', 'first');
    await s.happened('end');
    for (const name of ['a', 'b']) await s.send('long', name);
    await s.happened('start', 3);
    if (prefetches) await s.send('quick', 'prefetched');
    await s.send('quick', 'scheduled', { countdown: 3600 });
    await s.send('limited', 'second');
    await s.untilQueueHas(0, waiting);
    for (const round of [1, 2]) {
      await s.drain({ since: Date.now() });
      await worker.said(/Taking no new tasks: the instance is cordoned/, round);
      await s.untilQueueHas(waiting);
      await s.drain(undefined);
      await s.untilQueueHas(0, waiting);
    }
    expect([s.seen('start'), await s.holds()]).toMatchObject([['a@i-1', 'b@i-1', 'first@i-1'], { length: 2 }]);
    s.go();
    if (!prefetches) await s.send('quick', 'prefetched');
    await s.happened('end', 4);
    await s.released();
    expect(s.seen('start')).toEqual(['a@i-1', 'b@i-1', 'first@i-1', 'prefetched@i-1']);
    await s.untilQueueHas(0, 2);
  });

  test('runs a task once at its ETA, beside a long one, after a lifted cordon', async (context) => {
    const s = await setUp(context, broker);
    await s.agent();
    const worker = s.celery();
    await s.send('long', 'film');
    await s.happened('start');
    await s.drain({ since: Date.now() });
    await worker.said(/Taking no new tasks/);
    await s.send('quick', 'later', { countdown: 1 });
    await s.untilQueueHas(1);
    await s.drain(undefined);
    await s.happened('end');
    await s.untilQueueHas(0);
    expect(s.seen('end')).toEqual(['later@i-1']);
  });

  test.for(BOTH_ACKS)('runs a killed task again, but not for ever, with %s acks', async ([, acks], context) => {
    const s = await setUp(context, broker, acks);
    await s.agent();
    s.celery();
    await s.send('long', 'greedy');
    for (const run of [1, 2]) process.kill((await s.happened('start', run)).pid, 'SIGKILL');
    await s.happened('WorkerLostError');
    await s.released();
    await s.send('long', 'unlucky');
    process.kill((await s.happened('start', 3)).pid, 'SIGTERM');
    await s.happened('start', 4);
    s.go();
    await s.happened('end');
    await s.released();
    await s.untilQueueHas(0);
    expect([s.seen('end'), s.seen('WorkerLostError')]).toEqual([['unlucky@i-1'], ['greedy@i-1']]);
  });

  test('waits for its agent, and keeps and releases a hold across restarts of it', async (context) => {
    const s = await setUp(context, broker);
    const worker = s.celery();
    await s.send('long', 'film');
    await worker.said(/No agent answers at .*agent.sock/);
    await worker.said(/ready\./);
    expect(await s.messages()).toEqual({ visible: 1, hidden: 0, dead: 0 });
    async function runAgentUntil(done) {
      const agent = await s.agent();
      await done();
      agent.child.kill('SIGKILL');
      await agent.closed;
    }
    await runAgentUntil(() => s.happened('start'));
    await runAgentUntil(() => s.heartbeats(3));
    expect(await s.holds()).toHaveLength(1);
    s.go();
    await s.happened('end');
    await s.send('quick', 'next');
    await s.agent();
    await s.happened('end', 2);
    await s.released();
    expect(s.seen('start')).toEqual(['film@i-1', 'next@i-1']);
  });

  test('hands back what waits at a warm shutdown, and holds until its task has ended', async (context) => {
    const s = await setUp(context, broker, LATE);
    await s.agent();
    const worker = s.celery({}, '--concurrency=1');
    await runOneAndKeepOne(s);
    worker.child.kill('SIGTERM');
    await s.untilQueueHas(1, 1);
    expect(await s.holds()).toHaveLength(1);
    s.go();
    expect(await worker.closed).toBe(0);
    await s.released();
    expect([s.seen('end'), await s.messages()]).toEqual([['film@i-1'], { visible: 1, hidden: 0, dead: 0 }]);
  });

  test.for([
    ['early acks', {}, false],
    ['late acks, in a warm shutdown', LATE, true],
  ])('hands a running task back at a Spot deadline, with %s', async ([, acks, stopping], context) => {
    const s = await setUp(context, broker, { ...acks, market: 'spot' });
    await s.agent();
    const worker = s.celery();
    await s.send('long', 'film');
    const { pid } = await s.happened('start');
    if (stopping) {
      worker.child.kill('SIGTERM');
      await worker.said(/the worker is stopping/);
    }
    // The deadline is 30 s before the interruption.
    s.instance.interruptionAt = Date.now() + 32_000;
    await worker.said(/Stopped tasks.long/);
    await s.released();
    await s.untilQueueHas(1);
    expect(alive(pid)).toBe(false);
    if (stopping) expect(await worker.closed).toBe(0);
    s.go();
    await s.second();
    await s.happened('end');
    expect([s.seen('end'), s.seen('WorkerLostError')]).toEqual([['film@i-2'], []]);
  });

  test('leaves no hold when its main process is killed, and the broker keeps what is unacknowledged', async (context) => {
    const s = await setUp(context, broker, LATE);
    await s.agent();
    const worker = s.celery({}, '--concurrency=1');
    const { pid } = await runOneAndKeepOne(s);
    worker.child.kill('SIGKILL');
    await s.released();
    expect([alive(pid), await s.messages()]).toEqual([false, { visible: 0, hidden: 2, dead: 0 }]);
  });
});

describe.concurrent('Celery', () => {
  /** Starts an agent and a worker, and gives the worker once it runs the task. */
  async function startLongTask(s, name, sendOptions) {
    await s.agent();
    const worker = s.celery();
    await s.send('long', name, sendOptions);
    await s.happened('start');
    return worker;
  }

  test('releases the holds of tasks that fail, time out or expire, and does not run them again', async (context) => {
    const s = await setUp(context, 'Redis');
    await s.agent();
    const worker = s.celery({}, '--concurrency=1');
    await s.send('broken', 'broken');
    await s.send('endless', 'endless');
    await s.send('quick', 'expired', { countdown: 1, expires: 0.9 });
    await s.send('quick', 'last');
    await s.happened('end');
    await worker.said(/Hard time limit/);
    await s.untilQueueHas(0);
    await s.released();
    expect([s.seen('start'), worker.count(/Sent it again/)]).toEqual([['broken@i-1', 'last@i-1'], 0]);
  });

  test('hears of a cordon though thousands of timers are due', async (context) => {
    const s = await setUp(context, 'Redis');
    const worker = await startLongTask(s, 'crowded');
    await s.drain({ since: Date.now() });
    await worker.said(/Taking no new tasks: the instance is cordoned/);
    expect(await s.holds()).toHaveLength(1);
  });

  test('hands its running task back at a cold shutdown', async (context) => {
    const s = await setUp(context, 'Redis');
    const worker = await startLongTask(s, 'film');
    await s.untilQueueHas(0);
    worker.child.kill('SIGQUIT');
    await worker.closed;
    await s.released();
    expect(await s.messages()).toEqual({ visible: 1, hidden: 0, dead: 0 });
  });

  test('does not send a task again that was revoked while it ran', async (context) => {
    const s = await setUp(context, 'Redis');
    const worker = await startLongTask(s, 'film', { task_id: 'film' });
    s.command('control', 'terminate', 'SIGKILL', 'film');
    await s.released();
    worker.child.kill('SIGTERM');
    await worker.closed;
    expect([s.seen('start'), await s.messages()]).toEqual([['film@i-1'], { visible: 0, hidden: 0, dead: 0 }]);
  });

  test.for(['celery', 'older-celery'])(
    'stays cordoned when %s reconnects to its broker, and still releases its hold',
    async (celeryTool, context) => {
      const s = await setUp(context, 'Redis', { celeryTool });
      const worker = await startLongTask(s, 'film');
      await s.drain({ since: Date.now() });
      await worker.said(/Taking no new tasks/);
      await s.send('quick', 'next');
      await s.untilQueueHas(1);
      s.redis('client', 'kill', 'type', 'pubsub');
      await worker.said(/Connected to redis/, 2);
      s.go();
      await s.released();
      expect([s.seen('start'), await s.messages()]).toEqual([['film@i-1'], { visible: 1, hidden: 0, dead: 0 }]);
      await s.drain(undefined);
      await s.happened('end', 2);
    },
  );

  test('starts nothing while DynamoDB is down, and goes on afterwards', async (context) => {
    const s = await setUp(context, 'SQS');
    await s.agent('--heartbeat', '1m');
    const worker = s.celery();
    await worker.said(/Taking tasks/);
    s.proxies.dynamodb.on.all = () => awsError('InternalServerError', 500);
    await s.send('quick', 'a');
    await worker.said(/Handed/);
    expect(s.seen('start')).toEqual([]);
    s.proxies.dynamodb.on.all = undefined;
    await s.happened('end');
    await s.untilQueueHas(0);
  });

  test.for([
    ['to a FIFO queue, where a copy would lose its place', true],
    ['where it may not send a copy', false],
  ])('returns the message itself %s', async ([, fifo], context) => {
    const s = await setUp(context, 'SQS', { fifo, maxReceives: 100 });
    let sent = 0;
    s.proxies.sqs.on.SendMessage = (forward) => (++sent === 1 ? forward() : awsError('AccessDenied', 403));
    await s.agent('--heartbeat', '1m');
    const worker = s.celery();
    await worker.said(/Taking tasks/);
    await s.claim();
    await s.send('quick', 'a');
    await worker.said(/Handed/);
    await s.second();
    await s.happened('end');
    expect([s.seen('start'), sent > 1]).toEqual([['a@i-2'], !fifo]);
  });

  test('hands a task back to its SQS queue, though it came through an exchange that only its sender knows', async (context) => {
    const s = await setUp(context, 'SQS');
    await s.agent('--heartbeat', '1m');
    const worker = s.celery();
    await worker.said(/Taking tasks/);
    await s.claim();
    const message = {
      body: btoa(JSON.stringify([['a'], {}, {}])),
      'content-type': 'application/json',
      'content-encoding': 'utf-8',
      headers: { task: 'tasks.quick', id: 'a' },
      properties: { body_encoding: 'base64', delivery_info: { exchange: 'media', routing_key: 'celery' } },
    };
    await s.sqs.sendMessage({ QueueUrl: s.queueUrl, MessageBody: btoa(JSON.stringify(message)) });
    await worker.said(/Handed/);
    expect(s.proxies.sqs.count('SendMessage')).toBe(1);
    await s.second();
    await s.happened('end');
    await s.untilQueueHas(0);
    expect(s.seen('start')).toEqual(['a@i-2']);
  });

  test.for([
    ['--pool=solo', {}, /cannot fence the solo pool.*Use --pool prefork/],
    ['--pool=threads', {}, /cannot fence the thread pool.*Use --pool prefork/],
    ['--pool=prefork', { broker_url: 'memory://' }, /cannot fence a worker on the memory broker/],
  ])('refuses to start with %s and %j', async ([flag, settings, message], context) => {
    const s = await setUp(context, 'SQS', { settings });
    const worker = s.celery({}, flag);
    expect([await worker.closed, worker.count(message)]).toEqual([1, 1]);
  });
});
