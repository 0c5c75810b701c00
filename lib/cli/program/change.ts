// The flags and help of the commands that change a group or its table.
import type { Command } from 'commander';
import { ALIAS } from '../../core/names.ts';
import { DEFAULT_SURGE } from '../../core/surge.ts';
import type { DrainOptions } from '../commands/drain.ts';
import type { PauseOptions } from '../commands/pause.ts';
import type { ReplaceOptions } from '../commands/replace.ts';
import type { ChangeOptions } from '../policy-change.ts';
import {
  command,
  dirOption,
  groupOption,
  jsonOption,
  setting,
  type TargetOptions,
  tableOption,
  withTarget,
} from './flags.ts';

export function createTableCommand(): Command {
  return command('create-table', 'create the DynamoDB table; safe to repeat', 'idlefence create-table --table fence')
    .addOption(tableOption())
    .addOption(dirOption())
    .addOption(jsonOption())
    .action(async (options: TargetOptions) => (await import('../commands/create-table.ts')).runCreateTable(options));
}

function withChangeFlags(subcommand: Command, force: string): Command {
  return subcommand
    .option('--dry-run', 'check and show the change, but do not make it')
    .option('-y, --yes', 'do not ask; needed where there is no terminal')
    .option('--force', force)
    .addOption(dirOption())
    .addOption(jsonOption());
}

export function attachCommand(): Command {
  const attach = command(
    'attach',
    "put the policy first among a group's termination policies; safe to repeat",
    `idlefence attach --group workers --table fence --alias-arn arn:aws:lambda:us-east-1:123456789012:function:fence:${ALIAS}`,
  )
    .addOption(groupOption())
    .addOption(tableOption())
    .addOption(setting('aliasArn', "the policy's Lambda alias: the stack's AliasArn"))
    .option('--replace', 'take the place of another Lambda termination policy');
  return withChangeFlags(
    attach,
    'attach although some instances have no live worker; the policy will keep them',
  ).action(async (options: ChangeOptions) => (await import('../commands/attach.ts')).attach(options));
}

export function detachCommand(): Command {
  const detach = command(
    'detach',
    "take the policy out of a group's termination policies; safe to repeat",
    'idlefence detach --group workers',
  )
    .addOption(groupOption())
    .addOption(setting('aliasArn', `the function to take out (default: any alias named ${ALIAS})`));
  return withChangeFlags(detach, 'detach although a scale-in or refresh is waiting; it may kill jobs at once').action(
    async (options: ChangeOptions) => (await import('../commands/detach.ts')).detach(options),
  );
}

const exitStatusHelp = (incomplete: string): string =>
  `\nExit status: 0 done; 1 failed, or ${incomplete}; 2 wrong input; 3 timed out.`;

export function drainCommand(): Command {
  const drain = command(
    'drain',
    'let instances finish their jobs and take no more, until undone; safe to repeat',
    'idlefence drain i-0a29710ba58d36bab --wait --group workers --table fence',
  )
    .argument('[ids...]', 'the instances')
    .option('--all', 'every instance that is in the group now')
    .option('--undo', 'let them take jobs again')
    .option('--wait', 'show progress until their jobs have ended')
    .option('--timeout <duration>', 'with --wait: stop waiting after this long (default: never)')
    .addHelpText('after', exitStatusHelp('not all are known to be drained'));
  return withTarget(drain).action(async (ids: string[], options: DrainOptions) =>
    (await import('../commands/drain.ts')).runDrain(ids, options),
  );
}

export function replaceCommand(): Command {
  const replace = command(
    'replace',
    'roll out a new launch template, or replace named instances; safe to interrupt and repeat',
    'idlefence replace --outdated --surge 100% --group workers --table fence',
  )
    .argument('[ids...]', 'the instances to drain and terminate, a few at a time')
    .option('--outdated', 'have the reconciler replace the instances of an earlier launch template, launching first')
    .option('--all', 'the same, for every instance that is in the group now')
    .option('--surge <count|percent>', `how much extra capacity the roll-out may run (default: ${DEFAULT_SURGE})`)
    .option('--dry-run', 'show what the roll-out would replace, and change nothing')
    .option('--ignore-handler-rules', 'roll out although your own handler may have keep rules in its code')
    .option('--no-wait', 'do not watch the roll-out')
    .option('--watch', 'follow the roll-out that is under way')
    .option('--pause', 'pause the roll-out, and put its draining instances back to work')
    .option('--resume', 'let a paused roll-out go on')
    .option('--cancel', 'end the roll-out, and put its draining instances back to work')
    .option('--timeout <duration>', 'stop waiting after this long (default: never)')
    .option(
      '--at-once <count>',
      'with ids: how many may be out of work together (default: a tenth of the group, at least 1)',
    )
    .option('--force', 'with ids: KILL their running jobs, and take instances with no live worker too')
    .option('-y, --yes', 'with --force: do not ask; needed where there is no terminal')
    .addHelpText('after', exitStatusHelp('some were left in place'));
  return withTarget(replace).action(async (ids: string[], options: ReplaceOptions) =>
    (await import('../commands/replace.ts')).runReplace(ids, options),
  );
}

export function pauseCommand(): Command {
  const pause = command(
    'pause',
    'give Auto Scaling no instance to terminate, for a time or until resumed; safe to repeat',
    'idlefence pause --for 2h --reason "storage migration" --group workers --table fence',
  )
    .option('--for <duration>', 'end the pause after this long (default: never)')
    .option('--reason <text>', 'why, for whoever runs status, explain or doctor');
  return withTarget(pause).action(async (options: PauseOptions) =>
    (await import('../commands/pause.ts')).runPause(true, options),
  );
}

export function resumeCommand(): Command {
  const resume = command('resume', 'end a pause; safe to repeat', 'idlefence resume --group workers --table fence');
  return withTarget(resume).action(async (options: TargetOptions) =>
    (await import('../commands/pause.ts')).runPause(false, options),
  );
}
