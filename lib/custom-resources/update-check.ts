// Refuses the stack updates that would harm running jobs and that synth cannot see, since it does not know what is deployed.

import { envName } from '../core/spelling.ts';
import type { AutoScaling } from '../fleet/auto-scaling.ts';
import { answer, type ResourceEvent, type ResourceServices, retryAnyError } from './response.ts';
import type { StackResource, Stacks } from './stacks.ts';

export interface UpdateCheckProperties {
  /** A group of this stack is given by its logical id, since it is created after the check. Any other has its name. */
  readonly GroupLogicalId?: string;
  readonly GroupName?: string;
  /** The fence's resources that running workers and the group rely on. */
  readonly KeptLogicalIds: readonly string[];
  /** `true` if the group's launch settings name the fence's table, and changing them replaces the running instances. */
  readonly ReplacesInstances: string;
}

export interface UpdateCheckServices extends ResourceServices {
  readonly stacks: Stacks;
  readonly autoScaling: AutoScaling;
  environmentOf(functionName: string): Promise<Readonly<Record<string, string>>>;
}

type Event = ResourceEvent<UpdateCheckProperties>;

/** The steps that bring a running group from a rolling update to an instance refresh. */
export const SAFE_ORDER =
  "If the group is running, take one deploy for each step: 1. remove the group's updatePolicy; 2. add the fence, " +
  'and terminate each old instance when its work is done; 3. set the instance refresh or replaceOutdated.';

/** Every fence has a reconciler, whose logical id is the fence's path followed by this. */
const RECONCILER = /ReconcilerFunction[\dA-F]{8}$/;

/** If this stack already has a fence for the group, this returns the prefix of that fence's logical ids. */
async function deployedFence(
  group: string,
  resources: readonly StackResource[],
  services: UpdateCheckServices,
): Promise<string | undefined> {
  for (const { logicalId, physicalId } of resources.filter((resource) => RECONCILER.test(resource.logicalId))) {
    if ((await services.environmentOf(physicalId))[envName('group')] === group)
      return logicalId.replace(RECONCILER, '');
  }
  return undefined;
}

async function findProblem(
  { StackId, ResourceProperties }: Event,
  services: UpdateCheckServices,
): Promise<string | false> {
  const { GroupLogicalId, GroupName, KeptLogicalIds, ReplacesInstances } = ResourceProperties;
  // A new stack has nothing to lose, and a rollback must not be stopped.
  if ((await services.stacks.status(StackId)) !== 'UPDATE_IN_PROGRESS') return false;
  const resources = await services.stacks.resources(StackId);
  const physicalIds = new Map(resources.map(({ logicalId, physicalId }) => [logicalId, physicalId]));
  const group = GroupName ?? physicalIds.get(GroupLogicalId ?? '');
  if (group === undefined || KeptLogicalIds.every((id) => physicalIds.has(id))) return false;

  const deployed = await deployedFence(group, resources, services);
  if (deployed !== undefined) {
    return (
      `This stack already has a fence for ${group}, whose logical ids start with ${deployed}. The update would replace ` +
      'its table or its policy under running workers. If you renamed or moved the fence, give it formerPath: the ' +
      "path in the stack at which it was first deployed, such as 'Fence'. If you took away its table prop, put that back."
    );
  }
  return (
    ReplacesInstances === 'true' &&
    Boolean((await services.autoScaling.describe(group))?.instances.length) &&
    `This update adds a fence to ${group} and also replaces its instances, whose jobs the fence cannot see. It would ` +
      `kill those jobs, or fail and roll back. ${SAFE_ORDER}`
  );
}

/** The fence's table, policy and reconciler, and so the group, are all changed only after this resource. */
export function onUpdateCheckEvent(event: Event, services: UpdateCheckServices): Promise<void> {
  return answer(event, 'update-check', services, async () => {
    if (event.RequestType === 'Delete') return 'done';
    const problem = await retryAnyError(services, () => findProblem(event, services));
    if (problem) throw new Error(problem);
    return 'done';
  });
}
