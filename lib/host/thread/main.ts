// The thread behind `runWorker` and `createFence`. It heartbeats and renews while the caller's event loop is blocked.
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import { systemRuntime } from '../../aws/runtime.ts';
import { SettingError } from '../../core/errors.ts';
import type { Job } from '../../core/ports.ts';
import type { FenceSettings } from '../../core/settings.ts';
import type { HoldKeeper } from '../../fence/hold-keeper.ts';
import { JobNotices, type Notice } from '../../worker/notice.ts';
import { type JobAborted, type JobContext, JobDeclined } from '../../worker/queue/job.ts';
import type { Offer } from '../../worker/queue/job-runner.ts';
import { JobPipes } from '../process/job-pipes.ts';
import { standardStreams } from '../process/standard-streams.ts';
import { type ProcessOptions, runRealFence, runRealWorker } from '../wiring.ts';
import type { ByRun, FromThread, Result, Task, ThreadData, ToThread } from './messages.ts';

const data = workerData as ThreadData;
const port = parentPort as MessagePort;
const outbox: FromThread[] = [];

function flush(): void {
  if (outbox.length > 0) port.postMessage(outbox.splice(0));
}

/** Each message wakes the other thread, so they go together. A log line waits until the next request is on its way. */
function post(message: FromThread): void {
  const schedule = message.kind === 'log' ? setImmediate : queueMicrotask;
  if (outbox.at(-1)?.kind !== message.kind) schedule(flush);
  outbox.push(message);
}

process.on('exit', flush);
const draining = new AbortController();
const aborting = new AbortController();
const waiting: ByRun<Partial<JobContext> & { resolve(result: Result): void }> = {};
let runs = 0;

port.on('message', (message: ToThread) => {
  if (message.kind === 'result') waiting[message.run]?.resolve(message.result);
  else if (message.kind === 'report') waiting[message.run]?.report?.(message.report);
  else if (message.kind === 'hand-over') waiting[message.run]?.handOver?.();
  else if (message.kind !== 'hold') (message.kind === 'drain' ? draining : aborting).abort();
});

async function onCallersThread(task: Task, context: Partial<JobContext> = {}): Promise<void> {
  const run = ++runs;
  const { signal } = context;
  post({ kind: 'run', run, task });
  signal?.addEventListener('abort', () => post({ kind: 'abort', run, why: (signal.reason as JobAborted).why }));
  context.onDrain?.((notice) => post({ kind: 'notice', run, notice }));
  const result = await new Promise<Result>((resolve) => {
    waiting[run] = { ...context, resolve };
  });
  delete waiting[run];
  if (result.kind === 'declined') throw new JobDeclined('declined');
  if (result.kind === 'threw') throw Object.assign(new Error(result.message), { stack: result.stack });
}

/** A job that gets this far in a drain is on its last receive, and cannot be handed back. */
const jobs = (job: Job, context: JobContext): Promise<void> =>
  onCallersThread(
    { kind: 'job', job, despiteDrain: draining.signal.aborted, startBy: (context as Offer).startBy },
    context,
  );

/** Of the running holds. */
const boards = new Set<JobNotices>();

async function hold(guard: HoldKeeper, ticket: number): Promise<void> {
  const letGo = guard.mayHold ? await guard.hold() : undefined;
  if (!letGo) return post({ kind: 'refused', ticket, notice: guard.notice ?? { why: 'unavailable' } });
  const board = new JobNotices();
  board.post(guard.notice);
  boards.add(board);
  const { report, end } = guard.activity.begin(String(ticket));
  const completed = await onCallersThread({ kind: 'hold', ticket }, { ...board.context, report }).then(
    () => true,
    () => false,
  );
  end(completed);
  boards.delete(board);
  letGo();
}

async function serveHolds(guard: HoldKeeper): Promise<void> {
  let told: Notice['why'] | undefined = guard.notice?.why;
  post({ kind: 'state', notice: guard.notice });
  guard.changes.on(() => {
    const { notice } = guard;
    if (notice?.why === told) return;
    told = notice?.why;
    post({ kind: 'state', notice });
    for (const board of boards) board.post(notice);
  });
  port.on('message', (message: ToThread) => {
    if (message.kind === 'hold') void hold(guard, message.ticket).finally(() => guard.changes.announce());
  });
  draining.signal.addEventListener('abort', () => guard.changes.announce());
  await guard.changes.until(() => draining.signal.aborted && !guard.busy);
}

const { clock } = systemRuntime;
const pipes = new JobPipes(standardStreams(clock), clock);
const occupant: ProcessOptions<FenceSettings> = {
  ...data,
  pipes,
  log: (entry) => post({ kind: 'log', entry }),
  draining: draining.signal,
  onTerminate: data.hasOnTerminate ? (notice) => onCallersThread({ kind: 'on-terminate', notice }) : undefined,
};
const life =
  data.kind === 'worker'
    ? runRealWorker({ ...occupant, settings: data.settings, jobs, aborting: aborting.signal })
    : runRealFence(occupant, 'fence', serveHolds);
life
  .finally(() => pipes.close())
  .then(
    () => post({ kind: 'stopped' }),
    (error: unknown) => {
      if (!(error instanceof SettingError)) throw error;
      post({ kind: 'wrong-setting', message: error.message });
    },
  );
