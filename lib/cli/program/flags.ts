// The flags that several commands share. `--help` loads all of this folder, so it may import only light modules.
import { Command, Option } from 'commander';
import { envName, flagOf } from '../../core/spelling.ts';

export function command(name: string, summary: string, example: string): Command {
  return new Command(name).description(summary).addHelpText('after', `\nExample:\n  ${example}`);
}

/** A flag that falls back on an IDLEFENCE_* variable. The command reads and checks both with `readSetting`. */
export function setting(name: string, value: string, description: string): Option {
  return new Option(`${flagOf(name)} <${value}>`, `${description} [${envName(name)}]`);
}

export const tableOption = (): Option => setting('table', 'name', 'the DynamoDB table');
export const groupOption = (): Option => setting('group', 'name', 'the Auto Scaling group');
export const dirOption = (): Option =>
  new Option('--dir <folder>', 'use the `idlefence local` that runs there (default: .idlefence, if one does)');
export const jsonOption = (): Option => new Option('--json', 'print JSON');

export interface TargetOptions {
  readonly group?: string;
  readonly table?: string;
  readonly dir?: string;
  readonly json?: boolean;
}

/** The flags of a command that works on a group. `connectToGroup` turns them into clients. */
export function withTarget(subcommand: Command): Command {
  return subcommand.addOption(groupOption()).addOption(tableOption()).addOption(dirOption()).addOption(jsonOption());
}

export const bundleOption = (): Option =>
  new Option('--bundle <file>', 'a module of your own that exports `handler` (default: the built policy)');
