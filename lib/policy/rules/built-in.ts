// The rules that come with idlefence. Each has a recipe, so that the construct can pass it in an environment variable.
import * as v from 'valibot';
import { type Duration, durationSchema } from '../../core/duration.ts';
import { SettingError } from '../../core/errors.ts';
import { labelKey, labelValue } from '../../core/labels.ts';
import { HOUR, SECOND } from '../../core/timing.ts';
import type { Instance, KeepRule, PreferRule } from './rules.ts';

function argument<Value>(maker: string, schema: v.GenericSchema<string, Value>, given: unknown): Value {
  const result = v.safeParse(schema, given, { abortPipeEarly: true });
  if (result.success) return result.output;
  throw new SettingError(`The argument of ${maker} ${result.issues[0].message}, but is ${JSON.stringify(given)}.`);
}

/** Hides the recipe from `{ ...rule }`, so that a user's changed copy is never deployed as the rule that it came from. */
function builtIn<Rule extends KeepRule | PreferRule>(rule: NoInfer<Rule>): Rule {
  return Object.freeze(Object.defineProperty(rule, 'recipe', { enumerable: false }));
}

/** Keeps instances that have this label, or that have it with this value. */
export function labelled(key: string, value?: string): KeepRule {
  argument('labelled', labelKey, key);
  const given = value === undefined ? [key] : [key, argument('labelled', labelValue, value)];
  return builtIn({
    name: `labelled:${given.join('=')}`,
    recipe: ['labelled', ...given],
    keep: ({ labels }) => Object.hasOwn(labels, key) && (value === undefined || labels[key] === value),
  });
}

/** Keeps an instance until it has been idle for this long. */
export function minimumIdleTime(duration: Duration): KeepRule {
  const leastMs = argument('minimumIdleTime', durationSchema('0s', '7d'), duration);
  return builtIn({
    name: 'minimum-idle-time',
    recipe: ['minimumIdleTime', duration],
    keep: ({ idleMs }) => idleMs < leastMs,
  });
}

/** Keeps an instance until it is this old. */
export function minimumAge(duration: Duration): KeepRule {
  const leastMs = argument('minimumAge', durationSchema('0s', '365d'), duration);
  return builtIn({ name: 'minimum-age', recipe: ['minimumAge', duration], keep: ({ ageMs }) => ageMs < leastMs });
}

/** Like Auto Scaling's `OldestInstance`. */
export function oldestInstance(): PreferRule {
  return builtIn({ name: 'oldest-instance', recipe: ['oldestInstance'], score: ({ ageMs }) => -ageMs });
}

/** Like Auto Scaling's `NewestInstance`. */
export function newestInstance(): PreferRule {
  return builtIn({ name: 'newest-instance', recipe: ['newestInstance'], score: ({ ageMs }) => ageMs });
}

/** Like Auto Scaling's `ClosestToNextInstanceHour`, for instances that are billed by the hour. */
export function closestToNextInstanceHour(): PreferRule {
  const name = 'closest-to-next-instance-hour';
  return builtIn({ name, recipe: ['closestToNextInstanceHour'], score: ({ ageMs }) => -(ageMs % HOUR) });
}

/** This is greater than any template version, and than any date in seconds. */
const TIER = 1e10;

/** An instance whose launch source the reconciler has not recorded yet is new, and goes last. */
function launchRank({ launchedFrom }: Instance): number {
  if (!launchedFrom) return 3 * TIER;
  const { kind, serial } = launchedFrom;
  if (kind === 'other-template') return TIER;
  return kind === 'configuration' ? serial : 2 * TIER + serial;
}

/** Launch configurations go first, oldest first, then other launch templates, then the current one's oldest version. */
export function oldestLaunchTemplate(): PreferRule {
  return builtIn({ name: 'oldest-launch-template', recipe: ['oldestLaunchTemplate'], score: launchRank });
}

/** Like Auto Scaling's `Default`: the oldest launch configuration or template, then the closest to the next hour. */
export function defaultOrder(): PreferRule {
  const score = (instance: Instance): number =>
    launchRank(instance) * (HOUR / SECOND) - Math.floor((instance.ageMs % HOUR) / SECOND);
  return builtIn({ name: 'default-order', recipe: ['defaultOrder'], score });
}

/** The order that breaks all other ties. Name it to put it before another rule. */
export function longestIdle(): PreferRule {
  return builtIn({ name: 'longest-idle', recipe: ['longestIdle'], score: ({ idleMs }) => -idleMs });
}

type Makers<Made> = Readonly<Record<string, (...args: [string, string?]) => Made>>;

export const KEEP_MAKERS: Makers<KeepRule> = { labelled, minimumIdleTime, minimumAge };
export const PREFER_MAKERS: Makers<PreferRule> = {
  oldestInstance,
  newestInstance,
  closestToNextInstanceHour,
  oldestLaunchTemplate,
  defaultOrder,
  longestIdle,
};
