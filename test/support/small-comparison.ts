import { compare, reportTrial } from '../../lib/compare/comparison.ts';
import { readScenario } from '../../lib/compare/scenario.ts';
import { runTrial } from '../../lib/compare/trial.ts';
import { readPolicySettings } from '../../lib/policy/settings.ts';

export const DROP = {
  instances: 9,
  slots: 3,
  jobs: { length: '5m', sigma: 0.5, busySlots: 12 },
  desired: 6,
  warmUp: '12m',
  duration: '30m',
};

export const scenarioOf = (file) => readScenario(file, 'small', undefined);

export const trial = async (file, strategy, seed = 1, rules = {}) =>
  runTrial({ scenario: await scenarioOf(file), strategy, seed }, readPolicySettings(rules));

export async function compared(file, seeds = [1]) {
  const comparison = await compare([await scenarioOf(file)], seeds, async (tasks) => {
    const reports = [];
    for (const task of tasks) reports.push(reportTrial(task, await runTrial(task, readPolicySettings({}))));
    return reports;
  });
  return { comparison, ...Object.fromEntries(comparison.results.map((result) => [result.strategy, result])) };
}
