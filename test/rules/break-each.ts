// `npm run test:rules`: breaks each rule in turn, and fails unless some test notices.
import { spawnSync } from 'node:child_process';
import { readFileSync, rmSync } from 'node:fs';
import { BREAKS } from './breaks.ts';

const REPORT = '.cache/broken-rule.json';

/** The tests that guard the rules, by the source that they are about. A folder comes before the one that holds it. */
const TESTS = {
  'lib/core/': 'test/core/',
  'lib/fence/': 'test/fence/',
  'lib/policy/': 'test/policy/',
  'lib/worker/': 'test/worker/',
  'lib/host/': 'test/host/',
  'lib/reconciler/rollout/': 'test/rollout/',
  'lib/reconciler/': 'test/reconciler/',
  'lib/operator/': 'test/operator/replace.',
  'lib/aws/': 'test/contract/store.',
};
const ALL_TESTS = Object.values(TESTS);

function firstFailure(BREAK_RULE, paths) {
  rmSync(REPORT, { force: true });
  const args = ['run', '--reporter=json', `--outputFile=${REPORT}`, '--bail=1', ...paths];
  spawnSync('vitest', args, { env: { ...process.env, BREAK_RULE }, encoding: 'utf8' });
  const tests = JSON.parse(readFileSync(REPORT, 'utf8')).testResults.flatMap((file) => file.assertionResults);
  return tests.find(({ status }) => status === 'failed')?.fullName;
}

const unbroken = firstFailure('', ALL_TESTS);
if (unbroken) throw new Error(`The test "${unbroken}" fails with no rule broken.`);
for (const { rule, name, file } of BREAKS) {
  // The broken file's own tests nearly always notice, and running them alone is much quicker.
  const [, own] = Object.entries(TESTS).find(([source]) => file.startsWith(source)) ?? [];
  const caughtBy = (own && firstFailure(name, [own])) ?? firstFailure(name, ALL_TESTS);
  console.log(`rule ${rule}, ${name}: ${caughtBy ? `caught by "${caughtBy}"` : 'NOT CAUGHT'}`);
  if (!caughtBy) process.exitCode = 1;
}
