// `idlefence demo` runs the same jobs and scale-in on two groups side by side: one with idlefence, and one with the
// default termination policy.
import type { AutoScalingScaleInEvent } from 'aws-lambda';
import { systemRuntime } from '../aws/runtime.ts';
import { sleep } from '../core/clock.ts';
import { SECOND } from '../core/timing.ts';
import type { CustomPolicy, Timings } from '../sim/auto-scaling.ts';
import { type Cloud, startCloud } from './cloud.ts';
import { LOCAL_TABLE, loopbackEnvironment } from './environment.ts';
import { type LocalFleet, type LocalInstance, startFleet, type Totals } from './fleet.ts';
import { type Invocation, LocalLambda } from './lambda.ts';

const SMALL = 2;
const LARGE = 6;
/** The lengths of the jobs, in seconds. The last wave arrives during the scale-in, when a job can race a claim. */
const WAVES = { first: [2, 2, 1], peak: [3, 4, 4, 5, 6, 7], late: [1, 2, 1] };
const LATE_JOB_EVERY_MS = 2 * SECOND;
const FRAME_MS = 200;
/** Auto Scaling's timings are shortened, except for the policy's deadline of 2 s. */
const TIMINGS: Partial<Timings> = {
  launchMs: SECOND,
  firstCallMs: SECOND,
  roundMs: 2 * SECOND,
  actMs: SECOND,
  terminationMs: [0, 0],
};
const SETTINGS = { IDLEFENCE_POLL_WAIT: '1s', IDLEFENCE_HEARTBEAT: '2s', IDLEFENCE_VISIBILITY: '6s' };

export type SideName = 'idlefence' | 'default';

export interface SideView {
  readonly name: SideName;
  readonly instances: readonly LocalInstance[];
  readonly totals: Totals;
  /** What has happened so far, oldest first. */
  readonly notes: readonly string[];
}

export interface DemoOptions {
  readonly bundle?: string;
  readonly timeLimitMs: number;
  readonly signal: AbortSignal;
  onFrame(sides: readonly SideView[], elapsedMs: number): void;
}

export interface SideResult extends Totals {
  /** Whether the group reached its size and the queue was emptied within the time limit. */
  readonly completed: boolean;
}

export interface DemoResult extends Record<SideName, SideResult> {
  /** What went wrong under idlefence. */
  readonly problems: readonly string[];
  readonly seconds: number;
}

interface Side {
  readonly name: SideName;
  readonly fleet: LocalFleet;
  readonly notes: string[];
}

export function listProblems({ jobsKilled, jobsLost, completed }: SideResult): string[] {
  return [
    ...(jobsKilled > 0 ? [`Jobs killed: ${jobsKilled}.`] : []),
    ...(jobsLost > 0 ? [`Jobs lost: ${jobsLost}.`] : []),
    ...(completed ? [] : ['The work or the scale-in was not finished within the time limit.']),
  ];
}

function describeCall({ Cause }: AutoScalingScaleInEvent, { summary, error, answer }: Invocation): string {
  if (!summary) return `${Cause}: ${error ? `the function failed. ${error}` : `answered ${JSON.stringify(answer)}`}`;
  const kept = Object.entries(summary.kept).map(([reason, { count }]) => `${count} ${reason}`);
  const fault = summary.fault ? ` (${summary.fault.reason})` : '';
  return `${Cause}: ${summary.wanted} wanted, ${summary.returned} given, kept ${kept.join(', ') || 'none'}${fault}`;
}

async function startSide(cloud: Cloud, name: SideName, lambda?: LocalLambda): Promise<Side> {
  const notes: string[] = [];
  const policy: CustomPolicy | undefined =
    lambda &&
    (async (event) => {
      const invocation = await lambda.invoke(event);
      notes.push(describeCall(event, invocation));
      return invocation.answer;
    });
  return { name, notes, fleet: await startFleet(cloud, { name, policy, timings: TIMINGS, settings: SETTINGS }) };
}

/**
 * Runs the demo on one group. Each step waits for the one before it and not for the clock, so a slow machine shows the
 * same events.
 */
async function play({ fleet, notes }: Side, signal: AbortSignal): Promise<void> {
  const { group } = fleet;
  function scaleTo(size: number, note: string): void {
    notes.push(note);
    group.setDesiredCapacity(size);
  }
  scaleTo(SMALL, `Starting ${SMALL} instances`);
  await fleet.until(() => fleet.up === SMALL, signal);
  for (const seconds of WAVES.first) await fleet.send(seconds);
  scaleTo(LARGE, `Work arrives: scaling out to ${LARGE}`);
  await fleet.until(async () => fleet.up === LARGE && (await fleet.queue.size()) === 0, signal);
  for (const seconds of WAVES.peak) await fleet.send(seconds);
  const begun = (): number => fleet.machines.flatMap(({ runs }) => runs).length;
  await fleet.until(() => begun() >= WAVES.first.length + WAVES.peak.length, signal);
  scaleTo(SMALL, `Scaling in to ${SMALL}, with ${fleet.busy} instances busy`);
  for (const seconds of WAVES.late) {
    await sleep(systemRuntime.clock, LATE_JOB_EVERY_MS, signal);
    await fleet.send(seconds);
  }
  const isSmall = (): boolean => group.instances.length === SMALL && fleet.up === SMALL;
  await fleet.until(async () => (await fleet.queue.size()) === 0 && isSmall() && fleet.busy === 0, signal);
  group.stop();
  notes.push(`Done: the queue is empty, and ${SMALL} instances are left`);
}

async function playAll(sides: readonly Side[], options: DemoOptions, elapsedMs: () => number): Promise<SideResult[]> {
  const timeLimit = AbortSignal.timeout(Math.max(0, Math.round(options.timeLimitMs - elapsedMs())));
  const over = new AbortController();
  const signal = AbortSignal.any([options.signal, timeLimit, over.signal]);
  const results = Promise.all(
    sides.map(async (side): Promise<SideResult> => {
      const completed = await play(side, signal).then(
        () => true,
        (error: unknown) => (error === timeLimit.reason ? false : Promise.reject(error)),
      );
      return { ...(await side.fleet.totals()), completed };
    }),
  );
  const end = (): void => over.abort();
  results.then(end, end);

  async function frame(): Promise<void> {
    const views = sides.map(async ({ name, fleet, notes }) => ({
      name,
      notes,
      instances: await fleet.view(),
      totals: await fleet.totals(),
    }));
    options.onFrame(await Promise.all(views), elapsedMs());
  }
  try {
    while (!over.signal.aborted) {
      await sleep(systemRuntime.clock, FRAME_MS, over.signal);
      await frame();
    }
  } finally {
    end();
  }
  return results;
}

/** Runs the demo, and rejects if `signal` is aborted. Either way, all its processes have ended when it settles. */
export async function runDemo(options: DemoOptions): Promise<DemoResult> {
  const startedAt = performance.now();
  const elapsedMs = (): number => performance.now() - startedAt;
  const cloud = await startCloud();
  const sides: Side[] = [];
  let lambda: LocalLambda | undefined;
  try {
    const env = { ...loopbackEnvironment(cloud.endpoints), IDLEFENCE_TABLE: LOCAL_TABLE };
    lambda = new LocalLambda({ env, bundle: options.bundle });
    sides.push(await startSide(cloud, 'idlefence', lambda), await startSide(cloud, 'default'));
    const [fenced, unfenced] = (await playAll(sides, options, elapsedMs)) as [SideResult, SideResult];
    const seconds = Math.round(elapsedMs() / SECOND);
    return { idlefence: fenced, default: unfenced, problems: listProblems(fenced), seconds };
  } finally {
    await Promise.all([...sides.map(({ fleet }) => fleet.stop()), lambda?.stop()]);
    await cloud.stop();
  }
}
