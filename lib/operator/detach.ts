import { messageOf } from '../core/errors.ts';
import { findPolicyFunction, type Group, isCounted, totalCapacity } from '../core/group.ts';
import { ALIAS } from '../core/names.ts';
import type { AutoScaling } from '../fleet/auto-scaling.ts';
import { retentionCommand } from '../fleet/aws-commands.ts';
import type { Finding } from '../fleet/findings.ts';
import { findGroup } from './group.ts';
import { applyForce, makePlan, type Plan, stackNotes } from './policy-change.ts';

export interface DetachRequest {
  readonly group: string;
  /** Without it, only an alias of the name that idlefence gives is removed. */
  readonly aliasArn?: string;
  /** Go on although jobs may be killed at once. */
  readonly force?: boolean;
}

/** A weighted group may stay above its desired capacity, where no instance is small enough to go. */
function waitingScaleIn(group: Group): Finding[] {
  const counted = group.instances.filter(isCounted);
  const capacity = totalCapacity(counted);
  const surplus = capacity - group.desiredCapacity;
  if (!counted.some((instance) => !instance.protected && instance.weight <= surplus)) return [];
  const message =
    `The group has a capacity of ${capacity} and wants ${group.desiredCapacity}. Without the policy it would ` +
    `terminate instances at once, busy or not. Let the jobs finish, or raise the desired capacity to ${capacity}.`;
  return [{ reason: 'scale-in-waiting', message }];
}

/** Removes the function and keeps the built-in policies, unless Auto Scaling is waiting to terminate something. */
export async function planDetach(request: DetachRequest, autoScaling: AutoScaling): Promise<Plan> {
  const group = await findGroup(autoScaling, request.group);
  const current = findPolicyFunction(group.terminationPolicies);
  if (current === undefined) return makePlan(group);
  if (request.aliasArn ? current !== request.aliasArn : current.split(':')[7] !== ALIAS) {
    const whose = request.aliasArn ? 'is not the one that you named' : `is no alias named ${ALIAS}`;
    const message = `The group's function ${whose}. To remove it, give --alias-arn ${current}`;
    return makePlan(group, undefined, { obstacles: [{ reason: 'other-function', message }] });
  }

  const doubts: Finding[] = [];
  const notes: Finding[] = [];
  if (group.suspendedProcesses.includes('Terminate')) {
    const message = 'The Terminate process is suspended. Once you resume it, nothing keeps a busy instance.';
    notes.push({ reason: 'suspended', message });
  } else {
    doubts.push(...waitingScaleIn(group));
    try {
      const message =
        'An instance refresh is under way, and would go on to replace busy instances. Let it end, or cancel it.';
      if ((await autoScaling.refreshStartedAt(group.name)) !== undefined)
        doubts.push({ reason: 'refreshing', message });
    } catch (error) {
      // Detaching is how users back out, so a missing permission for this check must not prevent it.
      const message = `Make sure that no instance refresh is under way: ${messageOf(error)}`;
      notes.push({ reason: 'refresh-unknown', message });
    }
  }
  if (group.maxInstanceLifetimeMs) {
    const message =
      'The group has a maximum instance lifetime. Instances that are past it will be replaced, busy or not.';
    notes.push({ reason: 'max-lifetime', message });
  }
  if (group.retainsAbandoned) {
    const message =
      'The group goes on retaining an instance whose termination hook times out. If you remove the reconciler too, ' +
      `nothing terminates those. To turn retention off then: ${retentionCommand(group.name, 'terminate')}`;
    notes.push({ reason: 'retains', message });
  }

  // Auto Scaling would read an empty list as no change.
  const rest = group.terminationPolicies.filter((policy) => policy !== current);
  const after = rest.length > 0 ? rest : ['Default'];
  return makePlan(group, after, applyForce(doubts, [...notes, ...stackNotes(group)], request.force));
}

const ON_STANDBY =
  'The group has instances on standby. If a roll-out is draining them, nothing would terminate them without the fence: ' +
  'let it end, or run `idlefence replace --cancel` and wait for that. If they are your own, run `idlefence detach` first.';

/**
 * `idlefence detach` for a stack that deletes its alias. A group without the alias is left alone.
 * @returns the reasons why nothing was changed, if detaching would kill jobs or leave instances on standby
 */
export async function detachAlias(autoScaling: AutoScaling, group: string, aliasArn: string): Promise<string[]> {
  const found = await autoScaling.describe(group);
  if (!found?.terminationPolicies.includes(aliasArn)) return [];
  // Only the table could say whose standby this is.
  if (found.instances.some(({ phase }) => phase === 'standby')) return [ON_STANDBY];
  const { after, obstacles } = await planDetach({ group, aliasArn }, autoScaling);
  if (obstacles.length === 0) await autoScaling.update(group, { terminationPolicies: after });
  return obstacles.map(({ message }) => message);
}
