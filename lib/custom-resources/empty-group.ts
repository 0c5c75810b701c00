// Empties a group that CloudFormation is about to delete. It terminates an instance only under a claim.

import { sleep } from '../core/clock.ts';
import { messageOf } from '../core/errors.ts';
import { type Group, type GroupInstance, isRetained, isWaiting } from '../core/group.ts';
import { HOOK } from '../core/names.ts';
import { MINUTE, SECOND, UNKNOWN_GRACE_MS } from '../core/timing.ts';
import type { Store } from '../fence/ports.ts';
import type { AutoScaling } from '../fleet/auto-scaling.ts';
import { EmptyingHook } from './empty-group-hook.ts';
import { claimFree, cordonBusy } from './empty-group-records.ts';
import { answer, type ResourceEvent, type ResourceServices, retryAnyError } from './response.ts';
import { isLeaving, type Stacks } from './stacks.ts';

export interface EmptyGroupProperties {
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
export type EmptyGroupEvent = ResourceEvent<EmptyGroupProperties> & { readonly begunAt?: number };

export interface EmptyGroupServices extends ResourceServices {
  readonly store: Store;
  readonly autoScaling: AutoScaling;
  readonly stacks: Stacks;
  /** Starts a new call of this function. */
  handOver(event: EmptyGroupEvent): Promise<void>;
}

/** CloudFormation waits an hour for a resource, so a longer wait takes several resources in a row. */
export const LONGEST_WAIT_MS = 55 * MINUTE;
/** Lambda ends a call after 15 minutes, so each call hands over to a new one after this long. */
const CALL_MS = 10 * MINUTE;
const PAUSE_MS = 15 * SECOND;
/** CloudFormation takes a reason of limited length. */
const MOST_NAMED = 20;

/** A retained instance has been terminated once, but runs on until that is done again. */
export const needsTerminating = (instance: GroupInstance): boolean =>
  !instance.state.startsWith('Terminat') || isRetained(instance);

function leftRunning(group: string, instances: readonly GroupInstance[], lastFault: string): Error {
  const ids = instances.slice(0, MOST_NAMED).map(({ id }) => id);
  const more = instances.length > MOST_NAMED ? ` and ${instances.length - MOST_NAMED} more` : '';
  return new Error(
    `These instances of ${group} may still run jobs, so they were left running: ${ids.join(', ')}${more}. Delete ` +
      'again once the jobs have ended. To kill the jobs instead, run aws ec2 terminate-instances --instance-ids ID.' +
      (lastFault && ` The last error was: ${lastFault}`),
  );
}

function closeGroup(group: string, services: EmptyGroupServices): Promise<Group | undefined> {
  return retryAnyError(services, async () => {
    const found = await services.autoScaling.describe(group);
    // This is checked in every round, since a scheduled action can raise the sizes again.
    if (found && !found.closed && !found.deletionProtected) await services.autoScaling.update(group, { closed: true });
    return found;
  });
}

/** Whether an instance whose hook times out is kept running. If the hook cannot be read it says no, so that the hook is extended. */
async function retainsOnTimeout(
  group: string,
  { retainsAbandoned }: Group,
  autoScaling: AutoScaling,
): Promise<boolean> {
  const hooks = retainsAbandoned ? await autoScaling.terminationHooks(group).catch(() => []) : [];
  return hooks.some(({ name, abandons }) => name === HOOK && abandons);
}

async function emptyGroup(event: EmptyGroupEvent, services: EmptyGroupServices): Promise<'done' | 'handed-over'> {
  const { clock, autoScaling, stacks, log } = services;
  const { GroupName: group, GroupLogicalId, WaitSeconds, Afterwards } = event.ResourceProperties;
  const isLast = Afterwards !== 'wait';
  const begunAt = event.begunAt ?? clock.now();
  const dueAt = begunAt + Number(WaitSeconds) * SECOND;
  const stopAt = Math.min(dueAt, clock.now() + CALL_MS);
  // This resource is also deleted when only the fence is changed or removed, and the group must then run on.
  const resource = { logicalId: GroupLogicalId, physicalId: group };
  if (!(await retryAnyError(services, () => isLeaving(stacks, event.StackId, resource)))) return 'done';

  const hook = new EmptyingHook(group, services, stopAt);
  let lastFault = '';
  while (true) {
    const found = await closeGroup(group, services);
    if (found?.deletionProtected) throw new Error(`The group ${group} has deletion protection, and was left running.`);
    if (!found || found.instances.length === 0) return 'done';
    const { instances } = found;
    if (clock.now() >= dueAt) {
      if (isLast) throw leftRunning(group, instances, lastFault);
      return 'done';
    }
    if (clock.now() >= stopAt) break;

    log({ level: 'info', event: 'draining-group', message: `Instances left: ${instances.length}.`, group });
    const waiting = instances.filter(isWaiting);
    const staying = instances.filter(needsTerminating);
    // After a replacement, CloudFormation deletes the old hook even if this resource fails, and that ends the instances
    // which wait on it. A retained instance survives this, so the last wait lets the hook time out.
    const preferRetained = isLast && waiting.length > 0 && (await retainsOnTimeout(group, found, autoScaling));
    if (!preferRetained) await hook.extend(waiting);
    await cordonBusy([...staying, ...waiting], services);
    await hook.complete(instances);
    // An instance with no record may still be booting, so it gets time to write one.
    const takesUnknown = clock.now() - begunAt >= UNKNOWN_GRACE_MS;
    for await (const claimed of claimFree(staying, { group, cause: 'SCALE_IN', takesUnknown }, services)) {
      await autoScaling.terminate(claimed).catch((error: unknown) => {
        lastFault = messageOf(error);
        log({ level: 'warn', event: 'terminate-failed', message: lastFault, instanceId: claimed.instanceId });
      });
      if (clock.now() >= stopAt) break;
    }
    await sleep(clock, PAUSE_MS);
  }
  await retryAnyError(services, () => services.handOver({ ...event, begunAt }));
  return 'handed-over';
}

/** The resource is named for its group, so that replacing the group deletes it too. */
export function onEmptyGroupEvent(event: EmptyGroupEvent, services: EmptyGroupServices): Promise<void> {
  return answer(event, event.ResourceProperties.GroupName, services, async () =>
    event.RequestType === 'Delete' ? emptyGroup(event, services) : 'done',
  );
}
