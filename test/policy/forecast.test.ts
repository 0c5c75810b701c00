// When a busy instance is expected to be free.
import { range } from 'd3-array';
import { expect, test } from 'vitest';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { Forecast } from '../../lib/policy/cordon/forecast.ts';

const NOW = 100 * HOUR;
/** Most jobs take some minutes, and a few take hours. */
const LENGTHS_MS = [...range(1, 18).map((minutes) => minutes * MINUTE), 2 * HOUR, 3 * HOUR, 4 * HOUR];

/** The expected wait for jobs of these ages in minutes, of which the hold shows the youngest `shown`. */
function expectedMs(ages, shown) {
  const starts = ages.map((minutes) => NOW - minutes * MINUTE);
  const outlook = { jobs: ages.length, starts: starts.slice(-shown), oldestStart: starts[0], lengthsMs: LENGTHS_MS };
  const record = { holds: { worker: { source: 'jobs', silentAt: NOW + MINUTE, outlook } } };
  return new Forecast([record], NOW).waitFor(record).expectedMs;
}

test('old jobs count as old, although a hold shows the starts of its youngest only', () => {
  const [young, old] = [
    [3, 3, 2, 2, 1, 1],
    [60, 30, 2, 2, 1, 1],
  ];
  expect(expectedMs(old, 4)).toBeGreaterThan(1.1 * expectedMs(young, 4));
  expect(expectedMs(young, 4) / expectedMs(young, 6)).toBeCloseTo(1, 1);
});
