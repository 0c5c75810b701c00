import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { systemRuntime } from '../lib/aws/runtime.ts';
import { logNormalLengths } from '../lib/compare/workload.ts';
import { SECOND } from '../lib/core/timing.ts';
import {
  CLI,
  type Harness,
  LATENCIES_MS,
  median,
  medianBy,
  messageFrom,
  type ResultRow,
  rounded,
  withLatency,
} from './harness.ts';
import { type ConsumerKind, onInstance } from './instance.ts';
import type { Consumed } from './programs/consumer.ts';

interface Rate {
  readonly perSecond: number;
}

const ROUNDS = 3;
const SIGMA = 0.6;

function consume(harness: Harness, kind: ConsumerKind, bodies: readonly string[], latencyMs: number) {
  return onInstance(harness, async ({ send, emptied, start }) => {
    await send(bodies);
    await harness.meter(latencyMs);
    const { spanMs, workedMs } = await messageFrom<Consumed>(start('consumer.ts', kind, bodies.length));
    const { writeUnits } = await harness.meter();
    await emptied();
    return {
      perSecond: (SECOND * bodies.length) / spanMs,
      full: workedMs / (10 * spanMs),
      writesAJob: writeUnits / bodies.length,
    };
  });
}

/** The best of sqs-consumer's three ways to run 10 at once is found first. Then it and idlefence take turns. */
async function compare<Ours extends Rate>(
  harness: Harness,
  bodies: readonly string[],
  latencyMs: number,
  runOurs: () => Promise<Ours>,
) {
  const tried: (Rate & { kind: ConsumerKind })[] = [];
  for (const kind of ['batch', 'single', 'apart'] as const) {
    tried.push({ kind, ...(await consume(harness, kind, bodies.slice(0, bodies.length / 3), latencyMs)) });
  }
  const { kind } = tried.reduce((best, one) => (one.perSecond > best.perSecond ? one : best));
  const [runs, rates]: [Ours[], number[]] = [[], []];
  for (let round = 0; round < ROUNDS; round++) {
    runs.push(await runOurs());
    rates.push((await consume(harness, kind, bodies, latencyMs)).perSecond);
  }
  const ours = medianBy(runs, ({ perSecond }) => perSecond);
  const times = ours.perSecond / median(rates);
  const baseline = `${rounded(median(rates))} jobs/s`;
  return { ...ours, times, row: { ours: `${rounded(ours.perSecond)} jobs/s (${rounded(times)}x)`, baseline } };
}

export async function* throughput(harness: Harness): AsyncIterable<ResultRow> {
  const lengthMs = logNormalLengths(50, SIGMA, systemRuntime.random);
  for (const latencyMs of LATENCIES_MS) {
    const race = (bodies: readonly string[]) =>
      compare(harness, bodies, latencyMs, () => consume(harness, 'idlefence', bodies, latencyMs));
    const empty = await race(Array(latencyMs ? 6000 : 30_000).fill('0'));
    yield { what: withLatency('10 slots, no-op jobs', latencyMs), ...empty.row };

    const short = await race(Array.from({ length: 1000 }, () => `${Math.ceil(lengthMs())}`));
    yield {
      what: withLatency('10 slots, log-normal jobs of 50 ms', latencyMs),
      ours: `${short.row.ours}, slots ${rounded(100 * short.full)}% full`,
      baseline: short.row.baseline,
    };
    if (!latencyMs) continue;
    const { writesAJob } = short;
    yield {
      what: 'Write units a job, on that backlog',
      ours: rounded(writesAJob),
    };
  }
}

/** Measures `idlefence run` from the first job's end to the last one's, as its log shows them. */
function runCommands(harness: Harness, bodies: readonly string[], latencyMs: number): Promise<Rate> {
  return onInstance(harness, async ({ env, send, emptied, own }) => {
    await send(bodies);
    await harness.meter(latencyMs);
    const worker = own(spawn(CLI, ['run', '--concurrency', '10', '--', 'true'], { env }));
    const ends: number[] = [];
    for await (const line of createInterface(worker.stderr)) {
      if (JSON.parse(line).event === 'job-done' && ends.push(performance.now()) === bodies.length) {
        const perSecond = (SECOND * (bodies.length - 1)) / (performance.now() - (ends[0] ?? 0));
        return emptied().then(() => ({ perSecond }));
      }
    }
    throw new Error('`idlefence run` ended before its jobs were done.');
  });
}

export async function* commandJobs(harness: Harness): AsyncIterable<ResultRow> {
  const bodies = Array(1500).fill('!');
  for (const [latencyMs, bystanders] of [...LATENCIES_MS.map((each) => [each, 0] as const), [0, 2000] as const]) {
    const otherProcesses = Array.from({ length: bystanders }, () => spawn('sleep', ['600'], { stdio: 'ignore' }));
    try {
      const { row } = await compare(harness, bodies, latencyMs, () => runCommands(harness, bodies, latencyMs));
      const beside = bystanders ? `, beside ${rounded(bystanders)} other processes` : '';
      yield { what: withLatency(`\`idlefence run -- true\`, 10 slots${beside}`, latencyMs), ...row };
    } finally {
      for (const bystander of otherProcesses) bystander.kill();
    }
  }
}
