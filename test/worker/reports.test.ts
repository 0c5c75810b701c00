import { once } from 'node:events';
import { marshall } from '@aws-sdk/util-dynamodb';
import { describe, expect, test } from 'vitest';
import { itemBytes } from '../../bench/capacity-units.ts';
import { sleep } from '../../lib/core/clock.ts';
import { readWorkerSettings } from '../../lib/core/settings.ts';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { mergedLabels } from '../../lib/fence/record.ts';
import { tryJob } from '../../lib/testing.ts';
import { world } from '../support/world.ts';

test.each([
  [{ progress: Number.NaN }, /progress must be a number from 0 to 1/],
  [{ progress: 40 }, /progress must be a number from 0 to 1/],
  [{ remaining: 90 }, /remaining must be a number with a unit/],
  [{ labels: { 'a b': 'c' } }, /labels must start with/],
  [JSON.parse('{"labels":{"__proto__":"x"}}'), /labels must start with/],
  [{ labels: { a: 1 } }, /labels must be a text/],
  [{ percent: 4 }, /must be an object with progress/],
  [0.5, /must be an object with progress/],
])('the wrong report %j is logged once, and the job goes on', async (given, message) => {
  const w = world();
  const worker = w.startWorker('i-1', { handle: (_, { report }) => [report(given), report(given)] });
  w.send('job');
  await w.advance(1000);
  expect(worker.logs.filter(({ event }) => event === 'report-ignored')).toMatchObject([
    { message: expect.stringMatching(message) },
  ]);
  expect(w.queue.size).toBe(0);
});

test("each worker's labels are in the record, and leave with it", async () => {
  const w = world();
  w.startWorker('i-1', { labels: 'pool = gpu, pinned,' });
  const leaver = w.startWorker('i-1', { labels: { url: 'a=b' } });
  await w.advance(1000);
  expect({ ...mergedLabels(w.record('i-1')) }).toEqual({ pool: 'gpu', pinned: '', url: 'a=b' });
  leaver.drain();
  await w.advance(2 * MINUTE);
  expect({ ...mergedLabels(w.record('i-1')) }).toEqual({ pool: 'gpu', pinned: '' });
  expect(() => readWorkerSettings({ table: 'abc', queueUrl: 'http://a/0/q', labels: 'a b' }, {})).toThrow('--labels');
});

test('a record stays small however many jobs run', async () => {
  const w = world();
  w.startWorker('i-0123456789abcdef0', { concurrency: 200, handle: () => sleep(w.clock, HOUR * w.random.fraction()) });
  w.send(...Array(400).fill('job'));
  await w.advance(30 * MINUTE);
  expect(itemBytes(marshall(w.record('i-0123456789abcdef0'), { removeUndefinedValues: true }))).toBeLessThanOrEqual(
    1024,
  );
});

describe('tryJob', () => {
  test('tells what a worker would do with the message', async () => {
    const error = new Error('no');
    expect(await tryJob(() => Promise.reject(error), 'a')).toEqual({ message: 'retried', error, reports: [] });
    const handle = ({ attempt }, { report }) => report({ progress: attempt / 4 });
    expect(await tryJob(handle, { attempt: 2 })).toEqual({ message: 'deleted', reports: [{ progress: 0.5 }] });
  });

  test('aborts on a timeout or a signal', async () => {
    const whys = [];
    async function handle(_, { signal }) {
      if (!signal.aborted) await once(signal, 'abort');
      whys.push(signal.reason.why);
    }
    expect((await tryJob(handle, 'a', { jobTimeout: '100ms' })).message).toBe('retried');
    expect((await tryJob(handle, 'a', { signal: AbortSignal.abort() })).message).toBe('retried');
    expect(whys).toEqual(['timeout', 'stopped']);
  });

  test('rejects a report that a worker would ignore', async () => {
    await expect(tryJob((_, { report }) => report({ progress: 2 }), 'a')).rejects.toThrow('from 0 to 1');
  });
});
