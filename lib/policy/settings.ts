// The policy's options, from code and from the `IDLEFENCE_POLICY` environment variable.
import * as v from 'valibot';
import { SettingError } from '../core/errors.ts';
import { CAUSES, type Cause } from '../core/names.ts';
import type { Environment } from '../core/settings.ts';
import { envName } from '../core/spelling.ts';
import { CHOICE_REASONS, KEEP_REASONS } from './reasons.ts';
import { KEEP_MAKERS, PREFER_MAKERS } from './rules/built-in.ts';
import type { KeepRule, PreferRule, Rules } from './rules/rules.ts';

export interface PolicyOptions {
  /** Vetoes. An instance that any of them keeps is neither returned nor cordoned. @default none */
  readonly keep?: readonly KeepRule[];
  /** The order in which idle instances go. @default longest idle first */
  readonly prefer?: readonly PreferRule[];
  /** The most instances that may be cordoned or on their way out at once, by cause. @default what is asked */
  readonly budgets?: Readonly<Partial<Record<Cause, number>>>;
  /** Whether to cordon busy instances when too few are idle. @default true */
  readonly cordons?: boolean;
  /** Wait for an instance in the zone and purchase option that was asked for, and take no other. @default false */
  readonly strictZones?: boolean;
  /** The capacity that each instance type counts for, in a group with weights. The construct fills it in. */
  readonly weights?: Readonly<Record<string, number>>;
}

export type PolicySettings = Rules & Required<PolicyOptions>;

export const POLICY_VARIABLE = envName('policy');
const MOST_RULES = 20;

const name = v.pipe(
  v.string(),
  v.regex(/^[^\p{Cc}]{1,210}$/u, 'Expected a name of one short line'),
  v.notValues(
    [...CHOICE_REASONS, ...KEEP_REASONS, '__proto__'],
    "Expected a name that is not one of idlefence's own reasons",
  ),
);

/** A schema for a list of rules. It passes on each rule itself and not a copy, since its method may need `this`. */
function ruleList<Rule>(method: string): v.GenericSchema<unknown, Rule[]> {
  const shape = v.object({ name, [method]: v.function() }, `Expected a rule with a name and a ${method} function`);
  const rule = v.pipe(
    v.custom<Rule>(() => true),
    v.rawCheck(({ dataset, addIssue }) => {
      const [issue] = v.safeParse(shape, dataset.value).issues ?? [];
      if (issue) addIssue({ message: issue.message });
    }),
  );
  return v.pipe(v.array(rule), v.maxLength(MOST_RULES));
}

/** A schema for a list of recipes, which gives the built-in rules that they name. */
function recipeList<Rule>(makers: Readonly<Record<string, (...args: [string, string?]) => Rule>>) {
  return v.array(
    v.pipe(
      v.tupleWithRest([v.picklist(Object.keys(makers))], v.string()),
      v.transform(([maker, ...args]) => makers[maker]?.(...(args as [string])) as Rule),
    ),
  );
}

const wholeNumber = (least: number) => v.pipe(v.number(), v.safeInteger(), v.minValue(least));
const plain = {
  budgets: v.optional(v.record(v.picklist(CAUSES), wholeNumber(0))),
  cordons: v.optional(v.boolean()),
  strictZones: v.optional(v.boolean()),
  weights: v.optional(v.record(v.string(), wholeNumber(1))),
};
const inCode = v.strictObject({
  ...plain,
  keep: v.optional(ruleList<KeepRule>('keep')),
  prefer: v.optional(ruleList<PreferRule>('score')),
});
const inVariable = v.pipe(
  v.string(),
  v.parseJson(),
  v.strictObject({
    ...plain,
    keep: v.optional(recipeList(KEEP_MAKERS)),
    prefer: v.optional(recipeList(PREFER_MAKERS)),
  }),
);

function parse(source: string, schema: typeof inCode | typeof inVariable, given: unknown): PolicyOptions {
  const result = v.safeParse(schema, given, { abortEarly: true });
  if (result.success) return result.output;
  const [issue] = result.issues;
  const problem = issue.expected === 'never' ? 'There is no such setting' : issue.message;
  throw new SettingError(`${source}: ${[v.getDotPath(issue), problem].filter(Boolean).join(': ')}.`);
}

/** Rules from code and from `IDLEFENCE_POLICY` all apply, those from code first. For the other options, code wins. */
export function readPolicySettings(options: PolicyOptions, environment: Environment = {}): PolicySettings {
  const code = parse("The policy's options", inCode, options);
  const variable = parse(POLICY_VARIABLE, inVariable, environment[POLICY_VARIABLE] || '{}');
  return {
    keep: [...(code.keep ?? []), ...(variable.keep ?? [])],
    prefer: [...(code.prefer ?? []), ...(variable.prefer ?? [])],
    budgets: { ...variable.budgets, ...code.budgets },
    cordons: code.cordons ?? variable.cordons ?? true,
    strictZones: code.strictZones ?? variable.strictZones ?? false,
    weights: { ...variable.weights, ...code.weights },
  };
}

/** The value of `IDLEFENCE_POLICY` that gives these options. Only built-in rules can be written down. */
export function writePolicyVariable(options: PolicyOptions): string {
  const { keep, prefer, ...rest } = parse("The policy's options", inCode, options);
  function toRecipe({ name: ruleName, recipe }: KeepRule | PreferRule): readonly string[] {
    if (recipe) return recipe;
    throw new SettingError(`The rule ${ruleName} is not built in. Give it to createHandler, in a handler of your own.`);
  }
  return JSON.stringify({ keep: keep?.map(toRecipe), prefer: prefer?.map(toRecipe), ...rest });
}
