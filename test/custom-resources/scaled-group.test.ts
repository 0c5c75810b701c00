// What a deploy does to a group that the reconciler sizes and rolls out, with the shipped code on the model.
import { expect, test } from 'vitest';
import { groupItemKey } from '../../lib/core/names.ts';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { onEmptyGroupEvent } from '../../lib/custom-resources/empty-group.ts';
import { detachAlias } from '../../lib/operator/detach.ts';
import { SIMULATED_ACCOUNT } from '../../lib/sim/fakes.ts';
import { SimulatedReconciler } from '../../lib/sim/reconciler.ts';
import { rolling } from '../rollout/fleet.ts';
import { resourceEvent } from '../support/stack-servers.ts';

const AUTOMATIC = { group: { maxSize: 12 }, reconciler: { targetWait: '30s', replaceOutdated: '50%' } };

/** Sends the deletion of the resource that empties the group, and gives CloudFormation's replies as they come. */
function deleteStack(s) {
  const replies = [];
  const services = {
    ...s.services,
    log: () => {},
    reply: async (_, { Status, Reason }) => void replies.push(Reason ?? Status),
    handOver: async (event) => void onEmptyGroupEvent(event, services),
    stacks: { status: async () => 'DELETE_IN_PROGRESS' },
  };
  const properties = { GroupName: 'simulated', WaitSeconds: `${HOUR / SECOND}`, Afterwards: 'fail' };
  void onEmptyGroupEvent(resourceEvent('Delete', properties), services);
  return replies;
}

test.each([
  ['with a backlog', async () => {}],
  [
    'in the middle of a roll-out',
    async (s) => {
      // The backlog has filled the group, and a roll-out needs room beyond what the jobs take.
      s.group.changeTemplate();
      await s.until(() => s.rollout()?.reason === 'no-room', 3 * MINUTE);
      Object.assign(s.group.options, { maxSize: 400 });
      await s.until(() => s.onStandby().length > 0, 15 * MINUTE);
    },
  ],
])('a group that is deleted %s is emptied, and launches nothing more', async (_, prepare) => {
  const s = await rolling(AUTOMATIC);
  await s.advance(3 * MINUTE);
  await prepare(s);
  const known = new Set(s.group.instances.map(({ id }) => id));
  const logged = s.reconciler.logs.length;
  const replies = deleteStack(s);
  await s.until(() => {
    expect(s.group.instances.filter(({ id }) => !known.has(id))).toEqual([]);
    return replies.length > 0;
  }, 2 * HOUR);
  expect([replies, s.group.instances, s.killed, s.queue.depth.waiting > 0]).toEqual([['SUCCESS'], [], [], true]);
  expect(s.reconciler.logs.slice(logged).filter(({ level }) => level === 'error')).toEqual([]);
});

test('a deploy that turns scaling off leaves the size as it is, and no decision that would look stale', async () => {
  const s = await rolling(AUTOMATIC);
  const sizing = () => s.store.peek(groupItemKey(SIMULATED_ACCOUNT, 'simulated')).ledger.sizing;
  await s.advance(3 * MINUTE);
  const { desiredCapacity } = sizing();
  s.reconciler.stop();
  new SimulatedReconciler(s);
  await s.advance(2 * MINUTE);
  expect([sizing(), s.group.desiredCapacity]).toEqual([undefined, desiredCapacity]);
});

test('a fence is not taken off its group while a roll-out has instances on standby', async () => {
  const s = await rolling({ slots: 4 });
  const [aliasArn] = (await s.described()).terminationPolicies;
  await s.start('1');
  await s.until(() => s.onStandby().length > 0, 5 * MINUTE);
  expect(await detachAlias(s.services.autoScaling, 'simulated', aliasArn)).toEqual([expect.stringMatching(/--cancel/)]);
  expect((await s.described()).terminationPolicies).toContain(aliasArn);
});
