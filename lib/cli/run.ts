import type { Command } from 'commander';
import type { WorkerOptions } from '../core/settings.ts';
import { command, setting } from './command.ts';
import { checkCommand, occupy, withFenceOptions } from './instance-options.ts';
import { leaveProcessOneToShell } from './process-one.ts';

interface RunOptions extends WorkerOptions {
  readonly onTerminate?: string;
  readonly drainSignal?: string;
}

export function runCommand(): Command {
  const base = command(
    'run',
    'take jobs from SQS and run a command for each, with the body on its stdin',
    'idlefence run --table fence --queue-url https://sqs.us-east-1.amazonaws.com/123456789012/jobs -- ./render.sh',
  );
  return withFenceOptions(base.addOption(setting('queueUrl', 'url', 'the SQS queue')))
    .usage('[options] -- CMD [ARG...]')
    .argument('<CMD...>', 'the command, run with no shell; exit status 0 deletes the message, any other retries it')
    .passThroughOptions()
    .addOption(setting('concurrency', 'count', 'how many jobs run at once (default: 1)'))
    .addOption(setting('jobTimeout', 'duration', 'stop and retry a job that runs for longer (default: no limit)'))
    .addOption(setting('stopGrace', 'duration', 'from SIGTERM to SIGKILL when a job is stopped (default: 30s)'))
    .addOption(setting('retryDelay', 'duration', 'the wait before a first retry, which then doubles (default: 10s)'))
    .addOption(setting('visibility', 'duration', "how long a message is hidden at first (default: the queue's)"))
    .addOption(setting('pollWait', 'duration', 'the length of a long poll (default: 20s)'))
    .addOption(setting('drainSignal', 'signal', 'sent to a job when its instance starts to drain, such as SIGUSR1'))
    .addOption(setting('mode', 'mode', '"protection" holds by scale-in protection, with no table (default: table)'))
    .addOption(setting('hook', 'name', 'with --mode protection: the termination hook to extend and complete'))
    .hook('preAction', leaveProcessOneToShell)
    .action(run);
}

async function run(jobs: string[], { onTerminate, drainSignal: given, ...options }: RunOptions): Promise<void> {
  const { readSetting, readWorkerSettings } = await import('../core/settings.ts');
  const { runRealWorker } = await import('../host/wiring.ts');
  const settings = readWorkerSettings(options, process.env);
  const drainSignal = readSetting('drainSignal', given, process.env);
  // Found out job by job, this would cost each message a receive.
  await checkCommand(jobs[0]);
  await occupy(settings, onTerminate, (occupant) => runRealWorker({ ...occupant, jobs, drainSignal }));
}
