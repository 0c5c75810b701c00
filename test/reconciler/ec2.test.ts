import { expect, onTestFinished, test } from 'vitest';
import { ec2 } from '../../lib/aws/ec2.ts';
import { MINUTE } from '../../lib/core/timing.ts';
import { modelActions } from '../../lib/local/servers/model-actions.ts';
import { perform, startQueryServer } from '../../lib/local/servers/query-server.ts';
import { staged } from '../support/reconciled-fleet.ts';

test('launch times are read through the SDK, and an instance that EC2 does not know is left out', async () => {
  const s = await staged([]);
  const launchedAt = s.time.clock.now() - 3 * MINUTE;
  const [{ id }] = s.group.attach([{ zone: 'us-east-1a', launchedAt }]);
  const server = await startQueryServer(perform(modelActions(s.group)));
  onTestFinished(() => server.stop());
  expect(await ec2({ endpoint: server.url }).launchTimes([id, 'i-none'])).toEqual(new Map([[id, launchedAt]]));
});
