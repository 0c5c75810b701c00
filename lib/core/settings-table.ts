// Every setting, once. An entry gives the option's type, its check and its default, and for the settings of a worker
// also the flag's help and the construct's prop. The flag and the environment variable are spelled from the entry's name.
// An entry's comment is what an editor shows for the option and for the prop.
import * as v from 'valibot';
import { type Duration, durationSchema } from './duration.ts';
import { type Labels, labelsSchema, labelValue } from './labels.ts';
import { queueNameIn } from './names.ts';
import { surgeSchema } from './surge.ts';

export interface Setting {
  readonly schema: v.GenericSchema;
  /** What `--help` calls the value. A `duration` is read as milliseconds, and is a CDK `Duration` as a prop. */
  readonly placeholder: string;
  readonly help?: string;
  readonly default?: string | number | boolean;
  /** What `--help` gives as the default, where that is no fixed value. */
  readonly defaultHelp?: string;
  readonly required?: true;
  /** The value is a list with commas, so its flag may be given once for each item. Any other flag is given once. */
  readonly repeats?: true;
  /** The construct takes this setting as a prop of `worker`. */
  readonly prop?: true;
}

interface Kind<Placeholder, Input, Output = Input> {
  readonly placeholder: Placeholder;
  readonly schema: v.GenericSchema<Input, Output>;
}

const text = (placeholder: string, pattern: RegExp, problem: string): Kind<string, string> => ({
  placeholder,
  schema: v.pipe(v.string(problem), v.trim(), v.regex(pattern, problem)),
});

const duration = (...range: Parameters<typeof durationSchema>): Kind<'duration', Duration, number> => ({
  placeholder: 'duration',
  schema: durationSchema(...range),
});

const script = text('script', /\S/, 'must be a shell command');

const queueUrl = text(
  'url',
  /^https?:\/\/[^/\s]+\/\S*\/[\w-]{1,80}(\.fifo)?$/,
  'must be the URL of a queue, such as https://sqs.us-east-1.amazonaws.com/123456789012/jobs',
);

/** An idle worker polls each of its queues, and its record names each. */
export const MOST_QUEUES = 10;

/** A list, or its URLs with commas between them. */
const queueUrls: v.GenericSchema<string | readonly string[], string[]> = v.pipe(
  v.union([v.string(), v.array(v.string())], 'must be a list of queue URLs'),
  v.transform((given) => (typeof given === 'string' ? given.split(',') : given)),
  v.array(queueUrl.schema),
  v.nonEmpty('must name a queue'),
  v.maxLength(MOST_QUEUES, `must name ${MOST_QUEUES} queues at most`),
  // Jobs and records know a queue by its name alone.
  v.check((urls) => new Set(urls.map(queueNameIn)).size === urls.length, "must not have a queue's name twice"),
);

const offByDefault = {
  placeholder: 'boolean',
  schema: v.pipe(v.unknown(), v.parseBoolean(undefined, 'must be true or false')) as v.GenericSchema<unknown, boolean>,
  default: false,
};

const COUNT = 'must be a whole number from 1 to 1000';
/** The option is typed as a number. A flag or a variable gives the same number as text. */
const count = v.pipe(
  v.union([v.number(), v.pipe(v.string(), v.trim(), v.digits(COUNT), v.transform(Number))], COUNT),
  v.integer(COUNT),
  v.minValue(1, COUNT),
  v.maxValue(1000, COUNT),
) as v.GenericSchema<number>;

const WEIGHTS = 'must be whole numbers from 1 to 1000, such as 3,1';
const weights = v.pipe(
  v.union(
    [
      v.pipe(
        v.string(),
        v.transform((given) => given.split(',')),
      ),
      v.array(v.unknown()),
    ],
    WEIGHTS,
  ),
  v.check((given) => given.every((weight) => v.is(count, weight)), WEIGHTS),
  v.transform((given) => given.map(Number)),
) as v.GenericSchema<readonly number[], number[]>;

/** Reads `key=value,other=value`. A key with no value is a label too. */
function splitLabels(given: unknown): unknown {
  if (typeof given !== 'string') return given;
  const pairs = given.split(',').filter((pair) => pair.trim());
  return Object.fromEntries(
    pairs.map((pair) => pair.split(/=(.*)/s)).map(([key = '', value = '']) => [key.trim(), value.trim()]),
  );
}

const labels = v.pipe(v.unknown(), v.transform(splitLabels), labelsSchema(labelValue));

const DRAIN_SIGNALS = ['SIGUSR1', 'SIGUSR2', 'SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGTERM'] as const;
const drainSignal: v.GenericSchema<string, (typeof DRAIN_SIGNALS)[number]> = v.pipe(
  v.string(),
  v.toUpperCase(),
  v.transform((name) => (name.startsWith('SIG') ? name : `SIG${name}`)),
  v.picklist(DRAIN_SIGNALS, `must be one of ${DRAIN_SIGNALS.join(', ')}`),
);

export const DEFAULT_GIVE_UP_AFTER = '30m';
export const DEFAULT_SOCKET = '/run/idlefence/agent.sock';

/** The settings of every process that holds an instance: `createFence`, `runWorker`, `run` and `agent`. */
export const FENCE_SETTINGS = {
  /** The name of the DynamoDB table. Required, unless `mode` is `protection`. */
  table: {
    ...text(
      'name',
      /^(arn:[\w-]+:dynamodb:[\w-]+:\d{12}:table\/)?[\w.-]{3,255}$/,
      'must be the name of a DynamoDB table',
    ),
    help: 'the DynamoDB table',
    required: true,
  },
  /** The name of the Auto Scaling group. @default the instance's `aws:autoscaling:groupName` tag */
  group: {
    ...text('name', /^[^:]{1,255}$/, 'must be the name of an Auto Scaling group'),
    help: 'the Auto Scaling group',
    defaultHelp: "from the instance's tags",
  },
  /** The longest time between two heartbeats. @default 20 seconds */
  heartbeat: { ...duration('100ms', '1m'), help: 'the longest time between heartbeats', default: '20s', prop: true },
  /** Labels for the policy's `keep` and `prefer` rules, such as `labelled`. @default none */
  labels: {
    placeholder: 'key=value,...',
    schema: labels as v.GenericSchema<Labels | string, Labels>,
    help: "labels for the policy's keep and prefer rules",
    repeats: true,
    prop: true,
  },
  /** A shell command that ends whatever the runs named `$IDLEFENCE_RUN_PREFIX...` have left running. @default none */
  cleanup: { ...script, help: 'a shell command that ends what runs $IDLEFENCE_RUN_PREFIX* left behind', prop: true },
  /** `protection` uses the instance's scale-in protection and no table, for one process an instance. @default 'table' */
  mode: {
    placeholder: 'mode',
    schema: v.picklist(['table', 'protection'], 'must be "table" or "protection"'),
    help: '"protection" holds by scale-in protection, with no table',
    default: 'table',
  },
  /** With `mode: 'protection'`: the name of the termination hook to extend and complete. @default none */
  hook: {
    ...text('name', /^[\w/-]{1,255}$/, 'must be the name of a lifecycle hook'),
    help: 'with --mode protection: the termination hook to extend and complete',
  },
} as const satisfies Record<string, Setting>;

/** The further settings of a process that takes its jobs from SQS: `runWorker` and `run`. */
export const QUEUE_SETTINGS = {
  /** The URL of the SQS queue, or a list of them. A free slot takes from the first that has work. Required. */
  queueUrl: {
    placeholder: 'url',
    schema: queueUrls,
    help: 'the SQS queue; repeat it for several, the most urgent first',
    required: true,
    repeats: true,
  },
  /** A weight for each queue. The queues that have work share the jobs in this ratio. @default the first with work gets all */
  queueWeights: {
    placeholder: 'weight,...',
    schema: weights,
    help: "the queues' shares of the jobs, such as 3,1",
    defaultHelp: 'the first with work gets all',
    prop: true,
  },
  /** How many jobs run at once. @default 1 */
  concurrency: { placeholder: 'count', schema: count, help: 'how many jobs run at once', default: 1, prop: true },
  /** A job that runs for longer is aborted and retried. @default no limit */
  jobTimeout: {
    ...duration('100ms', '14d'),
    help: 'stop and retry a job that runs for longer',
    defaultHelp: 'no limit',
    prop: true,
  },
  /** How long an aborted job has to end. @default 30 seconds */
  stopGrace: {
    ...duration('0s', '1h'),
    help: 'from SIGTERM to SIGKILL when a job is stopped',
    default: '30s',
    prop: true,
  },
  /** The wait before a failed job's first retry. It doubles each time. @default 10 seconds */
  retryDelay: {
    ...duration('0s', '1h'),
    help: 'the wait before a first retry, which then doubles',
    default: '10s',
    prop: true,
  },
  /** How long a message is hidden at first. @default the queue's visibility timeout, within 10 seconds to 15 minutes */
  visibility: {
    ...duration('2s', '11h'),
    help: 'how long a message is hidden at first',
    defaultHelp: "the queue's",
    prop: true,
  },
  /** The length of a long poll. Keep it the same on all workers of a queue. @default 20 seconds */
  pollWait: { ...duration('1s', '20s'), help: 'the length of a long poll', default: '20s', prop: true },
} as const satisfies Record<string, Setting>;

/** The settings that only the commands on an instance have. */
const COMMAND_SETTINGS = {
  onTerminate: { ...script, help: 'a shell command that the termination hook waits for, after the jobs' },
  socket: {
    placeholder: 'path',
    schema: v.pipe(
      text('path', /^[^\0]+$/, 'must be a path').schema,
      v.maxBytes(103, 'must be a path of 103 bytes at most'),
    ),
    help: 'where the agent listens',
    defaultHelp: DEFAULT_SOCKET,
  },
  socketGroup: {
    ...text('name', /^[\w.$-]+$/, 'must be the name or number of a Unix group'),
    help: 'the Unix group that may connect',
    defaultHelp: "only the agent's user",
  },
  drainSignal: {
    placeholder: 'signal',
    schema: drainSignal,
    help: 'sent to a job when its instance starts to drain, such as SIGUSR1',
  },
} as const satisfies Record<string, Setting>;

/** The reconciler's settings. An operator's command that takes one of them says in its own help what it is for. */
const RECONCILER_SETTINGS = {
  longestJob: { ...duration('1ms', '48h'), default: '12h' },
  centralProtection: offByDefault,
  shadow: offByDefault,
  giveUpAfter: {
    placeholder: 'duration',
    schema: v.lazy((given) => (given === 'never' ? v.literal('never') : durationSchema('10m', '6d'))),
    default: DEFAULT_GIVE_UP_AFTER,
  },
  workerInstalled: offByDefault,
  keepRetained: offByDefault,
  targetWait: duration('1s', '12h'),
  queueUrls: { placeholder: 'url,...', schema: queueUrls },
  tickQueueUrl: queueUrl,
  replaceOutdated: { placeholder: 'surge', schema: surgeSchema },
  aliasArn: text(
    'arn',
    /^arn:[\w-]+:lambda:[\w-]+:\d{12}:function:[\w-]{1,64}(:[\w-]{1,128})?$/,
    'must be the whole ARN of a Lambda alias, version or function, and not of $LATEST',
  ),
} as const satisfies Record<string, Setting>;

export const WORKER_SETTINGS = { ...FENCE_SETTINGS, ...QUEUE_SETTINGS };
export const SETTINGS = { ...WORKER_SETTINGS, ...COMMAND_SETTINGS, ...RECONCILER_SETTINGS };
