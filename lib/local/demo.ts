// `idlefence demo` gives the same jobs to two groups side by side, which grow from zero and shrink again. idlefence sizes
// one of them. The other asks for an instance for each job, and has the default termination policy.
import { mkdtemp, rmdir } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { AutoScalingScaleInEvent } from 'aws-lambda';
import { systemRuntime } from '../aws/runtime.ts';
import { sleep } from '../core/clock.ts';
import { SECOND } from '../core/timing.ts';
import type { CustomPolicy, Timings } from '../sim/auto-scaling.ts';
import { type Cloud, startCloud } from './cloud.ts';
import { LOCAL_TABLE, loopbackEnvironment } from './environment.ts';
import { type LocalFleet, type LocalInstance, startFleet, type Totals } from './fleet.ts';
import { type Invocation, LocalLambda } from './lambda.ts';
import { type Sizer, sizeByJobs, sizeByReconciler } from './sizer.ts';

const MAX_SIZE = 6;
/**
 * The lengths of the jobs, in seconds. The first is the long one: it runs until the group begins to shrink, and this much
 * longer. The last wave arrives during the scale-in, when a job can race a claim.
 */
const WAVES = { first: 6, peak: [4, 4, 3, 3, 3, 2, 2, 2], late: [1, 2, 1] };
const LATE_JOB_EVERY_MS = SECOND;
const FRAME_MS = 200;
/** Auto Scaling's timings are shortened, except for the policy's deadline of 2 s. */
const TIMINGS: Partial<Timings> = {
  // The scaler keeps an empty fleet's last instance for ten boots, so this counts many times over.
  launchMs: SECOND / 10,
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
  /** Whether the queue was emptied and the group was back at zero within the time limit. */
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
  readonly sizer: Sizer;
  readonly notes: string[];
}

export function listProblems({ jobsKilled, jobsLost, completed }: SideResult): string[] {
  return [
    ...(jobsKilled > 0 ? [`Jobs killed: ${jobsKilled}.`] : []),
    ...(jobsLost > 0 ? [`Jobs lost: ${jobsLost}.`] : []),
    ...(completed || jobsKilled > 0 ? [] : ['The work or the scale-in was not finished within the time limit.']),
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
  const fleet = await startFleet(cloud, { name, policy, maxSize: MAX_SIZE, timings: TIMINGS, settings: SETTINGS });
  const note = (text: string): void => void notes.push(text);
  const sizer = lambda ? await sizeByReconciler(cloud, fleet, note) : sizeByJobs(fleet, note);
  return { name, notes, fleet, sizer };
}

/**
 * Runs the demo on one group. It only sends jobs, and sets no size. Each wave waits for an event and
 * not for the clock, so a slow machine shows the same story. It resolves with whether all the work was done.
 */
async function play({ name, fleet, notes }: Side, signal: AbortSignal): Promise<boolean> {
  const { group } = fleet;
  const begun = (): number => fleet.machines.flatMap(({ runs }) => runs).length;
  const gate = await mkdtemp(join(tmpdir(), 'idlefence-demo-'));
  try {
    notes.push('One job arrives, and there is no instance');
    await fleet.send(WAVES.first, gate);
    await fleet.until(() => begun() > 0, signal);
    notes.push(`${WAVES.peak.length} more jobs arrive`);
    for (const seconds of WAVES.peak) await fleet.send(seconds);
    await fleet.until(() => group.desiredCapacity < fleet.machines.length, signal);
  } finally {
    await rmdir(gate);
  }
  for (const seconds of WAVES.late) {
    await sleep(systemRuntime.clock, LATE_JOB_EVERY_MS, signal);
    await fleet.send(seconds);
  }
  const isEmpty = (): boolean => group.instances.length === 0 && fleet.machines.every(({ state }) => state === 'off');
  const isDone = async (): Promise<boolean> => (await fleet.queue.size()) === 0 && isEmpty();
  // The scaler counts on the policy to spare busy instances. Under one that does not, a long job might never finish.
  const hasFailed = async (): Promise<boolean> => name === 'idlefence' && (await fleet.totals()).jobsKilled > 0;
  await fleet.until(async () => (await isDone()) || (await hasFailed()), signal);
  const completed = await isDone();
  notes.push(completed ? 'Done: the queue is empty, and no instance is left' : 'Stopped, since a job was killed');
  return completed;
}

async function playAll(sides: readonly Side[], options: DemoOptions, elapsedMs: () => number): Promise<SideResult[]> {
  const timeLimit = AbortSignal.timeout(Math.max(0, Math.round(options.timeLimitMs - elapsedMs())));
  const over = new AbortController();
  const signal = AbortSignal.any([options.signal, timeLimit, over.signal]);
  const results = Promise.all(
    sides.map(async (side): Promise<SideResult> => {
      const completed = await play(side, signal).catch((error: unknown) =>
        error === timeLimit.reason ? false : Promise.reject(error),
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
    await Promise.all([...sides.flatMap(({ sizer, fleet }) => [sizer.stop(), fleet.stop()]), lambda?.stop()]);
    await cloud.stop();
  }
}
