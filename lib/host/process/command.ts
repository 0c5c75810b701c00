import { backoffMs, sleep } from '../../core/clock.ts';
import { messageOf, type SettingError } from '../../core/errors.ts';
import type { Job } from '../../core/ports.ts';
import { MINUTE, SECOND } from '../../core/timing.ts';
import type { HoldKeeper } from '../../fence/hold-keeper.ts';
import type { ProcessName } from '../../fence/record.ts';
import type { RecoveryServices } from '../../fence/recovery.ts';
import { type JobContext, JobDeclined, type JobHandler, ProgramMissing } from '../../worker/queue/job.ts';
import type { Report } from '../../worker/report.ts';
import { JobDrain } from './job-drain.ts';
import { JobFiles } from './job-files.ts';
import type { LeftContainers } from './left-containers.ts';
import { NAME_COMMAND_AFTER_MS } from './lineage.ts';
import { STALL_MS } from './output.ts';
import { type PipedServices, runPiped } from './piped-command.ts';
import { startFailure } from './start-failure.ts';
import { describeExit, type Exit, type ProcessTree } from './tree.ts';

export interface CommandParts extends PipedServices, Pick<RecoveryServices, 'cleanUp'> {
  readonly runPrefix: string;
  readonly stopGraceMs: number;
  readonly jobTimeoutMs?: number;
  readonly processGroups: Set<ProcessName>;
  readonly drainSignal?: NodeJS.Signals;
  readonly guard: Pick<HoldKeeper, 'sync' | 'pin'>;
  readonly leftContainers: Pick<LeftContainers, 'add'>;
  /** The worker has been told not to wait for anything. */
  readonly aborting: AbortSignal;
  /** The command cannot be started. Failing job after job would send the whole queue to the dead-letter queue. */
  onBroken(error: SettingError): void;
}

/** A command that has ended, with all its processes. */
interface Ended {
  readonly exit: Exit;
  readonly tree?: ProcessTree;
  readonly drain?: JobDrain;
}

/** About 3 s in all, for a file that is being replaced, or a moment's want of memory. */
const START_TRIES = 6;
/** `EX_TEMPFAIL`. After a notice, it hands the job over. */
const HAND_OVER_STATUS = 75;
/** A shell's statuses for a program that it cannot run, and for one that it cannot find. */
const PROGRAM_MISSING_STATUSES: readonly (number | null)[] = [126, 127];
/** Linux starts no command with a variable of over 128 KiB. */
const LARGEST_VARIABLE_BYTES = 120 * 1024;

function environmentOf(job: Job, runId: string): NodeJS.ProcessEnv {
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
    IDLEFENCE_JOB_ATTEMPT: String(job.attempt),
    IDLEFENCE_JOB_SENT_AT: new Date(job.sentAt).toISOString(),
    IDLEFENCE_JOB_GROUP_ID: job.groupId,
    IDLEFENCE_JOB_ATTRIBUTES: attributes,
    IDLEFENCE_RUN_ID: runId,
  };
}

/** Runs each job as a command, with no shell: the body on stdin, and the details in the environment. */
export function commandHandler(words: readonly string[], parts: CommandParts): JobHandler {
  const { clock, random, log, cleanUp, processGroups, drainSignal, guard, aborting } = parts;
  // A stalled log must not run a job into its timeout.
  const stallMs = Math.min(STALL_MS, (parts.jobTimeoutMs ?? Number.POSITIVE_INFINITY) / 4);

  /** Rejects only if the command has not started. */
  async function run(job: Job, runId: string, details: NodeJS.ProcessEnv, context: JobContext): Promise<Ended> {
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
      cancelNaming = clock.after(NAME_COMMAND_AFTER_MS, () => guard.sync());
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

  async function runOnceStarted(job: Job, runId: string, context: JobContext): Promise<Ended> {
    const details = environmentOf(job, runId);
    for (let failures = 1; ; failures++) {
      try {
        return await run(job, runId, details, context);
      } catch (cause) {
        if (failures < START_TRIES) await sleep(clock, backoffMs(random, failures, 100, 2 * SECOND), context.signal);
        context.signal.throwIfAborted();
        if (failures < START_TRIES) continue;
        parts.onBroken(startFailure(cause));
        throw new JobDeclined('unable');
      }
    }
  }

  async function cleanUpAfter(runId: string, jobId: string): Promise<void> {
    for (let failures = 1; ; failures++) {
      try {
        return await cleanUp?.(runId);
      } catch (error) {
        log({ level: 'error', event: 'cleanup-failed', message: `The hold stays: ${messageOf(error)}`, jobId });
        await sleep(clock, backoffMs(random, failures, SECOND, 5 * MINUTE), aborting);
        // Never let go, so the worker ends and leaves the hold to the next one's clean-up.
        if (aborting.aborted) return void guard.pin();
      }
    }
  }

  return async (job, context) => {
    const runId = `${parts.runPrefix}-${random.id()}`;
    const { exit, tree, drain } = await runOnceStarted(job, runId, context);
    // A job that had only just started may not have been ready for the signal.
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
