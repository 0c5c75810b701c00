// The names of running jobs are for operators only, so they get no more than the room that a record has to spare.
import type { InstanceRecord, JobName } from './record.ts';
import { withHold } from './transitions.ts';

/** DynamoDB bills a write by the kilobyte, rounded up. */
const WRITE_UNIT_BYTES = 1024;
/** AWS gives the size of a number only roughly. */
const MARGIN_BYTES = 8;
/** This much of a message id is enough to find the job in a log. */
const SHORT_ID_LENGTH = 8;
const FIELD_BYTES = 'names'.length + 1;

/** A value's size as DynamoDB counts it: two digits a byte, 3 bytes for a list or a map, and 1 for each of its entries. */
function bytesOf(value: unknown): number {
  if (typeof value === 'string') return Buffer.byteLength(value);
  if (typeof value === 'number') return Math.ceil(String(value).length / 2) + 1;
  if (typeof value !== 'object' || value === null) return 1;
  const isList = Array.isArray(value);
  let bytes = 3;
  for (const [name, inner] of Object.entries(value)) {
    if (inner !== undefined) bytes += 1 + (isList ? 0 : Buffer.byteLength(name)) + bytesOf(inner);
  }
  return bytes;
}

/** Unlike a map inside it, the item itself has no overhead. */
const itemBytes = (record: InstanceRecord): number =>
  bytesOf(record) - 3 - Object.values(record).filter((value) => value !== undefined).length;

const namesBytes = (names: readonly JobName[] | undefined): number => (names ? FIELD_BYTES + bytesOf(names) : 0);

/** Gives the oldest jobs for as long as they fit. Where a whole id does not, its start may. */
function fitting(names: readonly JobName[], roomBytes: number): readonly JobName[] | undefined {
  const kept: JobName[] = [];
  let leftBytes = roomBytes - namesBytes([]);
  for (const whole of names) {
    const shortened = { ...whole, id: `${whole.id.slice(0, SHORT_ID_LENGTH)}*` };
    const name = [whole, shortened].find((choice) => bytesOf(choice) < leftBytes);
    if (!name) break;
    kept.push(name);
    leftBytes -= 1 + bytesOf(name);
  }
  return kept.length > 0 ? kept : undefined;
}

/**
 * Drops names from one hold until the record costs no more to write than it would with no names at all. Each worker
 * drops only its own, because a change to another's hold would void the proof that it has ended (rule 4).
 */
export function withNamesThatFit(record: InstanceRecord, holdId: string): InstanceRecord {
  const hold = record.holds[holdId];
  const own = hold?.outlook?.names;
  if (!hold?.outlook || !own) return record;
  const bytes = itemBytes(record) + MARGIN_BYTES;
  const allNames = Object.values(record.holds).reduce((sum, { outlook }) => sum + namesBytes(outlook?.names), 0);
  const paidBytes = Math.ceil((bytes - MARGIN_BYTES - allNames) / WRITE_UNIT_BYTES) * WRITE_UNIT_BYTES;
  if (bytes <= paidBytes) return record;
  const outlook = { ...hold.outlook, names: fitting(own, paidBytes - bytes + namesBytes(own)) };
  return withHold(record, holdId, { ...hold, outlook });
}
