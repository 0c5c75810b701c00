// The flags that several commands share. `--help` loads all of this folder, so it may import only light modules.
import type { EventEmitter } from 'node:events';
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
  const { placeholder, repeats }: Setting = SETTINGS[name];
  const option = new Option(`${flagOf(name)} <${placeholder}>`, `${help} [${envName(name)}]`);
  return repeats ? option.argParser(addToList) : option;
}

const addToList = (item: string, list: string | undefined): string => (list === undefined ? item : `${list},${item}`);

/** Commander lets a flag's last value replace the earlier ones without a word. This makes that an error. */
export function refuseRepeatedFlags(subcommand: Command): void {
  for (const option of subcommand.options.filter(({ parseArg }) => parseArg !== addToList)) {
    // This listener runs before commander's own, which stores the value.
    (subcommand as Command & EventEmitter).prependListener(`option:${option.name()}`, () => {
      if (subcommand.getOptionValueSource(option.attributeName()) !== 'cli') return;
      subcommand.error(`error: option '${flagOf(option.attributeName())}' is given more than once`);
    });
  }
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
