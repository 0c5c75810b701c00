// Reads and checks the settings of settings-table.ts. An option wins over its environment variable.
import * as v from 'valibot';
import { SettingError } from './errors.ts';
import { FENCE_SETTINGS, type QUEUE_SETTINGS, SETTINGS, type Setting, WORKER_SETTINGS } from './settings-table.ts';
import { envName, flagOf } from './spelling.ts';

export type Environment = Readonly<Record<string, string | undefined>>;
export type SettingName = keyof typeof SETTINGS;
type Entry<Name extends SettingName> = (typeof SETTINGS)[Name];

/** A setting as it is read. It can be undefined only if it has no default and is not required. */
type Value<Name extends SettingName> =
  | v.InferOutput<Entry<Name>['schema']>
  | (Entry<Name> extends { default: unknown } | { required: true } ? never : undefined);

/** The options that a user may give for a part of the table. */
type Options<Table extends Record<string, Setting>> = {
  readonly [Name in keyof Table]?: v.InferInput<Table[Name]['schema']>;
};

/** A duration's field carries its unit: `heartbeat` is read into `heartbeatMs`. */
type Field<Name extends SettingName> = Entry<Name> extends { placeholder: 'duration' } ? `${Name}Ms` : Name;
type Fields<Names extends SettingName> = {
  readonly [Name in Names as undefined extends Value<Name> ? never : Field<Name>]: Value<Name>;
} & { readonly [Name in Names as undefined extends Value<Name> ? Field<Name> : never]?: Value<Name> };

/** Each option falls back on its environment variable: `queueUrl` on `IDLEFENCE_QUEUE_URL`, and so on. */
export interface FenceOptions extends Options<typeof FENCE_SETTINGS> {}
export interface WorkerOptions extends FenceOptions, Options<typeof QUEUE_SETTINGS> {}

export interface FenceSettings extends Fields<Exclude<keyof FenceOptions, 'table' | 'mode'>> {
  /** Absent with `mode: 'protection'`. */
  readonly table?: string;
}
export interface WorkerSettings extends FenceSettings, Fields<keyof typeof QUEUE_SETTINGS> {}

export const settingNames = <Table extends object>(table: Table): (keyof Table & SettingName)[] =>
  Object.keys(table) as (keyof Table & SettingName)[];

export const SETTING_NAMES = settingNames(SETTINGS);

/** Names a setting as an option, a flag and a variable, for a message. */
export const describeSetting = (name: SettingName): string => `${name} (${flagOf(name)}, ${envName(name)})`;

const missing = (name: SettingName): SettingError =>
  new SettingError(`The setting ${describeSetting(name)} is missing.`);

function checked(schema: Setting['schema'], value: unknown, described: string): unknown {
  const result = v.safeParse(v.optional(schema), value, { abortPipeEarly: true });
  if (result.success) return result.output;
  const shown = JSON.stringify(v.is(v.object({}), value) ? value : String(value)).slice(0, 200);
  throw new SettingError(`The setting ${described} ${result.issues[0].message}, but is ${shown}.`);
}

/** Reads one setting. An empty environment variable counts as unset, as it does for the AWS SDK. */
export function readSetting<Name extends SettingName>(
  name: Name,
  given: unknown,
  environment: Environment,
): Value<Name> {
  const setting: Setting = SETTINGS[name];
  const value = given ?? (environment[envName(name)] || setting.default);
  if (value === undefined && setting.required) throw missing(name);
  return checked(setting.schema, value, describeSetting(name)) as Value<Name>;
}

/** Reads a setting that this caller needs, although it is optional elsewhere. */
export function requireSetting<Name extends SettingName>(
  name: Name,
  given: unknown,
  environment: Environment,
): NonNullable<Value<Name>> {
  const value = readSetting(name, given, environment);
  if (value === undefined) throw missing(name);
  return value as NonNullable<Value<Name>>;
}

function readAll(names: readonly (keyof WorkerOptions)[], options: WorkerOptions, environment: Environment): unknown {
  const stray = Object.keys(options).find((name) => !names.includes(name as keyof WorkerOptions));
  if (stray) throw new SettingError(`There is no setting "${stray}". The settings: ${names.join(', ')}.`);

  const mode = readSetting('mode', options.mode, environment);
  // Someone who gives this setting believes that the other mode is on.
  const unused = mode === 'protection' ? 'table' : 'hook';
  if (options[unused] ?? environment[envName(unused)]) {
    throw new SettingError(
      `The setting ${describeSetting(unused)} has no use while ${describeSetting('mode')} is "${mode}".`,
    );
  }
  const fields = names
    .filter((name) => name !== 'mode' && name !== unused)
    .map((name) => [
      SETTINGS[name].placeholder === 'duration' ? `${name}Ms` : name,
      readSetting(name, options[name], environment),
    ]);
  return Object.fromEntries(fields);
}

export function readFenceSettings(options: FenceOptions, environment: Environment): FenceSettings {
  return readAll(settingNames(FENCE_SETTINGS), options, environment) as FenceSettings;
}

/** Reads the `slots` of `createFence`, which has no flag or variable. */
export const readSlots = (given: unknown): number | undefined =>
  checked(SETTINGS.concurrency.schema, given, 'slots') as number | undefined;

export function readWorkerSettings(options: WorkerOptions, environment: Environment): WorkerSettings {
  const settings = readAll(settingNames(WORKER_SETTINGS), options, environment) as WorkerSettings;
  checkQueueWeights(settings.queueWeights, settings.queueUrl.length);
  return settings;
}

export function checkQueueWeights(weights: readonly number[] | undefined, queues: number): void {
  if (!weights || weights.length === queues) return;
  throw new SettingError(
    `The setting ${describeSetting('queueWeights')} must have one weight for each queue, but has ${weights.length} for ${queues}.`,
  );
}
