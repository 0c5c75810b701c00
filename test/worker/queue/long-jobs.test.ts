import { describe, expect, test } from 'vitest';
import { sleep } from '../../../lib/core/clock.ts';
import { HOUR, MINUTE } from '../../../lib/core/timing.ts';
import { isHeld, oldestJobStart } from '../../../lib/fence/record.ts';
import { switchableClock } from '../../../lib/sim/auto-scaling/timers.ts';
import { denied, down, hang, world } from '../../support/world.ts';

const DAY = 24 * HOUR;
const isMarker = (key) => key.startsWith('job:');
const whyOf = ({ signal }) => signal.reason?.why;

/** `die()` stops the worker as a power cut would. */
function mortal(w, id, options) {
  const clock = switchableClock(w.clock);
  const handle = ({ body }, { signal }) => sleep(clock, Number.parseInt(body, 10), signal);
  const worker = w.startWorker(id, { heartbeat: '1m', clock, handle, ...options });
  worker.die = () => {
    clock.stop();
    worker.sqs.on = { all: hang };
    worker.store.on = { all: hang };
    return hang();
  };
  return worker;
}

/** The job runs on the first worker, and the second is idle. */
async function running(jobMs, { queue = { maxReceives: 3 }, ...options } = {}) {
  const w = world({ queue });
  w.queue.send({ body: String(jobMs), groupId: 'g', attributes: { size: { type: 'Number', value: '3' } } });
  const first = mortal(w, 'i-1', options);
  await w.advance(1000);
  return { w, first, second: mortal(w, 'i-2', options) };
}

const onMarkers = (worker, failure) => {
  worker.store.on.get = (real, [key]) => (isMarker(key) ? failure() : real());
  worker.store.on.swap = (real, { arn }) => (isMarker(arn) ? failure() : real());
};

describe('a job that outlasts its message', () => {
  test.each([
    ['13 hours', 13 * HOUR, { maxReceives: 3 }],
    ['13 hours, with one receive allowed', 13 * HOUR, { maxReceives: 1 }],
    ['2 days, with no dead-letter queue and 2 hours of retention', 2 * DAY, { retentionMs: 2 * HOUR }],
  ])('runs once and is settled once: %s', async (_, jobMs, queue) => {
    const { w } = await running(jobMs, { queue });
    await w.advance(jobMs - MINUTE);
    expect([isHeld(w.record('i-1')), isHeld(w.record('i-2')), w.queue.size]).toEqual([true, false, 1]);
    await w.advance(12 * MINUTE);
    expect(w.runs.map((run) => [run.endedAt - run.startedAt, whyOf(run)])).toEqual([[jobMs, undefined]]);
    expect([w.queue.size, w.queue.deadLetters, w.queue.expired]).toEqual([0, [], []]);
  });

  test('that hangs keeps one instance, and shows its age although it reports progress', async () => {
    const handle = (_, { report }) => hang(report({ remaining: '1m' }));
    const { w } = await running(0, { handle });
    await w.advance(2 * DAY);
    expect([w.runs.length, w.queue.size]).toEqual([1, 1]);
    expect(w.clock.now() - oldestJobStart(w.record('i-1'))).toBeGreaterThanOrEqual(2 * DAY);
  });

  test('is delivered again, as the same job, if its instance dies', async () => {
    const { w, first } = await running(14 * HOUR);
    await w.advance(13 * HOUR);
    first.die();
    await w.advance(23 * MINUTE);
    const { id, sentAt, body, attributes, groupId } = w.runs[0];
    expect(w.runs[1]).toMatchObject({ id, sentAt, body, attributes, groupId, attempt: 2, instance: 'i-2' });
    await w.advance(15 * HOUR);
    expect([w.runs.length, whyOf(w.runs[1]), w.queue.size, w.queue.deadLetters]).toEqual([2, undefined, 0, []]);
  });

  test('keeps a message on a queue that nobody polls for longer than its retention', async () => {
    const w = world({ queue: { retentionMs: 4 * HOUR } });
    w.send(DAY);
    const first = mortal(w, 'i-1');
    await w.advance(20 * HOUR);
    first.die();
    mortal(w, 'i-2');
    await w.advance(15 * MINUTE);
    expect([w.runs.map(({ attempt }) => attempt), w.queue.size]).toEqual([[1, 2], 1]);
  });

  test.each([
    ['the marker is written', (worker) => (worker.sqs.on.resend = worker.die)],
    ['the continuation is sent', (worker) => (worker.sqs.on.resend = (real) => real().then(worker.die))],
    ['the marker names the continuation', (worker) => (worker.sqs.on.delete = worker.die)],
    ['the message is deleted', (worker) => (worker.sqs.on.delete = (real) => real().then(worker.die))],
  ])('runs once more if its worker dies just after %s', async (_, arrange) => {
    const { w, first } = await running(13 * HOUR);
    arrange(first);
    mortal(w, 'i-3');
    await w.advance(26 * HOUR);
    expect(w.runs.map((run) => [run.attempt, run.endedAt > 0, whyOf(run)])).toEqual([
      [1, false, undefined],
      [2, true, undefined],
    ]);
    expect([w.queue.size, w.queue.deadLetters]).toEqual([0, []]);
  });

  test.each([
    ['its message cannot be deleted', ({ first }) => (first.sqs.on.delete = down)],
    ['the reply to each send is lost', ({ first }) => (first.sqs.on.resend = (real) => real().then(down))],
    ['the other worker may not read markers', ({ second }) => onMarkers(second, denied)],
  ])('does not run beside a copy if %s', async (_, arrange) => {
    const scene = await running(11.9 * HOUR);
    const { w } = scene;
    arrange(scene);
    await w.advance(11.8 * HOUR);
    scene.first.sqs.on = {};
    await w.advance(3 * HOUR);
    expect([w.runs.map(whyOf), w.queue.size, w.queue.deadLetters]).toEqual([[undefined], 0, []]);
  });

  test('outlasts an hour in which no worker reaches DynamoDB', async () => {
    const { w, first, second } = await running(15 * HOUR);
    await w.advance(13 * HOUR);
    for (const worker of [first, second]) worker.store.on.all = down;
    await w.advance(HOUR);
    for (const worker of [first, second]) worker.store.on = {};
    await w.advance(2 * HOUR);
    expect([w.runs.map(whyOf), w.queue.size]).toEqual([[undefined], 0]);
  });

  test('is aborted once its worker learns that it was taken for dead', async () => {
    const { w, first } = await running(15 * HOUR);
    await w.advance(13 * HOUR);
    first.store.on.all = down;
    await w.advance(30 * MINUTE);
    first.store.on = {};
    await w.advance(MINUTE);
    expect([w.runs.map(whyOf), w.queue.size]).toEqual([['message-lost', undefined], 1]);
  });

  test('goes to another worker at once when it is stopped, even on its last attempt', async () => {
    const { w, first } = await running(15 * HOUR, { queue: { maxReceives: 1 } });
    await w.advance(13 * HOUR);
    first.drain();
    first.abort();
    await w.advance(MINUTE);
    expect([w.runs.map(({ instance }) => instance), first.stopped]).toEqual([['i-1', 'i-2'], true]);
  });

  test('that times out every time is dead-lettered after its attempts, and runs again if it is redriven', async () => {
    const { w } = await running(DAY, { jobTimeout: '13h', queue: { maxReceives: 2 } });
    const resend = w.queue.resend.bind(w.queue);
    let last;
    w.queue.resend = (message, delayMs) => {
      last = message;
      return resend(message, delayMs);
    };
    await w.advance(27 * HOUR);
    expect([w.runs.map(({ attempt }) => attempt), w.queue.size]).toEqual([[1, 2], 0]);
    expect(w.queue.deadLetters.map(({ body }) => body)).toEqual([String(DAY)]);
    await resend(last, 0);
    await w.advance(MINUTE);
    expect(w.runs[2]).toMatchObject({ id: w.runs[0].id, attempt: 1 });
  });

  test('that takes its instance down every time is dead-lettered too', async () => {
    const { w, first, second } = await running(DAY, { queue: { maxReceives: 2 } });
    await w.advance(13 * HOUR);
    first.die();
    await w.advance(HOUR);
    second.die();
    mortal(w, 'i-3');
    await w.advance(HOUR);
    expect([w.runs.length, w.queue.size, w.queue.deadLetters.length]).toEqual([2, 0, 1]);
  });

  test('is not settled by another message whose note names it', async () => {
    const { w, first } = await running(15 * HOUR);
    await w.advance(HOUR);
    const note = { id: w.runs[0].id, sentAt: 0, attempts: 0, continuation: { generation: 99 } };
    w.queue.send({ body: '1000' }, 0, note);
    await w.advance(10 * HOUR);
    first.die();
    await w.advance(HOUR);
    expect(w.runs.map(({ body }) => Number(body))).toEqual([15 * HOUR, 1000, 15 * HOUR]);
  });

  test('is continued early if SQS refuses a renewal before 12 hours are up', async () => {
    const { w, first } = await running(3 * HOUR);
    await w.advance(HOUR);
    first.sqs.on.hide = async () => 'capped';
    await w.advance(3 * HOUR);
    expect([w.runs.map(whyOf), w.queue.size]).toEqual([[undefined], 0]);
  });
});

describe('a job that cannot be continued is stopped before the cap, and keeps its message', () => {
  const protection = { set: async () => true };
  test.each([
    ['on a FIFO queue', { queue: { fifo: true, maxReceives: 5 } }, () => {}],
    ['with no table', { protection }, () => {}],
    ['with a role that may not write markers', {}, (worker) => onMarkers(worker, denied)],
    ['with a role that may not send', {}, (worker) => (worker.sqs.on.resend = denied)],
  ])('%s', async (_, options, arrange) => {
    const { w, first, second } = await running(13 * HOUR, options);
    for (const worker of [first, second]) arrange(worker);
    await w.advance(12.1 * HOUR);
    const [stopped, next] = w.runs;
    expect([w.runs.map(whyOf), w.queue.size]).toEqual([['too-long', undefined], 1]);
    expect(stopped.endedAt).toBeGreaterThan(11.9 * HOUR);
    expect(next.startedAt).toBeGreaterThan(stopped.endedAt);
  });

  test('until it is dead-lettered, with a warning hours ahead if the role is to blame', async () => {
    const w = world({ queue: { maxReceives: 2 } });
    w.send(13 * HOUR);
    const worker = mortal(w, 'i-1');
    onMarkers(worker, denied);
    await w.advance(2 * HOUR);
    expect(worker.logs.find(({ event }) => event === 'continuation-failed').message).toMatch('job:*');
    await w.advance(DAY);
    expect([w.runs.map(whyOf), w.queue.deadLetters.length]).toEqual([['too-long', 'too-long'], 1]);
  });
});

test('a job of 11 hours makes no write to a marker, and no copy', async () => {
  const { w, first } = await running(11 * HOUR);
  await w.advance(11 * HOUR);
  const writes = first.store.calls.filter(([name, item]) => name === 'swap' && isMarker(item.arn));
  expect([writes, first.sqs.count('resend'), w.queue.size]).toEqual([[], 0, 0]);
});

test('an old message that meets an outage of DynamoDB still runs, under a role that may not read markers', async () => {
  const w = world({ queue: { maxReceives: 3 } });
  w.send(1000);
  await w.advance(11 * HOUR);
  await w.queue.receive({ max: 1, waitMs: 0, visibilityMs: MINUTE });
  const worker = mortal(w, 'i-1');
  onMarkers(worker, down);
  await w.advance(2 * MINUTE);
  onMarkers(worker, denied);
  await w.advance(15 * MINUTE);
  expect([w.runs.length, w.queue.size]).toEqual([1, 0]);
});
