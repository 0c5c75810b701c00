import { describe, expect, test } from 'vitest';
import { sleep } from '../../../lib/core/clock.ts';
import { HOUR, MINUTE } from '../../../lib/core/timing.ts';
import { isFailing, toMember } from '../../../lib/fleet/members.ts';
import { ProgramMissing } from '../../../lib/worker/queue/job.ts';
import { denied, hang, world } from '../../support/world.ts';

const fail = () => Promise.reject(new Error('no'));
const picky = ({ body }) => body.startsWith('bad') && fail();
const failing = (w, id) =>
  isFailing(toMember({}, { reading: { kind: 'found', record: w.record(id) }, at: w.clock.now() }));

function send(w, count, body, groupOf = (index) => `${body}-${index}`) {
  for (let index = 0; index < count; index++) w.queue.send({ body: `${body} ${index}`, groupId: groupOf(index) });
}

/** A healthy worker that is busy for 20 minutes, and 30 healthy messages. */
async function backlog(queue, groupOf) {
  const w = world({ queue });
  send(w, 1, 20 * MINUTE);
  w.startWorker('i-healthy');
  await w.advance(1000);
  send(w, 30, 1000, groupOf);
  return { w, done: () => w.runs.filter(({ instance }) => instance === 'i-healthy').length - 1 };
}

describe('a broken worker', () => {
  test.each([
    [3, 1],
    [1, 1],
    [1, 50],
    [3, 50],
  ])('dead-letters nothing with %i receives allowed and %i slots', async (maxReceives, concurrency) => {
    const { w, done } = await backlog({ maxReceives });
    w.startWorker('i-broken', { concurrency, handle: fail });
    await w.advance(10 * MINUTE);
    expect([failing(w, 'i-broken'), failing(w, 'i-healthy')]).toEqual([true, false]);
    expect(w.runs.length).toBeLessThan(120);
    await w.advance(15 * MINUTE);
    expect([done(), w.queue.size, w.queue.deadLetters]).toEqual([30, 0, []]);
    // A copy is the same job, and failures on a failing worker do not add up.
    expect(new Set(w.runs.map(({ id }) => id)).size).toBe(31);
    expect(Math.max(...w.runs.map(({ attempt }) => attempt))).toBeLessThanOrEqual(2);
  });

  test.each([
    ['heed', undefined],
    ['ignore', hang],
  ])('whose jobs time out and %s their abort counts as failing too', async (_, handle) => {
    const { w } = await backlog({ maxReceives: 1 });
    w.startWorker('i-broken', { jobTimeout: '500ms', concurrency: 10, handle });
    await w.advance(5 * MINUTE);
    expect([failing(w, 'i-broken'), w.queue.deadLetters]).toEqual([true, []]);
  });

  test('that takes 10 minutes to fail a job dead-letters nothing either', async () => {
    const w = world({ queue: { maxReceives: 1 } });
    send(w, 10, 'job');
    w.startWorker('i-broken', { handle: () => sleep(w.clock, 10 * MINUTE).then(fail) });
    await w.advance(2 * HOUR);
    expect([failing(w, 'i-broken'), w.queue.deadLetters]).toEqual([true, []]);
  });

  test('is still failing after a restart, and sound after one success', async () => {
    const w = world({ queue: { maxReceives: 1 } });
    send(w, 3, 'bad');
    const before = w.startWorker('i-1', { handle: picky });
    await w.advance(MINUTE);
    w.queue.purge();
    before.drain();
    await w.advance(10 * MINUTE);
    w.startWorker('i-1', { handle: picky });
    send(w, 1, 'bad');
    await w.advance(10 * MINUTE);
    expect([failing(w, 'i-1'), w.queue.deadLetters]).toEqual([true, []]);
    send(w, 1, 'good');
    await w.advance(2 * MINUTE);
    expect([failing(w, 'i-1'), w.queue.deadLetters.length]).toEqual([false, 1]);
  });

  test('is not taken for sound because a job that started before it broke succeeds', async () => {
    const w = world({ queue: { maxReceives: 1 } });
    const handle = ({ body }) => (body === 'early' ? sleep(w.clock, 5 * MINUTE) : fail());
    w.send('early');
    w.startWorker('i-1', { concurrency: 4, handle });
    await w.advance(1000);
    send(w, 30, 'healthy');
    await w.advance(15 * MINUTE);
    expect([failing(w, 'i-1'), w.queue.size, w.queue.deadLetters]).toEqual([true, 30, []]);
  });

  test.each([
    ['on a FIFO queue', true],
    ['that may not send', false],
  ])('%s keeps what it cannot return, and runs it once it is mended', async (_, fifo) => {
    const w = world({ queue: { fifo, maxReceives: 5 } });
    send(w, 30, 'job', (index) => `g${index % 10}`);
    let broken = true;
    const done = [];
    const worker = w.startWorker('i-1', { handle: (job) => (broken ? fail() : done.push(job)) });
    worker.sqs.on.resend = denied;
    await w.advance(3 * HOUR);
    expect([failing(w, 'i-1'), w.queue.deadLetters]).toEqual([true, []]);
    broken = false;
    await w.advance(5 * MINUTE);
    expect([done.length, w.queue.size, w.queue.deadLetters]).toEqual([30, 0, []]);
  });

  test('on a FIFO queue leaves a receive for a healthy worker, and lets go of the messages when it is stopped', async () => {
    const { w, done } = await backlog({ fifo: true, maxReceives: 5 }, (index) => `g${index % 5}`);
    const worker = w.startWorker('i-broken', { handle: fail });
    await w.advance(12 * MINUTE);
    worker.drain();
    await w.advance(MINUTE);
    expect(worker.stopped).toBe(true);
    await w.advance(10 * MINUTE);
    expect([done(), w.queue.deadLetters]).toEqual([30, []]);
  });

  test.each([
    ['in five groups', (index) => `g${index % 5}`, fail, 0],
    // Only once the first two messages of a group have gone can the worker fail a third, and so become failing.
    ['in one group, with a program missing', () => 'g', () => Promise.reject(new ProgramMissing('no')), 2],
  ])('on a FIFO queue leaves the backlog to its replacement, hours later: %s', async (_, groupOf, handle, dead) => {
    const w = world({ queue: { fifo: true, maxReceives: 5 } });
    send(w, 30, 1000, groupOf);
    const worker = w.startWorker('i-broken', { handle });
    await w.advance(3 * HOUR);
    worker.drain();
    w.startWorker('i-healthy');
    await w.advance(5 * MINUTE);
    const done = w.runs.filter(({ instance }) => instance === 'i-healthy');
    expect([done.length, w.queue.deadLetters.length]).toEqual([30 - dead, dead]);
  });

  test('on a FIFO queue does not take its first failure after a restart for the only group', async () => {
    const w = world({ queue: { fifo: true, maxReceives: 5 } });
    send(w, 5, 'job');
    const before = w.startWorker('i-1', { handle: fail });
    await w.advance(30_000);
    before.drain();
    await w.advance(2 * MINUTE);
    w.startWorker('i-1', { handle: fail });
    await w.advance(HOUR);
    expect(w.queue.deadLetters).toEqual([]);
  });

  /** A worker that has failed three jobs of these groups on a FIFO queue, which is now empty. */
  async function failingOnFifo(groupOf, handle = fail) {
    const w = world({ queue: { fifo: true, maxReceives: 5 } });
    send(w, 3, 'early', groupOf);
    const worker = w.startWorker('i-1', { handle });
    while (!worker.events().includes('worker-failing')) await w.advance(1000);
    w.queue.purge();
    await w.advance(HOUR);
    w.queue.deadLetters.length = 0;
    return { w, worker };
  }

  test('on a FIFO queue remembers across a restart that it has failed several groups', async () => {
    const { w, worker } = await failingOnFifo();
    worker.drain();
    await w.advance(MINUTE);
    send(w, 1, 'healthy');
    for (let count = 0; count < 4; count++) {
      await w.finish(w.queue.receive({ max: 1, waitMs: 0, visibilityMs: 1000 }));
      await w.advance(2000);
    }
    w.startWorker('i-1', { handle: fail });
    await w.advance(HOUR);
    expect([w.runs.at(-1).body, w.runs.at(-1).attempt, w.queue.deadLetters]).toEqual(['healthy 0', 5, []]);
  });

  test.each([
    ['at once', 0],
    ['after a minute', MINUTE],
  ])('on a FIFO queue keeps a last receive if the job of a second group then fails %s', async (_, runMs) => {
    const { w } = await failingOnFifo(
      () => 'g',
      (job, { signal }) => {
        if (job.body === 'healthy 0' && job.attempt === 5) send(w, 1, 'other');
        return sleep(w.clock, job.body.startsWith('early') ? 0 : runMs, signal).then(fail);
      },
    );
    send(w, 1, 'healthy', () => 'g');
    await w.advance(HOUR);
    expect([w.runs.some(({ body }) => body === 'other 0'), w.queue.deadLetters]).toEqual([true, []]);
  });
});

describe('a sound worker', () => {
  test.each([
    [30, { maxReceives: 3 }, 1],
    [30, { maxReceives: 1 }, 1],
    [200, { maxReceives: 3 }, 20],
    [10, { fifo: true, maxReceives: 5 }, 1],
  ])('gets through %i bad messages within minutes, and dead-letters them: %j', async (count, queue, concurrency) => {
    const w = world({ queue });
    send(w, count, 'bad');
    send(w, 5, 'good');
    w.startWorker('i-1', { concurrency, handle: picky });
    await w.advance(5 * MINUTE);
    expect(w.runs.filter(({ body }) => body.startsWith('good'))).toHaveLength(5);
    await w.advance(3 * MINUTE);
    expect([w.queue.size, w.queue.deadLetters.length, failing(w, 'i-1')]).toEqual([0, count, false]);
  });

  test('gets through the bad messages that block the only FIFO group', async () => {
    const w = world({ queue: { fifo: true, maxReceives: 5 } });
    send(w, 4, 'bad', () => 'g');
    send(w, 1, 'good', () => 'g');
    w.startWorker('i-1', { handle: picky });
    await w.advance(20 * MINUTE);
    expect([w.runs.at(-1).body, w.queue.deadLetters.length]).toEqual(['good 0', 4]);
  });

  test('that keeps 30 bad FIFO messages, and runs them again and again, still takes a good one', async () => {
    const w = world({ queue: { fifo: true, maxReceives: 5 } });
    send(w, 30, 'bad');
    w.startWorker('i-1', { handle: (job) => sleep(w.clock, 20_000).then(() => picky(job)) });
    await w.advance(3 * HOUR);
    send(w, 1, 'good');
    await w.advance(3 * MINUTE);
    expect(w.runs.filter(({ body }) => body.startsWith('good'))).toHaveLength(1);
    await w.advance(30 * MINUTE);
    expect([w.queue.size, w.queue.deadLetters.length]).toEqual([0, 30]);
  });

  test('keeps a queue of nothing but bad messages, at a slow pace, until one job succeeds', async () => {
    const w = world({ queue: { maxReceives: 3, retentionMs: HOUR } });
    send(w, 10, 'bad');
    w.startWorker('i-1', { handle: picky });
    await w.advance(2 * HOUR);
    expect([w.queue.size, w.queue.deadLetters, w.runs.length < 350]).toEqual([10, [], true]);
    send(w, 1, 'good');
    await w.advance(7 * MINUTE);
    expect([w.queue.size, w.queue.deadLetters.length]).toEqual([0, 10]);
  });

  test('gives a copy only the attempts that the job has left', async () => {
    const w = world({ queue: { maxReceives: 3 } });
    const note = { id: 'first', sentAt: 5, attempts: 1 };
    w.queue.send({ body: 'bad' }, 0, note);
    w.startWorker('i-1', { handle: picky });
    await w.advance(5 * MINUTE);
    expect(w.runs.map(({ id, sentAt, attempt }) => [id, sentAt, attempt])).toEqual([
      ['first', 5, 2],
      ['first', 5, 3],
    ]);
    expect(w.queue.deadLetters).toHaveLength(1);
  });
});
