// The flags and help of the subcommands of `local`, which steer a fleet that is running in another terminal.
import type { Command } from 'commander';
import type { Control } from '../../local/controls.ts';
import { command, dirOption, jsonOption } from './flags.ts';

function controlCommand(action: Control['action'], summary: string, example: string): Command {
  const subcommand = command(action, summary, `idlefence local ${action} ${example}`.trimEnd());
  return subcommand
    .addOption(dirOption())
    .addOption(jsonOption())
    .action(async () => {
      // `--dir` and `--json` may also stand before the subcommand's name.
      const { dir, json } = subcommand.parent?.opts() ?? {};
      const flags = { dir, json, ...subcommand.opts() };
      await (await import('../commands/local-controls.ts')).control(action, subcommand.args, flags);
    });
}

const ID = 'i-0a29710ba58d36bab';
const withInstance = (subcommand: Command): Command => subcommand.argument('<id>', 'the instance');

export function controlCommands(): Command[] {
  return [
    controlCommand('send', "send jobs to the running fleet's queue", `'{"scene":"harbour"}' --count 4`)
      .argument('<BODY...>', 'the body of each job, or - for standard input')
      .option('--count <count>', 'how many times to send each', '1'),
    controlCommand('capacity', 'set its desired capacity', '1').argument('<count>', 'how many instances'),
    controlCommand('new-version', 'give its launch template a new version, for `replace --outdated`', ''),
    withInstance(controlCommand('spot', 'give an instance a Spot interruption notice', `${ID} --in 45s`)).option(
      '--in <duration>',
      'when it is switched off; jobs are aborted 30 s before',
      '2m',
    ),
    withInstance(controlCommand('rebalance', 'give an instance a Spot rebalance recommendation', ID)),
    withInstance(controlCommand('terminate', 'have Auto Scaling terminate and replace an instance', ID)),
  ];
}
