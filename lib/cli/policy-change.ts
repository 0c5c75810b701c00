// What `attach` and `detach` share: show the plan, ask, make the change, and say how it went.

import { systemRuntime } from '../aws/runtime.ts';
import { printable } from '../core/text.ts';
import type { AutoScaling } from '../fleet/auto-scaling.ts';
import type { Finding } from '../fleet/findings.ts';
import { type ChangeOutcome, changePolicies, type Plan } from '../operator/policy-change.ts';
import { askToConfirm } from './input.ts';
import { EXIT, print, someOf } from './output.ts';
import type { TargetOptions } from './program/flags.ts';

export interface ChangeOptions extends TargetOptions {
  readonly aliasArn?: string;
  readonly replace?: boolean;
  readonly force?: boolean;
  readonly dryRun?: boolean;
  readonly yes?: boolean;
}

function findingText(label: string, { message, fix, instances }: Finding): string {
  if (!instances) return `${label}: ${message}`;
  return `${label}: ${someOf(instances)}\n  ${message}${fix ? ` ${fix}` : ''}`;
}

function planText({ group, before, after, retain, obstacles, warnings }: Plan): string {
  return [
    `The termination policies of ${group}:`,
    ...before.filter((policy) => !after.includes(policy)).map((policy) => `  - ${policy}`),
    ...after.map((policy) => `  ${before.includes(policy) ? ' ' : '+'} ${policy}`),
    ...(retain ? ['Also: retain an instance whose termination hook times out, so that its jobs can finish.'] : []),
    ...warnings.map((finding) => findingText('Warning', finding)),
    ...obstacles.map((finding) => findingText('Problem', finding)),
  ].join('\n');
}

export async function runChange(
  service: AutoScaling,
  { json, dryRun, yes }: ChangeOptions,
  plan: () => Promise<Plan>,
  said: Record<'changed' | 'unchanged', string>,
): Promise<void> {
  const show = (shown: Plan): void => console[json ? 'error' : 'log'](printable(planText(shown)));
  const result = await changePolicies(service, systemRuntime.clock, {
    plan,
    show,
    dryRun,
    confirm: yes ? undefined : askToConfirm,
  });
  const forceable = result.obstacles.some(({ reason }) => reason !== 'other-function');
  const closing: Record<ChangeOutcome, string> = {
    changed: `${said.changed} If Terraform manages the group, make the same change there, or its next apply undoes this.`,
    unchanged: said.unchanged,
    'dry-run': 'This was a dry run. Nothing was changed.',
    refused: `Nothing was changed.${forceable ? ' To go on regardless, give --force.' : ''}`,
    declined: 'Nothing was changed.',
  };
  print(json, result, closing[result.outcome]);
  if (result.outcome === 'refused' || result.outcome === 'declined') process.exitCode = EXIT.failed;
}
