// The stack, as its own custom resources see it.

export interface StackResource {
  readonly logicalId: string;
  readonly physicalId: string;
}

export interface Stacks {
  status(stackId: string): Promise<string>;
  template(stackId: string): Promise<string>;
  physicalId(stackId: string, logicalId: string): Promise<string | undefined>;
  /** The resources that exist at this moment, also in the middle of an update. */
  resources(stackId: string): Promise<StackResource[]>;
}

/** Whether the whole stack is being deleted, or an update has taken the resource out of the template. */
export async function isRemoved(stacks: Stacks, stackId: string, logicalId: string): Promise<boolean> {
  if (['DELETE_IN_PROGRESS', 'ROLLBACK_IN_PROGRESS'].includes(await stacks.status(stackId))) return true;
  return !(await stacks.template(stackId)).split(/\W/).includes(logicalId);
}

/** Whether CloudFormation is about to delete the resource, also because another has replaced it. */
export async function isLeaving(stacks: Stacks, stackId: string, resource: StackResource): Promise<boolean> {
  if (await isRemoved(stacks, stackId, resource.logicalId)) return true;
  const current = await stacks.physicalId(stackId, resource.logicalId);
  return current !== undefined && current !== resource.physicalId;
}
