// The work of `attach` and `detach`, loaded when one of them runs.
import confirm from '@inquirer/confirm';
import { autoScaling } from '../aws/auto-scaling.ts';
import { nameOf } from '../aws/faults.ts';
import { systemRuntime } from '../aws/runtime.ts';
import { SettingError } from '../core/errors.ts';
import type { AutoScaling } from '../core/group.ts';
import { readSetting, requireSetting } from '../core/settings.ts';
import { printable } from '../core/text.ts';
import { planAttach } from '../operator/attach.ts';
import { planDetach } from '../operator/detach.ts';
import { changePolicies, type Finding, type Outcome, type Plan } from '../operator/policy-change.ts';
import { EXIT, print, type TargetOptions } from './command.ts';
import { connectToGroup, preferLocalFleet } from './target.ts';

export interface ChangeOptions extends TargetOptions {
  readonly aliasArn?: string;
  readonly replace?: boolean;
  readonly force?: boolean;
  readonly dryRun?: boolean;
  readonly yes?: boolean;
}

const IDS_SHOWN = 10;

export function someOf(ids: readonly string[]): string {
  const more = ids.length > IDS_SHOWN ? ` and ${ids.length - IDS_SHOWN} more (--json lists all)` : '';
  return `${ids.slice(0, IDS_SHOWN).join(', ')}${more}`;
}

function findingText(label: string, { message, instances }: Finding): string {
  if (!instances) return `${label}: ${message}`;
  return `${label}: ${someOf(instances)}\n  ${message}`;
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

export async function ask(): Promise<boolean> {
  if (!process.stdin.isTTY) throw new SettingError('Nothing was changed: there is no terminal to ask on. Give --yes.');
  try {
    return await confirm({ message: 'Make this change?', default: false }, { output: process.stderr });
  } catch (error) {
    if (nameOf(error) === 'ExitPromptError') return false;
    throw error;
  }
}

async function change(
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
    confirm: yes ? undefined : ask,
  });
  const forceable = result.obstacles.some(({ reason }) => reason !== 'other-function');
  const closing: Record<Outcome, string> = {
    changed: `${said.changed} If Terraform manages the group, make the same change there, or its next apply undoes this.`,
    unchanged: said.unchanged,
    'dry-run': 'This was a dry run. Nothing was changed.',
    refused: `Nothing was changed.${forceable ? ' To go on regardless, give --force.' : ''}`,
    declined: 'Nothing was changed.',
  };
  print(json, result, closing[result.outcome]);
  if (result.outcome === 'refused' || result.outcome === 'declined') process.exitCode = EXIT.failed;
}

export async function attach(options: ChangeOptions): Promise<void> {
  const services = await connectToGroup(options);
  const { group } = services;
  const aliasArn = requireSetting('aliasArn', options.aliasArn, process.env);
  return change(services.autoScaling, options, () => planAttach({ ...options, group, aliasArn }, services), {
    changed: 'Attached.',
    unchanged: 'The policy is attached already.',
  });
}

export function detach(options: ChangeOptions): Promise<void> {
  preferLocalFleet(options);
  const group = requireSetting('group', options.group, process.env);
  const aliasArn = readSetting('aliasArn', options.aliasArn, process.env);
  const service = autoScaling();
  return change(service, options, () => planDetach({ ...options, group, aliasArn }, service), {
    changed: 'Detached: a scale-in may now take a busy instance.',
    unchanged: 'No policy is attached.',
  });
}
