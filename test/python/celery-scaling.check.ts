// What a Celery worker on SQS leaves on its queue, and what it tells the scaler.
import { setTimeout } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { eventually } from '../support/processes.ts';
import { awsError, never } from '../support/proxy.ts';
import { startScaler } from '../support/scaled-cloud.ts';
import { useCeleryFleet } from './fleet.ts';

const setUp = useCeleryFleet();

async function sendMany(s, task, count) {
  for (let index = 0; index < count; index++) {
    const name = `${task}${index}`;
    await s.send(task, name, s.queueUrl.endsWith('.fifo') ? { MessageGroupId: name } : {});
  }
}
const slotsOf = async (s, id) => Object.values((await s.record(id))?.slots ?? {})[0];

/** Has a worker with two processes fetch three long tasks, as it may just after a run of short ones. */
async function overfetch(s) {
  s.proxies.sqs.on.ReceiveMessage = (forward, input) => forward(Object.assign(input, { MaxNumberOfMessages: 10 }));
  await sendMany(s, 'long', 3);
  await s.agent();
  const worker = s.celery();
  await s.happened('start', 2);
  return worker;
}

describe.concurrent('Celery on SQS', () => {
  test.for([
    ['early', false],
    ['late', true],
  ])('leaves its backlog on the queue, where the scaler launches for it, with %s acks', async ([, late], context) => {
    const s = await setUp(context, 'SQS', { settings: { task_acks_late: late } });
    const { group, sizing, invoke } = await startScaler(s, { maxSize: 10 });
    const [{ id }] = group.attach([{ zone: 'us-east-1a' }]);
    await sendMany(s, 'long', 8);
    await s.second(id);
    await s.happened('start', 2);
    await s.untilQueueHas(6, late ? 2 : 0);
    await eventually(async () => (await slotsOf(s, id))?.started.reduce((sum, count) => sum + count) === 2);
    await invoke({}, 0);
    expect(await sizing()).toMatchObject({ waiting: 6, running: 2, readySlots: 2 });
    expect(s.proxies.sqs.seen.filter(({ input }) => input.MaxNumberOfMessages > 2)).toEqual([]);

    // Until then, the tasks might have been short.
    await invoke({}, 180);
    expect(group.desiredCapacity).toBeGreaterThan(1);
  });

  test('reports the most processes of a pool that grows, fetches for them, and reports none as it stops', async (context) => {
    const s = await setUp(context, 'SQS');
    await s.agent();
    const worker = s.celery({}, '--autoscale=3,1');
    await eventually(async () => (await slotsOf(s, 'i-1'))?.count === 3);
    await sendMany(s, 'long', 4);
    await s.happened('start', 3);
    await s.untilQueueHas(1);
    worker.child.kill('SIGTERM');
    await eventually(async () => (await slotsOf(s, 'i-1')).count === 0);
    expect(await s.holds()).toHaveLength(3);
  });

  test('does not have the slots of a worker for another queue counted as free', async (context) => {
    const s = await setUp(context, 'SQS', { moreQueues: ['mail'] });
    const { group, sizing, invoke } = await startScaler(s, { maxSize: 10 });
    const [{ id }] = group.attach([{ zone: 'us-east-1a' }]);
    await sendMany(s, 'long', 5);
    s.celery(await s.second(id), '--queues=mail', '--concurrency=3');
    await s.happened('start', 2);
    await eventually(async () => (await slotsOf(s, id))?.count === 5);
    await invoke({}, 0);
    expect(await sizing()).toMatchObject({ waiting: 3, running: 2, readySlots: 2 });
  });

  test('grows its pool for a task that becomes due at its ETA', async (context) => {
    const s = await setUp(context, 'SQS');
    await s.agent();
    s.celery({ AUTOSCALE_KEEPALIVE: '3600' }, '--autoscale=2,1');
    await s.send('long', 'film');
    await s.happened('start');
    await s.send('quick', 'later', { countdown: 2 });
    await s.happened('end');
    expect(s.seen('end')).toEqual(['later@i-1']);
  });

  test('asks one queue at a time for a free process', async (context) => {
    const s = await setUp(context, 'SQS', { moreQueues: ['mail'] });
    for (const queue of ['celery', 'mail']) await s.send('long', queue, { queue });
    s.proxies.sqs.on.ReceiveMessage = (forward) => s.heartbeats(2).then(forward);
    await s.agent();
    s.celery({ POLL_TIMES: '{"ANSWER_SECONDS": 60}' }, '--queues=celery,mail', '--concurrency=1');
    await s.happened('start');
    expect(s.proxies.sqs.count('ReceiveMessage')).toBe(1);
  });

  test('keeps a poll open on each of a dozen queues', async (context) => {
    const moreQueues = Array.from({ length: 12 }, (_, index) => `queue${index}`);
    const s = await setUp(context, 'SQS', { moreQueues });
    s.proxies.sqs.on.ReceiveMessage = never;
    await s.agent();
    const worker = s.celery({}, `--queues=${moreQueues}`);
    await eventually(() => s.proxies.sqs.count('ReceiveMessage') >= 12);
    // With fewer connections, the last polls would be sent only once the first had timed out.
    expect(worker.count(/ERROR|CRITICAL|WARNING/)).toBe(0);
  });

  test('goes on after SQS has failed a poll', async (context) => {
    const s = await setUp(context, 'SQS');
    const polls = () => s.proxies.sqs.count('ReceiveMessage');
    s.proxies.sqs.on.ReceiveMessage = (forward) => (polls() > 3 ? forward() : awsError('InternalError', 500));
    await s.send('quick', 'a');
    await s.agent();
    const worker = s.celery();
    await s.happened('end');
    expect(worker.count(/ERROR|CRITICAL/)).toBe(0);
  });

  test('polls again after a poll that never ended', async (context) => {
    const s = await setUp(context, 'SQS');
    s.proxies.sqs.on.ReceiveMessage = (forward) => (s.proxies.sqs.count('ReceiveMessage') > 1 ? forward() : never());
    await s.send('quick', 'a');
    await s.agent();
    const worker = s.celery({ POLL_TIMES: '{"LOST_SECONDS": 1}' });
    await s.happened('end');
    expect(worker.count(/A poll of the queue celery never ended/)).toBeGreaterThan(0);
  });

  test('fetches again after it has reconnected', async (context) => {
    const s = await setUp(context, 'SQS');
    await s.agent();
    const worker = s.celery({}, '--concurrency=1');
    await s.send('long', 'disconnecting');
    await worker.said(/Connected to sqs/, 2);
    s.go();
    await s.send('quick', 'next');
    await eventually(() => s.seen('end').includes('next@i-1'));
    await eventually(async () => (await slotsOf(s, 'i-1')).count === 1);
  });

  test('stops a task at a Spot deadline while it hands many others back, and hands all back before it exits', async (context) => {
    const s = await setUp(context, 'SQS', { market: 'spot' });
    await s.agent();
    const worker = s.celery();
    for (let index = 0; index < 40; index++) await s.send('quick', `later${index}`, { countdown: 600 });
    await s.send('long', 'film');
    await worker.said(/Task .* received/, 41);
    await s.happened('start');
    s.proxies.sqs.on.SendMessage = (forward) => setTimeout(100).then(forward);
    // The deadline is 30 s before the interruption.
    s.instance.interruptionAt = Date.now() + 30_000;
    await worker.said(/Stopped tasks.long/);
    worker.child.kill('SIGTERM');
    expect(await worker.closed).toBe(0);
    const lineOf = (pattern) => worker.err.findLastIndex((line) => pattern.test(line));
    expect(lineOf(/Stopped tasks.long/)).toBeLessThan(lineOf(/Handed tasks.quick/));
    expect([worker.count(/Handed tasks.quick/), await s.messages()]).toEqual([40, { visible: 1, hidden: 40, dead: 0 }]);
  });

  test('fetches ahead while its tasks are short', async (context) => {
    const s = await setUp(context, 'SQS');
    await sendMany(s, 'quick', 40);
    const heldOrAskedFor = [];
    s.proxies.sqs.on.ReceiveMessage = async (forward, { MaxNumberOfMessages }) => {
      heldOrAskedFor.push((await s.messages()).hidden + MaxNumberOfMessages);
      return forward();
    };
    await s.agent();
    s.celery();
    await s.happened('end', 40);
    expect(Math.max(...heldOrAskedFor)).toBeGreaterThan(2);
  });

  test('hands back a task that waits behind long ones, with no receive spent', async (context) => {
    const s = await setUp(context, 'SQS');
    const worker = await overfetch(s);
    await worker.said(/Handed .* since no process is free/);
    await s.untilQueueHas(1);
    await s.second();
    await s.happened('start', 3);
    s.go();
    await s.happened('end', 3);
    await s.untilQueueHas(0);
    expect(s.events('start').map(({ on }) => on)).toEqual(['i-1', 'i-1', 'i-2']);
    expect(new Set(s.events('end').map(({ name }) => name)).size).toBe(3);
  });

  test.for([
    ['on a FIFO queue', true, 0],
    ['where it may not send a copy', false, 1],
  ])('keeps such a task %s, since handing it back would spend a receive', async ([, fifo, tries], context) => {
    const s = await setUp(context, 'SQS', { fifo });
    let sent = 0;
    s.proxies.sqs.on.SendMessage = (forward) => (++sent <= 3 ? forward() : awsError('AccessDenied', 403));
    const worker = await overfetch(s);
    await worker.said(/Could not send/, tries);
    await s.heartbeats(fifo ? 16 : 2);
    expect([sent - 3, await s.messages()]).toEqual([tries, { visible: 0, hidden: 1, dead: 0 }]);
    s.go();
    await s.happened('end', 3);
  });
});

describe.concurrent('a task that Celery hands back to SQS before its ETA', () => {
  const [MINUTES, HOURS] = [60, 3600];
  /** Matches a time that has been counted down from `seconds` since the test began. */
  const about = (seconds) => expect.toSatisfy((left) => left <= seconds && left > seconds - 2 * MINUTES);
  const requests = (s, name) => s.proxies.sqs.seen.flatMap(({ action, input }) => (action === name ? input : []));
  const copies = (s) => requests(s, 'SendMessage').slice(1);

  /** Has a worker fetch the task and stop, as it does when its instance is scaled in. */
  async function fetchAndStop(s) {
    const worker = s.celery();
    await worker.said(/Task .* received/);
    worker.child.kill('SIGTERM');
    expect(await worker.closed).toBe(0);
  }
  async function handBack(s, countdown) {
    await s.agent();
    await s.send('quick', 'later', { countdown });
    await fetchAndStop(s);
  }
  /** Goes on as if the first copy's delay had passed. */
  async function handBackAgain(s) {
    await s.sqs.purgeQueue({ QueueUrl: s.queueUrl });
    await s.sqs.sendMessage({ QueueUrl: s.queueUrl, MessageBody: copies(s)[0].MessageBody });
    await fetchAndStop(s);
  }
  const outcome = async (s) => ({
    delays: copies(s).map(({ DelaySeconds }) => DelaySeconds),
    hidings: requests(s, 'ChangeMessageVisibility').map(({ VisibilityTimeout }) => VisibilityTimeout),
    ...(await s.messages()),
  });
  const OUT_OF_SIGHT = { visible: 0, hidden: 1, dead: 0 };

  test('is delayed until then, and does not wake an empty group', async (context) => {
    const s = await setUp(context, 'SQS');
    const { group, invoke } = await startScaler(s, { maxSize: 10 });
    await handBack(s, 10 * MINUTES);
    await invoke({}, 0);
    expect(await outcome(s)).toEqual({ delays: [about(10 * MINUTES)], hidings: [], ...OUT_OF_SIGHT });
    expect(group.desiredCapacity).toBe(0);
  });

  test.for([
    ['until an ETA in 4 hours', 4, 4],
    ['for as long as SQS allows, if the ETA is in 2 days', 48, 11],
  ])('is delayed once, and then hidden %s', async ([, dueIn, hiddenFor], context) => {
    const s = await setUp(context, 'SQS', { maxReceives: 2 });
    await handBack(s, dueIn * HOURS);
    await handBackAgain(s);
    expect(await outcome(s)).toEqual({ delays: [15 * MINUTES], hidings: [about(hiddenFor * HOURS)], ...OUT_OF_SIGHT });
  });

  test.for([
    ['be dead-lettered', 1, 96],
    ['expire', 2, 3],
  ])('is delayed again where a hidden message would %s', async ([, maxReceives, keptHours], context) => {
    const s = await setUp(context, 'SQS', { maxReceives });
    const Attributes = { MessageRetentionPeriod: String(keptHours * HOURS) };
    await s.sqs.setQueueAttributes({ QueueUrl: s.queueUrl, Attributes });
    await handBack(s, 4 * HOURS);
    await handBackAgain(s);
    expect(await outcome(s)).toEqual({ delays: [15 * MINUTES, 15 * MINUTES], hidings: [], ...OUT_OF_SIGHT });
  });

  test('is hidden until then on a FIFO queue, where each return uses up a receive', async (context) => {
    const s = await setUp(context, 'SQS', { fifo: true, maxReceives: 2 });
    await handBack(s, 10 * MINUTES);
    expect(await outcome(s)).toEqual({ delays: [], hidings: [about(10 * MINUTES)], ...OUT_OF_SIGHT });
  });
});
