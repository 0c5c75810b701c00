// The flags that several commands share. `--help` loads all of this folder, so it may import only light modules.
import { Command, Option } from 'commander';
import type { SettingName } from '../../core/settings.ts';
import { SETTINGS, type Setting } from '../../core/settings-table.ts';
import { envName, flagOf } from '../../core/spelling.ts';

export function command(name: string, summary: string, example: string): Command {
  return new Command(name).description(summary).addHelpText('after', `\nExample:\n  ${example}`);
}

function usualHelp({ help = '', defaultHelp, default: value }: Setting): string {
  const shown = defaultHelp ?? value;
  return shown === undefined ? help : `${help} (default: ${shown})`;
}

/**
 * A flag that falls back on an IDLEFENCE_* variable. The command reads and checks both with `readSetting`.
 * @param help for a command in which the setting has another meaning or default than it has for a worker
 */
export function setting(name: SettingName, help: string = usualHelp(SETTINGS[name])): Option {
  return new Option(`${flagOf(name)} <${SETTINGS[name].placeholder}>`, `${help} [${envName(name)}]`);
}

export const tableOption = (): Option => setting('table');
export const groupOption = (): Option => setting('group', 'the Auto Scaling group');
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
