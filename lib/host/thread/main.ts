// The thread behind `runWorker` and `createFence`. It heartbeats and renews while the caller's event loop is blocked.
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import { systemRuntime } from '../../aws/runtime.ts';
import { SettingError } from '../../core/errors.ts';
import { FENCE_SOURCE } from '../../core/names.ts';
import type { Notice } from '../../core/notice.ts';
import type { Job } from '../../core/ports.ts';
import type { FenceSettings } from '../../core/settings.ts';
import { JobNotices } from '../../worker/job-notices.ts';
import { type JobAborted, type JobContext, JobDeclined } from '../../worker/queue/job.ts';
import type { Offer } from '../../worker/queue/job-runner.ts';
import type { WorkerState } from '../../worker/work.ts';
import { JobPipes } from '../output/job-pipes.ts';
import { standardStreams } from '../output/standard-streams.ts';
import { type ProcessOptions, runRealFence, runRealWorker } from '../wiring.ts';
import type { FromThread, TaskResult, ThreadData, ThreadTask, ToThread } from './messages.ts';

const data = workerData as ThreadData;
const port = parentPort as MessagePort;
const post = (message: FromThread): void => port.postMessage(message);
const draining = new AbortController();
const aborting = new AbortController();
/** The tasks that the caller's thread is running, by number. */
const waiting = new Map<number, Partial<JobContext> & { resolve(result: TaskResult): void }>();
let runs = 0;

port.on('message', (message: ToThread) => {
  if (message.kind === 'result') waiting.get(message.run)?.resolve(message.result);
  else if (message.kind === 'report') waiting.get(message.run)?.report?.(message.report);
  else if (message.kind === 'hand-over') waiting.get(message.run)?.handOver?.();
  else if (message.kind !== 'hold') (message.kind === 'drain' ? draining : aborting).abort();
});

async function onCallersThread(task: ThreadTask, context: Partial<JobContext> = {}): Promise<void> {
  const run = ++runs;
  const { signal } = context;
  post({ kind: 'run', run, task });
  signal?.addEventListener('abort', () => post({ kind: 'abort', run, why: (signal.reason as JobAborted).why }));
  context.onDrain?.((notice) => post({ kind: 'notice', run, notice }));
  const result = await new Promise<TaskResult>((resolve) => waiting.set(run, { ...context, resolve }));
  waiting.delete(run);
  if (result.kind === 'declined') throw new JobDeclined('declined');
  if (result.kind === 'threw') throw Object.assign(new Error(result.message), { stack: result.stack });
}

/** A job that gets this far in a drain is on its last receive, and cannot be handed back. */
const jobs = (job: Job, context: JobContext): Promise<void> =>
  onCallersThread(
    { kind: 'job', job, despiteDrain: draining.signal.aborted, startBy: (context as Offer).startBy },
    context,
  );

/** The notices of each call to `fence.hold` that is running. */
const runningHolds = new Set<JobNotices>();

async function hold({ keeper, stats }: WorkerState, ticket: number): Promise<void> {
  const letGo = keeper.refusal ? undefined : await keeper.hold();
  if (!letGo) return post({ kind: 'refused', ticket, notice: keeper.refusal ?? { why: 'unavailable' } });
  const notices = new JobNotices();
  notices.post(keeper.notice);
  runningHolds.add(notices);
  const { report, end } = stats.begin(`hold-${ticket}`);
  const completed = await onCallersThread({ kind: 'hold', ticket }, { ...notices.context, report }).then(
    () => true,
    () => false,
  );
  end(completed);
  runningHolds.delete(notices);
  letGo();
}

async function serveHolds(state: WorkerState): Promise<void> {
  const { keeper } = state;
  let told: Notice['why'] | undefined = keeper.notice?.why;
  post({ kind: 'state', notice: keeper.notice });
  keeper.changes.on(() => {
    const { notice } = keeper;
    if (notice?.why === told) return;
    told = notice?.why;
    post({ kind: 'state', notice });
    for (const notices of runningHolds) notices.post(notice);
  });
  port.on('message', (message: ToThread) => {
    if (message.kind === 'hold') void hold(state, message.ticket).finally(() => keeper.changes.announce());
  });
  keeper.changes.announceOnAbort(draining.signal);
  await keeper.changes.until(() => draining.signal.aborted && !keeper.busy);
}

const { clock } = systemRuntime;
const pipes = new JobPipes(standardStreams(clock), clock);
const options: ProcessOptions<FenceSettings> = {
  settings: data.settings,
  holdId: data.holdId,
  pipes,
  log: (entry) => post({ kind: 'log', entry }),
  draining: draining.signal,
  onTerminate: data.hasOnTerminate ? (notice) => onCallersThread({ kind: 'on-terminate', notice }) : undefined,
};
const life =
  data.kind === 'worker'
    ? runRealWorker({ ...options, settings: data.settings, jobs, aborting: aborting.signal })
    : runRealFence(
        { ...options, slots: () => (data.slots ? { count: data.slots } : undefined) },
        FENCE_SOURCE,
        serveHolds,
      );
life
  .finally(() => pipes.close())
  .then(
    () => post({ kind: 'stopped' }),
    (error: unknown) => {
      if (!(error instanceof SettingError)) throw error;
      post({ kind: 'wrong-setting', message: error.message });
    },
  );
