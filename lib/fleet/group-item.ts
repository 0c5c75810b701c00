import * as v from 'valibot';
import type { Group } from '../core/group.ts';
import { ledgerKey } from '../core/names.ts';
import type { InstanceRecord } from '../fence/record.ts';
import { placeholderRecord } from '../fence/transitions.ts';
import type { Step } from '../reconciler/step.ts';

/** The fields that only the reconciler reads. One that is damaged is forgotten, and stops no scale-in. */
const ownFields = v.looseObject({
  /** Since when the worker has been installed, and what the group has launched from meanwhile. */
  worker: v.fallback(v.optional(v.looseObject({ since: v.number(), sources: v.array(v.string()) })), undefined),
  /** How many generations of instances in a row were given up with no record, and when the last one was. */
  failedBoots: v.fallback(v.optional(v.looseObject({ times: v.number(), at: v.number() })), undefined),
});

export type GroupItem = NonNullable<InstanceRecord['ledger']> & v.InferOutput<typeof ownFields>;

/**
 * Changes the one item in which passes remember something of the whole group. It is in no index and never expires.
 * @param change declines by returning nothing
 * @returns the ledger, and whether this call changed it
 */
export async function updateGroupItem(
  step: Step,
  { name, account }: Group,
  change: (ledger: GroupItem) => GroupItem | undefined,
): Promise<{ readonly ledger: GroupItem; readonly changed: boolean }> {
  const arn = ledgerKey(account, name);
  const reading = (await step.records.read([arn])).get(arn);
  if (reading?.kind !== 'found' && reading?.kind !== 'absent') throw new Error(`The item ${arn} cannot be read.`);
  const record =
    reading.kind === 'found' ? reading.record : placeholderRecord({ arn, group: name, zone: '' }, step.now);
  const before: GroupItem = v.parse(ownFields, record.ledger ?? {});
  const ledger = change(before);
  const next = { ...record, ledger, revision: step.services.random.id() };
  if (ledger && (await step.records.swap(next, record.revision || undefined))) return { ledger, changed: true };
  return { ledger: before, changed: false };
}
