// What `explain` and `doctor` work with. They promise to write nothing, and their types keep that promise.
import type { Runtime } from '../core/clock.ts';
import type { Store } from '../fence/ports.ts';
import type { InstanceRecord } from '../fence/record.ts';
import type { TableServices } from '../fence/table.ts';
import type { AutoScaling } from '../fleet/auto-scaling.ts';

export interface Observer extends Runtime {
  readonly autoScaling: Pick<
    AutoScaling,
    'refreshStartedAt' | 'activitiesSince' | 'terminationHooks' | 'scalingPolicies'
  >;
  readonly store: Pick<Store, 'get' | 'list'>;
}

/** Gives a table for a dry run: every write succeeds, and is seen only by that same table's later reads. */
export function dryRun({ clock, random, store }: Observer): TableServices {
  const written = new Map<string, InstanceRecord | undefined>();
  const scratch: Store = {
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
  return { clock, random, store: scratch };
}
