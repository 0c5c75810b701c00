import { mean, median } from 'd3-array';
import { expect, test } from 'vitest';
import { measure } from '../../lib/compare/measure.ts';
import { noUsage } from '../../lib/compare/network.ts';
import { summarizeTrials } from '../../lib/compare/results.ts';
import { summarySentences } from '../../lib/compare/verdict.ts';
import { drawWorkload } from '../../lib/compare/workload.ts';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { scenarioOf } from '../support/small-comparison.ts';

const history = {
  workload: {
    arrivals: [0, 0, 20, 100, 150, 990].map((at) => ({ at })),
    desired: [
      { at: 0, capacity: 3 },
      { at: 100, capacity: 1 },
    ],
    slots: 2,
    from: 100,
    to: 1000,
  },
  instances: [
    { from: 0, to: 200 },
    { from: 0, to: 500 },
    { from: 0, to: 1000 },
    { from: 900, to: 1000 },
  ],
  runs: [
    { job: 0, instance: 0, from: 0, to: 130 },
    { job: 1, instance: 1, from: 0, to: 400 },
    { job: 2, instance: 2, from: 20, to: 300 },
    { job: 3, instance: 0, from: 140, to: 200, killed: true },
    { job: 4, instance: 2, from: 310, to: 320 },
    { job: 3, instance: 2, from: 320, to: 600 },
  ],
  usage: noUsage(),
};

test('the figures of a history are those worked out on paper', () => {
  expect(measure(history)).toMatchObject({
    jobs: 3,
    killed: 1,
    runTwice: 0,
    lostMs: 60,
    billedMs: 100 + 400 + 900 + 100,
    workMs: (30 + 300 + 200 + 10 + 280) / 2,
    surplusMs: 2 * 100 + 300 + 100,
    floorMs: 30 + 200,
    meanWaitMs: (40 + 160 + 10) / 3,
    toDesiredMs: 400,
    reached: true,
  });
});

test('the oracle gets the lowest floor of a harmless run, and the best peer is one that killed nothing', () => {
  const row = (strategy, killed, surplus, floor) => ({
    ...measure(history),
    ...{ scenario: 'one', seed: 1, strategy, killed, surplusMs: surplus * HOUR, floorMs: floor * HOUR },
  });
  const results = summarizeTrials(
    [{ name: 'one' }],
    [
      row('default', 5, 0, 0),
      row('read-only-lambda', 1, 3, 1),
      row('draining-hook', 0, 9, 4),
      row('protection-and-hook', 0, 6, 2),
      row('idlefence', 0, 3, 3),
      row('oracle', 0, 2.5, 2.5),
    ],
  );
  expect(results.at(-1).surplusInstanceHours).toBe(2);
  expect(summarySentences(results).join('\n')).toMatch(
    /bound 2\.00 .*1\.50 times.*\n.*protection-and-hook: 6\.00 .*0\.50 times/,
  );
});

test('random jobs have the rate and the mean length that were asked for', async () => {
  const scenario = await scenarioOf({
    instances: 60,
    desired: 33,
    jobs: { length: '5m', sigma: 0.8, busySlots: 192 },
    warmUp: '0s',
  });
  const lengths = drawWorkload(scenario, 1).arrivals.map(({ lengthMs }) => lengthMs / MINUTE);
  expect(lengths.length / (24 * 12 * 192)).toBeCloseTo(1, 1);
  expect(mean(lengths)).toBeCloseTo(5, 1);
  expect(median(lengths)).toBeCloseTo(5 * Math.exp(-0.32), 1);
});

test('a fleet that follows a daily cycle rises and falls with it, within its limits', async () => {
  const jobs = { length: '5m', busySlots: 400, dailySwing: 0.5 };
  const { desired, from } = drawWorkload(
    await scenarioOf({ slots: 10, jobs, desired: { utilisation: 0.8, max: 70 } }),
    1,
  );
  const capacityAt = (hours) => desired.findLast(({ at }) => at <= from + hours * HOUR).capacity;
  expect(capacityAt(6)).toBe(70);
  expect(Math.abs(capacityAt(18) - 27)).toBeLessThan(4);
});
