// The parts of `explain` that do not come from the policy: lifecycle states, protection, suspensions and drains.

import { findPolicyFunction, type Group, isRetained, isWaiting } from '../core/group.ts';
import { liftsProtection } from '../fence/transitions.ts';
import { adviceFor } from '../fleet/advice.ts';
import { autoScalingCommand, resumeCommand, unprotectCommand } from '../fleet/aws-commands.ts';
import type { Finding } from '../fleet/findings.ts';
import type { Member } from '../fleet/members.ts';
import { hasWork } from '../fleet/members.ts';
import { isRetired } from '../fleet/rollout.ts';

export interface Verdict {
  /** `free`: nothing keeps it, but the group wants nothing terminated. `unguarded`: no policy is asked. */
  readonly verdict: 'kept' | 'free' | 'would-go' | 'leaving' | 'unguarded';
  /** There is always at least one, and each has a fix. */
  readonly reasons: readonly Finding[];
}

/** Auto Scaling asks no policy about an instance that is not in service. */
export function outOfService(member: Member, group: Group): Verdict {
  const { id, state, phase, record } = member;
  const only = (verdict: Verdict['verdict'], reason: string, message: string, fix: string): Verdict => ({
    verdict,
    reasons: [{ reason, message, fix }],
  });
  const working = record && hasWork(record);
  const wait = 'Wait: the reconciler lets it go once its holds and its onTerminate have ended.';
  const doubt = member.recordState === 'orphaned-hold' ? [adviceFor('orphaned-hold', { id })] : [];
  const withDoubt = ({ verdict, reasons }: Verdict): Verdict => ({ verdict, reasons: [...reasons, ...doubt] });
  if (isRetained(member)) {
    const fix = working
      ? `${wait} To kill what runs there: idlefence replace --force ${id}`
      : `The reconciler terminates it within a minute, unless the group retains instances for a hook of your own. To end it yourself: idlefence replace ${id}`;
    return withDoubt(only('kept', 'retained', 'Its hook timed out, and the group keeps such instances running.', fix));
  }
  if (isWaiting(member)) {
    const fix = working
      ? wait
      : "The reconciler lets it go within a minute. If it stays, read the reconciler's log, and look for other hooks.";
    return withDoubt(only('leaving', 'hook', 'It is being terminated, and waits on a lifecycle hook.', fix));
  }
  if (phase === 'leaving') return only('leaving', 'terminating', `It is in the state ${state}.`, 'Nothing.');
  if (phase === 'launching') return only('kept', 'launching', 'It is not in service yet.', 'Wait until it is.');
  if (isRetired(member)) {
    const message = 'A roll-out has put it on standby, and terminates it once its jobs have ended.';
    return withDoubt(
      only('leaving', 'rolling-out', message, 'Wait. To put it back to work: idlefence replace --cancel'),
    );
  }
  const fix = autoScalingCommand('exit-standby', group.name, '--instance-ids', id);
  return only('kept', 'standby', 'It is on standby, where no scale-in reaches it.', fix);
}

/** What keeps an instance whatever the policy answers. */
function obstacles({ id, record, ...member }: Member, group: Group): Finding[] {
  const found: Finding[] = [];
  if (group.suspendedProcesses.includes('Terminate')) {
    const message = "The group's Terminate process is suspended.";
    found.push({ reason: 'suspended', message, fix: resumeCommand(group.name, 'Terminate') });
  }
  if (member.protected && !liftsProtection(record?.claim)) {
    const fix = `Under central protection, the reconciler lifts it when the instance is to go. Otherwise: ${unprotectCommand(group.name, [id])}`;
    found.push({ reason: 'protected', message: 'It is protected from scale-in.', fix });
  }
  return found;
}

/** Why it takes no work, where the policy's reason does not say. */
function restraints({ id, record }: Member, { verdict }: Verdict): Finding[] {
  if (record?.drain) {
    const fix = `To have it work again: idlefence drain --undo ${id}`;
    return [{ reason: 'operator-drain', message: 'An operator has drained it, so it takes no new work.', fix }];
  }
  if (!record?.claim || verdict === 'would-go') return [];
  const fix = `Wait: ${liftsProtection(record.claim) ? 'the reconciler takes the claim back' : 'the claim lapses'} if the instance stays.`;
  return [{ reason: 'claimed', message: 'It is claimed, so it takes no work.', fix }];
}

/** A failing worker changes no verdict, but it is what an operator needs to hear of. */
export function withFailing({ id, failingSince }: Member, told: Verdict): Verdict {
  return failingSince === undefined ? told : { ...told, reasons: [...told.reasons, adviceFor('failing', { id })] };
}

/** Puts the policy's verdict on an instance in service together with the rest. */
export function inService(member: Member, group: Group, policy: Verdict): Verdict {
  const blocking = obstacles(member, group);
  const also = restraints(member, policy);
  if (blocking.length > 0) {
    return { verdict: 'kept', reasons: [...blocking, ...(policy.verdict === 'kept' ? policy.reasons : []), ...also] };
  }
  const reasons = [...policy.reasons, ...also];
  if (findPolicyFunction(group.terminationPolicies) || liftsProtection(member.record?.claim))
    return { ...policy, reasons };
  const message = 'The group has no policy function, so Auto Scaling may pick this instance, busy or not.';
  const fix = 'Unless that is meant, as in shadow mode: idlefence attach';
  return { verdict: 'unguarded', reasons: [{ reason: 'no-policy', message, fix }, ...reasons] };
}
