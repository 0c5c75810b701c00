import { type Command, Option } from 'commander';
import type { CsvConventions } from '../compare/csv-cells.ts';
import { command, jsonOption } from './command.ts';

const SCENARIOS = `
A scenario is a .json file, a .csv file of real jobs, or one of these:
  3h-1-slot, 3h-4-slots, 30m-4-slots, 5m-8-slots   the four that run by default
  daily-cycle, saturated-refresh, all
docs/comparison.md describes the files, the strategies and the columns.`;

export interface SimulateFlags extends CsvConventions {
  readonly seeds?: string;
  readonly firstSeed: string;
  readonly slots?: string;
  readonly rules?: string;
  readonly html: string | false;
  readonly json?: boolean;
}

export function simulateCommand(): Command {
  return command(
    'simulate',
    'compare ways to scale in on a workload, in virtual time; needs no AWS account',
    'idlefence simulate jobs.csv --slots 4',
  )
    .argument('[SCENARIO...]', 'what to simulate')
    .option('--seeds <count>', 'how many random runs to average (default: 3, or fewer for a large scenario)')
    .option('--first-seed <number>', 'the seed of the first of them', '1')
    .option('--slots <count>', "the jobs that an instance runs at once (default: the scenario's, or 1)")
    .option('--rules <file>', 'a module that exports `rules`, or a .json file in the form of IDLEFENCE_POLICY')
    .addOption(new Option('--dates <order>', 'how to read 01/02/2027 in a CSV').choices(['day-first', 'month-first']))
    .addOption(new Option('--decimal <mark>', 'how to read 1,234 in a CSV').choices(['point', 'comma']))
    .option('--html <file>', 'where to write the page', 'idlefence-comparison.html')
    .option('--no-html', 'write no page')
    .addOption(jsonOption())
    .addHelpText('after', SCENARIOS)
    .action(async (names: string[], flags: SimulateFlags) =>
      (await import('./simulate/run.ts')).simulate(names, flags),
    );
}
