// What one instance's worker costs in DynamoDB. The shipped code runs in virtual time, so that it can run for days.
import { marshall } from '@aws-sdk/util-dynamodb';
import { randomExponential } from 'd3-random';
import { PRICES } from '../lib/compare/network.ts';
import { logNormalLengths } from '../lib/compare/workload.ts';
import { HOUR, MINUTE, SECOND } from '../lib/core/timing.ts';
import type { InstanceRecord } from '../lib/fence/record.ts';
import { AutoScalingGroup } from '../lib/sim/auto-scaling.ts';
import { SIMULATED_ACCOUNT } from '../lib/sim/fakes.ts';
import { SimulatedMachine } from '../lib/sim/machine.ts';
import { MemoryQueue } from '../lib/sim/memory-queue.ts';
import { MemoryStore } from '../lib/sim/memory-store.ts';
import { virtualTime } from '../lib/sim/virtual-time.ts';
import { wired } from '../lib/sim/wire.ts';
import { simulatedSettings } from '../lib/sim/worker.ts';
import { writeMeter } from './capacity-units.ts';
import type { ResultRow } from './harness.ts';
import { GROUP, ZONES } from './records.ts';

const MONTH_MS = 730 * HOUR;
const SIGMA = 0.6;
const WORKLOADS = [
  ['3 h', 3 * HOUR, [4]],
  ['10 min', 10 * MINUTE, [1, 4]],
  ['1 min', MINUTE, [1, 4, 64]],
  ['5 s', 5 * SECOND, [1, 4]],
  ['200 ms', 200, [1, 4]],
] as const;

/** @param load the share of the slots that the jobs would fill. Above 1 there is always a backlog. */
async function dollarsAMonth(slots: number, meanMs: number, load: number): Promise<number> {
  const runtime = virtualTime(Date.now() % 2 ** 31);
  const writeUnitsFor = writeMeter();
  let dollars = 0;
  const store = wired(new MemoryStore(), (send, method, [first]) => {
    if (method === 'get') dollars += PRICES.read / 1e6;
    if (method === 'swap') {
      const item = marshall(first as InstanceRecord, { removeUndefinedValues: true });
      dollars += (PRICES.write * writeUnitsFor(item)) / 1e6;
    }
    return send();
  });
  const queue = new MemoryQueue(runtime);
  const lengthMs = logNormalLengths(meanMs, SIGMA, runtime.random);
  const gapMs = randomExponential.source(runtime.random.fraction)((load * slots) / meanMs);
  function arrive(): void {
    queue.send({ body: `${Math.ceil(lengthMs())}` });
    runtime.clock.after(gapMs(), arrive);
  }
  if (load > 0) arrive();

  const group = new AutoScalingGroup(runtime, { name: GROUP, account: SIMULATED_ACCOUNT, zones: ZONES });
  const settings = simulatedSettings({ concurrency: slots });
  for (const instance of group.attach([{ zone: ZONES[0] ?? '' }])) {
    new SimulatedMachine(instance, { runtime, store, queue, settings, runs: [] });
  }
  const spanMs = Math.min(Math.max(2 * HOUR, 500 * meanMs), 100 * HOUR);
  await runtime.advance(spanMs);
  return (dollars * MONTH_MS) / spanMs;
}

export async function* cost(): AsyncIterable<ResultRow> {
  const row = (what: string, dollars: readonly number[]): ResultRow => ({
    what,
    ours: dollars.map((amount) => `$${amount.toFixed(3)}`).join(', '),
  });
  yield row('DynamoDB for an idle instance, a month', [await dollarsAMonth(1, HOUR, 0)]);
  for (const [name, meanMs, slotCounts] of WORKLOADS) {
    for (const slots of slotCounts) {
      const dollars = [];
      for (const load of [0.1, 0.6, 1.2]) dollars.push(await dollarsAMonth(slots, meanMs, load));
      yield row(
        `Jobs of ${name} in ${slots === 1 ? '1 slot' : `${slots} slots`}: 10% full, 60% full, a backlog`,
        dollars,
      );
    }
  }
}
