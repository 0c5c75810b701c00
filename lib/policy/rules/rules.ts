// A user's `keep` and `prefer` rules. They can hold instances back and order them, but never make a busy one go.
import { messageOf } from '../../core/errors.ts';
import type { Labels } from '../../core/labels.ts';
import type { Cause, Market } from '../../core/names.ts';
import type { LaunchSource } from '../../fence/record.ts';

/** An instance, as a rule sees it. */
export interface Instance {
  readonly id: string;
  readonly zone: string;
  readonly market: Market;
  readonly instanceType: string;
  /** The time since its launch. */
  readonly ageMs: number;
  /**
   * The time since its last job. It is `Infinity` when the policy is deciding whether to cordon the instance, which
   * depends on whether it could go once it has been idle for long enough.
   */
  readonly idleMs: number;
  /** The labels that its workers have set. */
  readonly labels: Labels;
  /** The reconciler records this, within a minute or so of the worker's start. */
  readonly launchedFrom?: LaunchSource;
}

export interface RuleContext {
  readonly cause: Cause;
  readonly group: string;
  /** Epoch milliseconds. */
  readonly now: number;
}

interface Rule {
  /** The logs give this name as the reason. */
  readonly name: string;
  /** For a built-in rule: the name of the function that made it, then the arguments. `IDLEFENCE_POLICY` holds these. */
  readonly recipe?: readonly string[];
}

/** A veto. The instance is neither returned nor cordoned while `keep` is true. */
export interface KeepRule extends Rule {
  keep(instance: Instance, context: RuleContext): boolean;
}

/** An order. The lowest `score` goes first, and a later rule breaks the ties of an earlier one. */
export interface PreferRule extends Rule {
  score(instance: Instance, context: RuleContext): number;
}

export interface Rules {
  readonly keep: readonly KeepRule[];
  readonly prefer: readonly PreferRule[];
}

export type RuleVerdict =
  | { readonly kind: 'allowed'; readonly scores: readonly number[] }
  | { readonly kind: 'vetoed'; readonly rule: string; readonly problem?: string };

/** Returns what a rule returned, or throws if that is not valid. */
function checked<Value>(value: Value, valid: boolean, expected: string): Value {
  if (valid) return value;
  // Left alone, an async rule's rejection would end the process.
  if (value instanceof Promise) value.catch(() => {});
  throw new TypeError(`it must return ${expected}, but returned ${value instanceof Promise ? 'a promise' : value}`);
}

/** A rule that throws, or returns the wrong kind of thing, keeps the instance. */
export function applyRules({ keep, prefer }: Rules, instance: Instance, context: RuleContext): RuleVerdict {
  let current = '';
  try {
    for (const rule of keep) {
      current = rule.name;
      const kept = rule.keep(instance, context);
      if (checked(kept, typeof kept === 'boolean', 'true or false')) return { kind: 'vetoed', rule: current };
    }
    const scores = prefer.map((rule) => {
      current = rule.name;
      const score = rule.score(instance, context);
      return checked(score, typeof score === 'number' && !Number.isNaN(score), 'a number');
    });
    return { kind: 'allowed', scores };
  } catch (error) {
    return {
      kind: 'vetoed',
      rule: current,
      problem: `The rule ${current} failed on ${instance.id}: ${messageOf(error)}`,
    };
  }
}
