// A job's marker: the item in the table that says whether a job which has outlasted its message still runs.
import { createHash } from 'node:crypto';
import type { Job } from '../core/ports.ts';
import { HOUR, SECOND } from '../core/timing.ts';
import { type JobMarker, MARKER_PREFIX } from './record.ts';
import { requireReadable } from './record-writer.ts';
import { Table, type TableServices } from './table.ts';
import { placeholderRecord } from './transitions.ts';

/** Given the stored marker and its revision, it returns the next marker, or nothing to leave it as it is. */
export type MarkerChange = (stored: JobMarker | undefined, revision: string | undefined) => JobMarker | undefined;

/** A marker stays for longer than SQS keeps any message, so every copy of a finished job finds it. */
const MARKER_TTL_MS = 15 * 24 * HOUR;
const MOST_CONFLICTS = 5;

/**
 * The key includes a hash of the message's content, because any sender can write a note that names another job's id.
 * Such a message then has a marker of its own, and cannot get the other job deleted.
 */
export function markerKey({ id, body, attributes }: Job): string {
  const sorted = Object.entries(attributes).sort(([one], [other]) => (one < other ? -1 : 1));
  const hash = createHash('sha256').update(JSON.stringify([body, sorted.map(([name, { value }]) => [name, value])]));
  return `${MARKER_PREFIX}${id}:${hash.digest('hex').slice(0, 16)}`;
}

/** Applies `change` by compare-and-swap. If it rejects, the change may still land. */
export async function changeMarker(services: TableServices, key: string, change: MarkerChange): Promise<void> {
  const table = new Table(services, { mostConflicts: MOST_CONFLICTS });
  await table.updateItem(key, await table.readOne(key), (reading) => {
    const stored = requireReadable(reading, `The item ${key}`);
    const job = change(stored?.job, stored?.revision);
    if (!job) return undefined;
    const now = services.clock.now();
    // Every item has a record's shape. A marker has no place in the index, so no other program comes across it.
    const shape = placeholderRecord({ arn: key, group: '', zone: '' }, now);
    return { ...stored, ...shape, job, expiresAt: Math.ceil((now + MARKER_TTL_MS) / SECOND) };
  });
}
