import { type Command, Option } from 'commander';
import type { SettingName } from '../core/settings.ts';
import { SETTINGS, type Setting } from '../core/settings-table.ts';
import { envName, flagOf } from '../core/spelling.ts';

function usualHelp({ help = '', defaultHelp, default: value }: Setting): string {
  const shown = defaultHelp ?? value;
  return shown === undefined ? help : `${help} (default: ${shown})`;
}

/**
 * The flag of a setting. Its value is checked, and its environment variable is read, by `readSetting`.
 * @param help for a command in which the setting has another meaning or default than it has for a worker
 */
export function settingOption(name: SettingName, help: string = usualHelp(SETTINGS[name])): Option {
  return new Option(`${flagOf(name)} <${SETTINGS[name].placeholder}>`, `${help} [${envName(name)}]`);
}

export function withSettings(command: Command, names: readonly SettingName[]): Command {
  for (const name of names) command.addOption(settingOption(name));
  return command;
}
