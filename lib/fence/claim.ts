// Rule 1: claim, then answer. Whatever lets an instance be terminated takes a `ConfirmedClaim`, and only `claim` makes one.
import { instanceIdOf } from '../core/names.ts';
import type { InstanceRecord, Reading } from './record.ts';
import type { RecordChange, Table } from './table.ts';
import { type ClaimTerms, withClaim } from './transitions.ts';

declare const confirmed: unique symbol;

/**
 * Proof that DynamoDB has just stored this caller's claim, so no job runs on the instance and none can start. Act on it
 * at once and do not keep it: the claim lapses after its lease.
 */
export interface ConfirmedClaim {
  readonly [confirmed]: true;
  readonly instanceId: string;
  /** The record as it was stored. */
  readonly record: InstanceRecord;
}

export interface ClaimOptions extends ClaimTerms {
  /**
   * Sees the record before each attempt. It returns the record to put the claim in, or nothing to leave the instance
   * alone. Whatever it returns, a record with a hold is not claimed.
   */
  readonly prepare?: RecordChange;
  /** Hears of each new reading, after another write has come first. */
  readonly onReread?: (reading: Reading) => void;
}

/**
 * Claims an instance, or renews its claim (rule 5). For an instance with no record, pass a `placeholderRecord`.
 * It resolves with nothing if the instance has a hold or `prepare` declines. If it rejects, the claim may still land.
 */
export async function claim(
  table: Table,
  read: InstanceRecord,
  { prepare = (record) => record, onReread, ...terms }: ClaimOptions,
): Promise<ConfirmedClaim | undefined> {
  const { clock, random } = table.services;
  const change: RecordChange = (record) => {
    const prepared = prepare(record);
    return prepared && withClaim(prepared, { id: random.id(), ...terms }, clock.now());
  };
  const stored = await table.update(read, change, onReread);
  return stored && ({ instanceId: instanceIdOf(stored.arn), record: stored } as ConfirmedClaim);
}
