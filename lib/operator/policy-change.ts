// What `attach` and `detach` share: a plan to change a group's termination policies, and carrying it out.

import { isDeepStrictEqual } from 'node:util';
import { type Clock, sleep } from '../core/clock.ts';
import { ServiceError } from '../core/errors.ts';
import { findPolicyFunction, type Group } from '../core/group.ts';
import { describeSetting } from '../core/settings.ts';
import { SECOND } from '../core/timing.ts';
import type { AutoScaling } from '../fleet/auto-scaling.ts';
import { grantCommand } from '../fleet/aws-commands.ts';
import type { Finding } from '../fleet/findings.ts';
import { findGroup } from './group.ts';

/** A change to a group's termination policies, and what speaks against it. */
export interface Plan {
  readonly group: string;
  readonly before: readonly string[];
  readonly after: readonly string[];
  /** The change also makes the group retain an instance whose termination hook times out. */
  readonly retain?: true;
  /** Any one of these findings prevents the change. */
  readonly obstacles: readonly Finding[];
  readonly warnings: readonly Finding[];
}

export type ChangeOutcome = 'changed' | 'unchanged' | 'dry-run' | 'refused' | 'declined';

export interface ChangeSteps {
  plan(): Promise<Plan>;
  show(plan: Plan): void;
  /** Asks the user. With `--yes` it is left out. */
  confirm?(): Promise<boolean>;
  readonly dryRun?: boolean;
}

export const makePlan = (group: Group, after = group.terminationPolicies, findings: Partial<Plan> = {}): Plan => ({
  group: group.name,
  before: group.terminationPolicies,
  after,
  obstacles: [],
  warnings: [],
  ...findings,
});

/** `--force` turns doubts into warnings. */
export function applyForce(doubts: Finding[], notes: Finding[], force = false): Pick<Plan, 'obstacles' | 'warnings'> {
  return force ? { obstacles: [], warnings: [...doubts, ...notes] } : { obstacles: doubts, warnings: notes };
}

export function stackNotes({ stack }: Group): Finding[] {
  const message = `The CloudFormation stack ${stack} owns the group, and its next update may undo this. Make the same change in its template.`;
  return stack ? [{ reason: 'cloudformation', message }] : [];
}

/** What to do about the refusals that Auto Scaling is known to give. */
function fixFor(text: string, group: Group, policies: readonly string[]): string | undefined {
  const arn = findPolicyFunction(policies);
  const fixes: [RegExp, string][] = [
    [
      /does not have permissions set up to be called by/,
      "The alias is missing, or the group's role may not call it. A grant on the bare function does not cover an " +
        'alias. If the role has a suffix, deploy with -c roleSuffix=SUFFIX. To grant it by hand:\n' +
        `  ${grantCommand(arn, group.roleArn)}`,
    ],
    [/does not exist/, `Deploy the function in ${group.account.region}, and check ${describeSetting('aliasArn')}.`],
    [
      /unsupported version|is not a valid termination policy/,
      `Give an alias's whole ARN as ${describeSetting('aliasArn')}.`,
    ],
    [
      /first in the list|Only one lambda/i,
      'A group takes one function, first in the list. Remove the other with detach.',
    ],
    [
      /not authorized to use launch template/,
      "Auto Scaling wants whoever updates a group to be able to launch its instances. Allow ec2:RunInstances, ec2:CreateTags and iam:PassRole for the group's launch template.",
    ],
    [/AccessDenied/, 'Your credentials need autoscaling:UpdateAutoScalingGroup on the group.'],
    [/ResourceContention|ScalingActivityInProgress|Throttling/, 'Auto Scaling is busy. Run the command again.'],
  ];
  return fixes.find(([pattern]) => pattern.test(text))?.[1];
}

const isCarriedOut = ({ after, retain }: Plan, group: Group): boolean =>
  isDeepStrictEqual(group.terminationPolicies, after) && (!retain || group.retainsAbandoned);

async function write(service: AutoScaling, plan: Plan): Promise<void> {
  const { group: name, before, after, retain } = plan;
  // The update replaces the whole list and takes no condition, so the list is checked again just before it.
  const group = await findGroup(service, name, false);
  if (isCarriedOut(plan, group)) return;
  if (![before, after].some((policies) => isDeepStrictEqual(group.terminationPolicies, policies))) {
    throw new Error(
      'Something else has just changed the termination policies, so they were left alone. Run the command again.',
    );
  }
  try {
    await service.update(name, { terminationPolicies: after, retainsAbandoned: retain });
  } catch (cause) {
    if (!(cause instanceof ServiceError)) throw cause;
    const unsure = cause.fault === 'unavailable' && 'The change may have been made. Run the command again to see.';
    const fix = fixFor(cause.message, group, after) ?? unsure;
    throw fix ? new ServiceError(cause.fault, `${cause.message}\n${fix}`, { cause }) : cause;
  }
}

const READ_BACK_TRIES = 6;

/** People act on "attached" by letting the group scale in, so it is said only once the group shows it. */
async function readBack(service: AutoScaling, clock: Clock, plan: Plan): Promise<void> {
  for (let tries = 0; tries < READ_BACK_TRIES; tries++) {
    if (tries > 0) await sleep(clock, SECOND);
    if (isCarriedOut(plan, await findGroup(service, plan.group, false))) return;
  }
  throw new Error('Auto Scaling accepted the change, but the group does not show it. Run the command again.');
}

/** Plans the change, shows it, asks, and only then makes it. */
export async function changePolicies(
  service: AutoScaling,
  clock: Clock,
  steps: ChangeSteps,
): Promise<Plan & { outcome: ChangeOutcome }> {
  const plan = await steps.plan();
  steps.show(plan);
  if (plan.obstacles.length > 0) return { outcome: 'refused', ...plan };
  if (isDeepStrictEqual(plan.before, plan.after) && !plan.retain) return { outcome: 'unchanged', ...plan };
  if (steps.dryRun) return { outcome: 'dry-run', ...plan };
  if (steps.confirm) {
    if (!(await steps.confirm())) return { outcome: 'declined', ...plan };
    // The question may have been open for hours, so the checks are made again.
    const fresh = await steps.plan();
    if (fresh.obstacles.length > 0) {
      steps.show(fresh);
      return { outcome: 'refused', ...fresh };
    }
  }
  await write(service, plan);
  await readBack(service, clock, plan);
  return { outcome: 'changed', ...plan };
}
