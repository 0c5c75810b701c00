// The one item that is about a whole group: its pause, and what the reconciler remembers from pass to pass.
// It is stored in the shape of a record, under the attribute `ledger`. It is in no index and never expires.

import * as v from 'valibot';
import type { Group } from '../core/group.ts';
import { groupItemKey } from '../core/names.ts';
import type { InstanceRecord, Pause, Reading } from '../fence/record.ts';
import { requireProcessed, type Table } from '../fence/table.ts';
import { placeholderRecord } from '../fence/transitions.ts';
import { rolloutSchema } from './rollout.ts';
import { sizingSchema } from './sizing.ts';

/** Only the reconciler reads these fields. A damaged one is treated as absent, so that it stops no scale-in. */
const reconcilerFields = v.looseObject({
  /** Since when the worker has been installed, and what the group has launched from meanwhile. */
  worker: v.fallback(v.optional(v.looseObject({ since: v.number(), sources: v.array(v.string()) })), undefined),
  /** What the scaler last decided. `status` shows it. */
  sizing: v.fallback(v.optional(sizingSchema), undefined),
  /** The roll-out that is under way, or the last one. */
  rollout: v.fallback(v.optional(rolloutSchema), undefined),
  /** What the scaler has learned. See scaling/memory.ts. */
  scaler: v.optional(v.unknown()),
  /** How many generations of instances in a row were given up with no record, and when the last one was. */
  failedBoots: v.fallback(v.optional(v.looseObject({ times: v.number(), at: v.number() })), undefined),
});

export type GroupItem = NonNullable<InstanceRecord['ledger']> & v.InferOutput<typeof reconcilerFields>;

export function parseGroupItem(reading: Reading): GroupItem {
  return v.parse(reconcilerFields, (reading.kind === 'found' && reading.record.ledger) || {});
}

/** Sets or ends the pause. Older functions read only `pausedAt`, so for them a pause lasts until it is removed. */
export function withPause(item: GroupItem, pause: Pause | undefined): GroupItem {
  return { ...item, pausedAt: pause?.at, pauseTerms: pause };
}

/**
 * @param change declines by returning nothing. It is asked again if another write comes first.
 * @param read the item, if the caller has read it already
 * @returns the item as it is now, and whether this call changed it
 */
export async function updateGroupItem(
  table: Table,
  { name, account }: Group,
  change: (item: GroupItem) => GroupItem | undefined,
  read?: Reading,
): Promise<{ readonly item: GroupItem; readonly changed: boolean }> {
  const arn = groupItemKey(account, name);
  let item: GroupItem = {};
  const stored = await table.updateItem(arn, read ?? (await table.readOne(arn)), (reading) => {
    requireProcessed(arn, reading);
    if (reading.kind === 'unreadable') {
      throw new Error(`The item ${arn} cannot be read (${reading.problem}). Delete it, which also ends a pause.`);
    }
    const before = parseGroupItem(reading);
    const changed = change(before);
    item = changed ?? before;
    const now = table.services.clock.now();
    const record = reading.kind === 'found' ? reading.record : placeholderRecord({ arn, group: name, zone: '' }, now);
    return changed && { ...record, ledger: changed };
  });
  return { item, changed: stored !== undefined };
}
