import { quantile } from 'd3-array';
import { describe, expect, test } from 'vitest';
import { measure } from '../../lib/compare/measure.ts';
import { noUsage } from '../../lib/compare/network.ts';
import { PEER_NAMES, PEERS } from '../../lib/compare/peers/controllers.ts';
import { runFleet } from '../../lib/compare/peers/fleet.ts';
import { summarizeTrials } from '../../lib/compare/results.ts';
import { savingsByScenario } from '../../lib/compare/savings.ts';
import { summarySentences } from '../../lib/compare/verdict.ts';
import { tableRows } from '../../lib/compare/wording.ts';
import { drawWorkload } from '../../lib/compare/workload.ts';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { seededRandom } from '../../lib/sim/virtual-time.ts';
import { scenarioOf, trial } from '../support/small-comparison.ts';

const SCALED = {
  slots: 4,
  jobs: { median: '5m', sigma: 0.8, busySlots: 30, dailySwing: 0.8 },
  scaling: { targetWait: '30s' },
  launchTime: '90s',
  duration: '12h',
};
const waste = ({ billedMs, workMs }) => billedMs - workMs;

describe('on one job of 10 minutes that arrives after 5 s', () => {
  function run(name, idleSeconds) {
    const workload = { arrivals: [{ at: 5 * SECOND, lengthMs: 10 * MINUTE }], slots: 1, to: HOUR };
    const controller = PEERS[name].controller((jobs) => jobs, { idleSeconds }, 0);
    const { instances, startedAt } = runFleet(
      workload,
      { instances: 0, launchMs: 90_000 },
      controller,
      seededRandom(1),
    );
    return [...instances.flatMap(({ from, to }) => [from, to]), ...startedAt].map((time) => time / SECOND);
  }

  test('the poller launches at its next poll, and the instance ends itself after its idle time', () => {
    expect(run('poll-and-idle', 60)).toEqual([10, 100 + 600 + 60, 100]);
  });

  test('target tracking launches at its third reading, and scales in at the fifteenth with no job', () => {
    expect(run('target-tracking', 0)).toEqual([180, 900 + 14 * 60, 270]);
  });
});

test.each(PEER_NAMES)(
  '%s meets the wait, and runs each job whole on a free slot of a booted instance',
  async (name) => {
    const history = await trial(SCALED, name);
    const { runs, instances, workload } = history;
    expect(measure(history).meanWaitMs).toBeLessThanOrEqual(30 * SECOND);
    expect(measure(history).meanWaitMs).toBeGreaterThan(15 * SECOND);
    expect(runs.length).toBeGreaterThan(workload.arrivals.length - 20);
    const isWhole = ({ job, instance, from, to }) => {
      const [{ at, lengthMs }, life] = [workload.arrivals[job], instances[instance]];
      const booted = life.from === 0 || from >= life.from + 90 * SECOND;
      return from >= at && booted && to <= life.to && to === Math.min(workload.to, from + lengthMs);
    };
    expect(runs.filter((run) => !isWhole(run))).toEqual([]);
    const atOnce = [...Map.groupBy(runs, ({ instance }) => instance).values()].flatMap((own) =>
      own.map(({ from }) => own.filter((run) => run.from <= from && from < run.to).length),
    );
    expect(Math.max(...atOnce)).toBe(4);
  },
);

test('packing and a longer wait each lower the waste', async () => {
  const polled = waste(measure(await trial(SCALED, 'poll-and-idle')));
  expect(waste(measure(await trial(SCALED, 'bin-packed')))).toBeLessThan(polled);
  expect(waste(measure(await trial({ ...SCALED, scaling: { targetWait: '3m' } }, 'poll-and-idle')))).toBeLessThan(
    polled,
  );
});

test('a peer keeps to the maximum size, though it then misses the wait', async () => {
  const history = await trial({ ...SCALED, scaling: { targetWait: '30s', max: 5 }, duration: '2h' }, 'poll-and-idle');
  expect(measure(history).billedMs).toBe(5 * 2 * HOUR);
  expect(measure(history).meanWaitMs).toBeGreaterThan(10 * MINUTE);
});

test('jobs that come in batches keep the median length and the load that were asked for', async () => {
  const jobs = { median: '5m', sigma: 0.8, busySlots: 200, batch: { min: 2, max: 10 } };
  const { arrivals, to } = drawWorkload(await scenarioOf({ ...SCALED, jobs }), 1);
  const sizes = [...Map.groupBy(arrivals, ({ at }) => at).values()].map(({ length }) => length);
  const lengths = arrivals.map(({ lengthMs }) => lengthMs).sort((a, b) => a - b);
  // Two batches can fall in one millisecond.
  expect([quantile(sizes, 0), quantile(sizes, 0.99)]).toEqual([2, 10]);
  expect(lengths[lengths.length >> 1] / (5 * MINUTE)).toBeCloseTo(1, 1);
  expect(lengths.reduce((a, b) => a + b) / to / 200).toBeCloseTo(1, 1);
});

describe('a saving', () => {
  const scenario = { name: 'one', scaling: { targetWaitMs: 30 * SECOND }, durationMs: 73 * HOUR };
  const resultsOf = (figures) =>
    summarizeTrials(
      [scenario],
      Object.entries(figures).map(([strategy, [hours, wait]]) => ({
        ...{ scenario: 'one', strategy, seed: 1, jobs: 9, killed: 0, runTwice: 0, workMs: 100 * HOUR },
        ...{ billedMs: hours * HOUR, meanWaitMs: wait * SECOND },
        usage: { ...noUsage(), dollars: strategy === 'idlefence' ? 0.17 : 0 },
      })),
      0.5,
    );
  const peers = { 'target-tracking': [101, 31], 'poll-and-idle': [125, 30], 'bin-packed': [105, 20] };

  test("is against the best peer on SQS that met the wait, less idlefence's own cost", () => {
    const results = resultsOf({ ...peers, idlefence: [110, 29] });
    expect(savingsByScenario(results)).toEqual([
      { scenario: 'one', bestPeer: 'poll-and-idle', shareOfBill: 0.12, netDollarsAMonth: 10 * (15 * 0.5 - 0.17) - 6.3 },
    ]);
    expect(summarySentences(results).join('\n')).toMatch(
      /12.0% less .* saves \$67 a month.\n.*0.40 times .* poll-and-idle/,
    );
  });

  test('can be a loss', () => {
    const sentences = summarySentences(resultsOf({ ...peers, idlefence: [130, 29] }));
    expect(sentences[1]).toMatch(/4.0% more .* loses \$33 a month/);
  });

  test('is not claimed when idlefence misses the wait', () => {
    const results = resultsOf({ ...peers, idlefence: [102, 30.5] });
    expect(savingsByScenario(results)).toMatchObject([{ shareOfBill: null, netDollarsAMonth: null }]);
    expect(tableRows(results).at(-1)).toContain('30.5 s (missed)');
    expect(summarySentences(results).slice(1)).toEqual([expect.stringMatching(/missed the target wait.*No saving/)]);
  });
});
