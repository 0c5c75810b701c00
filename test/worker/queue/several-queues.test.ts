import { describe, expect, test } from 'vitest';
import { sleep } from '../../../lib/core/clock.ts';
import { HOUR, MINUTE, SECOND } from '../../../lib/core/timing.ts';
import { denied, down, world } from '../../support/world.ts';

const FIFO = { fifo: true, maxReceives: 5 };
/** With one receive allowed, a message that was given back would be dead-lettered. */
const STANDARD = { maxReceives: 1 };
const KINDS = [
  ['two standard queues', STANDARD, STANDARD],
  ['a FIFO and a standard queue', FIFO, STANDARD],
  ['a standard and a FIFO queue', STANDARD, FIFO],
  ['two FIFO queues', FIFO, FIFO],
];

function twoQueues(first = STANDARD, second = STANDARD, seed = 1) {
  const w = world({ seed, queue: first, moreQueues: { bulk: second } });
  const fill = (name, count, lengthMs, groupId = 'one') => {
    for (let index = 0; index < count; index++) w.queues[name].send({ body: String(lengthMs), groupId });
  };
  const from = (name) => w.runs.filter(({ queue }) => queue === name);
  return { ...w, fill, from, order: () => w.runs.map(({ queue }) => queue[0]).join('') };
}

describe.each(KINDS)('%s', (_, first, second) => {
  test('give a free slot to the first that has work', async () => {
    const w = twoQueues(first, second);
    w.fill('bulk', 4, MINUTE);
    w.fill('jobs', 3, MINUTE);
    w.startWorker('i-1');
    await w.advance(4.5 * MINUTE);
    w.fill('jobs', 2, MINUTE);
    await w.advance(5 * MINUTE);
    expect(w.order()).toBe('jjjbbjjbb');
  });

  test('are both heard by an idle worker, which writes no more often for that', async () => {
    const w = twoQueues(first, second);
    const worker = w.startWorker('i-1');
    await w.advance(10 * MINUTE);
    expect(worker.store.count('swap')).toBeLessThan(65);
    for (const [name, { fifo }] of [
      ['bulk', second],
      ['jobs', first],
    ]) {
      w.fill(name, 1, 1000);
      await w.advance(fifo ? 1100 : 50);
      expect(w.from(name)).toHaveLength(1);
      await w.advance(7 * SECOND);
    }
  });

  test('lose no receive when both get a message for the one free slot, and an idle worker runs the other', async () => {
    const w = twoQueues(first, second);
    const worker = w.startWorker('i-1');
    await w.advance(5 * SECOND);
    w.fill('jobs', 1, HOUR);
    w.fill('bulk', 1, HOUR);
    await w.advance(5 * SECOND);
    expect(w.runs).toHaveLength(1);
    w.startWorker('i-2');
    await w.advance(2 * SECOND);
    expect(w.runs.map(({ instance, attempt }) => `${instance} ${attempt}`)).toEqual(['i-1 1', 'i-2 1']);
    worker.drain();
    await w.advance(2 * HOUR);
    expect([w.runs.length, w.queue.size, w.queues.bulk.size, worker.stopped]).toEqual([2, 0, 0, true]);
  });

  test('run each job of a busy fleet once, on its first attempt and within the slots', async () => {
    const w = twoQueues(first, second);
    for (const id of ['i-1', 'i-2', 'i-3']) w.startWorker(id, { concurrency: 2 });
    for (let sent = 0; sent < 150; sent++) {
      w.fill(w.random.fraction() < 0.5 ? 'jobs' : 'bulk', 1, Math.ceil(w.random.fraction() * 10_000), `${sent % 20}`);
      await w.advance(Math.floor(w.random.fraction() * 3) * SECOND);
    }
    await w.advance(MINUTE);
    expect(w.runs.map(({ attempt }) => attempt)).toEqual(Array(150).fill(1));
    const beside = (run) =>
      w.runs.filter(
        (one) => one.instance === run.instance && one.startedAt <= run.startedAt && one.endedAt > run.startedAt,
      );
    expect(Math.max(...w.runs.map((run) => beside(run).length))).toBe(2);
  });

  test('share the jobs by their weights', async () => {
    const w = twoQueues(first, second);
    w.fill('jobs', 400, 1000);
    w.fill('bulk', 400, 1000);
    w.startWorker('i-1', { queueWeights: [3, 1] });
    await w.advance(400 * SECOND);
    expect(w.runs.length).toBeGreaterThan(380);
    expect(w.from('bulk').length / w.runs.length).toBeCloseTo(0.25, 1);
  });
});

test('a first queue that is empty, or has a trickle, does not hold up the second', async () => {
  const w = twoQueues();
  w.fill('bulk', 2000, 100);
  w.startWorker('i-1', { concurrency: 10 });
  for (let sent = 0; sent < 250; sent++) {
    w.fill('jobs', 1, 10);
    await w.advance(100);
  }
  await w.advance(SECOND);
  expect([w.from('jobs').length, w.from('bulk').length]).toEqual([250, 2000]);
});

test('a first queue that is slow to answer still comes first', async () => {
  const w = twoQueues();
  w.fill('jobs', 10, MINUTE);
  w.fill('bulk', 10, MINUTE);
  w.startWorker('i-1').sqs.on.receive = (real) => sleep(w.clock, 600).then(real);
  await w.advance(11 * MINUTE);
  expect(w.order()).toBe('bjjjjjjjjjj');
});

test('a message with no slot that cannot be copied waits for the slot, and keeps its receives', async () => {
  const w = twoQueues();
  const worker = w.startWorker('i-1');
  worker.taps.bulk.on.resend = denied;
  await w.advance(5 * SECOND);
  w.fill('jobs', 1, HOUR);
  await w.advance(SECOND);
  w.fill('bulk', 1, SECOND);
  await w.advance(HOUR + MINUTE);
  expect([w.order(), w.runs[1].attempt, w.runs[1].startedAt >= w.runs[0].endedAt]).toEqual(['jb', 1, true]);
  expect(worker.logs.filter(({ event }) => event === 'resend-failed')).toMatchObject([{ queue: 'bulk' }]);
});

test.each([down, denied])('a queue that fails leaves the other at work: %o', async (failure) => {
  const w = twoQueues();
  w.fill('bulk', 50, SECOND);
  const worker = w.startWorker('i-1');
  worker.sqs.on.receive = failure;
  await w.advance(MINUTE);
  expect([w.from('bulk').length, worker.stopped]).toEqual([50, false]);
  expect(worker.logs.find(({ event }) => event === 'service-failing').queue).toBe('jobs');
});

test('a queue that refuses a new worker stops it, once the poll of the other has ended', async () => {
  const w = twoQueues();
  const worker = w.startWorker('i-1');
  worker.taps.bulk.on.receive = denied;
  await expect(w.finish(worker.done, SECOND)).rejects.toThrow(/denied.*--queue-url/);
  w.fill('jobs', 1, SECOND);
  await w.advance(SECOND);
  expect(w.queue.visible).toBe(1);
});

test("a host that fails one queue's jobs keeps them from the dead-letter queue, whatever the other's do", async () => {
  const w = twoQueues({ maxReceives: 3 });
  const handle = (job) => (job.queue === 'jobs' ? Promise.reject(new Error('no')) : sleep(w.clock, SECOND));
  w.fill('jobs', 5, 0);
  w.fill('bulk', 500, 0);
  const worker = w.startWorker('i-1', { handle });
  await w.advance(10 * MINUTE);
  expect([w.queue.size, w.queue.deadLetters, w.queues.bulk.size]).toEqual([5, [], 0]);
  expect(Object.values(w.record('i-1').failing)).toMatchObject([{ source: 'jobs' }]);

  worker.drain();
  await w.finish(worker.done, SECOND);
  const next = w.startWorker('i-1', { handle });
  await w.advance(SECOND);
  expect(next.logs.filter(({ event }) => event === 'worker-failing')).toMatchObject([{ queue: 'jobs' }]);
});

test('the record names all the queues of a hold, and the queue of each job', async () => {
  const w = twoQueues();
  w.fill('jobs', 1, HOUR);
  w.fill('bulk', 1, HOUR);
  w.startWorker('i-1', { concurrency: 2 });
  await w.advance(MINUTE);
  expect(Object.values(w.record('i-1').holds)).toMatchObject([
    { source: 'jobs,bulk', outlook: { names: [{ queue: 'jobs' }, { queue: 'bulk' }] } },
  ]);
});

test('a job of over 12 hours is continued on its own queue', async () => {
  const w = twoQueues({}, { maxReceives: 3 });
  w.fill('bulk', 1, 13 * HOUR);
  const worker = w.startWorker('i-1', { heartbeat: '1m' });
  await w.advance(14 * HOUR);
  expect([w.order(), w.runs[0].signal.aborted, w.queues.bulk.size]).toEqual(['b', false, 0]);
  expect([worker.sqs.count('resend'), worker.events().includes('job-continued')]).toEqual([0, true]);
});

test.each([
  ['bulk', true],
  ['bulk,jobs', true],
  ['jobs,other', false],
])('the clean-up after a dead worker of %s is left to one that serves all its queues', async (source, cleaned) => {
  const w = twoQueues();
  await w.seed([{ id: 'i-1', state: 'busy' }]);
  await w.change('i-1', (record) => ({
    ...record,
    holds: { dead: { ...Object.values(record.holds)[0], source, needsCleanup: true } },
  }));
  w.startWorker('i-1', { host: { examine: () => 'ended' }, cleanUp: async () => {} });
  await w.advance(MINUTE);
  expect('dead' in w.record('i-1').holds).toBe(!cleaned);
});
