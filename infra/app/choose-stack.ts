import { type App, Duration, type Stack } from 'aws-cdk-lib';
import * as v from 'valibot';
import { durationSchema } from '../../lib/core/duration.ts';
import { messageOf, SettingError } from '../../lib/core/errors.ts';
import { type Surge, surgeSchema } from '../../lib/core/surge.ts';
import { POLICY_VARIABLE, type PolicyOptions, readPolicySettings } from '../../lib/policy/settings.ts';
import { ControlPlaneStack } from './control-plane-stack.ts';
import { FleetStack } from './fleet-stack.ts';

const text = (pattern: RegExp, problem: string): v.GenericSchema<string> =>
  v.pipe(v.string(problem), v.regex(pattern, problem));

const CAPACITY = 'must be a whole number of 1 or more';

/** An example of each of the policy's settings, for error messages. */
const POLICY_SAMPLES = {
  keep: '[["labelled","warm-cache"]]',
  prefer: '[["oldestInstance"]]',
  budgets: '{"INSTANCE_REFRESH":2}',
  cordons: 'false',
  strictZones: 'true',
  weights: '{"m7i.xlarge":4}',
} satisfies Record<keyof PolicyOptions, string>;
const POLICY_NAMES = Object.keys(POLICY_SAMPLES) as (keyof PolicyOptions)[];

const flag = v.optional(v.pipe(v.unknown(), v.parseBoolean(undefined, 'must be true or false')));
const duration = (...range: Parameters<typeof durationSchema>) =>
  v.pipe(durationSchema(...range), v.transform(Duration.millis));
const surge = v.pipe(
  surgeSchema,
  v.transform((text) => ({ surge: text as Surge })),
);

/** A value, or the word that turns its setting off. */
function unless<Schema extends v.GenericSchema>(word: string, schema: Schema) {
  const off = v.pipe(
    v.literal(word),
    v.transform(() => false as const),
  );
  return v.optional(v.lazy((given) => (given === word ? off : schema)));
}

/** The settings that both stacks take. */
const common = {
  alarmEmail: v.optional(text(/^[^@\s]+@[^@\s]+$/, 'must be an email address')),
  alarmTopicArn: v.optional(text(/^arn:[\w-]+:sns:[\w-]+:\d{12}:[\w-]{1,256}$/, "must be a standard topic's ARN")),
  giveUpAfter: unless('never', duration('10m', '6d')),
  targetWait: unless('off', duration('1s', '12h')),
  replaceOutdated: unless('off', surge),
};

const safeguards = {
  terminationPolicy: flag,
  terminationHook: flag,
  retainOnAbandon: flag,
  centralProtection: flag,
  workerInstalled: flag,
  shadow: flag,
  dashboard: flag,
  longestJob: v.optional(duration('1s', '48h')),
  ...common,
};

const fleet = v.strictObject(
  {
    instanceType: v.optional(text(/^[a-z][a-z\d-]*\d[a-z\d-]*\.[a-z\d-]+$/, 'must be a type such as t3.micro')),
    maxCapacity: v.optional(v.pipe(v.unknown(), v.toNumber(CAPACITY), v.integer(CAPACITY), v.minValue(1, CAPACITY))),
    ...common,
  },
  `is not a setting of the fleet, which takes instanceType, maxCapacity, ${[...Object.keys(common), ...POLICY_NAMES].join(', ')}. ` +
    'For a group that exists, give -c group=NAME',
);

const existingGroup = v.strictObject(
  {
    group: text(/^[^:]{1,255}$/, 'must be the name of an Auto Scaling group'),
    queueArn: v.optional(text(/^arn:[\w-]+:sqs:[\w-]+:\d{12}:[\w-]{1,80}(\.fifo)?$/, "must be a queue's ARN")),
    queueKeyArn: v.optional(text(/^arn:[\w-]+:kms:[\w-]+:\d{12}:key\/[\w-]+$/, "must be a KMS key's ARN")),
    roleSuffix: v.optional(v.string()),
    recordAccess: v.optional(v.picklist(['own', 'any-instance'], 'must be own or any-instance')),
    ...safeguards,
  },
  `does not go with -c group, which takes queueArn, queueKeyArn, roleSuffix, recordAccess, ${[...Object.keys(safeguards), ...POLICY_NAMES].join(', ')}`,
);

function read<Schema extends v.GenericSchema>(schema: Schema, context: object): v.InferOutput<Schema> {
  const result = v.safeParse(schema, context, { abortEarly: true });
  if (result.success) return result.output;
  throw new SettingError(`-c ${v.getDotPath(result.issues[0])} ${result.issues[0].message}.`);
}

/**
 * Reads a setting that is written as in `IDLEFENCE_POLICY`. It is JSON text on the command line, and may be a plain
 * value in cdk.json.
 */
function readPolicySetting(name: keyof PolicyOptions, given: unknown): unknown {
  try {
    const variable = JSON.stringify({ [name]: typeof given === 'string' ? JSON.parse(given) : given });
    return readPolicySettings({}, { [POLICY_VARIABLE]: variable })[name];
  } catch (cause) {
    const problem = messageOf(cause).replace(`${POLICY_VARIABLE}: `, '');
    throw new SettingError(`-c ${name} must be JSON such as '${POLICY_SAMPLES[name]}'. ${problem}`, { cause });
  }
}

/** The stack that the `-c` settings ask for. A misspelt one is refused, or it could deploy a whole fleet. */
export function chooseStack(app: App): Stack {
  // The CDK's own keys have a colon, a dash or an @ in them.
  const given = Object.entries(app.node.getAllContext()).filter(([key]) => /^(\w+|group.*|strict-.*)$/.test(key));
  const context = Object.fromEntries(given.filter(([key]) => !Object.hasOwn(POLICY_SAMPLES, key)));
  const policy: PolicyOptions = Object.fromEntries(
    POLICY_NAMES.map((name) => [name, app.node.tryGetContext(name)] as const)
      .filter(([, value]) => value !== undefined)
      .map(([name, value]) => [name, readPolicySetting(name, value)]),
  );
  if (!('group' in context)) return new FleetStack(app, 'idlefence', { ...read(fleet, context), policy });
  const props = read(existingGroup, context);
  if (props.queueKeyArn && !props.queueArn) throw new SettingError('-c queueKeyArn needs -c queueArn.');
  if (props.targetWait && !props.queueArn) throw new SettingError('-c targetWait needs -c queueArn.');
  return new ControlPlaneStack(app, { ...props, policy });
}
