// Jobs that outlast SQS's 12 hours leave copies of their messages on the queue, which need no slots.
import { expect, test } from 'vitest';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { scaled } from '../support/scaled-fleet.ts';

/** A fleet whose three instances have each run a job for 13 hours, with no slot free. */
async function withContinuedJobs() {
  const s = await scaled({ group: { minSize: 3 }, reconciler: { targetWait: '2m' } });
  await s.advance(5 * MINUTE);
  await s.fill(3, 40 * HOUR);
  await s.advance(11 * HOUR);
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

test('the job of an instance that is lost runs again', async () => {
  const s = await withContinuedJobs();
  s.group.options.minSize = 0;
  s.group.terminate(s.group.inService[0].id, 'spot-reclaim', { decrement: true });
  await s.until(() => s.runs.length === 4, HOUR, MINUTE);
  expect(s.runs[3].job.body).toBe(String(40 * HOUR));
});
