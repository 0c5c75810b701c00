import { spawn } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { MARKETS, type Market } from '../lib/core/names.ts';
import { SECOND } from '../lib/core/timing.ts';
import { CLI, type Harness, type ResultRow, rounded } from './harness.ts';
import { type BenchInstance, onInstance } from './instance.ts';

const SPAN_MS = 120 * SECOND;

async function watch({ env, own }: BenchInstance, market: Market): Promise<ResultRow> {
  const { pid } = own(spawn(CLI, ['run', '--', 'true'], { env, stdio: 'ignore' }));
  const cpuMs = (): number =>
    readdirSync(`/proc/${pid}/task`).reduce(
      (sum, task) => sum + Number.parseInt(readFileSync(`/proc/${pid}/task/${task}/schedstat`, 'utf8'), 10) / 1e6,
      0,
    );
  await setTimeout(30 * SECOND);
  const before = cpuMs();
  await setTimeout(SPAN_MS);
  const share = (100 * (cpuMs() - before)) / SPAN_MS;
  const megabytes = Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) / 1024;
  return {
    what: `Idle \`idlefence run\`, ${market}`,
    ours: `${rounded(megabytes)} MB, ${rounded(share)}% of a core`,
  };
}

/** Measures both purchase options, since a Spot instance reads three pages of metadata and not one. */
export async function* idleWorker(harness: Harness): AsyncIterable<ResultRow> {
  for (const market of MARKETS) yield onInstance(harness, (instance) => watch(instance, market), market);
}
