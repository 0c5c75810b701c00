// A user's say in the decision. Rules only ever see instances that the seven rules would let go.
import { messageOf } from '../../core/errors.ts';
import type { Cause, Market } from '../../core/names.ts';
import type { Labels, LaunchSource } from '../../fence/record.ts';

/** An instance, as a rule sees it. */
export interface Instance {
  readonly id: string;
  readonly zone: string;
  readonly market: Market;
  readonly instanceType: string;
  /** Since its launch. */
  readonly ageMs: number;
  /** Since its last job. `Infinity` when the question is whether to cordon it: could it go, once idle for long enough? */
  readonly idleMs: number;
  /** What its workers have set. */
  readonly labels: Labels;
  /** Stamped by the reconciler, within a minute or so of the worker's start. */
  readonly launchedFrom?: LaunchSource;
}

export interface RuleContext {
  readonly cause: Cause;
  readonly group: string;
  /** Epoch milliseconds. */
  readonly now: number;
}

interface Rule {
  /** The reason in the logs. */
  readonly name: string;
  /** How a built-in rule is made again from a setting: its maker's name, then the arguments. */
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

export type Verdict =
  | { readonly kind: 'allowed'; readonly scores: readonly number[] }
  | { readonly kind: 'vetoed'; readonly rule: string; readonly problem?: string };

function checked<Value>(value: Value, valid: boolean, expected: string): Value {
  if (valid) return value;
  // Left alone, an async rule's rejection would end the process.
  if (value instanceof Promise) value.catch(() => {});
  throw new TypeError(`it must return ${expected}, but returned ${value instanceof Promise ? 'a promise' : value}`);
}

/** A rule that throws, or returns the wrong kind of thing, keeps the instance. */
export function judge({ keep, prefer }: Rules, instance: Instance, context: RuleContext): Verdict {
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
