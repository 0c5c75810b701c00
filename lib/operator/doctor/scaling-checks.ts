// The checks that `doctor` makes on a group whose size the reconciler sets.
import ms from 'ms';
import { autoScalingCommand } from '../../fleet/aws-commands.ts';
import { type Finding, fault, warning } from '../../fleet/findings.ts';
import { explainSizing, isStale, type Sizing } from '../../fleet/sizing.ts';

/** @param policies the names of the group's scaling policies that can change its size */
export function checkScalingPolicies(group: string, policies: readonly string[]): Finding[] {
  return policies.map((name) =>
    fault(
      'other-scaling-policy',
      `The scaling policy ${JSON.stringify(name)} also sets the group's size, so the two undo each other's changes.`,
      `Remove it from whatever deploys the group, or: ${autoScalingCommand('delete-policy', group, '--policy-name', name)}`,
    ),
  );
}

export function checkSizing(group: string, sizing: Sizing, now: number): Finding[] {
  if (isStale(sizing, now)) {
    const message = `The fleet was last sized ${ms(now - sizing.at, { long: true })} ago.`;
    return [fault('scaling-stopped', message, "Check that the reconciler runs, and read its log's step-failed lines.")];
  }
  const fixes: Readonly<Record<string, string | undefined>> = {
    'launches-failing': autoScalingCommand('describe-scaling-activities', group, '--max-items', '5'),
    'workers-failing': 'idlefence status names the instances, and idlefence explain ID says what to do.',
  };
  const fix = Object.hasOwn(fixes, sizing.reason) && fixes[sizing.reason];
  return fix ? [warning(sizing.reason, explainSizing(sizing), fix)] : [];
}
