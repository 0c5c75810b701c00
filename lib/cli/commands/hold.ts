import type { Command } from 'commander';
import { readSetting } from '../../core/settings.ts';
import { DEFAULT_SOCKET } from '../../core/settings-table.ts';
import { printable } from '../../core/text.ts';
import { checkCommand } from '../instance-options.ts';
import { leaveProcessOneToShell } from '../process-one.ts';
import { command, jsonOption } from '../program/flags.ts';
import { settingOption } from '../setting-option.ts';

interface HoldFlags {
  readonly socket?: string;
  readonly name?: string;
  readonly service?: boolean;
  readonly drainSignal?: string;
  readonly despiteCordon?: boolean;
  readonly json?: boolean;
}

export function holdCommand(): Command {
  const summary = 'keep this instance while a command runs, through `idlefence agent`';
  return command('hold', summary, 'idlefence hold -- ./backup.sh\n  idlefence hold --service -- celery -A tasks worker')
    .usage('[options] -- CMD [ARG...]')
    .argument('<CMD...>', 'the command, run with no shell')
    .passThroughOptions()
    .addOption(settingOption('socket'))
    .option('--name <name>', "what the record calls this hold (default: the command's name)")
    .option('--service', 'stop the command when the instance is to leave, and start it again if it stays')
    .addOption(settingOption('drainSignal', 'with --service: what makes it finish and exit (default: SIGTERM)'))
    .option('--despite-cordon', 'run on a cordoned instance too, for work that has been accepted already')
    .addOption(jsonOption())
    .addHelpText(
      'after',
      "\nIt exits with the command's status, or 75 if the instance takes no new work, or 69 if no hold can be had.",
    )
    .hook('preAction', leaveProcessOneToShell)
    .action(hold);
}

async function hold(words: string[], options: HoldFlags): Promise<void> {
  const { systemRuntime } = await import('../../aws/runtime.ts');
  const { standardStreams } = await import('../../host/output/standard-streams.ts');
  const { HeldCommand } = await import('../../host/agent/hold-command.ts');
  await checkCommand(words[0]);
  // Node makes a pipe non-blocking when it first uses it. That must happen before the command shares it.
  const streams = standardStreams(systemRuntime.clock);
  const held = new HeldCommand(words, {
    ...systemRuntime,
    socket: readSetting('socket', options.socket, process.env) ?? DEFAULT_SOCKET,
    name: options.name,
    // A service that started under a cordon would be stopped at once.
    despiteCordon: Boolean(options.despiteCordon && !options.service),
    stopSignal: readSetting('drainSignal', options.drainSignal, process.env) ?? 'SIGTERM',
    log: options.json ? streams.jsonLog : ({ message }) => streams.stderr.writeLine(printable(`idlefence: ${message}`)),
  });
  process.exitCode = await (options.service ? held.serve() : held.once()).finally(() => streams.flush());
}
