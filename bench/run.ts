// `npm run bench [-- NAME...]`: measures the built artefacts, and prints the figures of docs/internals/performance.md.
import { rmSync } from 'node:fs';
import { cpus } from 'node:os';
import { confineToLoopback } from '../lib/local/environment.ts';
import { cost } from './cost.ts';
import { Harness, type ResultRow } from './harness.ts';
import { idleWorker } from './idle.ts';
import { operations } from './operations.ts';
import { coldStarts, growth, massScaleIn, memory, warmCalls } from './policy.ts';
import { pythonHolds } from './python.ts';
import { simulation } from './simulation.ts';
import { commandStart, jobStart } from './starts.ts';
import { commandJobs, throughput } from './throughput.ts';

const BENCHMARKS: Record<string, (harness: Harness) => AsyncIterable<ResultRow>> = {
  warm: warmCalls,
  growth,
  memory,
  cold: coldStarts,
  mass: massScaleIn,
  throughput,
  run: commandJobs,
  start: jobStart,
  idle: idleWorker,
  cost,
  commands: commandStart,
  python: pythonHolds,
  operations,
  simulate: simulation,
};

const asked = process.argv.slice(2);
const stray = asked.find((name) => !Object.hasOwn(BENCHMARKS, name));
if (stray) {
  console.error(
    `There is no benchmark ${JSON.stringify(stray)}. The benchmarks: ${Object.keys(BENCHMARKS).join(', ')}.`,
  );
  process.exit(2);
}

confineToLoopback();
console.log(`${cpus().length} cores of ${cpus()[0]?.model}, Node ${process.version}\n`);
console.log('| What | idlefence | Baseline |\n| --- | --- | --- |');
for (const [name, benchmark] of Object.entries(BENCHMARKS)) {
  if (asked.length > 0 && !asked.includes(name)) continue;
  // Each benchmark gets new servers, so that the tables of one do not slow the next.
  const harness = await Harness.start();
  try {
    for await (const { what, ours, baseline = '' } of benchmark(harness)) {
      console.log(`| ${what} | ${ours} | ${baseline} |`);
    }
  } finally {
    harness.stop();
    rmSync(harness.folder, { recursive: true });
  }
}
