// Claims instances that are to be terminated outright: by `replace`, or because their group is being deleted.
import { inBatches } from '../core/batches.ts';
import type { GroupInstance } from '../core/group.ts';
import { LONG_LEASE_MS } from '../core/timing.ts';
import { type ConfirmedClaim, claim } from '../fence/claim.ts';
import { READ_BATCH } from '../fence/ports.ts';
import type { InstanceRecord } from '../fence/record.ts';
import type { Table } from '../fence/table.ts';
import { type ClaimTerms, placeholderRecord } from '../fence/transitions.ts';

export interface ClaimEachOptions {
  readonly group: string;
  readonly cause: ClaimTerms['cause'];
  /** As for `claim`. An instance with no record is shown as a placeholder, and an unreadable one is never shown. */
  prepare(record: InstanceRecord, instance: GroupInstance): InstanceRecord | undefined;
}

/** Each claim is made only when the caller asks for the next one, so that none lapses before the caller acts on it. */
export async function* claimEach(
  table: Table,
  instances: readonly GroupInstance[],
  { group, cause, prepare }: ClaimEachOptions,
): AsyncGenerator<ConfirmedClaim> {
  for (const batch of inBatches(instances, READ_BATCH)) {
    const readings = await table.read(batch.map(({ arn }) => arn));
    for (const instance of batch) {
      const reading = readings.get(instance.arn);
      if (reading?.kind !== 'found' && reading?.kind !== 'absent') continue;
      const now = table.services.clock.now();
      const read = reading.kind === 'found' ? reading.record : placeholderRecord({ ...instance, group }, now);
      const claimed = await claim(table, read, {
        cause,
        leaseMs: LONG_LEASE_MS,
        prepare: (record) => prepare(record, instance),
      });
      if (claimed) yield claimed;
    }
  }
}
