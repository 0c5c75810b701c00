import { describe, expect, test } from 'vitest';
import { sleep } from '../../../lib/core/clock.ts';
import { HOUR, MINUTE } from '../../../lib/core/timing.ts';
import { isHeld } from '../../../lib/fence/record.ts';
import { many } from '../../support/records.ts';
import { denied, down, hang, world } from '../../support/world.ts';

const fail = () => Promise.reject(new Error('no'));
const gaps = (runs) => runs.slice(1).map((run, index) => Math.round((run.startedAt - runs[index].endedAt) / 1000));

describe('jobs', () => {
  test('fill every slot, never more, and a freed slot is refilled alone', async () => {
    const w = world();
    w.send(...Array(24).fill(HOUR), 1000, 1000, 1000, HOUR, HOUR);
    w.startWorker('i-1', { concurrency: 25 });
    await w.advance(500);
    expect(w.runs).toHaveLength(25);
    await w.advance(3000);
    expect([w.runs.length, w.runs.filter((run) => !run.endedAt).length, w.queue.visible]).toEqual([28, 25, 1]);
  });

  test('that are shorter than a receive are fetched ten at a time, and one long job does not hold up the rest', async () => {
    const w = world();
    w.send(...Array.from({ length: 1000 }, (_, index) => index % 3));
    const worker = w.startWorker('i-1', { concurrency: 10 });
    await w.advance(2000);
    expect([w.runs.length, worker.sqs.count('receive') < 120]).toEqual([1000, true]);
    w.send(HOUR, ...Array(900).fill(0));
    // 100 receives of 2 ms each. Waiting for the long job's slot each time would take four times as long.
    await w.advance(400);
    expect(w.queue.size).toBe(1);
  });

  test('that throw are retried with backoff, and then dead-lettered by the queue', async () => {
    const w = world({ queue: { maxReceives: 4 } });
    w.startWorker('i-1', { handle: fail });
    w.send('poison');
    await w.advance(10 * MINUTE);
    expect(w.runs.map(({ attempt }) => attempt)).toEqual([1, 2, 3, 4]);
    for (const [index, gap] of gaps(w.runs).entries()) {
      expect(gap).toBeGreaterThanOrEqual(7.5 * 2 ** index);
      expect(gap).toBeLessThanOrEqual(10 * 2 ** index);
    }
    expect(w.queue.deadLetters).toHaveLength(1);
  });

  test('that pass their timeout are aborted and retried, even if the handler then returns', async () => {
    const w = world();
    w.startWorker('i-1', { jobTimeout: '1m' });
    w.send(HOUR);
    await w.advance(80_000);
    expect(w.runs[0].signal.reason.why).toBe('timeout');
    expect([w.runs[0].endedAt - w.runs[0].startedAt, w.runs.length, w.queue.size]).toEqual([MINUTE, 2, 1]);
  });

  test('that ignore their abort lose the message but keep the slot and the hold', async () => {
    const w = world();
    w.startWorker('i-1', { jobTimeout: '1m', handle: hang });
    w.send('stuck');
    await w.advance(90_000);
    expect(w.queue.visible).toBe(0);
    await w.advance(HOUR);
    expect([w.queue.visible, w.runs.length, isHeld(w.record('i-1'))]).toEqual([1, 1, true]);
  });

  test('of one FIFO group run in order through a failure, while groups run side by side', async () => {
    const w = world({ queue: { fifo: true, maxReceives: 5 } });
    const handle = ({ body, attempt }) => (body === 'a1' && attempt < 5 ? fail() : sleep(w.clock, 1000));
    for (const body of ['a1', 'a2', 'a3', 'b1', 'b2']) w.queue.send({ body, groupId: body[0] });
    w.startWorker('i-1', { concurrency: 10, handle });
    await w.advance(10 * MINUTE);
    const of = (group) => w.runs.filter(({ groupId }) => groupId === group);
    expect(
      of('a')
        .map(({ body, attempt }) => `${body}:${attempt}`)
        .join(' '),
    ).toBe('a1:1 a1:2 a1:3 a1:4 a1:5 a2:1 a3:1');
    expect(of('a')[6].startedAt).toBeGreaterThanOrEqual(of('a')[5].endedAt);
    expect(of('b')[1].endedAt).toBeLessThan(of('a')[1].startedAt);
    expect([w.queue.size, w.queue.deadLetters]).toEqual([0, []]);
  });
});

describe('visibility', () => {
  async function running(jobMs, options) {
    const w = world();
    w.send(jobMs);
    const worker = w.startWorker('i-1', { heartbeat: '1m', ...options });
    await w.advance(1000);
    w.startWorker('i-2', { heartbeat: '1m' });
    return { w, worker };
  }

  test('is renewed for 11 hours, with few requests', async () => {
    const { w, worker } = await running(11 * HOUR);
    await w.advance(11 * HOUR);
    expect([w.runs.length, w.queue.size]).toEqual([1, 0]);
    expect(worker.sqs.count('hide')).toBeLessThan(160);
  });

  test('is renewed in time when the reply to the receive was slow', async () => {
    const w = world();
    w.send(MINUTE);
    const worker = w.startWorker('i-1');
    worker.sqs.on.receive = (real) => real().then((messages) => sleep(w.clock, 25_000).then(() => messages));
    await w.advance(2 * MINUTE);
    expect([w.runs.length, w.runs[0].signal.aborted, w.queue.size]).toEqual([1, false, 0]);
  });

  test("outlasts a 9 minute outage of SQS once a job is an hour old, though the queue's timeout is 30 s", async () => {
    const { w, worker } = await running(2 * HOUR);
    await w.advance(HOUR);
    worker.sqs.on.all = down;
    await w.advance(9 * MINUTE);
    worker.sqs.on = {};
    await w.advance(HOUR);
    expect([w.runs.length, w.runs[0].signal.aborted, w.queue.size]).toEqual([1, false, 0]);
  });

  test('that ran out aborts the job when SQS says so, not before, and the message is not deleted', async () => {
    const { w, worker } = await running(HOUR);
    worker.sqs.on.all = down;
    await w.advance(5 * MINUTE);
    expect([w.runs.length, w.runs[0].signal.aborted]).toEqual([2, false]);
    worker.sqs.on = {};
    worker.sqs.calls.length = 0;
    await w.advance(15_000);
    expect([w.runs[0].signal.reason.why, worker.sqs.count('delete'), w.queue.size]).toEqual(['message-lost', 0, 1]);
  });
});

test.each([
  ['was on its last receive', { maxReceives: 1 }],
  ['has passed its retention', { retentionMs: 2 * MINUTE }],
])('a job whose lost message %s is the only copy, and is not aborted', async (_, queue) => {
  const w = world({ queue });
  const worker = w.startWorker('i-1');
  worker.sqs.on.hide = (real) => (w.clock.monotonic() > 2 * MINUTE ? 'lost' : real());
  w.send(HOUR);
  await w.advance(HOUR + 1000);
  expect([w.runs[0].signal.aborted, w.runs[0].endedAt - w.runs[0].startedAt]).toEqual([false, HOUR]);
  expect(worker.events()).toContain('last-copy');
});

test.each(['Warmed:Stopped', 'Standby', 'Terminated'])('no job starts while the instance is %s', async (state) => {
  const w = world();
  const worker = w.startWorker('i-1');
  await w.advance(1000);
  worker.targetState = async () => state;
  await w.advance(6000);
  w.send(10);
  await w.advance(HOUR);
  expect(w.runs).toEqual([]);
  worker.targetState = async () => 'InService';
  await w.advance(6000);
  expect(w.runs).toHaveLength(1);
});

describe('hand-backs', () => {
  async function claimedFleet(size, queue) {
    const w = world({ queue });
    const workers = [];
    for (const { id } of many(size, 'a')) {
      workers.push(w.startWorker(id));
      await w.advance(600);
    }
    expect((await w.ask(workers, size)).ids).toHaveLength(size);
    return { w, workers };
  }

  test('do not bounce among claimed instances', async () => {
    const { w } = await claimedFleet(30, { fifo: true, maxReceives: 5 });
    w.queue.send({ body: '10', groupId: 'g' });
    await w.advance(MINUTE);
    w.startWorker('i-new');
    await w.advance(1000);
    expect(w.runs.map(({ instance, attempt }) => [instance, attempt])).toEqual([['i-new', 2]]);
  });

  test('send a message anew on its last receive, with all that it carried', async () => {
    const { w } = await claimedFleet(3, { maxReceives: 1 });
    const content = { body: '10', groupId: 'tenant', attributes: { size: { type: 'Number', value: '3' } } };
    w.queue.send(content);
    await w.advance(5 * MINUTE);
    expect([w.runs, w.queue.deadLetters, w.queue.size]).toEqual([[expect.objectContaining(content)], [], 0]);
  });

  test('keep a last receive that cannot be sent anew, and run it when the claim lapses', async () => {
    const { w, workers } = await claimedFleet(1, { maxReceives: 1 });
    workers[0].sqs.on.resend = denied;
    w.send(10);
    await w.advance(5 * MINUTE);
    expect([w.runs.length, w.queue.deadLetters, w.queue.size]).toEqual([1, [], 0]);
  });

  test('keep the last receive of a FIFO message through an outage of DynamoDB', async () => {
    const w = world({ queue: { fifo: true, maxReceives: 5 } });
    const worker = w.startWorker('i-1', { retryDelay: '1s', handle: ({ attempt }) => attempt < 5 && fail() });
    w.queue.send({ body: 'flaky', groupId: 'g' });
    while (w.runs.length < 4) await w.advance(500);
    await w.advance(2000);
    worker.store.on.all = down;
    await w.advance(10 * MINUTE);
    expect(w.runs).toHaveLength(4);
    worker.store.on = {};
    await w.advance(MINUTE);
    expect([w.runs.length, w.queue.deadLetters, w.queue.size]).toEqual([5, [], 0]);
  });

  test('do not bounce to the dead-letter queue when a whole fleet restarts', async () => {
    const w = world({ queue: { fifo: true, maxReceives: 5 } });
    const workers = many(30, 'a').map(({ id }) => w.startWorker(id));
    await w.advance(1000);
    for (const worker of workers) worker.drain();
    w.queue.send({ body: '10', groupId: 'g' });
    await w.advance(MINUTE);
    expect([w.runs, w.queue.deadLetters, w.queue.visible]).toEqual([[], [], 1]);
  });
});

describe('draining', () => {
  test('finishes running jobs, starts none, leaves no message hidden, and releases the hold', async () => {
    const w = world();
    const worker = w.startWorker('i-1', { concurrency: 3 });
    w.send(HOUR);
    await w.advance(1000);
    worker.drain();
    w.send(10);
    await w.advance(100);
    expect(w.queue.visible).toBe(1);
    await w.advance(HOUR - 2000);
    expect([worker.stopped, isHeld(w.record('i-1'))]).toEqual([false, true]);
    await w.advance(2000);
    expect([worker.stopped, isHeld(w.record('i-1')), w.runs.length, w.queue.size]).toEqual([true, false, 1, 1]);
    const requests = worker.store.calls.length + worker.sqs.calls.length;
    await w.advance(HOUR);
    expect(worker.store.calls.length + worker.sqs.calls.length).toBe(requests);
  });

  test("does not hand a message back into the worker's own open poll", async () => {
    const w = world({ queue: { maxReceives: 5 } });
    const worker = w.startWorker('i-1', { concurrency: 2 });
    w.send(HOUR);
    await w.advance(1000);
    worker.drain();
    worker.abort();
    await w.finish(worker.done);
    const [{ job }] = await w.queue.receive({ max: 1, waitMs: 0, visibilityMs: 1000 });
    expect(job.attempt).toBe(2);
  });

  test('without waiting aborts the jobs and returns their messages at once', async () => {
    const w = world();
    const worker = w.startWorker('i-1');
    w.send(HOUR);
    await w.advance(1000);
    worker.drain();
    worker.abort();
    await w.advance(100);
    expect([w.runs[0].signal.reason.why, w.queue.visible, worker.stopped]).toEqual(['stopped', 1, true]);
  });

  test('waits out a short outage of DynamoDB to release the hold', async () => {
    const w = world();
    const worker = w.startWorker('i-1');
    w.send(5000);
    await w.advance(1000);
    worker.store.on.all = (real) => (w.clock.monotonic() < 30_000 ? down() : real());
    worker.drain();
    await w.finish(worker.done, 100);
    expect(isHeld(w.record('i-1'))).toBe(false);
  });

  test('ends with every service down', async () => {
    const w = world();
    const worker = w.startWorker('i-1');
    w.send(5000);
    await w.advance(1000);
    worker.store.on.all = worker.sqs.on.all = down;
    worker.drain();
    await w.advance(3 * MINUTE);
    expect([worker.stopped, w.queue.size, worker.events().includes('hold-left')]).toEqual([true, 1, true]);
  });
});

test('after an outage of SQS the worker carries on, having heartbeated and backed off throughout', async () => {
  const w = world();
  const worker = w.startWorker('i-1');
  await w.advance(1000);
  worker.sqs.on.all = down;
  await w.advance(HOUR);
  expect(w.record('i-1').silentAt).toBeGreaterThan(w.clock.now());
  expect(worker.sqs.count('receive')).toBeLessThan(500);
  worker.sqs.on = {};
  w.send(10);
  await w.advance(11_000);
  expect([w.runs.length, w.queue.size]).toEqual([1, 0]);
});

describe('start-up', () => {
  test.each([
    ['sqs', 'describe', denied, /--queue-url/],
    ['sqs', 'receive', denied, /--queue-url/],
    ['sqs', 'delete', denied, /--queue-url/],
    ['sqs', 'hide', denied, /--queue-url/],
    ['sqs', 'all', down, /--queue-url/],
    ['store', 'swap', denied, /--table/],
    ['store', 'all', down, /--table/],
  ])('fails on %s %s and names the setting', async (service, method, failure, message) => {
    const w = world();
    w.send(10);
    const worker = w.startWorker('i-1');
    worker[service].on[method] = failure;
    await expect(w.finish(worker.done, 100)).rejects.toThrow(message);
    expect([w.runs, w.queue.visible]).toEqual([[], 1]);
  });

  test('waits out a short outage', async () => {
    const w = world();
    w.send(10);
    w.startWorker('i-1').store.on.all = (real) => (w.clock.monotonic() < 40_000 ? down() : real());
    await w.advance(45_000);
    expect(w.runs).toHaveLength(1);
  });

  test('refuses a FIFO queue whose redrive count leaves no room for hand-backs', async () => {
    const w = world({ queue: { fifo: true, maxReceives: 4 } });
    await expect(w.finish(w.startWorker('i-1').done)).rejects.toThrow(/maxReceiveCount of 4. Raise it to 5/);
  });
});
