// The flags and help of the commands that need no AWS account.
import { type Command, Option } from 'commander';
import { CAUSES } from '../../core/names.ts';
import type { DemoFlags } from '../commands/demo.ts';
import type { InvokeFlags } from '../commands/invoke.ts';
import type { RehearseFlags } from '../commands/rehearse.ts';
import type { SamFlags } from '../commands/sam.ts';
import type { SimulateFlags } from '../commands/simulate.ts';
import { bundleOption, command, jsonOption, setting, tableOption } from './flags.ts';
import { controlCommands } from './local-controls.ts';

export function demoCommand(): Command {
  return command(
    'demo',
    'grow and shrink a fleet under load, with idlefence and without; needs no AWS account',
    'idlefence demo',
  )
    .addOption(bundleOption())
    .option('--time-limit <duration>', 'give up after this long', '2m')
    .addOption(jsonOption())
    .action(async (flags: DemoFlags) => (await import('../commands/demo.ts')).demo(flags));
}

/** The settings of `run` that `runWorker` does not read. */
export const COMMAND_SETTINGS = ['drainSignal', 'onTerminate'] as const;
/** The settings of `run` that `local` passes to the user's worker. The fleet gives it the others. */
export const REHEARSED_SETTINGS = [
  'concurrency',
  ...COMMAND_SETTINGS,
  'jobTimeout',
  'stopGrace',
  'retryDelay',
  'labels',
  'cleanup',
] as const;

/** Some flags are only for the user's worker, and some only for the built-in one. */
function refuseUnused(local: Command, hasCommand: boolean): void {
  const builtIn = ['idle', 'busy', 'liftClaimsAfter', 'dockerBridge'];
  const unused: readonly string[] = hasCommand ? builtIn : ['worker', 'instances', ...REHEARSED_SETTINGS];
  const given = local.options.find(
    (option) => unused.includes(option.attributeName()) && local.getOptionValueSource(option.attributeName()) === 'cli',
  );
  if (given) local.error(`error: ${given.long} has no use ${hasCommand ? 'with' : 'without'} a command after --`);
}

export function localCommand(): Command {
  const local = command(
    'local',
    'keep a local fleet up until Ctrl-C, with your own worker or a built-in one',
    [
      'idlefence local --drain-signal SIGUSR1 -- ./render.sh    # a command for each job',
      'idlefence local --worker -- node worker.js               # a program that calls runWorker',
      'idlefence local send harbour                             # in another terminal',
      'idlefence local                                          # a built-in worker, and events for `invoke`',
    ].join('\n  '),
  )
    .usage('[options] [-- CMD [ARG...]]')
    .argument('[CMD...]', 'your command, run for each job as by `idlefence run`')
    .passThroughOptions()
    .option('--worker', 'CMD is a whole worker, such as a program that calls runWorker')
    .option('--instances <count>', 'with CMD: how many instances to start with', '2');
  for (const name of REHEARSED_SETTINGS) local.addOption(setting(name));
  for (const subcommand of controlCommands()) local.addCommand(subcommand);
  return local
    .option('--idle <count>', 'without CMD: how many instances are idle', '3')
    .option('--busy <count>', 'without CMD: how many run a job that never ends', '3')
    .option('--dir <folder>', 'where the events and settings go', '.idlefence')
    .option('--dynamodb-port <port>', 'the port of DynamoDB on 127.0.0.1; 0 is any free one', '0')
    .option('--lift-claims-after <duration>', 'when a claimed or cordoned instance goes back to work', '20s')
    .option('--docker-bridge [address]', "for SAM on Linux: serve DynamoDB to the containers on Docker's bridge too")
    .addOption(jsonOption())
    .action(async (words: string[], flags: RehearseFlags) => {
      refuseUnused(local, words.length > 0);
      if (words.length > 0) await (await import('../commands/rehearse.ts')).runRehearsal(words, flags);
      else await (await import('../commands/local.ts')).local(flags);
    });
}

const WHICH_TABLE = `
The table is the one in --table; else that of a running \`idlefence local\` whose
files are beside the event or in ./.idlefence; else the one in IDLEFENCE_TABLE.
This is no dry run. On a real table, the instances in the answer are claimed,
and take no jobs for 2 minutes (SCALE_IN) or 15 minutes (the other causes).
If too few are idle, busy ones are cordoned for as long.`;

export function invokeCommand(): Command {
  return command(
    'invoke',
    'run the policy Lambda on an event, on this machine',
    'idlefence invoke .idlefence/event.json',
  )
    .argument('<EVENT.json>', 'the event, or - for standard input')
    .addOption(tableOption())
    .option('--account <id>', 'the AWS account, where the event has a placeholder such as <account-id>')
    .addOption(bundleOption())
    .addOption(jsonOption())
    .addHelpText('after', WHICH_TABLE)
    .action(async (eventPath: string, flags: InvokeFlags) =>
      (await import('../commands/invoke.ts')).invoke(eventPath, flags),
    );
}

export function samCommand(): Command {
  return command(
    'sam',
    "run a CDK app's policy with `sam local invoke`, and check that an idle instance comes back",
    'idlefence sam    # in the folder with cdk.json\n  idlefence sam --cause SCALE_IN -- --skip-pull-image',
  )
    .argument('[SAM_ARG...]', 'after --, more arguments for `sam local invoke`')
    .addOption(new Option('--cause <cause>', 'the one cause to send (default: each in turn)').choices(CAUSES))
    .option('--template <file>', 'a template from `cdk synth` (default: synthesize the app in this folder)')
    .option('--function <name>', 'the one policy to run (default: each in turn)')
    .option('--docker-bridge <address>', "on Linux, the address of the containers' bridge (default: that of docker0)")
    .addOption(jsonOption())
    .action(async (samArguments: string[], flags: SamFlags) =>
      (await import('../commands/sam.ts')).sam(samArguments, flags),
    );
}

const SCENARIOS = `
A scenario is a .json file, a .csv file of real jobs, or one of these:
  scaling   the default, in which each strategy sizes its own fleet: scale-10m-1-slot,
            scale-30m-4-slots, scale-3h-4-slots, scale-5m-batches, scale-20m-16-slots
  drops     one drop in capacity: 3h-1-slot, 3h-4-slots, 30m-4-slots, 5m-8-slots
  daily-cycle, saturated-refresh, all
docs/internals/comparison.md describes the files, the strategies and the columns.`;

export function simulateCommand(): Command {
  return command(
    'simulate',
    'compare ways to scale on a workload, in virtual time; needs no AWS account',
    'idlefence simulate jobs.csv --slots 4 --price 0.34',
  )
    .argument('[SCENARIO...]', 'what to simulate')
    .option('--seeds <count>', 'how many random runs to average (default: 3, or fewer for a large scenario)')
    .option('--first-seed <number>', 'the seed of the first of them', '1')
    .option('--slots <count>', "the jobs that an instance runs at once (default: the scenario's, or 1)")
    .addOption(setting('targetWait', "how long a job may wait on average (default: the scenario's, or 30s for a CSV)"))
    .option('--launch-time <duration>', "how long a launch takes (default: the scenario's, or 90s for a CSV)")
    .option('--price <dollars>', "an instance's price for an hour, to give bills and the net saving a month")
    .option('--rules <file>', 'a module that exports `rules`, or a .json file in the form of IDLEFENCE_POLICY')
    .addOption(new Option('--dates <order>', 'how to read 01/02/2027 in a CSV').choices(['day-first', 'month-first']))
    .addOption(new Option('--decimal <mark>', 'how to read 1,234 in a CSV').choices(['point', 'comma']))
    .option('--html <file>', 'where to write the page', 'idlefence-comparison.html')
    .option('--no-html', 'write no page')
    .addOption(jsonOption())
    .addHelpText('after', SCENARIOS)
    .action(async (names: string[], flags: SimulateFlags) =>
      (await import('../commands/simulate.ts')).simulate(names, flags),
    );
}
