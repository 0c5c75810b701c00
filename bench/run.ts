// `npm run bench [-- NAME...]`: measures the built artefacts, and prints the figures of docs/internals/performance.md.
import { rmSync } from 'node:fs';
import { cpus } from 'node:os';
import { confineToLoopback } from '../lib/local/environment.ts';
import { cost } from './cost.ts';
import { idling } from './idle.ts';
import { operations } from './operations.ts';
import { coldStarts, growth, massScaleIn, memory, warmCalls } from './policy.ts';
import { Rig, type Row } from './rig.ts';
import { simulation } from './simulation.ts';
import { commandStart, jobStart } from './starts.ts';
import { commandJobs, throughput } from './throughput.ts';

const BENCHMARKS: Record<string, (rig: Rig) => AsyncIterable<Row>> = {
  warm: warmCalls,
  growth,
  memory,
  cold: coldStarts,
  mass: massScaleIn,
  throughput,
  run: commandJobs,
  start: jobStart,
  idle: idling,
  cost,
  commands: commandStart,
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
console.log('| What | idlefence | Baseline | Target | |\n| --- | --- | --- | --- | --- |');
for (const [name, benchmark] of Object.entries(BENCHMARKS)) {
  if (asked.length > 0 && !asked.includes(name)) continue;
  // New servers each time, so that one benchmark's tables do not slow the next.
  const rig = await Rig.start();
  try {
    for await (const { what, ours, baseline = '', target = '', met } of benchmark(rig)) {
      console.log(
        `| ${[what, ours, baseline, target, met === undefined ? '' : met ? 'met' : '**missed**'].join(' | ')} |`,
      );
    }
  } finally {
    rig.stop();
    rmSync(rig.folder, { recursive: true });
  }
}
