// The commands. Their flags and help are in program/, and each imports its file in commands/ only when it runs.
import { Command } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import { messageOf } from '../core/errors.ts';
import { printable } from '../core/text.ts';
import {
  attachCommand,
  createTableCommand,
  detachCommand,
  drainCommand,
  pauseCommand,
  replaceCommand,
  resumeCommand,
} from './program/change.ts';
import { refuseRepeatedFlags } from './program/flags.ts';
import { doctorCommand, explainCommand, statusCommand } from './program/inspect.ts';
import { acquireCommand, agentCommand, holdCommand, releaseCommand, runCommand } from './program/instance.ts';
import { demoCommand, invokeCommand, localCommand, samCommand, simulateCommand } from './program/local.ts';

export const program = new Command('idlefence')
  .description(manifest.description)
  .version(manifest.version)
  .addHelpText('after', '\nExample:\n  idlefence demo\n  idlefence status --help')
  .showHelpAfterError('`idlefence --help` lists the commands.')
  .enablePositionalOptions()
  .configureOutput({ outputError: (text, write) => write(printable(`${messageOf(text.trimEnd())}\n`)) })
  .exitOverride();

function withOwnErrors(subcommand: Command, parent: string): Command {
  refuseRepeatedFlags(subcommand);
  const typed = `${parent} ${subcommand.name()}`;
  for (const inner of subcommand.commands) withOwnErrors(inner, typed);
  subcommand.showHelpAfterError(`\`${typed} --help\` has the usage and an example.`);
  return subcommand.exitOverride().configureOutput(program.configureOutput());
}

for (const subcommand of [
  runCommand(),
  agentCommand(),
  holdCommand(),
  acquireCommand(),
  releaseCommand(),
  statusCommand(),
  explainCommand(),
  doctorCommand(),
  createTableCommand(),
  attachCommand(),
  detachCommand(),
  drainCommand(),
  replaceCommand(),
  pauseCommand(),
  resumeCommand(),
  demoCommand(),
  localCommand(),
  invokeCommand(),
  samCommand(),
  simulateCommand(),
]) {
  program.addCommand(withOwnErrors(subcommand, 'idlefence'));
}
