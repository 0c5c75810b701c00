import { expect, test } from 'vitest';
import { HOUR } from '../../lib/core/timing.ts';
import { capacityNow } from '../../lib/fleet/rollout/advance.ts';

test("a raise that landed late is not taken for the group's own capacity, however late the next look comes", () => {
  const rollout = { capacity: { own: 7, extra: 0, least: 7, most: 7, sent: [{ value: 8, until: 1000 }] } };
  const lookAt = (desiredCapacity) => capacityNow(rollout, { desiredCapacity, minSize: 0, maxSize: 20 }, false, HOUR);
  expect(lookAt(8)).toMatchObject({ own: 7, extra: 1, sent: [] });
  expect(lookAt(9)).toMatchObject({ own: 9, extra: 0 });
});
