// The names of running jobs are for operators only. The oldest long jobs are always named, and the others get the room
// that a record has to spare.
import { MINUTE, SECOND } from '../core/timing.ts';
import type { Hold, InstanceRecord, JobName } from './record.ts';
import { withHold } from './transitions.ts';

/** DynamoDB bills a write by the kilobyte, rounded up. */
const WRITE_UNIT_BYTES = 1024;
/** AWS gives the size of a number only roughly. */
const MARGIN_BYTES = 8;
/** A hold always names this many of its jobs, once they are this old. Shorter jobs write often, so they add no cost. */
const ALWAYS_NAMED = 4;
const LONG_JOB_MS = MINUTE;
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

const namesBytes = (names: readonly JobName[] = []): number => (names.length > 0 ? FIELD_BYTES + bytesOf(names) : 0);

function alwaysNamed({ outlook }: Hold, now: number): JobName[] {
  const { names = [], oldestStart = now } = outlook ?? {};
  return names.slice(0, ALWAYS_NAMED).filter(({ at = 0 }) => now - (oldestStart + at * SECOND) >= LONG_JOB_MS);
}

/**
 * Drops names from one hold until the record costs no more to write than it would with only those that are always there.
 * Each worker drops only its own, because a change to another's hold would void the proof that it has ended (rule 4).
 */
export function withNamesThatFit(record: InstanceRecord, holdId: string): InstanceRecord {
  const hold = record.holds[holdId];
  const own = hold?.outlook?.names;
  if (!hold?.outlook || !own) return record;
  const now = record.heartbeatAt;
  const bytes = itemBytes(record);
  const spareBytes = Object.values(record.holds).reduce(
    (sum, each) => sum + namesBytes(each.outlook?.names) - namesBytes(alwaysNamed(each, now)),
    0,
  );
  const paidBytes = Math.ceil((bytes - spareBytes) / WRITE_UNIT_BYTES) * WRITE_UNIT_BYTES;
  const roomBytes = paidBytes - MARGIN_BYTES - bytes + namesBytes(own);
  const least = alwaysNamed(hold, now).length;
  let usedBytes = FIELD_BYTES + bytesOf([]);
  const names = own.filter((name, index) => {
    usedBytes += 1 + bytesOf(name);
    return index < least || usedBytes <= roomBytes;
  });
  if (names.length === own.length) return record;
  const outlook = { ...hold.outlook, names: names.length > 0 ? names : undefined };
  return withHold(record, holdId, { ...hold, outlook });
}
