// Makes a group keep an instance whose termination hook times out, for as long as a reconciler is there to end it.

import { HOOK } from '../core/names.ts';
import type { AutoScaling } from '../fleet/auto-scaling.ts';
import { answer, type ResourceEvent, type ResourceIdentity, type ResourceServices, retryAnyError } from './response.ts';

export interface RetentionProperties {
  readonly GroupName: string;
  /** The fence has put the setting in the group's template, so that this resource only has to take it back. */
  readonly InTemplate?: 'true';
}

type Services = ResourceServices & { readonly autoScaling: AutoScaling };

/** The physical id is all that a custom resource can remember. It says whether the setting is ours to take back. */
const ownedId = (group: string): string => `set:${group}`;
const foundId = (group: string): string => `found:${group}`;

/** Returns whether it changed the group. */
async function retain(group: string, { autoScaling }: Services): Promise<boolean> {
  const found = await autoScaling.describe(group, { instances: false });
  if (!found) throw new Error(`There is no Auto Scaling group ${group}.`);
  if (found.retainsAbandoned) return false;
  await autoScaling.update(group, { retainsAbandoned: true });
  return true;
}

async function stopRetaining(group: string, { autoScaling }: Services): Promise<void> {
  if (!(await autoScaling.describe(group, { instances: false }))?.retainsAbandoned) return;
  // The hook is deleted before this resource. If it is still there, a renamed fence has taken it over.
  const hooks = await autoScaling.terminationHooks(group);
  if (!hooks.some(({ name, abandons }) => name === HOOK && abandons))
    await autoScaling.update(group, { retainsAbandoned: false });
}

export function onRetentionEvent(event: ResourceEvent<RetentionProperties>, services: Services): Promise<void> {
  const { GroupName: group, InTemplate } = event.ResourceProperties;
  let owned = InTemplate === 'true' || (event.RequestType !== 'Create' && event.PhysicalResourceId === ownedId(group));
  const identity = (): ResourceIdentity => ({
    PhysicalResourceId: owned ? ownedId(group) : foundId(group),
    Data: { WasFound: String(!owned) },
  });
  return answer(event, identity, services, async () => {
    if (event.RequestType === 'Delete') {
      if (owned) await retryAnyError(services, () => stopRetaining(group, services));
    } else if (!InTemplate && (await retryAnyError(services, () => retain(group, services)))) {
      owned = true;
    }
    return 'done';
  });
}
