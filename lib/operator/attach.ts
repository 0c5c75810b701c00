import type { Runtime } from '../core/clock.ts';
import { messageOf, ServiceError, SettingError } from '../core/errors.ts';
import { type AutoScaling, functionOf, type Group, type GroupInstance, isCounted } from '../core/group.ts';
import { accountOf, HOOK } from '../core/names.ts';
import type { Store } from '../core/ports.ts';
import type { DOUBTS } from '../core/reasons.ts';
import { describeSetting } from '../core/settings.ts';
import { markedRange } from '../fence/index-keys.ts';
import { classify } from '../fence/state.ts';
import { type Finding, findGroup, type Plan, planOf, stackNotes, weigh } from './policy-change.ts';
import { readAll, type TimedReading } from './readings.ts';

export interface AttachRequest {
  readonly group: string;
  readonly aliasArn: string;
  /** Take the place of another function. */
  readonly replace?: boolean;
  /** Go on although the policy could not release some instances. */
  readonly force?: boolean;
}

export interface AttachServices extends Runtime {
  readonly autoScaling: AutoScaling;
  readonly store: Store;
}

/** Why the policy would keep an instance however idle it is. */
const DOUBT = {
  unknown: 'No record, so the policy would never release them. Start the worker there, with this table.',
  launching: 'Still launching, with no record yet. Run the command again once their workers have started.',
  silent: 'Their heartbeat is overdue, so the policy would keep them. Start the worker again, and check the clock.',
  'orphaned-hold': 'Held by a worker that has stopped. Start the worker again, or reboot them.',
  unreadable: 'Their record is damaged, or of a later format. Use the version of idlefence that the workers run.',
  unread: 'DynamoDB did not get to their records. Run the command again.',
  'other-group': `Their workers name another group, so the policy may not find them. Correct ${describeSetting('group')} there.`,
} as const satisfies Record<Exclude<(typeof DOUBTS)[number], 'unconfirmed'> | 'launching' | 'other-group', string>;

function doubtAbout(instance: GroupInstance, group: Group, sighting: TimedReading | undefined): string | undefined {
  if (!sighting) return 'unread';
  const { reading, at } = sighting;
  if (reading.kind === 'absent' && instance.phase === 'launching') return 'launching';
  if (reading.kind === 'found' && reading.record.group !== group.name) return 'other-group';
  const standing = classify(reading, at);
  return standing in DOUBT ? standing : undefined;
}

function about(instances: readonly GroupInstance[] = [], reason: string, message: string): Finding[] {
  return instances.length > 0 ? [{ reason, message, instances: instances.map(({ id }) => id) }] : [];
}

async function readRecords(group: Group, services: AttachServices): Promise<Map<string, TimedReading>> {
  const arns = group.instances.filter((each) => isCounted(each) || each.phase === 'standby').map(({ arn }) => arn);
  try {
    // Shows that the table and its index are there, even for a group with no instance.
    await services.store.list(markedRange(group.name, 'chosen', services.clock.now()), 1);
    return await readAll(arns, services.store, services);
  } catch (cause) {
    if (!(cause instanceof ServiceError) || cause.fault === 'unavailable' || cause.fault === 'denied') throw cause;
    throw new SettingError(`${cause.message}. Check ${describeSetting('table')}: it is the stack's TableName.`, {
      cause,
    });
  }
}

function notesOn(group: Group, doubted: ReadonlySet<GroupInstance>): Finding[] {
  const counted = group.instances.filter(isCounted);
  const when = (applies: boolean, reason: string, message: string): Finding[] => (applies ? [{ reason, message }] : []);
  return [
    ...when(
      counted.length === 0,
      'empty',
      'The group has no instance in service, so nothing shows that new ones start a worker.',
    ),
    ...about(
      group.instances.filter((each) => each.phase === 'standby' && doubted.has(each)),
      'standby',
      'On standby, with no live worker. Start one before they return to service.',
    ),
    ...about(
      counted.filter((each) => each.protected),
      'protected',
      'Protected from scale-in, so they stay even when idle. Unless the reconciler manages it, lift the protection once the policy is attached.',
    ),
    ...when(
      group.protectsNewInstances,
      'protects-new',
      'The group protects new instances from scale-in, so they stay even when idle.',
    ),
    ...when(
      group.suspendedProcesses.includes('Terminate'),
      'suspended',
      'The Terminate process is suspended. Resume it once the policy is attached.',
    ),
    ...stackNotes(group),
  ];
}

/** Our hook asks for retention by abandoning on a timeout. */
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
export async function planAttach(request: AttachRequest, services: AttachServices): Promise<Plan> {
  const { aliasArn } = request;
  const group = await findGroup(services.autoScaling, request.group);
  const [there, here] = [accountOf(aliasArn), group.account].map((at) => `${at.region} of account ${at.accountId}`);
  if (there !== here) {
    throw new SettingError(`The function is in ${there}, and the group is in ${here}. Deploy it beside the group.`);
  }
  const current = functionOf(group.terminationPolicies);
  const retention = await planRetention(group, services.autoScaling);
  if (current === aliasArn) return planOf(group, undefined, retention);

  const sightings = await readRecords(group, services);
  const doubtOf = (instance: GroupInstance): string | undefined =>
    doubtAbout(instance, group, sightings.get(instance.arn));
  const byDoubt = Map.groupBy(group.instances.filter(isCounted), doubtOf);
  const doubts = Object.entries(DOUBT).flatMap(([reason, message]) => about(byDoubt.get(reason), reason, message));
  const { obstacles, warnings } = weigh(
    doubts,
    notesOn(group, new Set(group.instances.filter(doubtOf))),
    request.force,
  );

  const message = `The group has the function ${current}, and AWS allows one. Give --replace to take its place.`;
  const rival = current && !request.replace ? [{ reason: 'other-function', message }] : [];
  const after = [aliasArn, ...group.terminationPolicies.filter((policy) => policy !== current)];
  return planOf(group, after, {
    retain: retention.retain,
    obstacles: [...rival, ...obstacles],
    warnings: [...warnings, ...retention.warnings],
  });
}
