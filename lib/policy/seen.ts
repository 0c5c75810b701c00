// Reads instances into `call.seen`, and keeps that in step with what the call writes.
import { groupItemKey, instanceArn, instanceIdOf } from '../core/names.ts';
import type { InstanceRecord, Reading } from '../fence/record.ts';
import { type Assessment, assess, type Candidate } from './assess.ts';
import { type Call, hasTimeToWrite } from './context.ts';

const UNPROCESSED: Reading = { kind: 'unprocessed' };

/** Reads and assesses those of the instances that this call has not read yet. */
export async function readInstances(
  call: Call,
  ids: readonly string[],
  otherKeys: readonly string[] = [],
): Promise<ReadonlyMap<string, Reading>> {
  const unseen = [...new Set(ids)].filter((id) => !call.seen.has(id));
  for (const id of unseen) call.seen.set(id, { reason: 'unread' });
  const arns = unseen.map((id) => instanceArn(call.request.account, id));
  const readings = await call.table.read([...otherKeys, ...arns]);
  for (const arn of arns) noteReading(call, instanceIdOf(arn), readings.get(arn) ?? UNPROCESSED);
  return readings;
}

/** Reads the instances and returns the group's item, which shares their request so that `pause` costs no round trip. */
export async function readWithGroupItem(call: Call, ids: readonly string[]): Promise<Reading> {
  const key = groupItemKey(call.request.account, call.request.group);
  return (await readInstances(call, ids, [key])).get(key) ?? UNPROCESSED;
}

export function noteReading(call: Call, id: string, reading: Reading): void {
  call.seen.set(id, assess(id, reading, call, call.clock.now()));
}

/** Notes a record that this call has stored. The assessment stands, since the change followed from it. */
export function noteWrite(call: Call, id: string, record: InstanceRecord): void {
  const known = call.seen.get(id);
  if (known) call.seen.set(id, { ...known, record, candidate: known.candidate && { ...known.candidate, record } });
}

/** Changes the reason that the log gives for keeping an instance. */
export function setReason(call: Call, id: string, reason: Assessment['reason']): void {
  call.seen.set(id, { ...call.seen.get(id), reason });
}

/**
 * Changes an instance's cordon while there is time. If a heartbeat, a hold or an overlapping call comes first, the
 * instance is assessed again before `change` is asked again.
 */
export function updateInstance(
  call: Call,
  id: string,
  change: (record: InstanceRecord) => InstanceRecord | undefined,
): Promise<void> {
  return call.limitWrites(async () => {
    const read = call.seen.get(id)?.record;
    if (!read) return;
    const stored = await call.table.update(
      read,
      (record) => (hasTimeToWrite(call) ? change(record) : undefined),
      (reading) => noteReading(call, id, reading),
    );
    if (stored) noteWrite(call, id, stored);
  });
}

export const seenRecords = ({ seen }: Call): InstanceRecord[] =>
  [...seen.values()].flatMap(({ record }) => record ?? []);

export const cordonedIds = ({ seen }: Call): string[] =>
  [...seen].filter(([, { record }]) => record?.cordon).map(([id]) => id);

/** The instances that may be claimed or cordoned. */
export const allCandidates = ({ seen }: Call): Candidate[] =>
  [...seen.values()].flatMap(({ candidate }) => candidate ?? []);

/** The instances that may be claimed. */
export const idleCandidates = ({ seen }: Call): Candidate[] =>
  [...seen.values()].flatMap(({ may, candidate }) => (may === 'claim' && candidate) || []);

export const hasReason = ({ seen }: Call, reason: Assessment['reason']): boolean =>
  [...seen.values()].some((known) => known.reason === reason);
