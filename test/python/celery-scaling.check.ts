// What a Celery worker on SQS leaves on its queue, and what it tells the scaler.
import { describe, expect, test } from 'vitest';
import { eventually } from '../support/processes.ts';
import { awsError } from '../support/proxy.ts';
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
