// What a hold adds to a Celery task and to a Python block. The baseline is the same app with no fence.
import { execFile, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { promisify } from 'node:util';
import { CLI, type Harness, LATENCIES_MS, type ResultRow, ROOT, rounded, withLatency } from './harness.ts';
import { onInstance } from './instance.ts';

type Pair = readonly [fencedMs: number, plainMs: number];

const install = (tool: string): string =>
  join(execFileSync('bash', [join(ROOT, `scripts/tools/${tool}.sh`)], { encoding: 'utf8' }).trim(), 'bin');

const compared = (what: string, [fencedMs, plainMs]: Pair): ResultRow => ({
  what,
  ours: `${rounded(fencedMs)} ms (${rounded(fencedMs - plainMs)} more)`,
  baseline: `${rounded(plainMs)} ms`,
});

export async function* pythonHolds(harness: Harness): AsyncIterable<ResultRow> {
  const [celery, redis] = [install('celery'), install('redis')];
  yield* await onInstance(harness, async ({ env: base, own }): Promise<ResultRow[]> => {
    const env = {
      ...base,
      IDLEFENCE_SOCKET: join(harness.folder, 'agent.sock'),
      REDIS_SOCKET: join(harness.folder, 'redis.sock'),
      PYTHONPATH: [join(ROOT, 'clients/python/src'), join(ROOT, 'bench/programs')].join(':'),
    };
    const flags = ['--port', '0', '--unixsocket', env.REDIS_SOCKET, '--save', '', '--dir', harness.folder];
    own(spawn(join(redis, 'redis-server'), flags, { stdio: 'ignore' }));
    await once(own(spawn(process.execPath, [CLI, 'agent'], { env })).stderr, 'data');
    for (let tries = 0; tries < 100 && !existsSync(env.REDIS_SOCKET); tries++) await setTimeout(50);
    for (const QUEUE of ['fenced', 'plain']) {
      const args = ['-A', 'celery_holds', 'worker', '--concurrency=1', `--queues=${QUEUE}`, `--hostname=${QUEUE}`];
      own(spawn(join(celery, 'celery'), args, { env: { ...env, QUEUE }, stdio: 'ignore' }));
    }
    const rows: ResultRow[] = [];
    for (const latencyMs of LATENCIES_MS) {
      await harness.meter(latencyMs);
      const { stdout } = await promisify(execFile)(join(celery, 'python'), ['-m', 'celery_holds'], { env });
      const { single, backlog, block }: { single: Pair; backlog: Pair; block: number } = JSON.parse(stdout);
      rows.push(
        compared(withLatency('A Celery task, from send to start', latencyMs), single),
        compared(withLatency('A Celery task, on a backlog for one process', latencyMs), backlog),
        { what: withLatency('An empty `with idlefence.hold()`', latencyMs), ours: `${rounded(block)} ms` },
      );
    }
    return rows;
  });
}
