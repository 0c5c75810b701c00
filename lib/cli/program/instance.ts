// The commands that run on an instance.
import type { Command } from 'commander';
import { type SettingName, settingNames } from '../../core/settings.ts';
import { FENCE_SETTINGS, QUEUE_SETTINGS } from '../../core/settings-table.ts';
import type { AcquireFlags, ReleaseFlags } from '../commands/acquire.ts';
import type { AgentFlags } from '../commands/agent.ts';
import type { HoldFlags } from '../commands/hold.ts';
import type { RunFlags } from '../commands/run.ts';
import { leaveProcessOneToShell } from '../process-one.ts';
import { command, jsonOption, setting } from './flags.ts';

const DESPITE_CORDON = 'hold on a cordoned instance too, for work that has been accepted already';

function withSettings(subcommand: Command, names: readonly SettingName[]): Command {
  for (const name of names) subcommand.addOption(setting(name));
  return subcommand;
}

export function runCommand(): Command {
  const base = command(
    'run',
    'take jobs from SQS and run a command for each, with the body on its stdin',
    'idlefence run --table fence --queue-url https://sqs.us-east-1.amazonaws.com/123456789012/jobs -- ./render.sh',
  );
  const ofWorker = [...settingNames(QUEUE_SETTINGS), ...settingNames(FENCE_SETTINGS)];
  return withSettings(base, [...ofWorker, 'onTerminate', 'drainSignal'])
    .usage('[options] -- CMD [ARG...]')
    .argument('<CMD...>', 'the command, run with no shell; exit status 0 deletes the message, any other retries it')
    .passThroughOptions()
    .hook('preAction', leaveProcessOneToShell)
    .action(async (words: string[], flags: RunFlags) => (await import('../commands/run.ts')).run(words, flags));
}

export function agentCommand(): Command {
  const summary = 'heartbeat for this instance, and serve holds to other programs over a local socket';
  const base = command('agent', summary, 'idlefence agent --table fence --socket-group celery');
  // The agent keeps its clients' holds in the record, so it has no protection mode.
  const ofTableMode = settingNames(FENCE_SETTINGS).filter((name) => name !== 'mode' && name !== 'hook');
  return withSettings(base, [...ofTableMode, 'onTerminate', 'socket', 'socketGroup'])
    .hook('preAction', leaveProcessOneToShell)
    .action(async (flags: AgentFlags) => (await import('../commands/agent.ts')).agent(flags));
}

export function holdCommand(): Command {
  const summary = 'keep this instance while a command runs, through `idlefence agent`';
  return command('hold', summary, 'idlefence hold -- ./backup.sh\n  idlefence hold --service -- ./queue-daemon')
    .usage('[options] -- CMD [ARG...]')
    .argument('<CMD...>', 'the command, run with no shell')
    .passThroughOptions()
    .addOption(setting('socket'))
    .option('--name <name>', "what the record calls this hold (default: the command's name)")
    .option('--service', 'stop the command when the instance is to leave, and start it again if it stays')
    .option('--runner', 'as --service, for a CI runner whose jobs call `acquire`: between jobs it counts as idle')
    .addOption(setting('drainSignal', 'with --service or --runner: what makes it finish and exit (default: SIGTERM)'))
    .option('--despite-cordon', DESPITE_CORDON)
    .addOption(jsonOption())
    .addHelpText(
      'after',
      "\nIt exits with the command's status, or 75 if the instance takes no new work, or 69 if no hold can be had.",
    )
    .hook('preAction', leaveProcessOneToShell)
    .action(async (words: string[], flags: HoldFlags) => (await import('../commands/hold.ts')).hold(words, flags));
}

export function acquireCommand(): Command {
  const summary = "keep this instance until `release`, or until a process has gone: for a runner's hook before a job";
  return command('acquire', summary, 'idlefence acquire build-17 --pid 4242')
    .argument('<ID>', 'your name for the hold: up to 64 letters, digits and . _ -')
    .requiredOption('--pid <pid>', 'a process that lives as long as the job: in a hook, usually "$PPID"')
    .option('--name <name>', 'what `status` calls the job (default: the ID)')
    .option('--despite-cordon', DESPITE_CORDON)
    .addOption(setting('socket'))
    .addOption(jsonOption())
    .addHelpText(
      'after',
      "\nIt exits with 75 if the instance takes no new work, 69 if no hold can be had, or 77 if the ID or the process is another's.",
    )
    .action(async (id: string, flags: AcquireFlags) => (await import('../commands/acquire.ts')).acquire(id, flags));
}

export function releaseCommand(): Command {
  return command('release', 'end a hold that `acquire` took', 'idlefence release build-17')
    .argument('<ID>', 'the name that `acquire` was given')
    .addOption(setting('socket'))
    .addOption(jsonOption())
    .addHelpText(
      'after',
      "\nIt exits with 0 if there is no such hold, 69 if no agent answers, or 77 if the hold is another user's.",
    )
    .action(async (id: string, flags: ReleaseFlags) => (await import('../commands/acquire.ts')).release(id, flags));
}
