import { describe, expect, test } from 'vitest';
import { sleep } from '../../lib/core/clock.ts';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { isHeld } from '../../lib/fence/record.ts';
import { down, hang, world } from '../support/world.ts';

const terminate = (worker) => Object.assign(worker, { targetState: async () => 'Terminated' });
const interrupt = (w, worker, inMs = 2 * MINUTE) =>
  Object.assign(worker, { spot: { interruptionAt: w.clock.now() + inMs } });

async function running(jobs, options, queue) {
  const w = world({ queue });
  w.send(...jobs);
  const worker = w.startWorker('i-1', { concurrency: jobs.length || 1, ...options?.(w) });
  await w.advance(2000);
  return { w, worker };
}

const handsOver = (w) => ({
  async handle(_, { draining, handOver }) {
    await sleep(w.clock, HOUR, draining);
    if (draining.aborted) handOver();
  },
});

describe('a handler', () => {
  test('hears of each more urgent notice, the Spot deadline in mid-drain too', async () => {
    const heard = [];
    const handle = (_, { onDrain }) => hang(onDrain((notice) => heard.push(notice)));
    const { w, worker } = await running(['job'], () => ({ handle }));
    await w.ask([worker], 1);
    await w.advance(21_000);
    terminate(worker);
    await w.advance(HOUR);
    const { interruptionAt } = interrupt(w, worker).spot;
    await w.advance(5000);
    expect(heard).toEqual([
      { why: 'cordoned' },
      { why: 'terminating' },
      { why: 'spot-interruption', deadline: new Date(interruptionAt - 30_000) },
    ]);
  });

  test('hears nothing of standby, or of an outage, which do not threaten it', async () => {
    const { w, worker } = await running([HOUR], handsOver);
    worker.targetState = async () => 'Standby';
    await w.advance(2 * HOUR);
    expect([w.runs.length, w.runs[0].endedAt - w.runs[0].startedAt, w.queue.size]).toEqual([1, HOUR, 0]);
  });

  test.each([
    ['a cordon', (w, worker) => w.ask([worker], 1)],
    ['a termination', (_, worker) => terminate(worker)],
    ['SIGTERM', (_, worker) => worker.drain()],
  ])('hands its job over on %s, even on its last receive', async (_, drain) => {
    const { w, worker } = await running(['job'], handsOver, { maxReceives: 1 });
    await drain(w, worker);
    await w.advance(25_000);
    expect(isHeld(w.record('i-1'))).toBe(false);
    w.startWorker('i-2', { handle: () => {} });
    await w.advance(25_000);
    expect([w.runs.map(({ instance }) => instance), w.queue.size, w.queue.deadLetters]).toEqual([
      ['i-1', 'i-2'],
      0,
      [],
    ]);
  });

  test('that hands over keeps the instance until its message is back in the queue', async () => {
    const { w, worker } = await running(['job'], handsOver, { maxReceives: 1 });
    worker.sqs.on.resend = down;
    terminate(worker);
    await w.advance(MINUTE);
    expect([w.runs[0].endedAt > 0, isHeld(w.record('i-1'))]).toEqual([true, true]);
    worker.sqs.on = {};
    await w.advance(MINUTE);
    expect([isHeld(w.record('i-1')), w.queue.visible, w.queue.deadLetters]).toEqual([false, 1, []]);
  });

  test('is not asked to hand over the last receive of a FIFO message', async () => {
    const w = world({ queue: { fifo: true, maxReceives: 5 } });
    const handle = (job, context) =>
      job.attempt < 5 ? Promise.reject(new Error('no')) : handsOver(w).handle(job, context);
    const worker = w.startWorker('i-1', { retryDelay: '0s', handle });
    w.send('job');
    await w.advance(MINUTE);
    terminate(worker);
    await w.advance(HOUR);
    expect([w.runs.length, w.queue.size, w.queue.deadLetters]).toEqual([5, 0, []]);
  });

  test('that hands over with no drain is retried with backoff, like any failure', async () => {
    const { w } = await running(['job'], () => ({ handle: (_, { handOver }) => handOver() }), { maxReceives: 3 });
    await w.advance(5 * MINUTE);
    expect([w.runs.length, w.queue.deadLetters.length]).toEqual([3, 1]);
  });
});

describe('a Spot interruption', () => {
  test('lets jobs that fit finish, and has the rest back in the queue before the instance goes', async () => {
    const stubborn = (w) => ({
      handle: ({ body }, { signal }) => (body === 'deaf' ? hang() : sleep(w.clock, Number(body), signal)),
    });
    const { w, worker } = await running([80_000, HOUR, 'deaf'], stubborn, { maxReceives: 1 });
    interrupt(w, worker);
    w.send(10);
    await w.advance(2 * MINUTE - 10_000);
    expect(w.runs.map(({ signal }) => signal.reason?.why)).toEqual([undefined, 'interrupted', 'interrupted']);
    const back = await w.queue.receive({ max: 10, waitMs: 0, visibilityMs: 1000 });
    expect([back.map(({ job }) => job.body).sort(), w.queue.deadLetters]).toEqual([['10', `${HOUR}`, 'deaf'], []]);
  });

  test.each([
    ['with no warning, as for hibernation', 0, 6000],
    ["whose time is an hour off this machine's clock", HOUR, 96_000],
  ])('%s still aborts in time', async (_, inMs, withinMs) => {
    const { w, worker } = await running([3 * HOUR]);
    interrupt(w, worker, inMs);
    await w.advance(withinMs);
    expect([w.runs[0].signal.reason.why, w.queue.visible]).toEqual(['interrupted', 1]);
    worker.spot = {};
    await w.advance(6000);
    expect(w.runs).toHaveLength(2);
  });

  test.each([
    ['forward', 2 * HOUR],
    ['back', -2 * HOUR],
  ])('aborts a job that starts after the notice on time, though the clock has since been set %s', async (_, jumpMs) => {
    const w = world();
    let skewMs = -2 * HOUR;
    const worker = w.startWorker('i-1', { clock: { ...w.clock, now: () => w.clock.now() + skewMs } });
    await w.advance(3000);
    // The notice is read, and the clock is set, while the job's hold is being written.
    const written = Promise.withResolvers();
    worker.store.on.swap = (real) => written.promise.then(real);
    w.send(HOUR);
    await w.advance(1000);
    interrupt(w, worker);
    await w.advance(1500);
    expect([worker.events().includes('instance-notice'), w.runs]).toEqual([true, []]);
    skewMs += jumpMs;
    written.resolve();
    await w.advance(85_000);
    expect(w.runs.map(({ signal }) => signal.aborted)).toEqual([false]);
    await w.advance(10_000);
    expect([w.runs[0].signal.reason?.why, w.queue.visible]).toEqual(['interrupted', 1]);
  });

  test('is heard although the target state cannot be read', async () => {
    const { w, worker } = await running([HOUR]);
    worker.targetState = () => Promise.reject(new Error('503'));
    interrupt(w, worker);
    await w.advance(100_000);
    expect(w.queue.visible).toBe(1);
  });
});

test('a rebalance recommendation cordons for ten minutes, and aborts nothing', async () => {
  const { w, worker } = await running([5 * MINUTE]);
  worker.spot = { rebalanceAt: w.clock.now() };
  w.send(10);
  await w.advance(9.5 * MINUTE);
  expect([w.runs.length, w.runs[0].signal.aborted, w.record('i-1').cordon.cause]).toEqual([1, false, 'SPOT_REBALANCE']);
  await w.advance(MINUTE);
  expect([w.runs.length, w.record('i-1').cordon]).toEqual([2, undefined]);
});

describe('onTerminate', () => {
  async function startWithOnTerminate(jobs, action = (w) => sleep(w.clock, 3 * MINUTE)) {
    const calls = [];
    const options = (w) => ({ onTerminate: (notice) => action(w, calls.push({ ...notice, at: w.clock.monotonic() })) });
    const { w, worker } = await running(jobs, options);
    return { w, worker, calls, announced: () => w.record('i-1').farewells !== undefined };
  }

  test("is announced from the start, and runs once, after every worker's jobs", async () => {
    const { w, worker, calls, announced } = await startWithOnTerminate([10 * MINUTE]);
    const other = w.startWorker('i-1');
    w.send(20 * MINUTE);
    await w.advance(1000);
    for (const each of [worker, other]) terminate(each);
    await w.advance(22 * MINUTE);
    expect([calls.length, calls[0].why, calls[0].at >= w.runs[1].endedAt, announced()]).toEqual([
      1,
      'terminating',
      true,
      true,
    ]);
    await w.advance(HOUR);
    expect([calls.length, announced()]).toEqual([1, false]);
  });

  async function besideAnother() {
    const scene = await startWithOnTerminate([]);
    const { w, worker } = scene;
    // Its poll would compete for the job.
    worker.sqs.on.receive = () => sleep(w.clock, 1000).then(() => []);
    await w.advance(20_000);
    const other = w.startWorker('i-1');
    worker.sqs.on.receive = () => sleep(w.clock, 15_000).then(() => []);
    await w.advance(2000);
    w.send(10 * MINUTE);
    await w.advance(100);
    for (const each of [worker, other]) terminate(each);
    return scene;
  }

  test.each([
    ['that began since its last heartbeat', () => {}],
    ["after a shutdown's SIGTERM", (worker) => worker.drain()],
  ])("waits for another worker's job %s", async (_, act) => {
    const { w, worker, calls } = await besideAnother();
    act(worker);
    await w.advance(15 * MINUTE);
    expect(calls.map(({ at }) => at >= w.runs[0].endedAt)).toEqual([true]);
  });

  test("is not waited for by a worker that is told to abort while another's job runs", async () => {
    const { w, worker, calls, announced } = await besideAnother();
    worker.drain();
    await w.advance(MINUTE);
    worker.abort();
    await w.advance(1000);
    expect([worker.stopped, calls, announced()]).toEqual([true, [], false]);
  });

  test('is tried again, and given up after ten minutes', async () => {
    const { w, worker, calls, announced } = await startWithOnTerminate([], () => Promise.reject(new Error('no')));
    terminate(worker);
    await w.advance(9 * MINUTE);
    expect([calls.length > 5, announced()]).toEqual([true, true]);
    await w.advance(3 * MINUTE);
    expect(announced()).toBe(false);
  });

  test('runs at once on a Spot interruption', async () => {
    const { w, worker, calls } = await startWithOnTerminate([HOUR]);
    interrupt(w, worker);
    await w.advance(5000);
    expect(calls).toMatchObject([{ why: 'spot-interruption' }]);
  });

  test("runs on a shutdown's SIGTERM, but not on a restart's", async () => {
    for (const [state, times] of [
      ['Terminated', 1],
      ['InService', 0],
    ]) {
      const { w, worker, calls, announced } = await startWithOnTerminate([]);
      await w.advance(17_500);
      worker.targetState = async () => state;
      worker.drain();
      await w.finish(worker.done, 500);
      expect([calls.length, announced()]).toEqual([times, false]);
    }
  });

  test('holds up no return to a warm pool, and is announced again after it', async () => {
    const { w, worker, calls, announced } = await startWithOnTerminate([]);
    worker.targetState = async () => 'Warmed:Stopped';
    await w.advance(6000);
    expect(announced()).toBe(false);
    worker.targetState = async () => 'InService';
    await w.advance(6000);
    expect([calls, announced()]).toEqual([[], true]);
  });
});

test("an onTerminate within one of a hold's jobs waits for the other jobs, and not for its own", async () => {
  const w = world();
  const outer = w.startWorker('i-1', { concurrency: 2 });
  w.send(5 * MINUTE, 60 * MINUTE);
  await w.advance(5000);
  let ran = false;
  const host = { isParentHold: (holdId) => holdId === outer.holdId };
  const inner = w.startWorker('i-1', { host, onTerminate: () => (ran = true) });
  await w.advance(100);
  inner.targetState = async () => 'Terminated';
  inner.drain();
  await w.advance(4 * MINUTE);
  expect(ran).toBe(false);
  await w.advance(2 * MINUTE);
  expect([ran, inner.stopped]).toEqual([true, true]);
});
