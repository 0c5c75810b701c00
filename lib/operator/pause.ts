import { functionOf } from '../core/group.ts';
import { ledgerKey } from '../core/names.ts';
import { isPaused } from '../fence/record.ts';
import { placeholderRecord } from '../fence/transitions.ts';
import { changeAll, type SteeringServices } from './changes.ts';
import { findGroup } from './policy-change.ts';

export interface PauseResult {
  readonly group: string;
  readonly paused: boolean;
  readonly changed: boolean;
  /** The group has a policy function or protects new instances. With neither, Auto Scaling does not notice a pause. */
  readonly guarded: boolean;
  /** Epoch milliseconds. */
  readonly pausedAt?: number;
}

/** Pauses or resumes a group. A repeat changes nothing. */
export async function setPaused(name: string, paused: boolean, services: SteeringServices): Promise<PauseResult> {
  const { clock, random } = services;
  const { account, terminationPolicies, protectsNewInstances } = await findGroup(services.autoScaling, name, false);
  const guarded = functionOf(terminationPolicies) !== undefined || protectsNewInstances;
  let pausedAt: number | undefined;
  const changed = await changeAll(
    [ledgerKey(account, name)],
    (arn, reading) => {
      if (reading.kind === 'unreadable') {
        throw new Error(`The item ${arn} cannot be read (${reading.problem}). Delete it, and run the command again.`);
      }
      const record =
        reading.kind === 'found' ? reading.record : placeholderRecord({ arn, group: name, zone: '' }, clock.now());
      pausedAt = paused ? (record.ledger?.pausedAt ?? clock.now()) : undefined;
      // Not sealed: the ledger is in no index, and never expires.
      const next = { ...record, ledger: { ...record.ledger, pausedAt }, revision: random.id() };
      return isPaused(reading) === paused ? undefined : next;
    },
    services,
  );
  return { group: name, paused, changed: changed.size > 0, guarded, pausedAt };
}
