// The flags and help of the commands that only read a group.
import { type Command, Option } from 'commander';
import { CAUSES, HOOK } from '../../core/names.ts';
import { envName } from '../../core/spelling.ts';
import { STATES } from '../../fleet/states.ts';
import type { DoctorOptions } from '../commands/doctor.ts';
import type { ExplainOptions } from '../commands/explain.ts';
import type { StatusOptions } from '../commands/status.ts';
import { command, setting, withTarget } from './flags.ts';

export function statusCommand(): Command {
  const example = 'idlefence status --group workers --table fence --watch';
  return withTarget(command('status', 'show the fleet by state and zone, against its desired capacity', example))
    .addOption(new Option('--state <state>', 'list every instance in this state, and no other').choices(STATES))
    .option('--watch', 'look again and again, until Ctrl-C')
    .addOption(
      new Option('--interval <duration>', 'watch with this pause (default: 5s, or 1s for each 500 instances)').implies({
        watch: true,
      }),
    )
    .action(async (options: StatusOptions) => (await import('../commands/status.ts')).status(options));
}

export function explainCommand(): Command {
  const example = 'idlefence explain i-0123456789abcdef0 --group workers --table fence';
  return withTarget(
    command('explain', 'say why an instance is kept or would go, and what to do; writes nothing', example),
  )
    .argument('<ID>', 'the instance')
    .addOption(new Option('--cause <cause>', 'as if Auto Scaling asked for it with this cause').choices(CAUSES))
    .option('--rules <file>', 'a module that exports `rules`: the options that your own handler gives createHandler')
    .action(async (id: string, options: ExplainOptions) =>
      (await import('../commands/explain.ts')).explainInstance(id, options),
    );
}

export function doctorCommand(): Command {
  const example = 'idlefence doctor --group workers --table fence --longest-job 3h';
  return withTarget(
    command('doctor', 'check a live set-up, and give the fix for each finding; writes nothing', example),
  )
    .addOption(setting('queueUrl', 'the SQS queue; repeat it for several (default: none is checked)'))
    .addOption(setting('aliasArn', "the alias that the group should ask (default: the group's own)"))
    .addOption(setting('hook', `the termination hook that must be there (default: ${HOOK}, if it is)`))
    .addOption(setting('longestJob', 'the longest that a job takes (default: what the workers report)'))
    .option('--central-protection', `the reconciler is meant to protect instances [${envName('centralProtection')}]`)
    .option('--no-policy', 'the group is meant to have no policy function, as in shadow mode')
    .addHelpText(
      'after',
      '\nIt exits with 1 on a fault, or if a check for faults could not be made. Warnings leave it at 0.',
    )
    .action(async (options: DoctorOptions) => (await import('../commands/doctor.ts')).doctor(options));
}
