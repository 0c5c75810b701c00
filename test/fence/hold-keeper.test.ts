import { describe, expect, test } from 'vitest';
import { sleep } from '../../lib/core/clock.ts';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { isHeld } from '../../lib/fence/record.ts';
import { Recovery } from '../../lib/fence/recovery.ts';
import { withClaim, withHold } from '../../lib/fence/transitions.ts';
import { holdOf } from '../support/records.ts';
import { down, world } from '../support/world.ts';

async function started(options, worldOptions) {
  const w = world(worldOptions);
  const worker = w.startWorker('i-1', options);
  await w.advance(100);
  return { w, worker };
}

describe('a hold', () => {
  test('keeps the instance for a job of hours, and is released a moment after it', async () => {
    const { w, worker } = await started();
    w.send(3 * HOUR);
    for (let hour = 0; hour < 3; hour++) {
      await w.advance(HOUR - 1000);
      expect((await w.ask([worker], 1)).kept.get('i-1')).toBe('cordoned');
    }
    await w.advance(6000);
    expect([w.runs.length, w.queue.size]).toEqual([1, 0]);
    expect((await w.ask([worker], 1)).ids).toEqual(['i-1']);
  });

  test('is stored before the job starts', async () => {
    let heldAtStart;
    const { w, worker } = await started({ handle: () => (heldAtStart = isHeld(w.record('i-1'))) });
    worker.store.on.swap = (real) => sleep(w.clock, 1500).then(real);
    w.send('job');
    await w.advance(3000);
    expect(heldAtStart).toBe(true);
  });

  test('lasts until the message is deleted', async () => {
    const { w, worker } = await started();
    worker.sqs.on.delete = (real) => (w.clock.monotonic() < 15_000 ? down() : real());
    w.send(10);
    await w.advance(14_000);
    expect([isHeld(w.record('i-1')), w.queue.size]).toEqual([true, 1]);
    await w.advance(5000);
    expect([isHeld(w.record('i-1')), w.queue.size, w.runs.length]).toEqual([false, 0, 1]);
  });

  test('is shared by back-to-back jobs, which cost no write', async () => {
    const { w, worker } = await started();
    w.send(...Array(1000).fill(5));
    await w.advance(15_000);
    expect(w.runs).toHaveLength(1000);
    expect(worker.store.count('swap')).toBeLessThanOrEqual(4);
  });

  test('is not trusted once its release has been sent, even if the record still shows it', async () => {
    const { w, worker } = await started();
    w.send(10);
    await w.advance(500);
    let landLate;
    worker.store.on.swap = (real) => {
      landLate ??= real;
      return down();
    };
    await w.advance(1000);
    expect(isHeld(w.record('i-1'))).toBe(true);
    w.send(HOUR);
    await w.advance(1000);
    expect(await landLate()).toBe(true);
    expect((await w.ask([worker], 1)).ids).toEqual(['i-1']);
    expect(w.runs).toHaveLength(1);
  });

  test('that is regained makes a late release fail', async () => {
    const { w, worker } = await started();
    w.send(10);
    await w.advance(500);
    let landLate;
    worker.store.on.swap = (real) => {
      worker.store.on = {};
      landLate = real;
      w.send(HOUR);
      return sleep(w.clock, 2000).then(down);
    };
    await w.advance(5000);
    expect([w.runs.length, await landLate(), isHeld(w.record('i-1'))]).toEqual([2, false, true]);
  });

  test('whose reply was lost is not left behind', async () => {
    const { w, worker } = await started();
    worker.store.on.swap = (real, next) => (isHeld(next) ? real().then(down) : real());
    w.send(10);
    await w.advance(5000);
    expect([w.runs.length, isHeld(w.record('i-1')), w.queue.size]).toEqual([0, false, 1]);
  });

  test('is written by one request at a time', async () => {
    const { w, worker } = await started({ concurrency: 8, heartbeat: '200ms' });
    let underWay = 0;
    let most = 0;
    worker.store.on.all = async (real) => {
      most = Math.max(most, ++underWay);
      await sleep(w.clock, 300);
      return real().finally(() => underWay--);
    };
    for (let job = 0; job < 20; job++) {
      w.send(50);
      await w.advance(130 * job);
    }
    await w.advance(5000);
    expect([most, w.runs.length]).toEqual([1, 20]);
  });

  test('is put back if the record is deleted under a running job', async () => {
    const { w } = await started();
    w.send(HOUR);
    await w.advance(1000);
    await w.table.remove(w.record('i-1').arn, w.record('i-1').revision);
    await w.advance(21_000);
    expect(isHeld(w.record('i-1'))).toBe(true);
  });

  test('of any one of many workers keeps their instance', async () => {
    const w = world();
    const workers = Array.from({ length: 25 }, () => w.startWorker('i-1'));
    await w.advance(10_000);
    w.send(HOUR, ...Array(24).fill(MINUTE));
    await w.advance(30_000);
    expect(Object.keys(w.record('i-1').holds)).toHaveLength(25);
    await w.advance(2 * MINUTE);
    expect(Object.keys(w.record('i-1').holds)).toHaveLength(1);
    expect((await w.ask([workers[0]], 1)).ids).toEqual([]);
    expect(w.runs.map(({ attempt }) => attempt)).toEqual(Array(25).fill(1));
  });
});

describe('a claim', () => {
  test('stops a job that arrives in a poll that was already open', async () => {
    const { w, worker } = await started();
    await w.ask([worker], 1);
    w.send(10);
    await w.advance(100_000);
    expect([w.runs.length, w.queue.size, worker.sqs.count('receive')]).toEqual([0, 1, 1]);
  });

  test('lapses a whole lease after the last answer, and work goes on', async () => {
    const { w, worker } = await started();
    await w.ask([worker], 1);
    await w.advance(100_000);
    await w.ask([worker], 1);
    const answeredAt = w.clock.monotonic();
    w.send(10);
    await w.advance(5 * MINUTE);
    expect(w.runs[0].startedAt - answeredAt).toBeGreaterThanOrEqual(2 * MINUTE);
    expect(w.runs[0].startedAt - answeredAt).toBeLessThan(2 * MINUTE + 21_000);
  });

  test('does not lapse when it is renewed just as its lease ends', async () => {
    const { w, worker } = await started();
    await w.ask([worker], 1);
    worker.store.on.swap = async (real, next) => {
      if (next.claim || w.record('i-1').revision !== worker.store.calls.at(-1)[2]) return real();
      worker.store.on = {};
      await w.change('i-1', (record) => withClaim(record, { id: 'new', cause: 'SCALE_IN', leaseMs: 2 * MINUTE }, 0));
      return real();
    };
    await w.advance(4 * MINUTE);
    expect(w.record('i-1').claim.id).toBe('new');
  });

  test('does not lapse early when the wall clock jumps', async () => {
    const w = world();
    let skewMs = 0;
    const worker = w.startWorker('i-1', { clock: { ...w.clock, now: () => w.clock.now() + skewMs } });
    await w.advance(100);
    await w.ask([worker], 1);
    await w.advance(30_000);
    skewMs = HOUR;
    await w.advance(89_000);
    expect(w.record('i-1').claim).toBeDefined();
  });

  test.each([
    ['says Terminated', async () => 'Terminated'],
    ['is down', down],
  ])('stays for as long as metadata %s', async (_, targetState) => {
    const { w, worker } = await started();
    worker.targetState = targetState;
    await w.ask([worker], 1);
    await w.advance(HOUR);
    expect(w.record('i-1').claim).toBeDefined();
    worker.targetState = async () => 'InService';
    await w.advance(21_000);
    expect(w.record('i-1').claim).toBeUndefined();
  });
});

describe("another worker's hold", () => {
  async function inherit(hold, options) {
    const w = world();
    await w.seed([{ id: 'i-1' }]);
    await w.change('i-1', (record) => withHold(record, 'old', holdOf({ silentAt: w.clock.now(), ...hold })));
    const worker = w.startWorker('i-1', options);
    await w.advance(1000);
    return { w, worker, stays: () => 'old' in w.record('i-1').holds };
  }

  test.each([
    ['ended', {}, false],
    ['rebooted', { needsCleanup: true }, false],
    ['running', {}, true],
    ['out-of-sight', {}, true],
    ['ended', { needsCleanup: true }, true],
  ])('found %s with %j stays: %s', async (finding, hold, expected) => {
    const { w, worker, stays } = await inherit(hold, { host: { examine: () => finding } });
    await w.advance(HOUR);
    expect(stays()).toBe(expected);
    expect(worker.events().filter((event) => event === 'orphaned-hold')).toHaveLength(expected ? 1 : 0);
  });

  test('goes only once the clean-up has succeeded', async () => {
    const prefixes = [];
    const cleanUp = async (prefix) => prefixes.push(prefix) < 3 && down();
    const { w, stays } = await inherit({ needsCleanup: true }, { host: { examine: () => 'ended' }, cleanUp });
    expect(stays()).toBe(true);
    await w.advance(2 * MINUTE);
    expect([stays(), prefixes]).toEqual([false, Array(3).fill('idlefence-old')]);
  });

  test('is cleaned up after once, although a write that was under way still shows it', async () => {
    const prefixes = [];
    const cleanUp = async (prefix) => void prefixes.push(prefix);
    const recovery = new Recovery({ ...world(), host: { examine: () => 'ended' }, log() {}, cleanUp }, 'jobs');
    const holds = { old: holdOf({ needsCleanup: true, source: 'jobs' }) };
    expect([await recovery.examine(holds), await recovery.examine(holds)]).toEqual([true, true]);
    expect(prefixes).toEqual(['idlefence-old']);
  });

  test("is not cleared by the clean-up of another queue's worker", async () => {
    const options = { host: { examine: () => 'ended' }, cleanUp: async () => {} };
    const { stays } = await inherit({ needsCleanup: true, source: 'builds' }, options);
    expect(stays()).toBe(true);
  });

  test("stays if its owner's last write lands after the proof and names a running job", async () => {
    const late = holdOf({ processGroups: [{ pid: 9 }] });
    let w;
    const host = { examine: (_, hold) => (w && hold.processGroups.length === 0 ? 'ended' : 'running') };
    const cleanUp = () => w.change('i-1', (record) => withHold(record, 'old', late));
    const scene = await inherit({}, { host, cleanUp });
    w = scene.w;
    await w.advance(MINUTE);
    expect(w.record('i-1').holds.old).toEqual(late);
  });
});

test('with DynamoDB down, a running job finishes and its instance is kept', async () => {
  const { w, worker } = await started();
  w.send(5 * MINUTE);
  await w.advance(1000);
  worker.store.on.all = down;
  await w.advance(4 * MINUTE);
  expect((await w.ask([worker], 1)).ids).toEqual([]);
  await w.advance(2 * MINUTE);
  expect([w.runs.length, w.runs[0].signal.aborted, w.queue.size]).toEqual([1, false, 0]);
  worker.store.on = {};
  await w.advance(15_000);
  expect((await w.ask([worker], 1)).ids).toEqual(['i-1']);
});

test('with DynamoDB down, an idle worker wears no message out, and works again after', async () => {
  const { w, worker } = await started({}, { queue: { maxReceives: 3 } });
  worker.store.on.all = down;
  w.send(10);
  await w.advance(HOUR);
  expect(w.runs).toEqual([]);
  worker.store.on = {};
  await w.advance(15_000);
  expect([w.runs[0].attempt, w.queue.size, isHeld(w.record('i-1'))]).toEqual([2, 0, false]);
  expect(worker.logs.length).toBeLessThan(80);
});

test('a record of a later format is never overwritten, and no job starts', async () => {
  const { w } = await started();
  await w.change('i-1', (record) => ({ ...record, version: 2 }));
  const before = w.record('i-1');
  w.send(10);
  await w.advance(5 * MINUTE);
  expect([w.record('i-1'), w.runs]).toEqual([before, []]);
});

test('an idle worker writes about once a heartbeat', async () => {
  const { w, worker } = await started();
  await w.advance(HOUR);
  expect(worker.store.count('swap')).toBeGreaterThanOrEqual(180);
  expect(worker.store.calls.length).toBeLessThan(190);
});
