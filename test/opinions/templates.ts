// `npm run test:templates`: runs the tests that use the CDK code, and then cfn-lint on all that they have synthesized.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { globSync, mkdirSync, readdirSync, rmSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { confineToLoopback } from '../../lib/local/environment.ts';
import { installed, ROOT, TEMPLATES } from './tools.ts';

/** Any other warning fails the check. */
const IGNORED = [
  // A `DependsOn` that a reference implies. The CDK writes one from each function to its role.
  'W3005',
  // Launch configurations are deprecated. Users still have them, and so a test fences one.
  'W3697',
];

async function succeeds(program: string, args: string[]): Promise<boolean> {
  const [status] = await once(spawn(program, args, { cwd: ROOT, stdio: 'inherit' }), 'exit');
  return status === 0;
}

function fail(message: string): never {
  console.error(message);
  process.exit(1);
}

const cfnLint = join(installed('cfn-lint'), 'bin', 'cfn-lint');
confineToLoopback();
if (!(await succeeds(cfnLint, ['--version']))) fail('cfn-lint does not start.');

rmSync(TEMPLATES, { recursive: true, force: true });
mkdirSync(TEMPLATES, { recursive: true });
const sources = globSync('infra/**/*.ts', { cwd: ROOT });
const options = ['--run', '--reporter=dot', '--config', 'test/opinions/templates.config.ts'];
const testsPass = await succeeds('vitest', ['related', ...sources, ...options]);
const templates = readdirSync(TEMPLATES).map((name) => join(TEMPLATES, name));
if (templates.length === 0) fail('The tests synthesized no template.');

// cfn-lint takes half a second for a template, and uses one core.
const shares = Map.groupBy(templates, (_, index) => index % availableParallelism()).values();
const results = await Promise.all(
  Array.from(shares, (share) => succeeds(cfnLint, ['--ignore-checks', ...IGNORED, '--template', ...share])),
);
if (results.includes(false)) fail('cfn-lint found the problems above. Each template is named after its test file.');
console.log(`cfn-lint accepts all ${templates.length} templates that the tests synthesize.`);
if (!testsPass) fail('But a test failed, so some templates may be missing.');
