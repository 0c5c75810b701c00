// `npm run test:rules`: breaks each rule in turn, and fails unless some test notices.
import { spawnSync } from 'node:child_process';
import { readFileSync, rmSync } from 'node:fs';
import { BREAKS } from './breaks.ts';

const REPORT = '.cache/broken-rule.json';

function failingTests(BREAK_RULE) {
  rmSync(REPORT, { force: true });
  const args = [
    'run',
    '--reporter=json',
    `--outputFile=${REPORT}`,
    '--bail=1',
    'test/core/',
    'test/fence/',
    'test/policy/',
    'test/worker/',
    'test/host/',
    'test/reconciler/',
    'test/rollout/',
    'test/operator/replace.',
    'test/contract/store.',
  ];
  spawnSync('vitest', args, { env: { ...process.env, BREAK_RULE }, encoding: 'utf8' });
  const tests = JSON.parse(readFileSync(REPORT, 'utf8')).testResults.flatMap((file) => file.assertionResults);
  return tests.filter(({ status }) => status === 'failed').map(({ fullName }) => fullName);
}

if (failingTests('').length > 0) throw new Error('Tests fail with no rule broken.');
for (const { rule, name } of BREAKS) {
  const [caughtBy] = failingTests(name);
  console.log(`rule ${rule}, ${name}: ${caughtBy ? `caught by "${caughtBy}"` : 'NOT CAUGHT'}`);
  if (!caughtBy) process.exitCode = 1;
}
