// How long jobs wait in a fleet that the scaler sizes, and what it learns from their waits.
import { mean } from 'd3-array';
import { describe, expect, test } from 'vitest';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { BOOT_MS, meanWaitMs, scaled } from '../support/scaled-fleet.ts';

describe('the wait', () => {
  async function underLoad({ targetWait, slots, ...load }) {
    const s = await scaled({ slots, reconciler: { targetWait } });
    await s.load(load);
    return s;
  }

  test('follows the target, and a longer one is met with a smaller fleet', async () => {
    const load = { lengthMs: 4 * MINUTE, busySlots: 12, slots: 2, forMs: 3 * HOUR };
    const [short, long] = [
      await underLoad({ ...load, targetWait: '15s' }),
      await underLoad({ ...load, targetWait: '90s' }),
    ];
    expect(meanWaitMs(short) / (15 * SECOND)).toSatisfy((share) => share > 0.4 && share < 1.15);
    expect(meanWaitMs(long) / (90 * SECOND)).toSatisfy((share) => share > 0.4 && share < 1.15);
    const billedMs = (s) =>
      [...s.terminations, ...s.group.inService.map((instance) => ({ instance, at: s.now() }))].reduce(
        (sum, { instance, at }) => sum + at - instance.launchedAt,
        0,
      );
    const workMs = ({ runs }) => runs.reduce((sum, { startedAt, end }) => sum + (end ? end.at - startedAt : 0), 0);
    expect(billedMs(long) / workMs(long)).toBeLessThan(billedMs(short) / workMs(short));
    expect(short.sizing().jobMs / load.lengthMs).toBeCloseTo(1, 0);
    expect(short.sizing().waitMs / meanWaitMs(short)).toBeCloseTo(1, 0);
  });

  test('a small fleet uses most of the wait that the target allows', async () => {
    const s = await underLoad({ targetWait: '60s', slots: 4, lengthMs: 30 * MINUTE, busySlots: 6, forMs: 36 * HOUR });
    expect(meanWaitMs(s) / MINUTE).toSatisfy((share) => share > 0.6 && share < 1);
  });

  test('long jobs that come less than once an hour find a free slot often enough', async () => {
    const s = await underLoad({ targetWait: '30s', lengthMs: 6 * HOUR, busySlots: 5, forMs: 48 * HOUR });
    expect(meanWaitMs(s)).toBeLessThan(BOOT_MS / 2);
  });

  test('a daily batch of long jobs, which no free slot would help, gets none', async () => {
    const s = await scaled();
    await s.advance(12 * HOUR);
    await s.fill(5, 10 * HOUR);
    await s.advance(24 * HOUR);
    await s.fill(5, 10 * HOUR);
    await s.advance(5 * HOUR);
    expect(s.group.instances.length).toBe(5);
  });

  test('a backlog of short jobs gets no slot for each job', async () => {
    const s = await scaled({ slots: 2 });
    s.send(600, 2 * SECOND);
    await s.until(() => s.queue.size === 0, 15 * MINUTE);
    expect(s.launches()).toSatisfy((count) => count > 1 && count <= 10);
  });

  test('a trickle of jobs that no reading of the queue sees keeps its instance', async () => {
    const s = await scaled();
    for (let left = 150; left > 0; left--) {
      s.send(1, 50);
      await s.advance(20 * SECOND + 7);
    }
    expect([s.launches(), s.queue.size]).toEqual([1, 0]);
  });

  test('older workers, which do not count their jobs, meet a target that is longer than a boot', async () => {
    const s = await scaled({ slots: 2, reconciler: { targetWait: '5m' } });
    s.omitFromRecords('slots');
    await s.load({ lengthMs: 10 * MINUTE, busySlots: 12, forMs: 10 * HOUR });
    expect(meanWaitMs(s)).toBeLessThan(5 * MINUTE);
  });
});

describe('when the jobs get much longer', () => {
  test('a job that waits behind long ones gets an instance, although jobs were short until now', async () => {
    const s = await scaled({ slots: 2 });
    s.send(300, SECOND);
    await s.until(() => s.queue.size === 0, 15 * MINUTE);
    s.send(12, 10 * HOUR);
    await s.until(() => s.queue.visible === 0, 20 * MINUTE);
    expect(s.killed).toEqual([]);
  });

  test.each([12, 100])('a batch of %i gets its slots within 20 minutes', async (count) => {
    const s = await scaled();
    await s.load({ lengthMs: 6 * SECOND, busySlots: 3, forMs: HOUR });
    s.send(count, 10 * HOUR);
    await s.until(() => s.queue.visible === 0, 20 * MINUTE);
    expect(s.killed).toEqual([]);
  });

  test('the waits are back at the target within a day', async () => {
    const s = await scaled();
    await s.load({ lengthMs: 6 * SECOND, busySlots: 6, forMs: 6 * HOUR });
    await s.load({ lengthMs: 15 * MINUTE, busySlots: 4, forMs: 24 * HOUR });
    const before = s.runs.length;
    await s.load({ lengthMs: 15 * MINUTE, busySlots: 4, forMs: 8 * HOUR });
    expect(meanWaitMs({ runs: s.runs.slice(before) })).toBeLessThan(45 * SECOND);
  });
});

describe('waits that no free slot could have spared', () => {
  const STEADY = { lengthMs: 10 * MINUTE, busySlots: 8, forMs: 2 * HOUR };

  /** How many instances are idle on average under the steady load. */
  async function meanIdle(s, load = STEADY) {
    const idle = [];
    for (let left = 24; left > 0; left--) {
      await s.load({ ...load, forMs: 5 * MINUTE });
      idle.push(s.group.inService.length - s.queue.depth.inFlight);
    }
    return mean(idle);
  }

  test('hours at the maximum buy no spare instances for the hours that follow', async () => {
    const s = await scaled({ group: { maxSize: 20 } });
    await s.load(STEADY);
    s.send(400, 10 * MINUTE);
    await s.until(() => s.queue.visible === 0, 6 * HOUR, MINUTE);
    await s.load({ ...STEADY, forMs: HOUR });
    expect(await meanIdle(s)).toBeLessThan(4);
  });

  test.each([
    ['at once', 1],
    ['over half an hour', 150],
  ])('neither does a rare, large batch that is sent %s', async (_, parts) => {
    const trickle = { lengthMs: 10 * MINUTE, busySlots: 2, forMs: 8 * HOUR };
    const s = await scaled();
    await s.load(trickle);
    for (let left = parts; left > 0; left--) {
      s.send(300 / parts, 10 * MINUTE);
      await s.advance(12 * SECOND);
    }
    await s.load(trickle);
    expect(await meanIdle(s, trickle)).toBeLessThan(parts === 1 ? 1.8 : 2.5);
  });

  test("neither do messages that wait behind their FIFO queue's groups", async () => {
    let s;
    const depth = async () => ({ waiting: 1000, inFlight: s?.queue.depth.inFlight ?? 0, delayed: 0 });
    s = await scaled({ reconciler: { queueUrls: ['https://sqs.invalid/0/jobs.fifo'], depth } });
    await s.load(STEADY);
    await s.load(STEADY);
    expect(await meanIdle(s)).toBeLessThan(5);
  });
});

test('a day at a high minimum does not let jobs wait for long once it is lowered', async () => {
  const load = { lengthMs: 10 * MINUTE, busySlots: 8 };
  const s = await scaled({ group: { minSize: 16 } });
  await s.load({ ...load, forMs: 24 * HOUR });
  s.group.options.minSize = 0;
  const before = s.runs.length;
  await s.load({ ...load, forMs: 6 * HOUR });
  expect(meanWaitMs({ runs: s.runs.slice(before) })).toBeLessThan(80 * SECOND);
});
