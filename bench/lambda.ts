import { fork } from 'node:child_process';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { type Harness, messageFrom } from './harness.ts';
import type { Calls } from './programs/lambda.ts';
import type { TableUsage } from './programs/servers.ts';

/** What Lambda's bootstrap gives Node in a function of 1,769 MB. */
export const LAMBDA_HEAP = ['--max-semi-space-size=88', '--max-old-space-size=1593'];

export interface InvokeOptions {
  readonly bundle: string;
  readonly eventFile: string;
  readonly times: number;
  readonly latencyMs: number;
  readonly env: NodeJS.ProcessEnv;
  readonly execArgv?: string[];
}

export interface Invoked extends Calls, TableUsage {
  /** Each value that the function published under this name. */
  metric(name: string): number[];
}

/** Calls a bundle a number of times in a new process. */
export async function invoke(harness: Harness, invocation: InvokeOptions): Promise<Invoked> {
  const { bundle, eventFile, times, latencyMs, env, execArgv = LAMBDA_HEAP } = invocation;
  const host = await harness.bundle('programs/lambda.ts');
  const logFile = join(harness.folder, 'lambda.log');
  const log = openSync(logFile, 'w');
  await harness.meter(latencyMs);
  const child = fork(host, [bundle, eventFile, String(times)], { env, execArgv, stdio: ['ignore', log, log, 'ipc'] });
  const calls = await messageFrom<Calls>(child).finally(() => closeSync(log));
  const lines = readFileSync(logFile, 'utf8').split('\n');
  const published = lines.filter((line) => line.startsWith('{"_aws"')).map((line) => JSON.parse(line));
  return {
    ...calls,
    ...(await harness.meter()),
    metric: (name) => published.flatMap((metrics) => metrics[name] ?? []),
  };
}

/**
 * Throws unless every value is as expected. A broken function is fast, so nothing is timed that did not do its work.
 */
export function expectEach(what: string, values: readonly number[], expected: number): void {
  if (values.length > 0 && values.every((value) => value === expected)) return;
  throw new Error(`${what} was ${JSON.stringify(values)}, and not ${expected} each time.`);
}
