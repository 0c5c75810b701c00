// A worker that protects its own instance, on the model of Auto Scaling with no termination policy.

import { expect, test } from 'vitest';
import { sleep } from '../../lib/core/clock.ts';
import { readWorkerSettings } from '../../lib/core/settings.ts';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { AutoScalingGroup } from '../../lib/sim/auto-scaling.ts';
import { SIMULATED_ACCOUNT } from '../../lib/sim/fakes.ts';
import { ProtectionHoldKeeper } from '../../lib/worker/self-protection.ts';
import { denied, down, world } from '../support/world.ts';

function fleet(size, options = () => ({}), heartbeatTimeoutMs = 5 * MINUTE) {
  const w = world();
  const gone = [];
  const group = new AutoScalingGroup(w, {
    ...{ name: 'small', account: SIMULATED_ACCOUNT, zones: ['a'] },
    terminationHook: { name: 'drain', heartbeatTimeoutMs },
    onTerminate: ({ id }) => gone.push({ id, at: w.clock.monotonic() }),
  });
  function accepted(call) {
    try {
      call();
      return true;
    } catch {
      return false;
    }
  }
  const workers = group.attach(Array(size).fill({ zone: 'a' })).map((instance) => {
    const { id } = instance;
    const api = { sets: [], intercept: (real) => real() };
    const protection = {
      async set(on) {
        api.sets.push(on);
        await sleep(w.clock, 50);
        return api.intercept(() => accepted(() => group.setInstanceProtection([id], on)), on);
      },
      hook: {
        extend: async () => accepted(() => group.recordLifecycleActionHeartbeat('drain', id)),
        complete: async () => accepted(() => group.completeLifecycleAction('drain', id)),
      },
    };
    const worker = w.startWorker(id, { protection, ...options(w) });
    return Object.assign(worker, { api, instance, targetState: async () => instance.targetState });
  });
  return { w, group, workers, gone };
}

test('a scale-in takes the idle instances, and the busy one when its job is done', async () => {
  const { w, group, gone } = fleet(3);
  await w.advance(2 * MINUTE);
  w.send(3 * HOUR);
  await w.advance(1000);
  group.setDesiredCapacity(0);
  await w.advance(MINUTE);
  expect(gone.map(({ id }) => id)).not.toContain(w.runs[0].instance);
  expect(gone).toHaveLength(2);
  await w.advance(3 * HOUR + 2 * MINUTE);
  expect([gone[2].at > w.runs[0].endedAt, w.queue.size]).toEqual([true, 0]);
});

test('jobs with pauses between them do not make it flap', async () => {
  const { w, workers } = fleet(1);
  for (let job = 0; job < 50; job++) {
    w.send(1000);
    await w.advance(45_000);
  }
  await w.advance(HOUR);
  expect([w.runs.length, workers[0].api.sets]).toEqual([50, [true, false]]);
});

test('a job that arrives after Auto Scaling has chosen the instance is handed back', async () => {
  const { w, group, workers } = fleet(1);
  await w.advance(2 * MINUTE);
  workers[0].targetState = async () => 'InService';
  group.terminate(workers[0].id, 'manual', { decrement: true });
  w.send(10);
  await w.advance(MINUTE);
  expect([w.runs, w.queue.visible]).toEqual([[], 1]);
});

test('it extends its hook through a job and an onTerminate, and then completes it at once', async () => {
  const { w, group, workers, gone } = fleet(1, (own) => ({ onTerminate: () => sleep(own.clock, 20 * MINUTE) }));
  w.send(3 * HOUR);
  await w.advance(MINUTE);
  group.terminate(workers[0].id, 'unhealthy', { decrement: true });
  await w.advance(4 * HOUR);
  expect(gone[0].at - w.runs[0].endedAt - 20 * MINUTE).toSatisfy((lateMs) => lateMs >= 0 && lateMs < 1000);
});

test('a Spot interruption in mid-drain leaves the hook tended until the job is back in the queue', async () => {
  const { w, group, workers, gone } = fleet(1, undefined, 30_000);
  w.send(HOUR);
  await w.advance(MINUTE);
  group.terminate(workers[0].id, 'manual', { decrement: true });
  await w.advance(MINUTE);
  workers[0].spot = { interruptionAt: w.clock.now() + 2 * MINUTE };
  await w.advance(100_000);
  expect([w.runs[0].signal.reason.why, w.queue.visible]).toEqual(['interrupted', 1]);
  expect(gone[0].at - w.runs[0].endedAt).toSatisfy((lateMs) => lateMs >= 0 && lateMs < 1000);
});

test('an instance that is detached in mid-job is protected again when it is attached', async () => {
  const { w, workers } = fleet(1);
  const [{ instance }] = workers;
  w.send(HOUR);
  await w.advance(MINUTE);
  Object.assign(instance, { state: 'Detached', protectedFromScaleIn: false });
  await w.advance(MINUTE);
  instance.state = 'InService';
  await w.advance(6000);
  expect(instance.protectedFromScaleIn).toBe(true);
});

test("its onTerminate waits for an earlier worker's jobs", async () => {
  const calls = [];
  const { w, group, workers, gone } = fleet(1, ({ clock }) => ({
    checkLeftovers: async () => clock.monotonic() < HOUR && down(),
    onTerminate: () => calls.push(clock.monotonic()),
  }));
  await w.advance(MINUTE);
  group.terminate(workers[0].id, 'manual', { decrement: true });
  await w.advance(HOUR + MINUTE);
  expect([calls.map((at) => at >= HOUR), gone.length]).toEqual([[true], 1]);
});

test('a worker that could not start leaves no timer behind to go on calling', async () => {
  const { w, workers } = fleet(1);
  workers[0].api.intercept = denied;
  await expect(w.finish(workers[0].done)).rejects.toThrow();
  const setsAtTheEnd = [...workers[0].api.sets];
  await w.advance(HOUR);
  expect([workers[0].api.sets, setsAtTheEnd.includes(false)]).toEqual([setsAtTheEnd, false]);
});

test('no job starts while Auto Scaling throttles, and work goes on after', async () => {
  const { w, workers } = fleet(1);
  await w.advance(2 * MINUTE);
  workers[0].api.intercept = down;
  w.send(10);
  await w.advance(10 * MINUTE);
  expect(w.runs).toEqual([]);
  workers[0].api.intercept = (real) => real();
  await w.advance(15_000);
  expect(w.runs.map(({ attempt }) => attempt)).toEqual([2]);
});

test('a release that lands late, under a later job, is repaired', async () => {
  const { w, workers } = fleet(1);
  const [{ api, instance }] = workers;
  let landLate;
  api.intercept = (real, on) => {
    if (on || landLate) return real();
    landLate = real;
    return down();
  };
  await w.advance(65_000);
  w.send(HOUR);
  await w.advance(20_000);
  landLate();
  await w.advance(6000);
  expect([w.runs.length, instance.protectedFromScaleIn]).toEqual([1, true]);
});

test("it stays protected, and takes no job, while an earlier worker's jobs run", async () => {
  const { w, workers } = fleet(1, (own) => ({ checkLeftovers: async () => own.clock.monotonic() < HOUR && down() }));
  w.send(10);
  await w.advance(HOUR - 1000);
  expect([w.runs, workers[0].instance.protectedFromScaleIn]).toEqual([[], true]);
  await w.advance(3 * MINUTE);
  expect([w.runs.length, workers[0].instance.protectedFromScaleIn]).toEqual([1, false]);
});

test('a worker that stops lifts its protection, and one that may not set it does not start', async () => {
  const { w, workers } = fleet(2);
  workers[1].api.intercept = denied;
  await expect(w.finish(workers[1].done)).rejects.toThrow("the instance's role");
  expect(workers[0].instance.protectedFromScaleIn).toBe(true);
  workers[0].drain();
  await w.finish(workers[0].done, 500);
  expect(workers[0].instance.protectedFromScaleIn).toBe(false);
});

test('a detached instance soon stops calling Auto Scaling', async () => {
  const { w, group, workers } = fleet(1);
  await w.advance(2 * MINUTE);
  group.detach(workers[0].id, { decrement: true });
  await w.advance(10 * MINUTE);
  const calls = workers[0].api.sets.length;
  await w.advance(HOUR);
  expect(workers[0].api.sets).toHaveLength(calls);
});

test('a worker that is exiting tries again to complete its hook', async () => {
  const w = world();
  const completedAt = [];
  const complete = async () => (w.clock.monotonic() < 40_000 ? down() : completedAt.push(w.clock.monotonic()) > 0);
  const worker = w.startWorker('i-1', { protection: { set: async () => true, hook: { extend: down, complete } } });
  await w.advance(1000);
  worker.targetState = async () => 'Terminated';
  worker.drain();
  await w.finish(worker.done, 500);
  expect(completedAt).toHaveLength(1);
});

test('a setting of the other mode is refused', () => {
  const queueUrl = 'http://127.0.0.1/0/jobs';
  expect(readWorkerSettings({ queueUrl, mode: 'protection' }, {}).table).toBeUndefined();
  expect(() => readWorkerSettings({ queueUrl, mode: 'protection' }, { IDLEFENCE_TABLE: 'fence' })).toThrow('--table');
  expect(() => readWorkerSettings({ queueUrl, table: 'fence', hook: 'drain' }, {})).toThrow('--hook');
});

test("a cordon does not let accepted work start while an earlier worker's jobs run", async () => {
  const w = world();
  const leftovers = Promise.withResolvers();
  const services = { ...w, log() {}, protection: { set: async () => true }, checkLeftovers: () => leftovers.promise };
  const instance = { notice: { why: 'cordoned' }, onChange() {} };
  const keeper = new ProtectionHoldKeeper(services, { holdId: 'protection', heartbeatMs: 20_000 }, instance);
  await keeper.start();
  expect([keeper.notice, keeper.refusal]).toEqual([{ why: 'cordoned' }, { why: 'unavailable' }]);
  leftovers.resolve();
  await w.advance(1);
  expect([keeper.notice, keeper.refusal]).toEqual([{ why: 'cordoned' }, undefined]);
});
