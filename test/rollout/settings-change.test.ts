import { expect, test } from 'vitest';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { SimulatedReconciler } from '../../lib/sim/reconciler.ts';
import { atRest, rolling } from './fleet.ts';

test.each([
  ['replacements are launching', (s) => s.group.desiredCapacity > 4],
  ['old instances are draining', (s) => s.onStandby().length > 0],
])('a roll-out is finished if replaceOutdated is turned off while %s', async (_, isDue) => {
  const s = await rolling({
    slots: 4,
    reconciler: { replaceOutdated: '100%', workerInstalled: true },
    group: { timings: { launchMs: 3 * MINUTE } },
  });
  s.group.changeTemplate();
  await s.until(() => isDue(s), HOUR);
  s.reconciler.stop();
  s.reconciler = new SimulatedReconciler(s, { workerInstalled: true });
  expect([await s.ended(), s.aftermath()]).toEqual(['done', atRest(2, 2, 2, 2)]);
});
