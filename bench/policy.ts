import { join } from 'node:path';
import { METRICS } from '../lib/core/names.ts';
import { makeFleet, type SeededFleet } from './fleets.ts';
import { type Harness, LATENCIES_MS, median, medianBy, type ResultRow, ROOT, rounded, withLatency } from './harness.ts';
import { expectEach, type Invoked, invoke, LAMBDA_HEAP } from './lambda.ts';

const POLICY = join(ROOT, 'dist/lambda/termination-policy/index.mjs');
const HEAP_CAPS = ['--max-semi-space-size=16', '--max-old-space-size=96'];
const WARM_UP = 4;
const WARM_CALLS = 14;
const ROUNDS = 5;

interface CallOptions {
  /** The bundle of a baseline, which is called in the policy's place. */
  readonly bundle?: string;
  readonly wanted?: number;
  readonly times?: number;
  readonly latencyMs?: number;
  readonly execArgv?: string[];
  /** What was returned is left out of the process's next event, and made idle again afterwards. */
  readonly terminate?: boolean;
}

interface WarmCall {
  readonly callMs: number;
  readonly cpuMs: number;
  readonly parseMs: number;
  readonly requests: number;
  readonly readUnits: number;
}

async function call(harness: Harness, fleet: SeededFleet, options: CallOptions): Promise<Invoked> {
  const { bundle = POLICY, wanted = 10, times = 1, latencyMs = 0, terminate, execArgv } = options;
  const env = harness.environment({ IDLEFENCE_TABLE: fleet.table, TERMINATE: terminate ? 'yes' : '' });
  const calls = await invoke(harness, { bundle, eventFile: fleet.eventFile(wanted), times, latencyMs, env, execArgv });
  if (terminate) await fleet.restore(calls.ids);
  return calls;
}

/** Makes calls that must each return this many instances. The policy must cordon the rest, and report no fault. */
async function checkedCalls(
  harness: Harness,
  fleet: SeededFleet,
  returned: number,
  options: CallOptions,
): Promise<Invoked> {
  const calls = await call(harness, fleet, options);
  expectEach('The number returned', calls.returned, returned);
  if (options.bundle) return calls;
  expectEach(METRICS.faults, calls.metric(METRICS.faults), 0);
  const missing = (options.wanted ?? 10) - returned;
  if (missing > 0) expectEach(METRICS.cordoned, calls.metric(METRICS.cordoned), missing);
  return calls;
}

/** The median warm call, and what one call uses on average. */
async function warm(harness: Harness, fleet: SeededFleet, returned: number, options: CallOptions): Promise<WarmCall> {
  const { times = WARM_CALLS } = options;
  const calls = await checkedCalls(harness, fleet, returned, { terminate: true, times, ...options });
  const warmMedian = (all: readonly number[]): number => median(all.slice(WARM_UP));
  const [callMs, cpuMs, parseMs] = [warmMedian(calls.callMs), warmMedian(calls.cpuMs), warmMedian(calls.parseMs)];
  return { callMs, cpuMs, parseMs, requests: calls.requests / times, readUnits: calls.readUnits / times };
}

/** Takes each measurement several times, and returns the medians. They take turns, since the machine's speed drifts. */
async function mediansInTurn<const Measures extends readonly (() => Promise<WarmCall>)[]>(measures: Measures) {
  const results: WarmCall[][] = measures.map(() => []);
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, measure] of measures.entries()) results[index]?.push(await measure());
  }
  return results.map((rounds) => medianBy(rounds, ({ callMs }) => callMs)) as { [Index in keyof Measures]: WarmCall };
}

export async function* warmCalls(harness: Harness): AsyncIterable<ResultRow> {
  const bundle = await harness.bundle('baselines/read-all.ts');
  const use = ({ cpuMs, readUnits }: WarmCall): string =>
    `${rounded(cpuMs)} ms of CPU, ${rounded(readUnits)} read units`;
  for (const idleShare of [0.5, 0.01, 0]) {
    const fleet = await makeFleet(harness, { size: 30_000, idleShare });
    for (const latencyMs of LATENCIES_MS) {
      const expected = idleShare > 0 ? 10 : 0;
      const [theirs, ours] = await mediansInTurn([
        () => warm(harness, fleet, expected, { bundle, latencyMs, terminate: false, times: WARM_UP + 3 }),
        () => warm(harness, fleet, expected, { latencyMs }),
      ]);
      const times = theirs.callMs / ours.callMs;
      yield {
        what: withLatency(`Warm call, 30,000 instances, ${100 * idleShare}% idle`, latencyMs),
        ours: `${rounded(ours.callMs)} ms (${rounded(times)}x), ${use(ours)}`,
        baseline: `${rounded(theirs.callMs)} ms, ${use(theirs)}`,
      };
    }
  }
}

export async function* growth(harness: Harness): AsyncIterable<ResultRow> {
  const show = ({ callMs, requests, readUnits }: WarmCall): string =>
    `${rounded(callMs)} ms, ${rounded(requests)} requests, ${rounded(readUnits)} read units`;
  for (const latencyMs of LATENCIES_MS) {
    const large = await makeFleet(harness, { size: 30_000, idleShare: 0.5 });
    const withDead = await makeFleet(harness, { size: 30_000, idleShare: 0.5, dead: 5000 });
    const small = await makeFleet(harness, { size: 300, idleShare: 0.5 });
    const on = (fleet: SeededFleet) => () => warm(harness, fleet, 10, { latencyMs });
    const [before, after, behind] = await mediansInTurn([on(small), on(large), on(withDead)]);
    const parses = (after.callMs - before.callMs) / after.parseMs;
    yield {
      what: withLatency('Warm call, from 300 instances to 30,000', latencyMs),
      ours: `${show(after)}: ${rounded(parses)} parses more`,
      baseline: show(before),
    };
    yield {
      what: withLatency('Warm call behind 5,000 dead records', latencyMs),
      ours: `${rounded(behind.callMs)} ms (${rounded(behind.callMs / after.callMs)}x)`,
      baseline: `${rounded(after.callMs)} ms`,
    };
  }
}

export async function* memory(harness: Harness): AsyncIterable<ResultRow> {
  const fleet = await makeFleet(harness, { size: 30_000, idleShare: 0.5 });
  const empty = await harness.bundle('baselines/empty.ts');
  for (const [heap, execArgv] of Object.entries({ 'heap caps': HEAP_CAPS, "Lambda's own heap limits": LAMBDA_HEAP })) {
    const ours = await checkedCalls(harness, fleet, 10, { times: 200, execArgv });
    const theirs = await checkedCalls(harness, fleet, 0, { bundle: empty, times: 200, execArgv });
    yield {
      what: `The Lambda over 200 calls at 30,000, with ${heap}`,
      ours: `${rounded(ours.peakBytes / 2 ** 20)} MB, ${rounded(median(ours.callMs))} ms a call`,
      baseline: `${rounded(theirs.peakBytes / 2 ** 20)} MB`,
    };
  }
}

export async function* coldStarts(harness: Harness): AsyncIterable<ResultRow> {
  const bundle = await harness.bundle('baselines/minimal.ts');
  for (const latencyMs of LATENCIES_MS) {
    const [ours, theirs]: [number[], number[]] = [[], []];
    for (let round = 0; round < 25; round++) {
      const fleet = await makeFleet(harness, { size: 100, idleShare: 0.5 });
      ours.push((await checkedCalls(harness, fleet, 10, { latencyMs })).coldMs);
      theirs.push((await checkedCalls(harness, fleet, 0, { latencyMs, bundle })).coldMs);
    }
    const moreMs = median(ours) - median(theirs);
    yield {
      what: withLatency('Cold process to first answer, 100 instances', latencyMs),
      ours: `${rounded(median(ours))} ms (${rounded(moreMs)} more)`,
      baseline: `${rounded(median(theirs))} ms`,
    };
  }
  for (const size of [10, 30_000]) {
    const fleet = await makeFleet(harness, { size, idleShare: 0.5 });
    const times: number[] = [];
    for (let round = 0; round < ROUNDS; round++) {
      times.push((await checkedCalls(harness, fleet, 1, { wanted: 1, latencyMs: 5, terminate: true })).coldMs);
    }
    const what = withLatency(`Cold process, 1 wanted of ${rounded(size)}`, 5);
    yield { what, ours: `${rounded(median(times))} ms` };
  }
}

export async function* massScaleIn(harness: Harness): AsyncIterable<ResultRow> {
  for (const wanted of [1000, 5000]) {
    for (const latencyMs of LATENCIES_MS) {
      const {
        returned: [count = 0],
        coldMs,
      } = await call(harness, await makeFleet(harness, { size: 2 * wanted, idleShare: 0.75 }), { wanted, latencyMs });
      yield {
        what: withLatency(`Cold process, ${rounded(wanted)} wanted`, latencyMs),
        ours: `${count.toLocaleString('en-US')} in ${rounded(coldMs)} ms`,
      };
    }
  }
  const busy = await call(harness, await makeFleet(harness, { size: 10_000, idleShare: 0 }), {
    wanted: 5000,
    latencyMs: 5,
  });
  const [cordoned = 0] = busy.metric(METRICS.cordoned);
  yield {
    what: withLatency('Cold process, 5,000 wanted and none idle', 5),
    ours: `${rounded(cordoned)} cordoned in ${rounded(busy.coldMs)} ms`,
  };
}
