// Jobs that outlast SQS's 12 hours leave copies of their messages on the queue, which need no slots.
import { expect, test } from 'vitest';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { scaled } from '../support/scaled-fleet.ts';

/** Starts jobs together once the fleet has booted, and runs them until shortly before their messages are swapped. */
async function runFor11Hours(s, count) {
  await s.advance(5 * MINUTE);
  await s.fill(count, 40 * HOUR);
  await s.advance(11 * HOUR);
}

/** A fleet whose three instances have each run a job for 13 hours, with no slot free. */
async function withContinuedJobs() {
  const s = await scaled({ group: { minSize: 3 }, reconciler: { targetWait: '2m' } });
  await runFor11Hours(s, 3);
  const launches = s.launches();
  await s.advance(2 * HOUR);
  return Object.assign(s, { launchesSince: () => s.launches() - launches });
}

test('they launch no instance, and do not count as waiting jobs', async () => {
  const s = await withContinuedJobs();
  expect([s.queue.depth.waiting, s.launchesSince(), s.desired()]).toEqual([3, 0, 3]);
  expect(s.sizing()).toMatchObject({ waiting: 0, running: 3 });
});

test('a job that waits among them gets one instance', async () => {
  const s = await withContinuedJobs();
  s.send(1, 2 * HOUR);
  await s.until(() => s.runs.length === 4, 10 * MINUTE);
  await s.advance(HOUR);
  expect([s.launchesSince(), s.killed]).toEqual([1, []]);
});

test('jobs that are sent after a purge has removed them are not taken for them', async () => {
  const s = await withContinuedJobs();
  s.queue.purge();
  await s.advance(MINUTE);
  s.send(2, 2 * HOUR);
  await s.until(() => s.runs.length === 5, 10 * MINUTE);
  expect(s.killed).toEqual([]);
});

test.each([
  ['at once', 0, 0],
  ['with a delay', HOUR, MINUTE],
])('a job that is sent %s after a purge waits for little more than two hours', async (_, afterMs, delayMs) => {
  const s = await withContinuedJobs();
  s.queue.purge();
  await s.advance(afterMs);
  s.queue.send({ body: String(HOUR) }, delayMs);
  expect(await s.until(() => s.runs.length === 4, 3 * HOUR, MINUTE)).toBeLessThan(130 * MINUTE);
});

test('a count of waiting messages that lags by a reading costs no launch', async () => {
  let [s, earlier] = [undefined, 0];
  async function depth() {
    const now = s?.queue.depth ?? { waiting: 0, inFlight: 0, delayed: 0 };
    const lagging = { ...now, waiting: Math.min(earlier, now.waiting) };
    earlier = now.waiting;
    return lagging;
  }
  s = await scaled({ group: { minSize: 3 }, reconciler: { targetWait: '2m', depth } });
  await runFor11Hours(s, 3);
  await s.advance(2 * HOUR);
  expect([s.queue.depth.waiting, s.launches()]).toEqual([3, 3]);
});

test.each([1, 40])('%i jobs go on counting as running while their messages are swapped', async (count) => {
  const s = await scaled({ slots: 4, group: { minSize: Math.ceil(count / 4) } });
  await runFor11Hours(s, count);
  const counts = new Set();
  for (let left = 360; left > 0; left--) {
    await s.advance(10 * SECOND);
    counts.add(s.sizing().running);
  }
  expect([s.queue.depth.inFlight, [...counts]]).toEqual([0, [count]]);
});

test('the job of an instance that is lost runs again', async () => {
  const s = await withContinuedJobs();
  s.group.options.minSize = 0;
  s.group.terminate(s.group.inService[0].id, 'spot-reclaim', { decrement: true });
  await s.until(() => s.runs.length === 4, HOUR, MINUTE);
  expect(s.runs[3].job.body).toBe(String(40 * HOUR));
});
