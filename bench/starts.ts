import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import {
  CLI,
  type Harness,
  LATENCIES_MS,
  median,
  messageFrom,
  type ResultRow,
  rounded,
  withLatency,
} from './harness.ts';
import { type ConsumerKind, onInstance } from './instance.ts';
import type { Consumed } from './programs/consumer.ts';
import type { Holds } from './programs/holder.ts';

const JOBS = 31;
/** Long enough for the last job's hold to have been released. */
const PAUSE_MS = 1500;

/** The median delay of each consumer. They run side by side, and are sent jobs in turn. */
async function measureDelays(harness: Harness, kinds: readonly ConsumerKind[], latencyMs: number): Promise<number[]> {
  const ready = kinds.map(() => Promise.withResolvers<void>());
  const begun = Promise.all(ready.map(({ promise }) => promise)).then(() => harness.meter(latencyMs));
  const delays: Promise<number>[] = [];
  for (const [turn, kind] of kinds.entries()) {
    const delay = onInstance(harness, async ({ send, start }) => {
      const consumed = messageFrom<Consumed>(start('consumer.ts', kind, JOBS));
      ready[turn]?.resolve();
      await begun;
      const firstAt = performance.now() + PAUSE_MS * (1 + turn / kinds.length);
      for (let job = 0; job < JOBS; job++) {
        await setTimeout(firstAt + job * PAUSE_MS - performance.now());
        await send([`@${performance.timeOrigin + performance.now()}`]);
      }
      return median((await consumed).delaysMs);
    });
    delays.push(delay);
    await Promise.race([ready[turn]?.promise, delay]);
  }
  return Promise.all(delays);
}

export async function* jobStart(harness: Harness): AsyncIterable<ResultRow> {
  for (const latencyMs of LATENCIES_MS) {
    const [ours = 0, plain = 0, writing = 0] = await measureDelays(
      harness,
      ['idlefence', 'single', 'writing'],
      latencyMs,
    );
    yield {
      what: withLatency('From send to start, on an idle worker', latencyMs),
      ours: `${rounded(ours)} ms`,
      baseline: `${rounded(plain)} ms; ${rounded(writing)} ms with one write`,
    };
  }
  for (const latencyMs of LATENCIES_MS) {
    const { firstMs, nextMs } = await onInstance(harness, async ({ start }) => {
      await harness.meter(latencyMs);
      return messageFrom<Holds>(start('holder.ts'));
    });
    const ours = `${rounded(median(firstMs))} ms when idle, ${rounded(median(nextMs))} ms back to back`;
    yield { what: withLatency('A hold of `createFence`, from call to start', latencyMs), ours };
  }
}

export async function* commandStart(harness: Harness): AsyncIterable<ResultRow> {
  yield* await onInstance(harness, async ({ env: base, own }): Promise<ResultRow[]> => {
    const env = { ...base, IDLEFENCE_SOCKET: join(harness.folder, 'agent.sock') };
    await once(own(spawn(process.execPath, [CLI, 'agent'], { env })).stderr, 'data');
    const holding = [CLI, 'hold', '--', 'true'];
    const commands = [
      [['-e', '0'], 0],
      [[CLI, '--help'], 0],
      [holding, 0],
      [holding, 5],
    ] as const;
    const times: number[][] = commands.map(() => []);
    for (let round = 0; round < 21; round++) {
      for (const [index, [args, latencyMs]] of commands.entries()) {
        await harness.meter(latencyMs);
        const begunAt = performance.now();
        if (spawnSync(process.execPath, args, { env }).status !== 0) throw new Error(`${args.join(' ')} failed.`);
        times[index]?.push(performance.now() - begunAt);
      }
    }
    const [bare = 0, help = 0, hold = 0, slowHold = 0] = times.map(median);
    const row = (what: string, tookMs: number): ResultRow => ({
      what,
      ours: `${rounded(tookMs)} ms (${rounded(tookMs - bare)} more)`,
      baseline: `${rounded(bare)} ms`,
    });
    return [
      row('`idlefence --help`', help),
      row('`idlefence hold -- true`', hold),
      row(withLatency('`idlefence hold -- true`', 5), slowHold),
    ];
  });
}
