import { setImmediate } from 'node:timers/promises';
import { systemRuntime } from './aws/runtime.ts';
import { SettingError } from './core/errors.ts';
import {
  type FenceOptions,
  type FenceSettings,
  readFenceSettings,
  readSlots,
  readWorkerSettings,
  type WorkerOptions,
} from './core/settings.ts';
import { holdIdFor } from './fence/recovery.ts';
import { standardStreams } from './host/output/standard-streams.ts';
import { stopOn } from './host/signals.ts';
import { type Caller, type CallerOptions, checkFunctions, checkSignals, ThreadHost } from './host/thread/caller.ts';
import { type Fence, openFence } from './host/thread/create-fence.ts';
import { JobDeclined, type JobHandler } from './worker/queue/job.ts';

export type { Duration } from './core/duration.ts';
export { SettingError } from './core/errors.ts';
export type { Notice } from './core/notice.ts';
export type { Job, Log, LogEntry, MessageAttribute } from './core/ports.ts';
export { type Fence, HoldRefused } from './host/thread/create-fence.ts';
export { type AbortCause, JobAborted, type JobContext, type JobHandler, type WorkContext } from './worker/queue/job.ts';
export type { Report } from './worker/report.ts';

/** The bundled text of host/thread/main.ts. The build fills it in. */
declare const THREAD_SOURCE: string;

function threadParts(settings: FenceSettings): Pick<Caller, 'source' | 'holdId' | 'streams'> {
  const { clock, random } = systemRuntime;
  return { source: THREAD_SOURCE, holdId: holdIdFor(settings, random), streams: standardStreams(clock) };
}

export interface RunWorkerOptions extends WorkerOptions, CallerOptions {
  /** Runs one job. Returning deletes its message, and throwing retries it. */
  readonly handle: JobHandler;
  /** Drains the worker when aborted. */
  readonly signal?: AbortSignal;
  /** The process signals that drain the worker. @default ['SIGTERM', 'SIGINT'] */
  readonly drainOn?: readonly NodeJS.Signals[];
}

export interface CreateFenceOptions extends FenceOptions, CallerOptions {
  /** How many jobs your consumer runs at once. `scaling` sizes the fleet by it, and it limits nothing. */
  readonly slots?: number;
}

/**
 * Returns a function that lets its callers go on one at a time, and lets the process handle its signals before each.
 */
function yieldToSignals(): () => Promise<void> {
  let last: Promise<void> | undefined;
  return async () => {
    // Node runs signal handlers once in each turn of the event loop, so waiting for two immediates lets them run.
    const own = (last ?? setImmediate()).then(() => setImmediate());
    last = own;
    await own;
    if (last === own) last = undefined;
  };
}

/**
 * Takes jobs from the queues, each under a hold that keeps this instance from being terminated.
 * Resolves once it has drained. Rejects with a `SettingError` if it cannot start.
 */
export async function runWorker(options: RunWorkerOptions): Promise<void> {
  const { handle, signal, drainOn = ['SIGTERM', 'SIGINT'], log, onTerminate, ...given } = options;
  if (typeof handle !== 'function') throw new SettingError('The setting handle must be a function that runs a job.');
  checkFunctions({ log, onTerminate });
  checkSignals(signal, drainOn);
  const settings = readWorkerSettings(given, process.env);

  const stop = stopOn(drainOn);
  const draining = AbortSignal.any(signal ? [stop.draining, signal] : [stop.draining]);
  const hearSignals = yieldToSignals();
  const perform: Caller['perform'] = async (task, context) => {
    // A SIGTERM that came while another handler blocked this thread must be heard before this job starts.
    await hearSignals();
    if (task.kind !== 'job' || context.signal.aborted || (draining.aborted && !task.despiteDrain)) {
      throw new JobDeclined('declined');
    }
    // Its message may have become visible during that wait. The thread finds out, and offers the job again.
    if (systemRuntime.clock.now() >= task.startBy) throw new JobDeclined('declined');
    return handle(task.job, context);
  };
  try {
    const caller = { ...threadParts(settings), log, onTerminate, perform };
    await new ThreadHost({ kind: 'worker', settings }, { ...caller, draining, aborting: stop.aborting }).done;
  } finally {
    stop.dispose();
  }
}

/**
 * Heartbeats for this instance, and holds it for work that does not come from `runWorker`.
 * Resolves after the first heartbeat. Rejects with a `SettingError` if it cannot start.
 */
export async function createFence({ log, onTerminate, slots, ...given }: CreateFenceOptions = {}): Promise<Fence> {
  checkFunctions({ log, onTerminate });
  const settings = readFenceSettings(given, process.env);
  return openFence(
    { kind: 'fence', settings, slots: readSlots(slots) },
    { ...threadParts(settings), log, onTerminate },
  );
}
