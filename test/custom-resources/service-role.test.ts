import { expect, test } from 'vitest';
import { onServiceRoleEvent } from '../../lib/custom-resources/service-role.ts';
import { resourceEvent } from '../support/stack-servers.ts';
import { denied, world } from '../support/world.ts';

async function send(type, roles) {
  const w = world();
  let response;
  const reply = async (_, sent) => {
    response = { ...sent, afterMs: w.clock.monotonic() };
  };
  await w.finish(onServiceRoleEvent(resourceEvent(type, {}), { ...w, roles, reply, log: () => {} }), 1000);
  return response;
}

test('a role that exists is only looked at', async () => {
  const roles = { exists: async () => true, createServiceLinked: denied };
  expect(await send('Create', roles)).toMatchObject({ Status: 'SUCCESS', afterMs: 0 });
});

test('a role that another stack creates at the same moment is accepted, and given time to spread', async () => {
  const answers = [false, true];
  const response = await send('Create', { exists: async () => answers.shift(), createServiceLinked: denied });
  expect(response).toMatchObject({ Status: 'SUCCESS', PhysicalResourceId: 'AWSServiceRoleForAutoScaling' });
  expect(response.afterMs).toBeGreaterThanOrEqual(20_000);
});

test('a refusal fails the deployment with its cause, and never the deletion', async () => {
  const roles = { exists: async () => false, createServiceLinked: denied };
  expect(await send('Create', roles)).toMatchObject({ Status: 'FAILED', Reason: 'denied' });
  expect(await send('Delete', roles)).toMatchObject({ Status: 'SUCCESS', PhysicalResourceId: 'before' });
});
