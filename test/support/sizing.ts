import { Table } from '../../lib/fence/table.ts';
import { updateGroupItem } from '../../lib/fleet/group-item.ts';

/** Puts a decision of the scaler's in the group's item. */
export function storeSizing(services, group, changes) {
  const sizing = {
    ...{ at: services.clock.now(), reason: 'steady', desiredCapacity: 1, targetWaitMs: 30_000, waiting: 0, running: 1 },
    ...{ readySlots: 4, bootingSlots: 0, drainingSlots: 0, wantedSlots: 4 },
    ...changes,
  };
  return updateGroupItem(new Table(services), group, (item) => ({ ...item, sizing }));
}
