import { ServiceError } from '../core/errors.ts';
import type { Store } from '../core/ports.ts';
import type { InstanceRecord } from '../fence/record.ts';

/**
 * Reads an item that is about to be changed. Resolves with nothing only if there is none.
 * @param subject what an error calls the item, before its key
 */
export async function readOne(store: Store, key: string, subject: string): Promise<InstanceRecord | undefined> {
  const [reading] = await store.get([key]);
  if (reading?.kind === 'found') return reading.record;
  if (reading?.kind === 'absent') return undefined;
  if (reading?.kind !== 'unreadable') throw new ServiceError('unavailable', 'DynamoDB left the read unprocessed.');
  // It may carry a hold, a claim or a running job that we cannot see, so it is never overwritten.
  throw new ServiceError('invalid', `${subject} ${key} is not one that this release reads (${reading.problem}).`);
}
