// Instance metadata answers 404 for the target state outside a group, but also after a start or a move to another host.
import { describe, expect, test } from 'vitest';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { world } from '../support/world.ts';

const says = (worker, state) => Object.assign(worker, { targetState: async () => state });
const start = (w, state, ageMs, options) =>
  says(w.startWorker('i-1', { place: { launchedAt: w.clock.now() - ageMs }, ...options }), state);

describe.each([
  ['the table', {}],
  ['protection', { protection: { set: async () => true } }],
])('with %s and no target state yet', (_, mode) => {
  test('a new instance that turns out to be bound for a warm pool receives nothing', async () => {
    const w = world();
    w.send(10);
    const worker = start(w, undefined, MINUTE, mode);
    await w.advance(MINUTE);
    says(worker, 'Warmed:Stopped');
    await w.advance(HOUR);
    expect([w.runs, worker.sqs.count('receive')]).toEqual([[], 0]);
  });

  test('a new instance takes jobs as soon as it is to be in service', async () => {
    const w = world();
    w.send(10);
    const worker = start(w, undefined, 0, mode);
    await w.advance(MINUTE);
    expect([w.runs, worker.events().includes('awaiting-target-state')]).toEqual([[], true]);
    says(worker, 'InService');
    await w.advance(6000);
    expect(w.runs).toHaveLength(1);
  });

  test.each([
    ['an hour ago does not wait', HOUR, 0],
    ['two minutes ago waits for three', 2 * MINUTE, 3],
    ['in the future, by its own clock, waits for five minutes', -24 * HOUR, 5],
  ])('an instance that started %s', async (_, ageMs, minutes) => {
    const w = world();
    w.send(10);
    start(w, undefined, ageMs, mode);
    await w.advance(10 * MINUTE);
    expect(Math.round(w.runs[0].startedAt / 10_000)).toBe(6 * minutes);
  });

  test.each(['Terminated', 'Warmed:Hibernated', 'Standby'])('a 404 after %s starts no job', async (state) => {
    const w = world();
    const worker = start(w, state, HOUR, mode);
    await w.advance(10_000);
    says(worker, undefined);
    w.send(10);
    await w.advance(HOUR);
    expect(w.runs).toEqual([]);
    says(worker, 'InService');
    await w.advance(6000);
    expect(w.runs).toHaveLength(1);
  });
});

test('a waiting instance heartbeats, can be scaled in, and can be stopped', async () => {
  const w = world();
  const worker = start(w, undefined, 0);
  await w.advance(2 * MINUTE);
  expect((await w.ask([worker], 1)).ids).toEqual(['i-1']);
  worker.drain();
  await w.advance(1000);
  expect(worker.stopped).toBe(true);
});

test('a 404 after InService interrupts no work, even on a new instance', async () => {
  const w = world();
  const worker = start(w, 'InService', 0);
  await w.advance(1000);
  says(worker, undefined);
  await w.advance(10_000);
  w.send(10);
  await w.advance(1000);
  expect(w.runs).toHaveLength(1);
});

describe('a claim under a lasting 404', () => {
  async function claimed(state) {
    const w = world();
    const worker = start(w, state, HOUR);
    await w.advance(1000);
    await w.ask([worker], 1);
    return { w, worker, stays: () => w.record('i-1').claim !== undefined };
  }

  test.each([undefined, 'InService'])('lapses five minutes after its lease, if the state was %s', async (state) => {
    const { w, worker, stays } = await claimed(state);
    says(worker, undefined);
    await w.advance(7 * MINUTE);
    expect(stays()).toBe(true);
    await w.advance(MINUTE);
    expect(stays()).toBe(false);
  });

  test.each(['Terminated', 'Warmed:Stopped'])('stays once metadata has said %s', async (state) => {
    const { w, worker, stays } = await claimed('InService');
    says(worker, state);
    await w.advance(10_000);
    says(worker, undefined);
    await w.advance(HOUR);
    expect([stays(), w.record('i-1').targetState]).toEqual([true, state]);
  });

  test('stays if only an earlier worker heard that the instance is leaving', async () => {
    const { w, worker, stays } = await claimed('InService');
    says(worker, 'Terminated');
    await w.advance(10_000);
    worker.drain();
    await w.finish(worker.done, 500);
    start(w, undefined, HOUR);
    await w.advance(HOUR);
    expect([stays(), w.record('i-1').targetState]).toEqual([true, 'Terminated']);
  });

  test('stays if another worker records that in the moment before it would lapse', async () => {
    const { w, worker, stays } = await claimed(undefined);
    worker.store.on.swap = async (real, next) => {
      if (next.claim) return real();
      worker.store.on = {};
      await w.change('i-1', (record) => ({ ...record, targetState: 'Terminated' }));
      return real();
    };
    await w.advance(HOUR);
    expect([stays(), w.record('i-1').targetState]).toEqual([true, 'Terminated']);
  });
});

test('what metadata says now counts for more than what the record says', async () => {
  const w = world();
  await w.seed([{ id: 'i-1' }]);
  await w.change('i-1', (record) => ({ ...record, targetState: 'Warmed:Stopped' }));
  w.send(10);
  start(w, 'InService', 0);
  await w.advance(1000);
  expect([w.runs.length, w.record('i-1').targetState]).toEqual([1, 'InService']);
});

test('InService in the record from before a stop does not end the wait', async () => {
  const w = world();
  await w.seed([{ id: 'i-1' }]);
  await w.change('i-1', (record) => ({ ...record, targetState: 'InService' }));
  w.send(10);
  start(w, undefined, 0);
  await w.advance(MINUTE);
  expect(w.runs).toEqual([]);
});
