import { type Duration, Fn, Token, Tokenization } from 'aws-cdk-lib';
import type { Construct } from 'constructs';
import { quote } from 'shlex';
import { readSetting, settingNames } from '../../lib/core/settings.ts';
import { FENCE_SETTINGS, WORKER_SETTINGS } from '../../lib/core/settings-table.ts';
import { envName } from '../../lib/core/spelling.ts';
import { checked, durationMs, refuse } from '../checks/synth.ts';
import type { AgentProps, SettingProps, WorkerProps } from './worker-props.ts';

type Setting = keyof SettingProps;
type Variables = Readonly<Record<string, string>>;
/** The construct's prop that a script is made from. */
type Owner = 'worker' | 'agent';

const WORKER_PROPS = settingNames(WORKER_SETTINGS).filter((name) => 'prop' in WORKER_SETTINGS[name]);
const SETTING_PROPS = { worker: WORKER_PROPS, agent: WORKER_PROPS.filter((name) => name in FENCE_SETTINGS) };

function labelsText(scope: Construct, owner: Owner, given: unknown): string {
  const labels = checked(scope, () => readSetting('labels', given, {})) ?? {};
  const pairs = Object.entries(labels).map(([key, value]) => `${key}=${value}`);
  const unfit = pairs.find((pair) => /,|^[^=]*=\s|\s$/.test(pair));
  if (unfit) {
    refuse(
      scope,
      `${owner}.labels has ${JSON.stringify(unfit)}. Use values with no comma, and no space at either end.`,
    );
  }
  return pairs.join(',');
}

function textOf(scope: Construct, owner: Owner, name: Setting, value: unknown): string {
  if (WORKER_SETTINGS[name].placeholder === 'duration')
    return `${durationMs(scope, `${owner}.${name}`, value as Duration) / 1000}s`;
  return name === 'labels' ? labelsText(scope, owner, value) : `${value}`;
}

/** The settings as variables, checked as the command will check them. */
function settingsOf(scope: Construct, owner: Owner, given: SettingProps): Record<string, string> {
  const variables: Record<string, string> = {};
  for (const [name, value] of Object.entries(given) as [Setting, unknown][]) {
    if (!SETTING_PROPS[owner].includes(name)) refuse(scope, `There is no prop ${owner}.${name}.`);
    if (value === undefined) continue;
    const text = textOf(scope, owner, name, value);
    if (!Token.isUnresolved(value)) checked(scope, () => readSetting(name, text, {}));
    variables[envName(name)] = typeof value === 'number' ? Tokenization.stringifyNumber(value) : text;
  }
  return variables;
}

/** One word of a shell. CloudFormation escapes the quotes in a value that is known only at deployment. */
function word(text: string): string {
  return quote(Token.isUnresolved(text) ? Fn.join("'\\''", Fn.split("'", text)) : text);
}

const isWords = (list: unknown): list is string[] =>
  Array.isArray(list) && Boolean(list[0]) && list.every((item) => typeof item === 'string' && !item.includes('\0'));

/** The lines that set a script's variables. `fixed` holds those that the fence sets. */
function exportLines(scope: Construct, owner: Owner, props: AgentProps, fixed: Variables): string[] {
  const { files: _files, environment = {}, ...settings } = props;
  const reserved = ['table', 'queueUrl', 'group', ...SETTING_PROPS[owner]].map(envName);
  for (const [name, value] of Object.entries(environment)) {
    if (reserved.includes(name))
      refuse(scope, `The fence sets ${name} from its props. Remove it from ${owner}.environment.`);
    if (!/^[a-z_]\w*$/i.test(name) || !isWords([name, value])) {
      refuse(
        scope,
        `${owner}.environment has ${JSON.stringify(name)}. Use names of letters, digits and _, and text values.`,
      );
    }
  }
  const own = Object.entries({ ...settingsOf(scope, owner, settings), ...environment });
  return [
    ...Object.entries(fixed).map(([name, value]) => `export ${name}=${quote(value)}`),
    ...own.map(([name, value]) => `export ${name}=${word(value)}`),
  ];
}

/** The lines of `/etc/idlefence/start`, which the worker's unit runs. */
export function startScript(scope: Construct, props: WorkerProps, fixed: Variables): string[] {
  const { command, program, ...rest } = props;
  const words = command ?? program;
  if (!isWords(words) || (command && program)) {
    refuse(scope, "Give either worker.command or worker.program, as a list of words such as ['bash', 'job.sh'].");
  }
  if (command && !fixed[envName('queueUrl')]) refuse(scope, 'worker.command takes its jobs from a queue. Give queue.');
  return [
    ...exportLines(scope, 'worker', rest, fixed),
    `exec ${command ? 'idlefence run -- ' : ''}${words.map(word).join(' ')}`,
  ];
}

/** The lines of `/etc/idlefence/start-agent`, which the agent's unit runs. */
export function agentStartScript(scope: Construct, props: AgentProps, fixed: Variables): string[] {
  return [...exportLines(scope, 'agent', props, fixed), 'exec idlefence agent'];
}
