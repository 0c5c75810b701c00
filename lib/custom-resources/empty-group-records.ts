// The cordons and claims with which a group is emptied. What fails here is logged, and tried again in the next round.

import { inBatches } from '../core/batches.ts';
import { messageOf } from '../core/errors.ts';
import { type GroupInstance, isWaiting } from '../core/group.ts';
import type { Log } from '../core/ports.ts';
import { LONG_LEASE_MS } from '../core/timing.ts';
import { withCordon } from '../fence/annotations.ts';
import type { ConfirmedClaim } from '../fence/claim.ts';
import { READ_BATCH } from '../fence/ports.ts';
import { type InstanceRecord, isHeld } from '../fence/record.ts';
import { type RecordChange, Table, type TableServices } from '../fence/table.ts';
import { isPlaceholder } from '../fence/transitions.ts';
import { type ClaimEachOptions, claimEach } from '../fleet/claim-each.ts';

export interface RecordServices extends TableServices {
  readonly log: Log;
}

/** This cannot be `SCALE_IN`: closing the group starts a scale-in, and the policy would withdraw such cordons. */
const CORDON_CAUSE = 'GROUP_DELETION';
const RENEW_AFTER_MS = LONG_LEASE_MS / 3;

/** Stops busy instances from taking further jobs. */
export async function cordonBusy(instances: readonly GroupInstance[], services: RecordServices): Promise<void> {
  const { clock, random, log } = services;
  const table = new Table(services);
  const cordon: RecordChange = (record) => {
    const renewedAt = clock.now();
    const isFresh = record.cordon?.cause === CORDON_CAUSE && renewedAt - record.cordon.renewedAt < RENEW_AFTER_MS;
    if (isFresh || !isHeld(record)) return undefined;
    return withCordon(record, { id: random.id(), cause: CORDON_CAUSE, leaseMs: LONG_LEASE_MS, renewedAt });
  };

  try {
    for (const batch of inBatches(instances, READ_BATCH)) {
      const readings = await table.read(batch.map(({ arn }) => arn));
      const records = [...readings.values()].flatMap((reading) => (reading.kind === 'found' ? reading.record : []));
      await Promise.all(records.map((record) => table.update(record, cordon)));
    }
  } catch (error) {
    log({ level: 'warn', event: 'cordon-failed', message: messageOf(error) });
  }
}

/** Claims the instances that have no hold. Unlike the policy it takes silent ones too, and unknown ones if asked to. */
export async function* claimFree(
  instances: readonly GroupInstance[],
  { takesUnknown, ...terms }: Omit<ClaimEachOptions, 'prepare'> & { readonly takesUnknown: boolean },
  services: RecordServices,
): AsyncGenerator<ConfirmedClaim> {
  const { clock, log } = services;
  function prepare(record: InstanceRecord, instance: GroupInstance): InstanceRecord | undefined {
    if (isPlaceholder(record) && !takesUnknown) return undefined;
    // A worker runs its `onTerminate` only once the instance waits on the hook, so only then is it waited for.
    const isOnTerminatePending = Object.values(record.farewells ?? {}).some(({ silentAt }) => clock.now() < silentAt);
    return isWaiting(instance) && isOnTerminatePending ? undefined : record;
  }

  try {
    yield* claimEach(new Table(services), instances, { ...terms, prepare });
  } catch (error) {
    log({ level: 'warn', event: 'claim-failed', message: messageOf(error) });
  }
}
