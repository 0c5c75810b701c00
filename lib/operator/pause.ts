import { findPolicyFunction } from '../core/group.ts';
import { withTable } from '../fence/table.ts';
import { updateGroupItem } from '../fleet/group-item.ts';
import { findGroup, type OperatorServices } from './group.ts';

export interface PauseResult {
  readonly group: string;
  readonly paused: boolean;
  readonly changed: boolean;
  /** The group has a policy function or protects new instances. With neither, Auto Scaling does not notice a pause. */
  readonly guarded: boolean;
  /** Epoch milliseconds. */
  readonly pausedAt?: number;
}

/** Pauses or resumes a group. A repeat changes nothing. */
export async function setPaused(name: string, paused: boolean, services: OperatorServices): Promise<PauseResult> {
  const group = await findGroup(services.autoScaling, name, false);
  const guarded = findPolicyFunction(group.terminationPolicies) !== undefined || group.protectsNewInstances;
  const { item, changed } = await withTable(services, (table) =>
    updateGroupItem(table, group, (before) => {
      if ((before.pausedAt !== undefined) === paused) return undefined;
      return { ...before, pausedAt: paused ? services.clock.now() : undefined };
    }),
  );
  return { group: name, paused, changed, guarded, pausedAt: item.pausedAt };
}
