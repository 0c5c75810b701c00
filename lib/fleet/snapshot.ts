import type { Group, GroupInstance } from '../core/group.ts';
import { groupItemKey } from '../core/names.ts';
import type { Reading } from '../fence/record.ts';
import { readAll, type TableServices } from '../fence/table.ts';
import { type GroupItem, parseGroupItem } from './group-item.ts';
import { type Member, toMember } from './members.ts';

/** A group beside its records, as the reconciler and the operator's commands see it. */
export interface Snapshot {
  readonly group: Group;
  readonly members: readonly Member[];
  /** It is empty if the item is absent or cannot be read. `groupItemReading` says which. */
  readonly groupItem: GroupItem;
  readonly groupItemReading: Reading;
}

/** It fails if `signal` aborts before every record has been read. */
export async function readSnapshot(
  services: TableServices,
  group: Group,
  instances: readonly GroupInstance[] = group.instances,
  signal?: AbortSignal,
): Promise<Snapshot> {
  const key = groupItemKey(group.account, group.name);
  const readings = await readAll(services, [key, ...instances.map(({ arn }) => arn)], signal);
  const groupItemReading = readings.get(key)?.reading ?? { kind: 'unprocessed' };
  const members = instances.map((instance) => toMember(instance, readings.get(instance.arn)));
  return { group, members, groupItem: parseGroupItem(groupItemReading), groupItemReading };
}
