// A job starts only while its message is hidden. Afterwards another worker may have it, or the next of its FIFO group.
import { describe, expect, test } from 'vitest';
import { sleep } from '../../../lib/core/clock.ts';
import { HOUR, MINUTE } from '../../../lib/core/timing.ts';
import { isHeld } from '../../../lib/fence/record.ts';
import { JobDeclined } from '../../../lib/worker/queue/job.ts';
import { down, world } from '../../support/world.ts';

const FIFO = { fifo: true, maxReceives: 5 };
const startsOf = (w) => w.runs.map(({ body, instance }) => `${body} on ${instance}`);

/** A clock whose timers wait while its process is frozen. If the machine is `suspended`, the monotonic time waits too. */
function freezable({ clock }, suspended) {
  let thawAt = 0;
  let missedMs = 0;
  const monotonic = () => Math.max(clock.monotonic(), suspended ? thawAt : 0) - missedMs;
  return {
    now: clock.now,
    monotonic,
    after(delayMs, action) {
      const dueAt = monotonic() + delayMs;
      const fire = () => {
        const leftMs = Math.max(thawAt - clock.monotonic(), dueAt + missedMs - clock.monotonic());
        if (leftMs > 0) cancel = clock.after(leftMs, fire);
        else action();
      };
      let cancel = clock.after(delayMs, fire);
      return () => cancel();
    },
    /** Passes `reply` on at the end of the freeze, ahead of the timers that fell due in it. */
    freeze(forMs, reply) {
      thawAt = clock.monotonic() + forMs;
      if (suspended) missedMs += forMs;
      return sleep(clock, forMs).then(() => reply);
    },
  };
}

/** The worker on i-1 freezes for two minutes with the reply to one call unread. */
async function frozenAt(service, method, { queue, suspended = false } = {}) {
  const w = world({ queue });
  const clock = freezable(w, suspended);
  const worker = w.startWorker('i-1', { clock, heartbeat: '1m' });
  // The poll that the worker opens at once must already be the one that freezes it.
  if (method === 'receive') worker.sqs.on.receive = freeze;
  async function freeze(real) {
    worker.sqs.on = {};
    worker.store.on = {};
    return clock.freeze(2 * MINUTE, await real());
  }
  await w.advance(1000);
  worker[service].on[method] = freeze;
  return { w, worker };
}

describe.each([
  ['frozen', false],
  ['suspended', true],
])('a worker that was %s', (_, suspended) => {
  test.each([
    ['FIFO', 'sqs', 'receive', FIFO],
    ['FIFO', 'store', 'swap', FIFO],
    ['standard', 'sqs', 'receive', {}],
    ['standard', 'store', 'swap', {}],
  ])('starts no %s job that another took during its %s %s', async (_, service, method, queue) => {
    const { w, worker } = await frozenAt(service, method, { queue, suspended });
    w.queue.send({ body: '10', groupId: 'g' });
    await w.advance(1000);
    w.queue.send({ body: '20', groupId: 'g' });
    w.startWorker('i-2');
    await w.advance(3 * MINUTE);
    expect(startsOf(w).sort()).toEqual(['10 on i-2', '20 on i-2']);
    expect([worker.events().includes('job-skipped'), isHeld(w.record('i-1'))]).toEqual([true, false]);
  });
});

test('an SQS that accepts an outdated receipt does not make a frozen worker start a second copy', async () => {
  const { w, worker } = await frozenAt('store', 'swap');
  w.send(HOUR);
  await w.advance(1000);
  worker.sqs.on.hide = () => 'hidden';
  w.startWorker('i-2');
  await w.advance(3 * MINUTE);
  expect(startsOf(w)).toEqual([`${HOUR} on i-2`]);
});

test('the slot of a skipped job is filled again', async () => {
  const { w } = await frozenAt('store', 'swap');
  w.send(10);
  await w.advance(3 * MINUTE);
  expect([w.runs.map(({ attempt }) => attempt), w.queue.size]).toEqual([[2], 0]);
});

test.each([
  ['runs on a standard queue, where no other worker will get it', { maxReceives: 1 }, ['10 on i-1']],
  ['does not run on a FIFO queue, whose group has moved on', FIFO, []],
])('a last receive that ran out %s', async (_, queue, starts) => {
  const w = world({ queue });
  w.queue.send({ body: '10', groupId: 'g' });
  for (let receives = 1; receives < queue.maxReceives; receives++) {
    await w.queue.receive({ max: 1, waitMs: 0, visibilityMs: 1 });
    await w.advance(10);
  }
  const worker = w.startWorker('i-1');
  worker.sqs.on.receive = (real) => real().then((messages) => sleep(w.clock, 34_000).then(() => messages));
  await w.advance(2 * MINUTE);
  expect(startsOf(w)).toEqual(starts);
});

test('a job whose hold is slow while SQS is down does not start, and does not hold up a drain', async () => {
  const w = world();
  const worker = w.startWorker('i-1', { visibility: '3s' });
  await w.advance(100);
  worker.store.on.swap = (real) => sleep(w.clock, 2500).then(real);
  worker.sqs.on.hide = down;
  w.send(HOUR);
  await w.advance(2700);
  worker.drain();
  await w.advance(MINUTE);
  expect([w.runs, worker.stopped]).toEqual([[], true]);
});

test('a wall clock that jumps ahead costs one renewal, and no receive', async () => {
  const w = world();
  let skewMs = 0;
  const worker = w.startWorker('i-1', { clock: { ...w.clock, now: () => w.clock.now() + skewMs } });
  await w.advance(1000);
  worker.sqs.calls.length = 0;
  skewMs = HOUR;
  w.send(10);
  await w.advance(1000);
  expect([w.runs.map(({ attempt }) => attempt), worker.sqs.count('hide')]).toEqual([[1], 1]);
});

test.each([0, 10_000, 19_000])('a job that arrives %i ms into a poll costs no renewal', async (intoPollMs) => {
  const w = world({ queue: FIFO });
  const worker = w.startWorker('i-1');
  await w.advance(100 + intoPollMs);
  worker.sqs.calls.length = 0;
  w.queue.send({ body: '10', groupId: 'g' });
  await w.advance(500);
  expect([w.runs.length, w.queue.size, worker.sqs.count('hide')]).toEqual([1, 0, 0]);
});

describe('a job that waits two minutes for a blocked thread', () => {
  async function blocked(hide) {
    const w = world();
    const begun = [];
    const worker = w.startWorker('i-1', {
      async handle({ attempt }, { startBy }) {
        if (w.clock.monotonic() < 2 * MINUTE) await sleep(w.clock, 2 * MINUTE);
        if (w.clock.now() >= startBy) throw new JobDeclined('declined');
        begun.push(attempt);
      },
    });
    await w.advance(1000);
    worker.sqs.on.hide = hide;
    w.send('job');
    await w.advance(3 * MINUTE);
    return begun;
  }

  test('is offered again, with no new receive, if its message was kept hidden', async () => {
    expect(await blocked(undefined)).toEqual([1]);
  });

  test('needs a new receive if it was not', async () => {
    expect(await blocked(down)).toEqual([2]);
  });
});
