// What the operator's commands share: their services, and finding the group that the user has named.
import { messageOf, SettingError } from '../core/errors.ts';
import type { Group } from '../core/group.ts';
import { describeSetting } from '../core/settings.ts';
import type { TableServices } from '../fence/table.ts';
import type { AutoScaling } from '../fleet/auto-scaling.ts';

export interface OperatorServices extends TableServices {
  readonly autoScaling: AutoScaling;
}

export async function findGroup(service: AutoScaling, name: string, instances = true): Promise<Group> {
  const region = await service.region().catch((cause: unknown) => {
    throw new SettingError(`${messageOf(cause)}. Set AWS_REGION to the group's region.`, { cause });
  });
  const group = await service.describe(name, { instances });
  if (group) return group;
  const advice = `Check ${describeSetting('group')}, AWS_REGION and which account your credentials are for.`;
  throw new SettingError(`There is no Auto Scaling group ${JSON.stringify(name)} in ${region}. ${advice}`);
}

export function notInGroup(ids: readonly string[], group: string): SettingError {
  return new SettingError(
    `Not in the group ${group}: ${ids.join(', ')}. Check the ids, and ${describeSetting('group')}.`,
  );
}
