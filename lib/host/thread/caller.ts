import { constants } from 'node:os';
import { Worker } from 'node:worker_threads';
import { messageOf, SettingError } from '../../core/errors.ts';
import type { Log, LogEntry } from '../../core/ports.ts';
import { runPrefixFor } from '../../fence/recovery.ts';
import { JobNotices } from '../../worker/job-notices.ts';
import type { OnTerminate } from '../../worker/on-terminate.ts';
import { JobAborted, type JobContext, JobDeclined } from '../../worker/queue/job.ts';
import type { Stop } from '../../worker/work.ts';
import type { StandardStreams } from '../output/standard-streams.ts';
import type { FenceNews, FromThread, TaskResult, ThreadData, ThreadRole, ThreadTask, ToThread } from './messages.ts';

export interface CallerOptions {
  /** Runs once the instance is being terminated and its jobs are done. The termination hook waits for it. */
  readonly onTerminate?: OnTerminate;
  /** Receives what idlefence has to say. @default JSON lines on stderr */
  readonly log?: Log;
}

export interface Caller extends CallerOptions, Stop {
  /** The bundled program of the thread. */
  readonly source: string;
  readonly holdId: string;
  readonly streams: StandardStreams;
  perform(task: Exclude<ThreadTask, { kind: 'on-terminate' }>, context: JobContext): Promise<unknown>;
  onNews?(news: FenceNews): void;
}

export function checkFunctions(given: Readonly<Record<string, unknown>>): void {
  const [name] = Object.entries(given).find(([, value]) => value !== undefined && typeof value !== 'function') ?? [];
  if (name) throw new SettingError(`The setting ${name} must be a function.`);
}

export function checkSignals(signal: unknown, drainOn: unknown): void {
  if (signal !== undefined && !(signal instanceof AbortSignal)) {
    throw new SettingError("The setting signal must be an AbortSignal, such as a controller's `signal`.");
  }
  if (!Array.isArray(drainOn) || !drainOn.every((name) => name in constants.signals && !/KILL|STOP/.test(name))) {
    throw new SettingError("The setting drainOn must be a list of signals that can be caught, such as ['SIGTERM'].");
  }
}

/** The caller's side of the thread that talks to AWS: it calls the user's functions when that thread says so. */
export class ThreadHost {
  /** Settles when the thread has ended. */
  readonly done: Promise<void>;
  readonly #caller: Caller;
  readonly #log: Log;
  readonly #thread: Worker;
  readonly #running = new Map<number, { readonly controller: AbortController; readonly notices: JobNotices }>();
  readonly #end = Promise.withResolvers<void>();

  constructor(role: ThreadRole, caller: Caller) {
    const { holdId, source, draining, aborting, onTerminate } = caller;
    this.#caller = caller;
    this.#log = caller.log ?? caller.streams.jsonLog;
    if (process.pid === 1) {
      const message =
        'This is process 1, and Node does not collect orphaned processes, which stay as zombies. Use `docker run --init`.';
      this.#write({ level: 'warn', event: 'no-init', message });
    }
    const workerData: ThreadData = { ...role, holdId, hasOnTerminate: Boolean(onTerminate) };
    // The caller's own flags, such as --input-type or a loader, are not meant for this thread. Its proxy setting is.
    const execArgv = process.execArgv.filter((flag) => /^--(no-)?use-env-proxy$/.test(flag));
    this.#thread = new Worker(source, { eval: true, workerData, execArgv })
      .on('message', (message: FromThread) => this.#receive(message))
      .on('error', this.#end.reject)
      .on('exit', (code) => this.#end.reject(new Error(`idlefence's thread ended with status ${code}.`)));
    // Child processes inherit this variable. After a crash it marks them, and the hold stays for as long as they run.
    const mark = `IDLEFENCE_HOLD_${holdId}`;
    process.env[mark] = runPrefixFor(holdId);

    const drain = (): void => this.post({ kind: 'drain' });
    if (draining.aborted) drain();
    draining.addEventListener('abort', drain);
    aborting.addEventListener('abort', () => this.post({ kind: 'abort-all' }));
    this.done = this.#end.promise.finally(async () => {
      draining.removeEventListener('abort', drain);
      delete process.env[mark];
      // Jobs are left only if the thread crashed. Nothing renews their messages now, but their hold stays.
      for (const { controller } of this.#running.values()) controller.abort(new JobAborted('message-lost'));
      await this.#thread.terminate();
      await caller.streams.flush();
    });
  }

  post(message: ToThread): void {
    this.#thread.postMessage(message);
  }

  #receive(message: FromThread): unknown {
    switch (message.kind) {
      case 'run':
        return this.#run(message.run, message.task);
      case 'notice':
        return this.#running.get(message.run)?.notices.post(message.notice);
      case 'abort':
        return this.#running.get(message.run)?.controller.abort(new JobAborted(message.why));
      case 'log':
        return this.#write(message.entry);
      case 'stopped':
        return this.#end.resolve();
      case 'wrong-setting':
        return this.#end.reject(new SettingError(message.message));
      default:
        return this.#caller.onNews?.(message);
    }
  }

  #write(entry: LogEntry): void {
    try {
      this.#log(entry);
    } catch (error) {
      // A logger's fault must not end the process, and its jobs with it.
      process.emitWarning(`idlefence: the log function threw: ${messageOf(error)}`);
    }
  }

  async #run(run: number, task: ThreadTask): Promise<void> {
    const controller = new AbortController();
    const notices = new JobNotices();
    this.#running.set(run, { controller, notices });
    const context: JobContext = {
      ...notices.context,
      signal: controller.signal,
      handOver: () => this.post({ kind: 'hand-over', run }),
      report: (report) => {
        try {
          this.post({ kind: 'report', run, report });
        } catch (error) {
          this.#write({ level: 'warn', event: 'report-ignored', message: messageOf(error) });
        }
      },
    };
    let result: TaskResult = { kind: 'returned' };
    try {
      await (task.kind === 'on-terminate'
        ? this.#caller.onTerminate?.(task.notice)
        : this.#caller.perform(task, context));
    } catch (error) {
      const stack = error instanceof Error ? `${error.stack}` : undefined;
      result =
        error instanceof JobDeclined ? { kind: 'declined' } : { kind: 'threw', message: messageOf(error), stack };
    }
    this.#running.delete(run);
    this.post({ kind: 'result', run, result });
  }
}
