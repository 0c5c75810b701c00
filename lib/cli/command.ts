// What all commands share. It stays light, since `--help` loads it: a command imports its work when it runs.
import { Command, Option } from 'commander';
import { envName, flagOf } from '../core/spelling.ts';
import { printable } from '../core/text.ts';

export const EXIT = { failed: 1, wrongInput: 2 } as const;

export function command(name: string, summary: string, example: string): Command {
  return new Command(name).description(summary).addHelpText('after', `\nExample:\n  ${example}`);
}

/** A flag whose environment twin is read, and whose value is checked, by `readSetting`. */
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

/** The flags of a command that works on a group. `reach`, in target.ts, turns them into clients. */
export function withTarget(subcommand: Command): Command {
  return subcommand.addOption(groupOption()).addOption(tableOption()).addOption(dirOption()).addOption(jsonOption());
}

/** Says something beside the result. */
export const tell = (text: string): void => console.error(printable(text));

/** Prints a result for a program or for a person. Text from outside stays text. */
export function print(json: boolean | undefined, result: unknown, text: string): void {
  console.log(printable(json ? JSON.stringify(result) : text));
}
