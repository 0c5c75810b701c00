// Changes to a record that touch neither its holds nor its claim. A mistake here can cost money or time, but not a job.

import type { Labels } from '../core/labels.ts';
import { DRAIN_CAUSE } from '../core/names.ts';
import { ENDLESS_LEASE_MS } from '../core/timing.ts';
import type { Cordon, Failing, InstanceRecord, Slots } from './record.ts';

/** What the reconciler remembers of an instance from one pass to the next. */
export type ReconcilerNotes = Pick<
  InstanceRecord,
  'launchedFrom' | 'hookWait' | 'wasRetained' | 'reprotected' | 'missed' | 'retiredAt'
>;

/** Sets or removes one worker's entry, and drops those of workers that have fallen silent. Call it after `heartbeat`. */
function withWorkerEntry<Entry extends { readonly silentAt: number }>(
  { heartbeatAt }: InstanceRecord,
  entries: Readonly<Record<string, Entry>> | undefined,
  workerId: string,
  own: NoInfer<Entry> | undefined,
): Record<string, Entry> | undefined {
  const kept = Object.entries(entries ?? {}).filter(([id, { silentAt }]) => id !== workerId && silentAt > heartbeatAt);
  if (own) kept.push([workerId, own]);
  return kept.length > 0 ? Object.fromEntries(kept) : undefined;
}

export function withLabels(record: InstanceRecord, workerId: string, values: Labels): InstanceRecord {
  const own = Object.keys(values).length > 0 ? { values, silentAt: record.silentAt } : undefined;
  return { ...record, labels: withWorkerEntry(record, record.labels, workerId, own) };
}

/**
 * Says whether this worker has an `onTerminate` that has yet to run.
 * @param parentHolds the holds of parent processes that wait for this worker to exit
 */
export function withOnTerminate(
  record: InstanceRecord,
  workerId: string,
  pending: boolean,
  parentHolds: readonly string[] = [],
): InstanceRecord {
  const own = pending
    ? { silentAt: record.silentAt, ...(parentHolds.length > 0 && { stalls: parentHolds }) }
    : undefined;
  return { ...record, farewells: withWorkerEntry(record, record.farewells, workerId, own) };
}

/** Stops waiting for any worker's `onTerminate`. Use it when those workers will not run it any more. */
export function withoutOnTerminate(record: InstanceRecord): InstanceRecord {
  return { ...record, farewells: undefined };
}

/** @param failing how the worker is failing its jobs from `source`, or nothing if it is not */
export function withFailing(
  record: InstanceRecord,
  workerId: string,
  source: string,
  failing: Failing | undefined,
): InstanceRecord {
  const own = failing && { ...failing, source, silentAt: record.silentAt };
  return { ...record, failing: withWorkerEntry(record, record.failing, workerId, own) };
}

export function withSlots(record: InstanceRecord, workerId: string, slots: Omit<Slots, 'silentAt'>): InstanceRecord {
  return { ...record, slots: withWorkerEntry(record, record.slots, workerId, { ...slots, silentAt: record.silentAt }) };
}

/** Makes or renews a cordon. It declines for a claimed instance, which takes no jobs anyway. */
export function withCordon(record: InstanceRecord, cordon: Cordon): InstanceRecord | undefined {
  return record.claim ? undefined : { ...record, cordon };
}

/** Removes the cordon with this id. One that has been renewed since has another id, and stays. */
export function withoutCordon(record: InstanceRecord, cordonId: string): InstanceRecord {
  return record.cordon?.id === cordonId ? { ...record, cordon: undefined } : record;
}

/** Begins an operator's drain at `since`, or ends it. */
export function withDrain(record: InstanceRecord, since: number | undefined): InstanceRecord {
  return { ...record, drain: since === undefined ? undefined : { since } };
}

/** Sets the given notes, and removes those that are given as `undefined`. */
export function withNotes(record: InstanceRecord, notes: ReconcilerNotes): InstanceRecord {
  return { ...record, ...notes };
}

/**
 * The cordon to store. Workers see an operator's drain as a cordon that never lapses. A claim or another cordon may
 * take its place, and the write that ends those brings it back.
 */
export function cordonToStore({ claim, cordon, drain }: InstanceRecord): Cordon | undefined {
  if (cordon && cordon.cause !== DRAIN_CAUSE) return cordon;
  if (claim || !drain) return undefined;
  const { since } = drain;
  return { ...cordon, id: `drain-${since}`, cause: DRAIN_CAUSE, leaseMs: ENDLESS_LEASE_MS, renewedAt: since };
}
