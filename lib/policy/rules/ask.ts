import { instanceIdOf } from '../../core/names.ts';
import { type InstanceRecord, mergedLabels } from '../../fence/record.ts';
import { applyRules, type Instance, type RuleContext, type Rules, type RuleVerdict } from './rules.ts';

/** Shows the rules an instance as its record describes it. They get a frozen copy, so they cannot change the record. */
export function askRules(
  rules: Rules,
  record: InstanceRecord,
  idleMs: number,
  context: RuleContext,
  { zone, market }: Pick<Instance, 'zone' | 'market'> = record,
): RuleVerdict {
  if (rules.keep.length + rules.prefer.length === 0) return { kind: 'allowed', scores: [] };
  const instance = Object.freeze({
    id: instanceIdOf(record.arn),
    zone,
    market,
    instanceType: record.instanceType,
    ageMs: Math.max(0, context.now - record.launchedAt),
    idleMs,
    labels: Object.freeze(mergedLabels(record)),
    launchedFrom: record.launchedFrom && Object.freeze({ ...record.launchedFrom }),
  });
  return applyRules(rules, instance, context);
}
