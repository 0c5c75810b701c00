import { type ChildProcess, execFile, fork } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { build } from 'esbuild';
import { createTable } from '../lib/aws/create-table.ts';
import { type Endpoints, loopbackEnvironment } from '../lib/local/environment.ts';
import { standalone } from '../scripts/bundling.ts';
import type { TableUsage } from './programs/servers.ts';

/** One row of the table of results. */
export interface ResultRow {
  readonly what: string;
  readonly ours: string;
  readonly baseline?: string;
}

export const ROOT = join(import.meta.dirname, '..');
export const CLI = join(ROOT, 'dist/cli/idlefence.mjs');
export const LATENCIES_MS = [0, 5] as const;

export function medianBy<Value>(values: readonly Value[], measure: (value: Value) => number): Value {
  return values.toSorted((a, b) => measure(a) - measure(b))[values.length >> 1] as Value;
}

export const median = (values: readonly number[]): number => medianBy(values, Number);

export const rounded = (value: number): string => value.toLocaleString('en-US', { maximumSignificantDigits: 3 });
export const withLatency = (what: string, latencyMs: number): string =>
  latencyMs ? `${what}, +${latencyMs} ms` : what;

export async function timeCommand(args: readonly string[], env: NodeJS.ProcessEnv): Promise<number> {
  const begunAt = performance.now();
  await promisify(execFile)(process.execPath, [CLI, ...args], { env, maxBuffer: 2 ** 28 });
  return performance.now() - begunAt;
}

/** Waits for the next message from a process, and rejects if it ends first. */
export async function messageFrom<Message>(child: ChildProcess): Promise<Message> {
  const over = new AbortController();
  const ended = once(child, 'exit', { signal: over.signal }).then(([code]) => {
    throw new Error(`${child.spawnargs.join(' ')} ended with ${code}.`);
  });
  const [message] = await Promise.race([once(child, 'message'), ended]).finally(() => over.abort());
  return message;
}

/** The emulators of DynamoDB and SQS, and a temporary folder, for one benchmark. */
export class Harness {
  readonly folder = mkdtempSync(join(tmpdir(), 'idlefence-bench-'));
  readonly #servers = fork(join(import.meta.dirname, 'programs/servers.ts'));
  #endpoints: Endpoints = {};
  #tables = 0;

  static async start(): Promise<Harness> {
    const harness = new Harness();
    harness.#endpoints = await messageFrom(harness.#servers);
    return harness;
  }

  get endpoints(): Endpoints {
    return this.#endpoints;
  }

  environment(more: NodeJS.ProcessEnv = {}, endpoints: Endpoints = {}): NodeJS.ProcessEnv {
    return { ...loopbackEnvironment({ ...this.#endpoints, ...endpoints }), ...more };
  }

  /** Sets the delay of each request from now on, and returns the use of DynamoDB since the last call. */
  meter(latencyMs = 0): Promise<TableUsage> {
    this.#servers.send({ latencyMs });
    return messageFrom(this.#servers);
  }

  async newTable(): Promise<string> {
    return (await createTable(`bench-${++this.#tables}`, { endpoint: this.#endpoints.dynamodb })).table;
  }

  /** Bundles and minifies a file of this folder, as the build does the Lambdas. */
  async bundle(file: string): Promise<string> {
    const outfile = join(this.folder, file.replace(/\.ts$/, '.mjs'));
    const entryPoints = [join(import.meta.dirname, file)];
    if (!existsSync(outfile)) await build({ ...standalone, target: 'node24', entryPoints, outfile });
    return outfile;
  }

  stop(): void {
    this.#servers.kill();
  }
}
