// `idlefence local -- CMD`.
import { basename } from 'node:path';
import { stripVTControlCharacters } from 'node:util';
import { join, quote } from 'shlex';
import * as v from 'valibot';
import { SettingError } from '../../core/errors.ts';
import { readSetting } from '../../core/settings.ts';
import { envName, flagOf } from '../../core/spelling.ts';
import { oneLine } from '../../core/text.ts';
import { stopOn } from '../../host/signals.ts';
import { BUILT } from '../../local/built-files.ts';
import { MAX_SIZE } from '../../local/control-plane.ts';
import { confineToLoopback } from '../../local/environment.ts';
import { DEFAULT_FOLDER } from '../../local/fleet-folder.ts';
import { type Rehearsal, rehearse } from '../../local/rehearsal.ts';
import { readCount, STOP_SIGNALS } from '../input.ts';
import { checkCommand } from '../on-instance.ts';
import { print } from '../output.ts';
import { COMMAND_SETTINGS, REHEARSED_SETTINGS } from '../program/local.ts';
import { ownCommand } from '../text.ts';
import type { LocalFlags } from './local.ts';

export interface RehearseFlags extends LocalFlags, Partial<Record<(typeof REHEARSED_SETTINGS)[number], string>> {
  readonly worker?: boolean;
  readonly instances: string;
}

/** The length of an instance's id. */
const LABEL_WIDTH = 19;

const logLine = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({ level: v.string(), event: v.string(), message: v.string(), jobId: v.optional(v.string()) }),
);

/** The workers get each setting as a variable, which reaches `idlefence run` and `runWorker` alike. */
function workerVariables(flags: RehearseFlags): Record<string, string> {
  const chosen = REHEARSED_SETTINGS.flatMap((name) => {
    readSetting(name, flags[name], process.env);
    const text = flags[name] ?? process.env[envName(name)];
    return text ? [[envName(name), text]] : [];
  });
  return Object.fromEntries(chosen);
}

/** `idlefence run` is a whole worker already. It is run from this copy of the program, which may not be on the PATH. */
async function chooseWorker(
  words: readonly string[],
  flags: RehearseFlags,
): Promise<{ worker: string[]; isJobCommand: boolean }> {
  const [name = '', ...rest] = words;
  const self = [process.execPath, BUILT.cli];
  if (basename(name) === 'idlefence' && (rest[0] === 'run' || flags.worker))
    return { worker: [...self, ...rest], isJobCommand: false };
  await checkCommand(name);
  if (!flags.worker) return { worker: [...self, 'run', '--', ...words], isJobCommand: true };
  const unused = COMMAND_SETTINGS.find((setting) => flags[setting] !== undefined);
  if (unused) throw new SettingError(`${flagOf(unused)} is for a job's command, and has no effect with --worker.`);
  return { worker: [...words], isJobCommand: false };
}

function describe({ group, instances }: Rehearsal, words: readonly string[], runs: string, dir: string): string {
  const id = instances[0]?.id;
  const rows = [
    ['local send', 'BODY', 'send a job'],
    ['status', '', 'see the instances and their jobs'],
    ['local capacity', '1', 'scale in, or out'],
    ['local spot', id, 'give an instance a Spot notice'],
    ['local terminate', id, 'have Auto Scaling terminate it'],
    ['local new-version', '', 'change the launch template'],
    ['replace --outdated', '', 'roll that version out'],
  ];
  const where = dir === DEFAULT_FOLDER ? '' : `--dir ${quote(dir)}`;
  const typed = rows.map(([name, argument]) => [ownCommand(), name, argument, where].filter(Boolean).join(' '));
  const width = Math.max(...typed.map(({ length }) => length));
  return `The group ${group} is up. Each of its instances runs ${oneLine(join([...words]))} ${runs}.

From another terminal in this folder:
${typed.map((line, index) => `  ${line.padEnd(width)}  # ${rows[index]?.[2]}`).join('\n')}

Lines with | are your code's output. Ctrl-C switches the instances off, and kills their jobs.
`;
}

export async function runRehearsal(words: readonly string[], flags: RehearseFlags): Promise<void> {
  const instances = readCount('--instances', flags.instances, 1, MAX_SIZE);
  const dynamodbPort = readCount('--dynamodb-port', flags.dynamodbPort, 0, 65_535);
  const settings = workerVariables(flags);
  const { worker, isJobCommand } = await chooseWorker(words, flags);
  const { draining: signal } = stopOn(STOP_SIGNALS);
  confineToLoopback();

  // With --json, stdout has only the description of the fleet.
  const write = flags.json ? console.error : console.log;
  function show(source: string, mark: string, text: string): void {
    const plain = oneLine(stripVTControlCharacters(text).replaceAll('\t', '  '));
    write(`${new Date().toTimeString().slice(0, 8)} ${source.padEnd(LABEL_WIDTH)} ${mark} ${plain}`);
  }
  const started = new Set<string>();
  function onOutput(id: string, line: string): void {
    const { success, output: entry } = v.safeParse(logLine, line);
    if (!success) {
      show(id, '|', line);
      return;
    }
    show(id, '*', `${entry.event}: ${entry.message}${entry.jobId ? ` (job ${entry.jobId})` : ''}`);
    if (entry.event !== 'started') return;
    if (isJobCommand && started.has(id)) {
      show(id, '*', 'A second worker has started here. If your command calls runWorker, start again with --worker.');
    }
    started.add(id);
  }
  const runs = isJobCommand ? 'for each job. If it calls runWorker itself, give --worker' : 'as its worker';
  await rehearse({
    ...{ words: worker, settings, instances, dynamodbPort, folder: flags.dir, signal, onOutput },
    onReady: (facts) => print(flags.json, facts, describe(facts, words, runs, flags.dir)),
    onExit: (id) => started.delete(id),
    onEvent: (source, message) => show(source, '*', message),
  });
}
