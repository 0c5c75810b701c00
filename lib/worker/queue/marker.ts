// A job's marker: the item in the table that says whether a job which has outlasted its message still runs.
import { createHash } from 'node:crypto';
import type { Runtime } from '../../core/clock.ts';
import { ServiceError } from '../../core/errors.ts';
import type { Job, Store } from '../../core/ports.ts';
import { HOUR, SECOND } from '../../core/timing.ts';
import { type JobMarker, MARKER_PREFIX } from '../../fence/record.ts';
import { placeholderRecord } from '../../fence/transitions.ts';
import { readOne } from '../read-one.ts';

export type MarkerServices = Runtime & { readonly store: Store };

/** Given the stored marker and its revision, it returns the next marker, or nothing to leave it as it is. */
export type MarkerChange = (stored: JobMarker | undefined, revision: string | undefined) => JobMarker | undefined;

/** Longer than SQS keeps any message, so that a continuation never outlives the news that its job is done. */
const MARKER_TTL_MS = 15 * 24 * HOUR;
const MOST_CONFLICTS = 5;

/**
 * Any sender can write a note that names another job's id. With the content in the key, such a message has a marker of
 * its own, and cannot get the other job deleted.
 */
export function markerKeyOf({ id, body, attributes }: Job): string {
  const sorted = Object.entries(attributes).sort(([one], [other]) => (one < other ? -1 : 1));
  const hash = createHash('sha256').update(JSON.stringify([body, sorted.map(([name, { value }]) => [name, value])]));
  return `${MARKER_PREFIX}${id}:${hash.digest('hex').slice(0, 16)}`;
}

/** Applies `change` by compare-and-swap. If it rejects, the change may still land. */
export async function changeMarker(services: MarkerServices, key: string, change: MarkerChange): Promise<void> {
  const { clock, random, store } = services;
  for (let conflicts = 0; conflicts < MOST_CONFLICTS; conflicts++) {
    const stored = await readOne(store, key, 'The item');
    const job = change(stored?.job, stored?.revision);
    if (!job) return;
    const now = clock.now();
    // It has a record's shape, as every item does, but no place in the index, so no other program comes across it.
    const item = {
      ...stored,
      ...placeholderRecord({ arn: key, group: '', zone: '' }, now),
      job,
      revision: random.id(),
    };
    if (await store.swap({ ...item, expiresAt: Math.ceil((now + MARKER_TTL_MS) / SECOND) }, stored?.revision)) return;
  }
  throw new ServiceError('unavailable', `The item ${key} changed under ${MOST_CONFLICTS} writes in a row.`);
}
