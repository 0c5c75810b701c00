// Empties a group that CloudFormation is about to delete. It terminates an instance only under a claim.
import { sleep } from '../core/clock.ts';
import { messageOf } from '../core/errors.ts';
import { HOOK } from '../core/names.ts';
import type { Store } from '../core/ports.ts';
import { MINUTE, SECOND } from '../core/timing.ts';
import { DrainedHook } from './drained-hook.ts';
import type { GroupFacts, Groups } from './groups.ts';
import { claimLeavers, cordonBusy, type Member } from './leavers.ts';
import { answer, PATIENCE_MS, persist, type ResourceEvent, type ResourceServices } from './response.ts';
import { isLeaving, type Stacks } from './stacks.ts';

export interface DrainProperties {
  readonly GroupName: string;
  readonly GroupLogicalId: string;
  readonly TableName: string;
  readonly WaitSeconds: string;
  /**
   * What happens if instances are left when the time is up: `wait` leaves them to the next resource. Any other value
   * fails the deletion, also the `terminate` that a resource from an earlier template carries.
   */
  readonly Afterwards: 'wait' | 'fail';
}

/** `begunAt` is added by the first call, for those that it hands over to. */
export type DrainEvent = ResourceEvent<DrainProperties> & { readonly begunAt?: number };

export interface DrainServices extends ResourceServices {
  readonly store: Store;
  readonly groups: Groups;
  readonly stacks: Stacks;
  /** Starts a new call of this function. */
  handOver(event: DrainEvent): Promise<void>;
}

/** Of CloudFormation's hour. */
export const LONGEST_WAIT_MS = 55 * MINUTE;
/** Of Lambda's 15 minutes. */
const CALL_MS = 10 * MINUTE;
const PAUSE_MS = 15 * SECOND;
/** CloudFormation takes a reason of limited length. */
const MOST_NAMED = 20;

function leftRunning(group: string, members: readonly Member[], lastFault: string): Error {
  const ids = members.slice(0, MOST_NAMED).map(({ id }) => id);
  const more = members.length > MOST_NAMED ? ` and ${members.length - MOST_NAMED} more` : '';
  return new Error(
    `These instances of ${group} may still run jobs, so they were left running: ${ids.join(', ')}${more}. Delete ` +
      'again once the jobs have ended. To kill the jobs instead, run aws ec2 terminate-instances --instance-ids ID.' +
      (lastFault && ` The last error was: ${lastFault}`),
  );
}

function closeGroup(group: string, services: DrainServices): Promise<GroupFacts | undefined> {
  return persist(services, PATIENCE_MS, async () => {
    const found = await services.groups.describe(group);
    // Each time, since a scheduled action can raise the sizes again.
    if (found && !found.closed && !found.undeletable) await services.groups.close(group);
    return found;
  });
}

/** Whether an instance whose hook times out is kept running. In doubt it is not, so that the hook is extended. */
async function retainsOnTimeout(group: string, { retains }: GroupFacts, groups: Groups): Promise<boolean> {
  const hooks = retains ? await groups.terminationHooks(group).catch(() => []) : [];
  return hooks.some(({ name, abandons }) => name === HOOK && abandons);
}

async function drain(event: DrainEvent, services: DrainServices): Promise<'done' | 'handed-over'> {
  const { clock, groups, stacks, log } = services;
  const { GroupName: group, GroupLogicalId, WaitSeconds, Afterwards } = event.ResourceProperties;
  const isLast = Afterwards !== 'wait';
  const begunAt = event.begunAt ?? clock.now();
  const dueAt = begunAt + Number(WaitSeconds) * SECOND;
  const stopAt = Math.min(dueAt, clock.now() + CALL_MS);
  // This resource is also deleted when only the fence is changed or removed, and the group must then run on.
  const resource = { logicalId: GroupLogicalId, physicalId: group };
  if (!(await persist(services, PATIENCE_MS, () => isLeaving(stacks, event.StackId, resource)))) return 'done';

  const hook = new DrainedHook(group, services, stopAt);
  let lastFault = '';
  while (true) {
    const facts = await closeGroup(group, services);
    if (facts?.undeletable) throw new Error(`The group ${group} has deletion protection, and was left running.`);
    if (!facts || facts.members.length === 0) return 'done';
    const { members } = facts;
    if (clock.now() >= dueAt) {
      if (isLast) throw leftRunning(group, members, lastFault);
      return 'done';
    }
    if (clock.now() >= stopAt) break;

    log({ level: 'info', event: 'draining-group', message: `Instances left: ${members.length}.`, group });
    const waiting = members.filter(({ state }) => state === 'waiting');
    const staying = members.filter(({ state }) => state === 'staying');
    // After a replacement, CloudFormation deletes the old hook even if the drain fails, and that ends the instances
    // which wait on it. A retained instance survives this, so the last wait lets the hook time out.
    const preferRetained = isLast && waiting.length > 0 && (await retainsOnTimeout(group, facts, groups));
    if (!preferRetained) await hook.extend(waiting);
    await cordonBusy([...staying, ...waiting], services);
    await hook.complete(members);
    for await (const { id } of claimLeavers(group, staying, clock.now() - begunAt, services)) {
      await groups.terminate(id).catch((error: unknown) => {
        lastFault = messageOf(error);
        log({ level: 'warn', event: 'terminate-failed', message: lastFault, instanceId: id });
      });
      if (clock.now() >= stopAt) break;
    }
    await sleep(clock, PAUSE_MS);
  }
  await persist(services, PATIENCE_MS, () => services.handOver({ ...event, begunAt }));
  return 'handed-over';
}

/** The resource is named for its group, so that replacing the group deletes it too. */
export function onDrainEvent(event: DrainEvent, services: DrainServices): Promise<void> {
  return answer(event, event.ResourceProperties.GroupName, services, async () =>
    event.RequestType === 'Delete' ? drain(event, services) : 'done',
  );
}
