// Takes the policy off a group that outlives it. A group whose function is gone would never scale in again.
import { answer, type ResourceEvent, type ResourceServices, retryAnyError } from './response.ts';
import { isLeaving, isRemoved, type Stacks } from './stacks.ts';

export interface PolicyRemovalProperties {
  readonly GroupName: string;
  /** It is given only if the group is defined in this stack. */
  readonly GroupLogicalId?: string;
  readonly AliasArn: string;
  readonly AliasLogicalId: string;
}

export interface PolicyRemovalServices extends ResourceServices {
  readonly stacks: Stacks;
  /** Takes the alias off the group, if it is there. Returns the reasons why that would kill jobs, and then does nothing. */
  detach(group: string, aliasArn: string): Promise<string[]>;
}

type Event = ResourceEvent<PolicyRemovalProperties>;

async function remove({ StackId, ResourceProperties }: Event, services: PolicyRemovalServices): Promise<string[]> {
  const { GroupName, GroupLogicalId: logicalId, AliasArn, AliasLogicalId } = ResourceProperties;
  // This resource is also deleted while the alias stays, as when the update that added it is rolled back.
  if (!(await isRemoved(services.stacks, StackId, AliasLogicalId))) return [];
  // A group that goes too needs the policy until its last job has ended.
  if (logicalId && (await isLeaving(services.stacks, StackId, { logicalId, physicalId: GroupName }))) return [];
  return services.detach(GroupName, AliasArn);
}

export function onPolicyRemovalEvent(event: Event, services: PolicyRemovalServices): Promise<void> {
  return answer(event, 'policy-removal', services, async () => {
    const obstacles =
      event.RequestType === 'Delete' ? await retryAnyError(services, () => remove(event, services)) : [];
    if (obstacles.length === 0) return 'done';
    throw new Error(`The termination policy is still on ${event.ResourceProperties.GroupName}. ${obstacles.join(' ')}`);
  });
}
