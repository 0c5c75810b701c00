import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { FLEET_METRICS } from '../lib/core/names.ts';
import { modelActions } from '../lib/local/servers/model-actions.ts';
import { perform, startQueryServer } from '../lib/local/servers/query-server.ts';
import { AutoScalingGroup } from '../lib/sim/auto-scaling.ts';
import { SIMULATED_ACCOUNT } from '../lib/sim/fakes.ts';
import { virtualTime } from '../lib/sim/virtual-time.ts';
import { makeFleet } from './fleets.ts';
import {
  type Harness,
  LATENCIES_MS,
  median,
  type ResultRow,
  ROOT,
  rounded,
  timeCommand,
  withLatency,
} from './harness.ts';
import { expectEach, invoke } from './lambda.ts';
import { GROUP, ZONES } from './records.ts';

const SIZES = [300, 3000, 30_000];
const NAMES = ['`status`', '`explain`', 'A reconciler pass', '`explain` in a scale-in'];
const RECONCILER = join(ROOT, 'dist/lambda/reconciler/index.mjs');

/** Whole commands, and warm passes of the reconciler, against the model of Auto Scaling on loopback. */
async function timesAt(harness: Harness, size: number, latencyMs: number): Promise<number[]> {
  const group = new AutoScalingGroup(virtualTime(), { name: GROUP, account: SIMULATED_ACCOUNT, zones: ZONES });
  const members = group.attach(Array.from({ length: size }, (_, index) => ({ zone: ZONES[index % 3] ?? '' })));
  const { table } = await makeFleet(harness, { size, idleShare: 0, members });
  const server = await startQueryServer(perform(modelActions(group)));
  const settings = { IDLEFENCE_TABLE: table, IDLEFENCE_GROUP: GROUP, AWS_ENDPOINT_URL_EC2: server.url };
  const env = harness.environment(settings, { autoScaling: server.url });
  async function time(...args: string[]): Promise<number> {
    await harness.meter(latencyMs);
    const times: number[] = [];
    for (let round = 0; round < 7; round++)
      times.push(await timeCommand([...args, '--group', GROUP, '--table', table], env));
    return median(times);
  }
  try {
    const explain = (): Promise<number> => time('explain', members[0]?.id ?? '');
    const quiet = [await time('status'), await explain()];
    const eventFile = join(harness.folder, 'schedule.json');
    writeFileSync(eventFile, '{}');
    const passes = await invoke(harness, { bundle: RECONCILER, eventFile, times: 5, latencyMs, env });
    expectEach(FLEET_METRICS.faults, passes.metric(FLEET_METRICS.faults), 0);
    expectEach(FLEET_METRICS.busy, passes.metric(FLEET_METRICS.busy), size);
    group.setDesiredCapacity(size - 10);
    // The first passes are left out, since they write each instance's launch template into its record.
    return [...quiet, median(passes.callMs.slice(2)), await explain()];
  } finally {
    await server.stop();
  }
}

export async function* operations(harness: Harness): AsyncIterable<ResultRow> {
  for (const latencyMs of LATENCIES_MS) {
    const times: number[][] = [];
    for (const size of SIZES) times.push(await timesAt(harness, size, latencyMs));
    for (const [index, name] of NAMES.entries()) {
      const seconds = times.map((atSize) => rounded((atSize[index] ?? 0) / 1000));
      yield {
        what: withLatency(`${name} at 300, 3,000 and 30,000`, latencyMs),
        ours: `${seconds.join(', ')} s`,
      };
    }
  }
}
