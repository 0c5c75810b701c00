import { groupItemKey } from '../../lib/core/names.ts';
import { placeholderRecord } from '../../lib/fence/transitions.ts';
import { simulatedAutoScaling } from '../../lib/sim/group-services.ts';
import { staged } from './reconciled-fleet.ts';

/** A group with a policy that is never given the time to be called, and a store that cannot be written through. */
export async function observed(states, options) {
  const s = await staged(states, { policy: () => ({ InstanceIDs: [] }), ...options });
  const autoScaling = simulatedAutoScaling(s.group);
  const store = { get: (arns) => s.store.get(arns), list: (range, limit) => s.store.list(range, limit) };
  const { name, account } = s.group.options;
  return Object.assign(s, {
    observer: { clock: s.time.clock, random: s.time.random, autoScaling, store },
    described: async (changes) => ({ ...(await autoScaling.describe(name)), ...changes }),
    damageGroupItem: () => s.store.swap({ arn: groupItemKey(account, name), revision: 'r', version: 2 }, undefined),
    fail: (id, since) => s.edit(id, () => ({ failing: { w: { since, silentAt: Number.MAX_SAFE_INTEGER } } })),
    pause() {
      const ledger = placeholderRecord({ arn: groupItemKey(account, name), group: name, zone: '' }, 0);
      return s.store.swap({ ...ledger, revision: 'r', ledger: { pausedAt: 1 } }, undefined);
    },
  });
}
