import { messageOf, ServiceError, SettingError } from '../core/errors.ts';
import { findPolicyFunction, type Group, isCounted } from '../core/group.ts';
import { accountOf, HOOK } from '../core/names.ts';
import { describeSetting } from '../core/settings.ts';
import { markedRange } from '../fence/index-keys.ts';
import { adviceFor, doubtAbout } from '../fleet/advice.ts';
import type { AutoScaling } from '../fleet/auto-scaling.ts';
import type { Finding } from '../fleet/findings.ts';
import { type Member, readMembers } from '../fleet/members.ts';
import { findGroup, type OperatorServices } from './group.ts';
import { applyForce, makePlan, type Plan, stackNotes } from './policy-change.ts';

export interface AttachRequest {
  readonly group: string;
  readonly aliasArn: string;
  /** Take the place of another function. */
  readonly replace?: boolean;
  /** Go on although the policy could never let some instances go. */
  readonly force?: boolean;
}

function about(members: readonly Member[], finding: Finding): Finding[] {
  return members.length > 0 ? [{ ...finding, instances: members.map(({ id }) => id) }] : [];
}

/** The instances that the policy would keep however idle they are. */
function findDoubts(members: readonly Member[], group: string): Finding[] {
  const byReason = Map.groupBy(members.filter(isCounted), (member) => {
    const doubt = doubtAbout(member, group);
    return doubt === 'unknown' && member.phase === 'launching' ? 'launching' : doubt;
  });
  return [...byReason].flatMap(([reason, some]) =>
    reason ? about(some, adviceFor(reason, { lastResort: false })) : [],
  );
}

async function readRecords(group: Group, services: OperatorServices): Promise<Member[]> {
  const instances = group.instances.filter((each) => isCounted(each) || each.phase === 'standby');
  try {
    // This query shows that the table and its index are there, even for a group with no instance.
    await services.store.list(markedRange(group.name, 'chosen', services.clock.now()), 1);
    return await readMembers(services, instances);
  } catch (cause) {
    if (!(cause instanceof ServiceError) || cause.fault === 'unavailable' || cause.fault === 'denied') throw cause;
    throw new SettingError(`${cause.message}. Check ${describeSetting('table')}: it is the stack's TableName.`, {
      cause,
    });
  }
}

function findWarnings(group: Group, members: readonly Member[]): Finding[] {
  const counted = members.filter(isCounted);
  const when = (applies: boolean, finding: Finding): Finding[] => (applies ? [finding] : []);
  const standby = members.filter((each) => each.phase === 'standby' && doubtAbout(each, group.name));
  const shielded = counted.filter((each) => each.protected);
  return [
    ...when(counted.length === 0, {
      reason: 'empty',
      message: 'The group has no instance in service, so nothing shows that new ones start a worker.',
    }),
    ...about(standby, {
      reason: 'standby',
      message: 'On standby, with no live worker. Start one before they return to service.',
    }),
    ...about(shielded, {
      reason: 'protected',
      message:
        'Protected from scale-in, so they stay even when idle. Unless the reconciler manages it, lift the protection once the policy is attached.',
    }),
    ...when(group.protectsNewInstances, {
      reason: 'protects-new',
      message: 'The group protects new instances from scale-in, so they stay even when idle.',
    }),
    ...when(group.suspendedProcesses.includes('Terminate'), {
      reason: 'suspended',
      message: 'The Terminate process is suspended. Resume it once the policy is attached.',
    }),
    ...stackNotes(group),
  ];
}

/** A hook of ours that abandons on a timeout was deployed in order to retain, which the group must then turn on. */
async function planRetention(group: Group, autoScaling: AutoScaling): Promise<Pick<Plan, 'retain' | 'warnings'>> {
  if (group.retainsAbandoned) return { warnings: [] };
  try {
    const hooks = await autoScaling.terminationHooks(group.name);
    return { retain: hooks.some(({ name, abandons }) => name === HOOK && abandons) || undefined, warnings: [] };
  } catch (error) {
    const message = `The hook could not be read, so the group is not set to retain an instance whose hook times out: ${messageOf(error)}`;
    return { warnings: [{ reason: 'retention-unknown', message }] };
  }
}

/** Puts the alias first and keeps the built-in policies after it, if every instance has a live worker. */
export async function planAttach(request: AttachRequest, services: OperatorServices): Promise<Plan> {
  const { aliasArn } = request;
  const group = await findGroup(services.autoScaling, request.group);
  const [there, here] = [accountOf(aliasArn), group.account].map((at) => `${at.region} of account ${at.accountId}`);
  if (there !== here) {
    throw new SettingError(`The function is in ${there}, and the group is in ${here}. Deploy it beside the group.`);
  }
  const current = findPolicyFunction(group.terminationPolicies);
  const retention = await planRetention(group, services.autoScaling);
  if (current === aliasArn) return makePlan(group, undefined, retention);

  const members = await readRecords(group, services);
  const { obstacles, warnings } = applyForce(
    findDoubts(members, group.name),
    findWarnings(group, members),
    request.force,
  );

  const message = `The group has the function ${current}, and AWS allows one. Give --replace to take its place.`;
  const rival = current && !request.replace ? [{ reason: 'other-function', message }] : [];
  const after = [aliasArn, ...group.terminationPolicies.filter((policy) => policy !== current)];
  return makePlan(group, after, {
    retain: retention.retain,
    obstacles: [...rival, ...obstacles],
    warnings: [...warnings, ...retention.warnings],
  });
}
