import { messageOf, type SettingError } from '../../core/errors.ts';
import type { Job } from '../../core/ports.ts';
import { retry } from '../../core/retry.ts';
import { MINUTE, SECOND } from '../../core/timing.ts';
import type { HoldKeeper } from '../../fence/hold-keeper.ts';
import type { ProcessName } from '../../fence/record.ts';
import type { RecoveryServices } from '../../fence/recovery.ts';
import { type JobContext, JobDeclined, type JobHandler, ProgramMissing } from '../../worker/queue/job.ts';
import type { Report } from '../../worker/report.ts';
import { STALL_MS } from '../output/output.ts';
import { NAME_COMMAND_AFTER_MS } from '../process/lineage.ts';
import { startFailure } from '../process/start-failure.ts';
import { type CommandExit, describeExit, type ProcessTree } from '../process/tree.ts';
import { JobDrain } from './job-drain.ts';
import { JobFiles } from './job-files.ts';
import type { LeftContainers } from './left-containers.ts';
import { type PipedServices, runPiped } from './piped-command.ts';

export interface CommandParts extends PipedServices, Pick<RecoveryServices, 'cleanUp'> {
  readonly runPrefix: string;
  readonly stopGraceMs: number;
  readonly jobTimeoutMs?: number;
  readonly processGroups: Set<ProcessName>;
  readonly drainSignal?: NodeJS.Signals;
  readonly keeper: Pick<HoldKeeper, 'writeNow' | 'pin'>;
  readonly leftContainers: Pick<LeftContainers, 'add'>;
  /** The worker has been told not to wait for anything. */
  readonly aborting: AbortSignal;
  /**
   * Stops the worker when the command cannot be started. Otherwise it would fail the whole queue into the dead-letter
   * queue.
   */
  onBroken(error: SettingError): void;
}

/** A command that has ended, with all its processes. */
interface EndedCommand {
  readonly exit: CommandExit;
  readonly tree?: ProcessTree;
  readonly drain?: JobDrain;
}

/** These tries take about 3 s, which outlasts a file that is being replaced or a moment's lack of memory. */
const START_TRIES = 6;
/** A command that exits with this status (`EX_TEMPFAIL`) after a notice hands its job over. */
const HAND_OVER_STATUS = 75;
/** A shell's statuses for a program that it cannot run, and for one that it cannot find. */
const PROGRAM_MISSING_STATUSES: readonly (number | null)[] = [126, 127];
/** Linux starts no command with a variable of over 128 KiB. */
const LARGEST_VARIABLE_BYTES = 120 * 1024;

function jobEnvironment(job: Job, runId: string): NodeJS.ProcessEnv {
  const values = Object.entries(job.attributes).map(([name, { value }]) => [
    name,
    typeof value === 'string' ? value : Buffer.from(value).toString('base64'),
  ]);
  const attributes = JSON.stringify(Object.fromEntries(values));
  if (Buffer.byteLength(attributes) > LARGEST_VARIABLE_BYTES) {
    throw new Error("The message's attributes are over the 120 KiB that fit in a command's environment.");
  }
  return {
    ...process.env,
    IDLEFENCE_JOB_ID: job.id,
    IDLEFENCE_JOB_QUEUE: job.queue,
    IDLEFENCE_JOB_ATTEMPT: String(job.attempt),
    IDLEFENCE_JOB_SENT_AT: new Date(job.sentAt).toISOString(),
    IDLEFENCE_JOB_GROUP_ID: job.groupId,
    IDLEFENCE_JOB_ATTRIBUTES: attributes,
    IDLEFENCE_RUN_ID: runId,
  };
}

/** Runs each job as a command, with no shell: the body on stdin, and the details in the environment. */
export function commandHandler(words: readonly string[], parts: CommandParts): JobHandler {
  const { clock, random, log, cleanUp, processGroups, drainSignal, keeper, aborting } = parts;
  // A stalled log must not run a job into its timeout.
  const stallMs = Math.min(STALL_MS, (parts.jobTimeoutMs ?? Number.POSITIVE_INFINITY) / 4);

  /** Rejects only if the command has not started. */
  async function run(job: Job, runId: string, details: NodeJS.ProcessEnv, context: JobContext): Promise<EndedCommand> {
    const files = await JobFiles.create(clock, {
      onReport: (given) => context.report(given as Report),
      onUnwritten: (error) =>
        log({ level: 'warn', event: 'notice-unwritten', message: messageOf(error), jobId: job.id }),
    });
    let tree: ProcessTree | undefined;
    let drain: JobDrain | undefined;
    let cancelNaming: (() => void) | undefined;
    async function onStart(started: ProcessTree): Promise<void> {
      tree = started;
      drain = drainSignal && new JobDrain(tree, drainSignal, parts, context.signal);
      processGroups.add(tree.leader);
      cancelNaming = clock.after(NAME_COMMAND_AFTER_MS, () => keeper.writeNow());
      context.onDrain((notice) => {
        if (!processGroups.has(started.leader)) return;
        files.notify(notice);
        drain?.notify(notice);
      });
      await drain?.over;
    }
    try {
      const env = { ...details, IDLEFENCE_REPORT_FILE: files.reportPath, IDLEFENCE_NOTICE_FILE: files.noticePath };
      const limits = { graceMs: parts.stopGraceMs, stallMs, stop: context.signal };
      const exit = await runPiped({ words, env, mark: runId, input: job.body, onStart, ...limits }, parts);
      return { exit, tree, drain };
    } finally {
      cancelNaming?.();
      if (tree) processGroups.delete(tree.leader);
      files.close();
    }
  }

  async function runOnceStarted(job: Job, runId: string, context: JobContext): Promise<EndedCommand> {
    const details = jobEnvironment(job, runId);
    const { signal } = context;
    const retryIf = (_: unknown, failures: number): boolean => failures < START_TRIES;
    try {
      return await retry(parts, { retryIf, signal }, () => run(job, runId, details, context));
    } catch (cause) {
      signal.throwIfAborted();
      parts.onBroken(startFailure(cause));
      throw new JobDeclined('unable');
    }
  }

  async function cleanUpAfter(runId: string, jobId: string): Promise<void> {
    function retryIf(error: unknown): boolean {
      log({ level: 'error', event: 'cleanup-failed', message: `The hold stays: ${messageOf(error)}`, jobId });
      return true;
    }
    const backoff = { firstMs: SECOND, longestMs: 5 * MINUTE };
    try {
      await retry(parts, { retryIf, backoff, signal: aborting }, async () => cleanUp?.(runId));
    } catch {
      // The worker was told not to wait. It ends with its hold in place, which the next worker's clean-up clears.
      keeper.pin();
    }
  }

  return async (job, context) => {
    const runId = `${parts.runPrefix}-${random.id()}`;
    const { exit, tree, drain } = await runOnceStarted(job, runId, context);
    // Dying of the drain signal counts as a hand-over, since a job that had only just started may not have been ready
    // for it.
    const obeyed = exit.code === HAND_OVER_STATUS || (exit.signal !== null && exit.signal === drainSignal);
    const handsOver = context.draining.aborted && (obeyed || Boolean(drain?.wentPastWrapper));
    const succeeded = exit.code === 0 && !handsOver && !context.signal.aborted;
    if (!cleanUp) await parts.leftContainers.add(tree?.containers ?? [], runId, succeeded);
    if (succeeded) return;
    if (handsOver) context.handOver();
    await cleanUpAfter(runId, job.id);
    const message = `The command ${describeExit(exit)}.`;
    throw PROGRAM_MISSING_STATUSES.includes(exit.code) ? new ProgramMissing(message) : new Error(message);
  };
}
