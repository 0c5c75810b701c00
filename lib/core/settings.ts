import * as v from 'valibot';
import type { Labels } from '../fence/record.ts';
import { type Duration, durationSchema } from './duration.ts';
import { SettingError } from './errors.ts';
import { labelsSchema, labelValue } from './labels.ts';
import { envName, flagOf } from './spelling.ts';

/** Each setting falls back on its environment twin: `queueUrl` on `IDLEFENCE_QUEUE_URL`, and so on. */
export interface FenceOptions {
  /** The name of the DynamoDB table. Required, unless `mode` is `protection`. */
  readonly table?: string;
  /** The name of the Auto Scaling group. @default the instance's `aws:autoscaling:groupName` tag */
  readonly group?: string;
  /** The longest time between two heartbeats. @default '20s' */
  readonly heartbeat?: Duration;
  /** Labels for the policy's `keep` and `prefer` rules. As text: `key=value,other=value`. @default none */
  readonly labels?: Labels | string;
  /** A shell command that ends whatever the runs named `$IDLEFENCE_RUN_PREFIX...` have left running. */
  readonly cleanup?: string;
  /** `protection` holds by the instance's own scale-in protection, with no table: one process an instance. @default 'table' */
  readonly mode?: 'table' | 'protection';
  /** With `protection`: the name of the termination hook to extend and complete. @default none */
  readonly hook?: string;
}

export interface WorkerOptions extends FenceOptions {
  /** The URL of the SQS queue. Required. */
  readonly queueUrl?: string;
  /** How many jobs run at once. @default 1 */
  readonly concurrency?: number;
  /** A job that runs for longer is aborted and retried. @default no limit */
  readonly jobTimeout?: Duration;
  /** How long an aborted job has to end. @default '30s' */
  readonly stopGrace?: Duration;
  /** The wait before a failed job's first retry. It doubles each time. @default '10s' */
  readonly retryDelay?: Duration;
  /** How long a message is hidden at first. @default the queue's visibility timeout, within 10s to 15m */
  readonly visibility?: Duration;
  /** The length of a long poll. Keep it the same on all workers of a queue. @default '20s' */
  readonly pollWait?: Duration;
}

export interface FenceSettings {
  /** Absent where the hold is scale-in protection. */
  readonly table?: string;
  readonly hook?: string;
  readonly group?: string;
  readonly heartbeatMs: number;
  readonly labels?: Labels;
  readonly cleanup?: string;
}

export interface WorkerSettings extends FenceSettings {
  readonly queueUrl: string;
  readonly concurrency: number;
  readonly jobTimeoutMs?: number;
  readonly stopGraceMs: number;
  readonly retryDelayMs: number;
  readonly visibilityMs?: number;
  readonly pollWaitMs: number;
}

export type Environment = Readonly<Record<string, string | undefined>>;

const text = (pattern: RegExp, problem: string): v.GenericSchema<string> =>
  v.pipe(v.string(problem), v.trim(), v.regex(pattern, problem));

const COUNT = 'must be a whole number from 1 to 1000';
const count = v.pipe(
  v.union([v.number(), v.pipe(v.string(), v.trim(), v.digits(COUNT), v.transform(Number))], COUNT),
  v.integer(COUNT),
  v.minValue(1, COUNT),
  v.maxValue(1000, COUNT),
);

/** A key with no value is a label too. */
function splitLabels(given: unknown): unknown {
  if (typeof given !== 'string') return given;
  const pairs = given.split(',').filter((pair) => pair.trim());
  return Object.fromEntries(
    pairs.map((pair) => pair.split(/=(.*)/s)).map(([key = '', value = '']) => [key.trim(), value.trim()]),
  );
}

const script = v.optional(text(/\S/, 'must be a shell command'));

const offByDefault = v.optional(v.pipe(v.unknown(), v.parseBoolean(undefined, 'must be true or false')), false);

export const DEFAULT_GIVE_UP_AFTER = '30m';

const DRAIN_SIGNALS = ['SIGUSR1', 'SIGUSR2', 'SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGTERM'] as const;

const FENCE_SCHEMAS = {
  table: text(/^(arn:[\w-]+:dynamodb:[\w-]+:\d{12}:table\/)?[\w.-]{3,255}$/, 'must be the name of a DynamoDB table'),
  group: v.optional(text(/^[^:]{1,255}$/, 'must be the name of an Auto Scaling group')),
  heartbeat: v.optional(durationSchema('100ms', '1m'), '20s'),
  labels: v.optional(v.pipe(v.unknown(), v.transform(splitLabels), labelsSchema(labelValue))),
  cleanup: script,
  mode: v.optional(v.picklist(['table', 'protection'], 'must be "table" or "protection"'), 'table'),
  hook: v.optional(text(/^[\w/-]{1,255}$/, 'must be the name of a lifecycle hook')),
} satisfies Record<keyof FenceOptions, v.GenericSchema>;

const WORKER_SCHEMAS = {
  ...FENCE_SCHEMAS,
  queueUrl: text(
    /^https?:\/\/[^/\s]+\/\S*\/[\w-]{1,80}(\.fifo)?$/,
    'must be the URL of a queue, such as https://sqs.us-east-1.amazonaws.com/123456789012/jobs',
  ),
  concurrency: v.optional(count, 1),
  jobTimeout: v.optional(durationSchema('100ms', '14d')),
  stopGrace: v.optional(durationSchema('0s', '1h'), '30s'),
  retryDelay: v.optional(durationSchema('0s', '1h'), '10s'),
  visibility: v.optional(durationSchema('2s', '11h')),
  pollWait: v.optional(durationSchema('1s', '20s'), '20s'),
} satisfies Record<keyof WorkerOptions, v.GenericSchema>;

const SCHEMAS = {
  ...WORKER_SCHEMAS,
  onTerminate: script,
  socket: v.optional(
    v.pipe(text(/^[^\0]+$/, 'must be a path'), v.maxBytes(103, 'must be a path of 103 bytes at most')),
  ),
  socketGroup: v.optional(text(/^[\w.$-]+$/, 'must be the name or number of a Unix group')),
  drainSignal: v.optional(
    v.pipe(
      v.string(),
      v.toUpperCase(),
      v.transform((name) => (name.startsWith('SIG') ? name : `SIG${name}`)),
      v.picklist(DRAIN_SIGNALS, `must be one of ${DRAIN_SIGNALS.join(', ')}`),
    ),
  ),
  longestJob: v.optional(durationSchema('1ms', '48h'), '12h'),
  centralProtection: offByDefault,
  shadow: offByDefault,
  giveUpAfter: v.optional(
    v.lazy((given) => (given === 'never' ? v.literal('never') : durationSchema('10m', '6d'))),
    DEFAULT_GIVE_UP_AFTER,
  ),
  workerInstalled: offByDefault,
  keepRetained: offByDefault,
  aliasArn: v.optional(
    text(
      /^arn:[\w-]+:lambda:[\w-]+:\d{12}:function:[\w-]{1,64}(:[\w-]{1,128})?$/,
      'must be the whole ARN of a Lambda alias, version or function, and not of $LATEST',
    ),
  ),
};

export type SettingName = keyof typeof SCHEMAS;

export const SETTING_NAMES = Object.keys(SCHEMAS) as SettingName[];

/** A setting under all its names, for a message. */
export const describeSetting = (name: SettingName): string => `${name} (${flagOf(name)}, ${envName(name)})`;

const missing = (name: SettingName): SettingError =>
  new SettingError(`The setting ${describeSetting(name)} is missing.`);

/** An empty environment variable counts as unset, as it does for the AWS SDK. */
export function readSetting<Name extends SettingName>(
  name: Name,
  given: unknown,
  environment: Environment,
): v.InferOutput<(typeof SCHEMAS)[Name]> {
  const value = given ?? (environment[envName(name)] || undefined);
  const result = v.safeParse(SCHEMAS[name], value, { abortPipeEarly: true });
  if (result.success) return result.output;
  if (value === undefined) throw missing(name);
  const shown = JSON.stringify(v.is(v.object({}), value) ? value : String(value)).slice(0, 200);
  throw new SettingError(`The setting ${describeSetting(name)} ${result.issues[0].message}, but is ${shown}.`);
}

/** For a setting that is optional elsewhere. */
export function requireSetting<Name extends SettingName>(
  name: Name,
  given: unknown,
  environment: Environment,
): NonNullable<v.InferOutput<(typeof SCHEMAS)[Name]>> {
  const value = readSetting(name, given, environment);
  if (value === undefined) throw missing(name);
  return value;
}

function refuseStrays(options: object, known: object): void {
  const stray = Object.keys(options).find((name) => !Object.hasOwn(known, name));
  if (stray) throw new SettingError(`There is no setting "${stray}". The settings: ${Object.keys(known).join(', ')}.`);
}

export function readFenceSettings(
  options: FenceOptions,
  environment: Environment,
  known: object = FENCE_SCHEMAS,
): FenceSettings {
  refuseStrays(options, known);
  const read = <Name extends keyof FenceOptions>(name: Name) => readSetting(name, options[name], environment);
  const protects = read('mode') === 'protection';
  // Each is what a person would set who believes that the other mode is on.
  const misfit = protects ? 'table' : 'hook';
  if (options[misfit] ?? environment[envName(misfit)]) {
    throw new SettingError(
      `The setting ${describeSetting(misfit)} has no use while ${describeSetting('mode')} is "${read('mode')}".`,
    );
  }
  return {
    table: protects ? undefined : read('table'),
    hook: read('hook'),
    group: read('group'),
    heartbeatMs: read('heartbeat'),
    labels: read('labels'),
    cleanup: read('cleanup'),
  };
}

export function readWorkerSettings(options: WorkerOptions, environment: Environment): WorkerSettings {
  const read = <Name extends keyof WorkerOptions>(name: Name) => readSetting(name, options[name], environment);
  return {
    ...readFenceSettings(options, environment, WORKER_SCHEMAS),
    queueUrl: read('queueUrl'),
    concurrency: read('concurrency'),
    jobTimeoutMs: read('jobTimeout'),
    stopGraceMs: read('stopGrace'),
    retryDelayMs: read('retryDelay'),
    visibilityMs: read('visibility'),
    pollWaitMs: read('pollWait'),
  };
}
