// Runs the SAM CLI and the CDK CLI.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, globSync } from 'node:fs';
import { delimiter, join, resolve } from 'node:path';
import { text } from 'node:stream/consumers';
import coerce from 'semver/functions/coerce.js';
import which from 'which';
import { SettingError } from '../../core/errors.ts';
import { SECOND } from '../../core/timing.ts';
import type { Output } from './verdict.ts';

/** The first that knows nodejs24.x. */
const OLDEST_SAM = '1.147.1';
/** An interrupted SAM removes its container at once, but then stays until the function's timeout is over. */
const CLEAN_UP_MS = 10 * SECOND;
/** At each call, SAM prints this for dozens of nested constructs. The policy has a `SamResourceId`, so it is harmless. */
const NOISE = /^Cannot detect function id from aws:cdk:path metadata .*\n/gm;

/**
 * Shows the program's stderr as it comes, since SAM's first run pulls an image.
 *
 * SAM removes its container after one SIGINT, but not after SIGTERM, and a second SIGINT cuts the removal short. So the
 * program runs in a process group of its own, where it gets one SIGINT from us and none from the terminal.
 */
export async function run(program: string, args: readonly string[], signal: AbortSignal): Promise<Output> {
  signal.throwIfAborted();
  const env = { ...process.env, SAM_CLI_TELEMETRY: '0' };
  const child = spawn(program, args, { env, detached: true, stdio: ['ignore', 'pipe', 'pipe'] });
  function send(name: NodeJS.Signals): void {
    if (child.pid && child.exitCode === null && child.signalCode === null) process.kill(-child.pid, name);
  }
  function interrupt(): void {
    send('SIGINT');
    setTimeout(send, CLEAN_UP_MS, 'SIGKILL').unref();
  }
  signal.addEventListener('abort', interrupt);
  child.once('exit', () => signal.removeEventListener('abort', interrupt));
  let stderr = '';
  child.stderr.setEncoding('utf8').on('data', (chunk: string) => {
    stderr += chunk;
    process.stderr.write(chunk.replaceAll(NOISE, ''));
  });
  const [stdout, [status]] = await Promise.all([text(child.stdout), once(child, 'close')]);
  signal.throwIfAborted();
  return { status, stdout, stderr };
}

export async function checkSam(signal: AbortSignal): Promise<void> {
  const advice = `Install the AWS SAM CLI ${OLDEST_SAM} or later, and Docker. \`idlefence invoke\` needs neither.`;
  if (!(await which('sam', { nothrow: true }))) throw new SettingError(`There is no sam on the PATH. ${advice}`);
  const version = coerce((await run('sam', ['--version'], signal)).stdout);
  if (!version || version.compare(OLDEST_SAM) < 0) {
    throw new SettingError(`The version of sam is ${version ?? 'unknown'}. ${advice}`);
  }
}

/**
 * Synthesizes the CDK app of the current folder into `output`, and returns the paths of its templates. It takes the
 * CDK's own command, since only that tells SAM where a function's code is.
 */
export async function synthesize(output: string, signal: AbortSignal): Promise<string[]> {
  const otherwise = 'give --template a template from your own `cdk synth`';
  if (!existsSync('cdk.json')) {
    throw new SettingError(`There is no cdk.json here. Run this in your CDK app's folder, or ${otherwise}.`);
  }
  const path = [resolve('node_modules', '.bin'), process.env.PATH].join(delimiter);
  const cdk = await which('cdk', { path, nothrow: true });
  if (!cdk) throw new SettingError(`There is no cdk here or on the PATH. Install aws-cdk, or ${otherwise}.`);
  const { status } = await run(cdk, ['synth', '--quiet', '--no-notices', '--output', output], signal);
  if (status !== 0) {
    throw new Error(`cdk synth failed. It had dummy credentials: if your app needs its account, ${otherwise}.`);
  }
  return globSync('{.,assembly-*,assembly-*/**}/*.template.json', { cwd: output })
    .map((template) => join(output, template))
    .sort();
}
