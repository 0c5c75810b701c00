// Makes a group keep an instance whose termination hook times out, for as long as a reconciler is there to end it.
import { HOOK } from '../core/names.ts';
import type { Groups } from './groups.ts';
import { answer, type Identity, PATIENCE_MS, persist, type ResourceEvent, type ResourceServices } from './response.ts';

export interface RetentionProperties {
  readonly GroupName: string;
  /** The fence has put the setting in the group's template, so that this resource only has to take it back. */
  readonly InTemplate?: 'true';
}

type Services = ResourceServices & { readonly groups: Groups };

/** The physical id is all that a custom resource can remember. It says whether the setting is ours to take back. */
const ownedId = (group: string): string => `set:${group}`;
const foundId = (group: string): string => `found:${group}`;

/** Returns whether it changed the group. */
async function retain(group: string, { groups }: Services): Promise<boolean> {
  const facts = await groups.describe(group);
  if (!facts) throw new Error(`There is no Auto Scaling group ${group}.`);
  if (facts.retains) return false;
  await groups.setRetention(group, true);
  return true;
}

async function stopRetaining(group: string, { groups }: Services): Promise<void> {
  if (!(await groups.describe(group))?.retains) return;
  // The hook is deleted before this resource. If it is still there, a renamed fence has taken it over.
  const hooks = await groups.terminationHooks(group);
  if (!hooks.some(({ name, abandons }) => name === HOOK && abandons)) await groups.setRetention(group, false);
}

export function onRetentionEvent(event: ResourceEvent<RetentionProperties>, services: Services): Promise<void> {
  const { GroupName: group, InTemplate } = event.ResourceProperties;
  let owned = InTemplate === 'true' || (event.RequestType !== 'Create' && event.PhysicalResourceId === ownedId(group));
  const identity = (): Identity => ({
    PhysicalResourceId: owned ? ownedId(group) : foundId(group),
    Data: { WasFound: String(!owned) },
  });
  return answer(event, identity, services, async () => {
    if (event.RequestType === 'Delete') {
      if (owned) await persist(services, PATIENCE_MS, () => stopRetaining(group, services));
    } else if (!InTemplate && (await persist(services, PATIENCE_MS, () => retain(group, services)))) {
      owned = true;
    }
    return 'done';
  });
}
