// Runs one strategy on some scenarios, straight from the source, and prints a line for each. It is for tuning.
//   node scripts/launch.mjs node bench/one-trial.ts scale-3h-4-slots own.json --strategy idlefence --seed 2 --duration 1d
import { parseArgs } from 'node:util';
import * as v from 'valibot';
import { scenariosOf } from '../lib/cli/simulate/inputs.ts';
import { measure } from '../lib/compare/measure.ts';
import { STRATEGY_NAMES } from '../lib/compare/strategy.ts';
import { runTrial } from '../lib/compare/trial.ts';
import { durationSchema } from '../lib/core/duration.ts';
import { SECOND } from '../lib/core/timing.ts';
import { readPolicySettings } from '../lib/policy/settings.ts';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    strategy: { type: 'string', default: 'idlefence' },
    seed: { type: 'string', default: '1' },
    duration: { type: 'string' },
  },
});
const strategy = v.parse(v.picklist(STRATEGY_NAMES), values.strategy);
const durationMs = v.parse(v.optional(durationSchema('1m', '31d')), values.duration);

for (const given of await scenariosOf(positionals, {})) {
  const scenario = { ...given, durationMs: durationMs ?? given.durationMs };
  const before = process.cpuUsage();
  const history = await runTrial({ scenario, strategy, seed: Number(values.seed) }, readPolicySettings({}));
  const { billedMs, workMs, meanWaitMs, killed } = measure(history);
  const figures = [
    `waste ${((100 * (billedMs - workMs)) / workMs).toFixed(1)}% of the work`,
    `mean wait ${(meanWaitMs / SECOND).toFixed(1)} s`,
    `${history.instances.length} instances`,
    `${killed} killed`,
    `${(process.cpuUsage(before).user / 1e6).toFixed(1)} s of CPU`,
  ];
  console.log(`${scenario.name}, ${strategy}: ${figures.join(', ')}`);
}
