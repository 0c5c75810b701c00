import { expect, test } from 'vitest';
import { measure } from '../../lib/compare/measure.ts';
import { strategiesFor } from '../../lib/compare/strategy.ts';
import { runTrial } from '../../lib/compare/trial.ts';
import { summarySentences } from '../../lib/compare/verdict.ts';
import { MINUTE } from '../../lib/core/timing.ts';
import { minimumAge } from '../../lib/policy/rules/built-in.ts';
import { readPolicySettings } from '../../lib/policy/settings.ts';
import { compared, DROP, scenarioOf, trial } from '../support/small-comparison.ts';

const STRATEGY_NAMES = strategiesFor({});
const HARMLESS = ['draining-hook', 'protection-and-hook', 'protection-and-stop', 'idlefence', 'oracle'];

test('every strategy has the same jobs on the same instances when the desired capacity drops', async () => {
  const hands = [];
  for (const strategy of STRATEGY_NAMES) {
    const { runs, workload } = await trial(DROP, strategy);
    const dealt = runs.filter(({ from }) => from < workload.from).map(({ job, instance }) => [job, instance]);
    hands.push({ workload, dealt: new Map(dealt) });
  }
  expect(hands[0].dealt.size).toBeGreaterThan(15);
  for (const hand of hands) expect(hand).toEqual(hands[0]);
});

test('a seed replays exactly, and another gives other jobs', async () => {
  const first = await trial(DROP, 'idlefence', 7);
  expect(await trial(DROP, 'idlefence', 7)).toEqual(first);
  expect((await trial(DROP, 'oracle', 8)).workload.arrivals).not.toEqual(first.workload.arrivals);
});

test.each(STRATEGY_NAMES)('under %s every job ends once, a killed one too, and no slot runs two', async (strategy) => {
  const { runs, workload } = await trial(DROP, strategy);
  const early = [...workload.arrivals.entries()].filter(([, { at }]) => at < workload.from + 5 * MINUTE);
  for (const [job, { lengthMs }] of early) {
    const whole = runs.filter((run) => run.job === job && !run.killed);
    expect(whole.map(({ from, to }) => to - from)).toEqual([lengthMs]);
  }
  const atOnce = ({ instance, from }) =>
    runs.filter((run) => run.instance === instance && run.from <= from && from < run.to);
  expect(Math.max(...runs.map((run) => atOnce(run).length))).toBe(DROP.slots);
});

test('the default policy kills, and of those that do not, none is below the oracle', async () => {
  const results = await compared(DROP, [1, 2, 3]);
  expect(results.default.jobsKilled).toBeGreaterThan(0);
  expect(results.default.workLostHours).toBeGreaterThan(0);
  expect(results.oracle.surplusInstanceHours).toBeGreaterThan(0);
  for (const strategy of HARMLESS) {
    expect(results[strategy]).toMatchObject({ jobsKilled: 0, seedsAboveDesired: 0, refresh: null });
    expect(results[strategy].surplusInstanceHours).toBeGreaterThanOrEqual(results.oracle.surplusInstanceHours);
  }
  expect(results.idlefence.surplusInstanceHours).toBeLessThan(results['draining-hook'].surplusInstanceHours);
  expect(results['protection-and-stop'].surplusInstanceHours).toBeLessThan(
    results['protection-and-hook'].surplusInstanceHours,
  );
  expect(results.idlefence.apiCallsByService).toMatchObject({ autoScaling: 0 });
  expect(results.idlefence.apiCostDollars).toBeGreaterThan(results['protection-and-hook'].apiCostDollars);
  expect(results['protection-and-hook'].apiCallsByService.autoScaling).toBeGreaterThan(0);
});

test('after one drop, the oracle reaches its floor', async () => {
  const { surplusMs, floorMs } = measure(await trial(DROP, 'oracle', 2));
  expect(floorMs).toBeGreaterThan(MINUTE);
  expect(surplusMs).toBe(floorMs);
});

test('no run that kills nothing is below its floor, however often the desired capacity changes', async () => {
  const following = {
    slots: 2,
    jobs: { length: '8m', sigma: 0.8, busySlots: 6 },
    desired: { utilisation: 1 },
    duration: '90m',
  };
  for (const strategy of HARMLESS) {
    const history = await trial(following, strategy, 3);
    const { surplusMs, floorMs, killed } = measure(history);
    expect(history.workload.desired.length).toBeGreaterThan(3);
    expect(killed).toBe(0);
    expect(surplusMs).toBeGreaterThanOrEqual(floorMs);
  }
});

test('with short jobs, the Lambda that only reads loses the race that a claim or a hook closes', async () => {
  const quick = {
    instances: 24,
    jobs: { length: '3s', sigma: 0.5, busySlots: 8 },
    desired: 10,
    warmUp: '10s',
    duration: '1m',
  };
  const results = await compared(quick);
  expect(results['read-only-lambda'].jobsKilled).toBeGreaterThan(0);
  for (const strategy of HARMLESS) expect(results[strategy]).toMatchObject({ jobsKilled: 0, seedsAboveDesired: 0 });
});

test('a saturated refresh fails where the policy only waits, and ends where it cordons or a hook drains', async () => {
  const saturated = {
    instances: 3,
    slots: 2,
    jobs: { length: '10m', sigma: 0.3, busySlots: 12 },
    refresh: {},
    duration: '65m',
  };
  const results = await compared(saturated);
  expect(results['read-only-lambda'].refresh).toEqual({ succeeded: 0, failed: 1, hours: null });
  expect(results.default.jobsKilled).toBe(6);
  for (const strategy of HARMLESS)
    expect(results[strategy]).toMatchObject({ jobsKilled: 0, refresh: { succeeded: 1 } });
});

test("the user's rules reach the policy", async () => {
  const figures = measure(await trial({ ...DROP, duration: '10m' }, 'idlefence', 1, { keep: [minimumAge('2d')] }));
  expect(figures).toMatchObject({ reached: false, surplusMs: 3 * 10 * MINUTE });
});

test('a job of 13 hours runs once under idlefence, and again under a worker that only renews its message', async () => {
  const jobs = [{ at: 0, lengthMs: 13 * 60 * MINUTE }];
  const scenario = {
    ...(await scenarioOf({
      instances: 2,
      desired: 2,
      jobs: { length: '13h', perHour: 1 },
      warmUp: '0s',
      duration: '14h',
    })),
    jobs,
  };
  const runTwice = async (strategy) =>
    measure(await runTrial({ scenario, strategy, seed: 1 }, readPolicySettings({}))).runTwice;
  expect([await runTwice('idlefence'), await runTwice('default')]).toEqual([0, 1]);
});

test('a roll-out is timed beside a refresh, and a refresh that fails is never shown as a saving', async () => {
  const fleet = { instances: 2, slots: 8, jobs: { length: '100m', busySlots: 32 }, duration: '2h' };
  const results = await compared({ ...fleet, rollout: { surge: '100%' } });
  expect(results.idlefence).toMatchObject({ jobsKilled: 0, refresh: null, rollout: { finished: 1 } });
  expect(results.idlefence.rollout.seconds).toBeGreaterThan(50 * 60);
  expect(results.idlefence.rollout.seconds).toBeLessThan(105 * 60);
  expect(results['idlefence-refresh']).toMatchObject({ rollout: null, refresh: { failed: 1 } });
  expect(summarySentences(results.comparison.results)).toEqual([
    expect.stringMatching(/an instance refresh: failed; 0 jobs killed, a mean queue wait/),
    expect.stringMatching(/a roll-out: done in .*; 0 jobs killed, [\d.]+ extra instance-hours/),
  ]);
  await expect(scenarioOf({ ...fleet, rollout: { surge: '0%' } })).rejects.toThrow(/rollout.surge must be a count/);
});
