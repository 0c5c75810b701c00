import pLimit from 'p-limit';
import type { Runtime } from '../core/clock.ts';
import { ServiceError } from '../core/errors.ts';
import type { AutoScaling } from '../core/group.ts';
import { READ_BATCH, type Store } from '../core/ports.ts';
import type { InstanceRecord, Reading } from '../fence/record.ts';
import { patiently, readAll } from './readings.ts';

export interface SteeringServices extends Runtime {
  readonly store: Store;
  readonly autoScaling: AutoScaling;
}

/** Few enough to leave the table's capacity to the workers. */
const WRITES_AT_ONCE = 25;
const MOST_CONFLICTS = 20;

/**
 * Changes any number of items, and resolves with the keys of those that it has changed. If another write comes first,
 * `change` is asked again about the item as it is then.
 * @param change gives the item to store, with its new revision, or declines by returning nothing
 */
export async function changeAll(
  keys: readonly string[],
  change: (key: string, reading: Reading) => InstanceRecord | undefined,
  services: Runtime & { readonly store: Store },
): Promise<Set<string>> {
  const { store } = services;
  const changed = new Set<string>();
  const limit = pLimit(WRITES_AT_ONCE);

  async function changeBatch(batch: readonly string[], conflicts: number): Promise<void> {
    if (conflicts >= MOST_CONFLICTS) {
      throw new ServiceError('unavailable', `DynamoDB did not take the change to ${batch[0]}. Run the command again.`);
    }
    const again: string[] = [];
    await limit.map(await readAll(batch, store, services), async ([key, { reading }]) => {
      if (reading.kind === 'unprocessed') return again.push(key);
      const next = change(key, reading);
      const expected = reading.kind === 'found' ? reading.record.revision : undefined;
      if (!next) return;
      if (await patiently(store, services, (records) => records.swap(next, expected))) changed.add(key);
      else again.push(key);
    });
    if (again.length > 0) await changeBatch(again, conflicts + 1);
  }

  // A batch at a time, or heartbeats would overtake what has been read.
  for (let start = 0; start < keys.length; start += READ_BATCH) {
    await changeBatch(keys.slice(start, start + READ_BATCH), 0);
  }
  return changed;
}
