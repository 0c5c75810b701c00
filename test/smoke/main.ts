// `npm run smoke:aws`: the one check that runs on a real account.
import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { CloudFormation } from '@aws-sdk/client-cloudformation';
import { Command } from 'commander';
import * as v from 'valibot';
import { EXIT } from '../../lib/cli/output.ts';
import { durationSchema } from '../../lib/core/duration.ts';
import { messageOf } from '../../lib/core/errors.ts';
import { printable } from '../../lib/core/text.ts';
import { SECOND } from '../../lib/core/timing.ts';
import { runSmoke } from './scenario.ts';
import { ORIGINAL, type Variant } from './variant.ts';

const program: Command = new Command('npm run smoke:aws --')
  .description('Deploys a fleet to your AWS account, checks it for about an hour and a half, and destroys it.')
  .option('--hold <duration>', 'how long the busy instance must outlast a scale-in, from 1m to 3h', '5m')
  .parse();
const refuse = (message: string): never => program.error(printable(message), { exitCode: EXIT.wrongInput });

const hold = v.safeParse(durationSchema('1m', '3h'), program.opts().hold);
const holdMs = hold.success ? hold.output : refuse(`--hold ${hold.issues[0].message}.`);

const cloudFormation = new CloudFormation();
await cloudFormation
  .describeStacks({ StackName: 'CDKToolkit' })
  .catch((error: unknown) =>
    refuse(`Set your AWS credentials and region, and run \`npx cdk bootstrap\`. ${messageOf(error)}`),
  );
const region = await cloudFormation.config.region();

const stack = `idlefence-smoke-${randomBytes(3).toString('hex')}`;
const folder = join('.cache', stack);
const outputsFile = join(folder, 'outputs.json');

async function cdk(variant: Variant, ...args: string[]): Promise<void> {
  const app = ['--app', 'node test/smoke/app.ts', '--output', join(folder, 'cdk.out'), '--no-notices'];
  const settings = [`stack=${stack}`, `files=${join(folder, 'job')}`, `variant=${JSON.stringify(variant)}`];
  const context = settings.flatMap((setting) => ['--context', setting]);
  const env = { ...process.env, AWS_REGION: region };
  const [code] = await once(spawn('cdk', [...args, ...app, ...context], { env, stdio: 'inherit' }), 'exit');
  if (code !== 0) throw new Error(`cdk ${args[0]} failed. Check that the stack ${stack} does not stay in ${region}.`);
}

const interrupted = new AbortController();
process.on('SIGINT', () => interrupted.abort());
console.log(`Deploying ${stack} to ${region}. Ctrl-C skips to destroying it.`);

const passed = await runSmoke({
  async deploy(variant) {
    await cdk(variant, 'deploy', '--require-approval', 'never', '--outputs-file', outputsFile);
    return JSON.parse(await readFile(outputsFile, 'utf8'))[stack];
  },
  async isUpdating() {
    const { Stacks } = await cloudFormation.describeStacks({ StackName: stack });
    return /^UPDATE_.*IN_PROGRESS$/.test(Stacks?.[0]?.StackStatus ?? '');
  },
  destroy: () => cdk(ORIGINAL, 'destroy', '--force'),
  say: (line) => console.log(printable(`${new Date().toISOString()} ${line}`)),
  holdMs,
  pollMs: 2 * SECOND,
  signal: interrupted.signal,
});
await rm(folder, { recursive: true, force: true });
console.log(passed ? 'The smoke test passed.' : 'The smoke test failed.');
process.exitCode = passed ? 0 : EXIT.failed;
