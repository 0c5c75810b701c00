import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { systemRuntime } from '../lib/aws/runtime.ts';
import { logNormalLengths } from '../lib/compare/workload.ts';
import { SECOND } from '../lib/core/timing.ts';
import { type Kind, onInstance } from './instance.ts';
import type { Consumed } from './programs/consumer.ts';
import { CLI, figure, LATENCIES_MS, median, medianBy, messageFrom, type Rig, type Row, withLatency } from './rig.ts';

interface Rate {
  readonly perSecond: number;
}

const ROUNDS = 3;
const SIGMA = 0.6;

function consume(rig: Rig, kind: Kind, bodies: readonly string[], latencyMs: number) {
  return onInstance(rig, async ({ send, emptied, start }) => {
    await send(bodies);
    await rig.meter(latencyMs);
    const { spanMs, workedMs } = await messageFrom<Consumed>(start('consumer.ts', kind, bodies.length));
    const { writeUnits } = await rig.meter();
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
  rig: Rig,
  bodies: readonly string[],
  latencyMs: number,
  runOurs: () => Promise<Ours>,
) {
  const tried: (Rate & { kind: Kind })[] = [];
  for (const kind of ['batch', 'single', 'apart'] as const) {
    tried.push({ kind, ...(await consume(rig, kind, bodies.slice(0, bodies.length / 3), latencyMs)) });
  }
  const { kind } = tried.reduce((best, one) => (one.perSecond > best.perSecond ? one : best));
  const [runs, rates]: [Ours[], number[]] = [[], []];
  for (let round = 0; round < ROUNDS; round++) {
    runs.push(await runOurs());
    rates.push((await consume(rig, kind, bodies, latencyMs)).perSecond);
  }
  const ours = medianBy(runs, ({ perSecond }) => perSecond);
  const times = ours.perSecond / median(rates);
  const baseline = `${figure(median(rates))} jobs/s`;
  return { ...ours, times, row: { ours: `${figure(ours.perSecond)} jobs/s (${figure(times)}x)`, baseline } };
}

export async function* throughput(rig: Rig): AsyncIterable<Row> {
  const lengthMs = logNormalLengths(50, SIGMA, systemRuntime.random);
  for (const latencyMs of LATENCIES_MS) {
    const race = (bodies: readonly string[]) =>
      compare(rig, bodies, latencyMs, () => consume(rig, 'idlefence', bodies, latencyMs));
    const empty = await race(Array(latencyMs ? 6000 : 30_000).fill('0'));
    yield { what: withLatency('10 slots, no-op jobs', latencyMs), ...empty.row, target: '2x', met: empty.times >= 2 };

    const short = await race(Array.from({ length: 1000 }, () => `${Math.ceil(lengthMs())}`));
    const least = latencyMs ? 0.87 : 0.95;
    yield {
      what: withLatency('10 slots, log-normal jobs of 50 ms', latencyMs),
      ours: `${short.row.ours}, slots ${figure(100 * short.full)}% full`,
      baseline: short.row.baseline,
      target: `1x, ${figure(100 * least)}% full`,
      met: short.times >= 1 && short.full >= least,
    };
    if (!latencyMs) continue;
    const { writesAJob } = short;
    yield {
      what: 'Write units a job, on that backlog',
      ours: figure(writesAJob),
      target: '0.01',
      met: writesAJob <= 0.01,
    };
  }
}

/** From the first job's end to the last one's, as the log tells them. */
function runCommands(rig: Rig, bodies: readonly string[], latencyMs: number): Promise<Rate> {
  return onInstance(rig, async ({ env, send, emptied, own }) => {
    await send(bodies);
    await rig.meter(latencyMs);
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

export async function* commandJobs(rig: Rig): AsyncIterable<Row> {
  const bodies = Array(1500).fill('!');
  for (const [latencyMs, bystanders] of [...LATENCIES_MS.map((each) => [each, 0] as const), [0, 2000] as const]) {
    const crowd = Array.from({ length: bystanders }, () => spawn('sleep', ['600'], { stdio: 'ignore' }));
    try {
      const { row } = await compare(rig, bodies, latencyMs, () => runCommands(rig, bodies, latencyMs));
      const beside = bystanders ? `, beside ${figure(bystanders)} other processes` : '';
      yield { what: withLatency(`\`idlefence run -- true\`, 10 slots${beside}`, latencyMs), ...row };
    } finally {
      for (const bystander of crowd) bystander.kill();
    }
  }
}
