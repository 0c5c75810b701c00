// AWS sometimes refuses a request that it accepts a moment later. That must cost no job, no receive and no worker.
import { describe, expect, test } from 'vitest';
import { ServiceError } from '../../lib/core/errors.ts';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { isHeld } from '../../lib/fence/record.ts';
import { denied, down, world } from '../support/world.ts';

const failing = (fault) => () => Promise.reject(new ServiceError(fault, fault));
const lost = () => 'lost';
/** Gives `reply` to the next `times` calls, and lets the later ones through. */
function next(times, reply) {
  let left = times;
  return (real) => (left-- > 0 ? reply() : real());
}
const attemptsOf = (w) => w.runs.map(({ attempt }) => attempt);

async function started(options, queue) {
  const w = world({ queue });
  const worker = w.startWorker('i-1', options);
  await w.advance(1000);
  return { w, worker };
}

describe('a delete', () => {
  test('that is denied once is tried again', async () => {
    const { w, worker } = await started();
    worker.sqs.on.delete = next(1, denied);
    w.send(10);
    await w.advance(5 * MINUTE);
    expect([attemptsOf(w), w.queue.size]).toEqual([[1], 0]);
  });

  test('that stays denied is tried for a minute, under the hold', async () => {
    const { w, worker } = await started();
    worker.sqs.on.delete = denied;
    worker.sqs.on.receive = down;
    w.send(10);
    await w.advance(59_000);
    expect([isHeld(w.record('i-1')), worker.events().includes('settle-failed')]).toEqual([true, false]);
    await w.advance(5000);
    expect([isHeld(w.record('i-1')), worker.events().includes('settle-failed')]).toEqual([false, true]);
  });

  test.each(['invalid', 'not-found'])('that fails as %s is not tried again', async (fault) => {
    const { w, worker } = await started();
    worker.sqs.calls.length = 0;
    worker.sqs.on.delete = failing(fault);
    w.send(10);
    await w.advance(20_000);
    expect(worker.sqs.count('delete')).toBe(1);
  });
});

describe('a hand-back', () => {
  test('that is denied once still makes the message visible at once', async () => {
    const { w, worker } = await started();
    worker.sqs.on.hide = next(1, denied);
    worker.drain();
    w.send(10);
    await w.advance(1000);
    expect([w.queue.visible, worker.stopped]).toEqual([1, true]);
  });

  test('whose copy is denied once does not start the job in a drain', async () => {
    const { w, worker } = await started({}, { maxReceives: 1 });
    worker.sqs.on.resend = next(1, denied);
    worker.drain();
    w.send(HOUR);
    await w.advance(5000);
    expect([w.runs, w.queue.visible, w.queue.deadLetters, worker.stopped]).toEqual([[], 1, [], true]);
  });

  test('sees a new redrive policy although its first look is denied', async () => {
    const { w, worker } = await started({}, { maxReceives: 1 });
    const facts = await w.queue.describe();
    const late = w.startWorker('i-2');
    late.sqs.on.describe = () => ({ ...facts, maxReceives: 5 });
    worker.drain();
    await w.finish(worker.done, 100);
    late.sqs.on.describe = next(1, denied);
    late.drain();
    w.send(10);
    await w.finish(late.done, 100);
    expect(late.sqs.count('resend')).toBe(1);
  });
});

test('a hold that the table denies once costs the message no receive', async () => {
  const { w, worker } = await started();
  worker.store.on.swap = next(1, denied);
  w.send(10);
  await w.advance(MINUTE);
  expect(attemptsOf(w)).toEqual([1]);
});

test.each([
  ['denies', denied],
  ['throttles', down],
])('protection that Auto Scaling %s once costs the message no receive', async (_, failure) => {
  let reply = (real) => real();
  const { w } = await started({ protection: { set: async () => reply(() => true) } });
  await w.advance(2 * MINUTE);
  reply = next(1, failure);
  w.send(10);
  await w.advance(MINUTE);
  expect(attemptsOf(w)).toEqual([1]);
});

test.each([
  ['sqs', 'describe'],
  ['sqs', 'hide'],
  ['sqs', 'delete'],
  ['sqs', 'receive'],
  ['store', 'get'],
  ['store', 'swap'],
])('a worker starts although %s %s is denied for its first three seconds', async (service, method) => {
  const w = world();
  w.send(10);
  const worker = w.startWorker('i-1');
  worker[service].on[method] = (real) => (w.clock.monotonic() < 3000 ? denied() : real());
  await Promise.race([worker.done, w.advance(MINUTE)]);
  expect([attemptsOf(w), w.queue.size]).toEqual([[1], 0]);
});

describe('a renewal that SQS answers with "message does not exist"', () => {
  test.each([
    ['an ordinary receive', {}],
    ['the last receive', { maxReceives: 1 }],
  ])('twice in a row, again and again, does no harm to a job on %s', async (_, queue) => {
    const { w, worker } = await started({}, queue);
    let calls = 0;
    worker.sqs.on.hide = (real) => (++calls % 3 === 0 ? real() : lost());
    w.send(2 * HOUR);
    await w.advance(1000);
    w.startWorker('i-2');
    await w.advance(2 * HOUR);
    expect([attemptsOf(w), w.runs[0].signal.aborted, w.queue.size, w.queue.deadLetters]).toEqual([[1], false, 0, []]);
  });

  test('every time aborts the job within seconds', async () => {
    const { w } = await started();
    w.send(HOUR);
    await w.advance(1000);
    w.queue.purge();
    await w.advance(15_000);
    expect(w.runs[0].signal.reason.why).toBe('message-lost');
  });
});
