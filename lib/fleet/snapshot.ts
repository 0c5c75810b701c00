import type { Runtime } from '../core/clock.ts';
import type { AutoScaling, Group, GroupInstance } from '../core/group.ts';
import { ledgerKey } from '../core/names.ts';
import type { Store } from '../core/ports.ts';
import type { InstanceRecord } from '../fence/record.ts';
import { readAll, type TimedReading } from '../operator/readings.ts';
import { type Member, memberOf } from './members.ts';

/** The store has no way to write, so nothing that is given these can change a record. */
export interface Observer extends Runtime {
  readonly autoScaling: AutoScaling;
  readonly store: Pick<Store, 'get' | 'list'>;
}

/** A group beside its records. */
export interface Snapshot {
  readonly group: Group;
  readonly members: readonly Member[];
  /** By ARN. */
  readonly sightings: ReadonlyMap<string, TimedReading>;
  readonly ledger: NonNullable<InstanceRecord['ledger']>;
}

/** A store whose writes all succeed, and are seen by nothing but its own reads. */
export function scratchStore(store: Observer['store']): Store {
  const written = new Map<string, InstanceRecord | undefined>();
  return {
    list: (range, limit, signal) => store.list(range, limit, signal),
    get: async (arns, signal) =>
      (await store.get(arns, signal)).map((reading, index) => {
        const arn = arns[index] ?? '';
        const record = written.get(arn);
        if (record) return { kind: 'found', record };
        return written.has(arn) ? { kind: 'absent' } : reading;
      }),
    swap: async (next) => Boolean(written.set(next.arn, next)),
    remove: async (arn) => Boolean(written.set(arn, undefined)),
  };
}

export async function snapshotOf(
  group: Group,
  observer: Observer,
  instances: readonly GroupInstance[] = group.instances,
): Promise<Snapshot> {
  const key = ledgerKey(group.account, group.name);
  const sightings = await readAll([key, ...instances.map(({ arn }) => arn)], scratchStore(observer.store), observer);
  const reading = sightings.get(key)?.reading;
  return {
    group,
    members: instances.map((instance) => memberOf(instance, sightings.get(instance.arn))),
    sightings,
    ledger: (reading?.kind === 'found' && reading.record.ledger) || {},
  };
}
