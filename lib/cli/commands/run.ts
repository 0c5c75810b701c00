import type { Command } from 'commander';
import { readSetting, readWorkerSettings, settingNames, type WorkerOptions } from '../../core/settings.ts';
import { FENCE_SETTINGS, QUEUE_SETTINGS } from '../../core/settings-table.ts';
import { checkCommand, runOnInstance } from '../instance-options.ts';
import { leaveProcessOneToShell } from '../process-one.ts';
import { command } from '../program/flags.ts';
import { withSettings } from '../setting-option.ts';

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
  return withSettings(base, [
    ...settingNames(QUEUE_SETTINGS),
    ...settingNames(FENCE_SETTINGS),
    'onTerminate',
    'drainSignal',
  ])
    .usage('[options] -- CMD [ARG...]')
    .argument('<CMD...>', 'the command, run with no shell; exit status 0 deletes the message, any other retries it')
    .passThroughOptions()
    .hook('preAction', leaveProcessOneToShell)
    .action(run);
}

async function run(jobs: string[], { onTerminate, drainSignal: given, ...options }: RunOptions): Promise<void> {
  const { runRealWorker } = await import('../../host/wiring.ts');
  const settings = readWorkerSettings(options, process.env);
  const drainSignal = readSetting('drainSignal', given, process.env);
  // The command is checked now, because otherwise each message would lose a receive to the same mistake.
  await checkCommand(jobs[0]);
  await runOnInstance(settings, onTerminate, (thisProcess) => runRealWorker({ ...thisProcess, jobs, drainSignal }));
}
