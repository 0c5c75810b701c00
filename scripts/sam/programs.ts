import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import semver from 'semver';
import which from 'which';
import { SettingError } from '../../lib/core/errors.ts';
import { DOCKER_HOST_NAME } from '../../lib/local/containers.ts';
import type { Output } from './verdict.ts';

export const ROOT = join(import.meta.dirname, '..', '..');

/** The first that knows nodejs24.x. */
const OLDEST_SAM = '1.147.1';

/** Its stderr is shown as it comes, since the first run pulls an image. */
export async function run(program: string, args: readonly string[], signal: AbortSignal): Promise<Output> {
  const child = spawn(program, args, { cwd: ROOT, signal, stdio: ['ignore', 'pipe', 'pipe'] });
  let stderr = '';
  child.stderr.setEncoding('utf8').on('data', (chunk: string) => {
    stderr += chunk;
    process.stderr.write(chunk);
  });
  const [stdout, [status]] = await Promise.all([text(child.stdout), once(child, 'close')]);
  return { status, stdout, stderr };
}

export async function checkSam(signal: AbortSignal): Promise<void> {
  const advice = `Install the AWS SAM CLI ${OLDEST_SAM} or later, and Docker. \`idlefence invoke\` needs neither.`;
  if (!(await which('sam', { nothrow: true }))) throw new SettingError(`There is no sam on the PATH. ${advice}`);
  const version = semver.coerce((await run('sam', ['--version'], signal)).stdout);
  if (!version || semver.lt(version, OLDEST_SAM)) {
    throw new SettingError(`The version of sam is ${version ?? 'unknown'}. ${advice}`);
  }
}

/** Only the CDK's own command tells SAM where a function's code is. Returns the template's path. */
export async function synthesize(folder: string, signal: AbortSignal): Promise<string> {
  const cdk = createRequire(import.meta.url).resolve('aws-cdk/bin/cdk');
  const args = ['synth', '--quiet', '--no-notices', '--build', 'true', '--output', folder];
  if ((await run(process.execPath, [cdk, ...args], signal)).status !== 0) throw new Error('cdk synth failed.');
  return join(folder, 'idlefence.template.json');
}

export interface Invocation {
  readonly name: string;
  readonly template: string;
  readonly event: string;
  readonly variables: string;
  readonly dockerBridge?: string;
}

export function invokeArguments({ name, template, event, variables, dockerBridge }: Invocation): string[] {
  // Docker Desktop resolves the name by itself, and Docker Engine does not.
  const host = dockerBridge ? ['--add-host', `${DOCKER_HOST_NAME}:host-gateway`] : [];
  return ['local', 'invoke', name, '--template', template, '--event', event, '--env-vars', variables, ...host];
}
