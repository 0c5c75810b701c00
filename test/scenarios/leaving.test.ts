// What a worker does about its own instance's state, on the model of Auto Scaling with the reconciler.
import { expect, test } from 'vitest';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { AutoScalingGroup } from '../../lib/sim/auto-scaling.ts';
import { SIMULATED_ACCOUNT } from '../../lib/sim/fakes.ts';
import { SimulatedReconciler } from '../../lib/sim/reconciler.ts';
import { HOOK } from '../support/reconciled-fleet.ts';
import { GROUP } from '../support/records.ts';
import { world } from '../support/world.ts';

/** One instance with these jobs under way. Its worker lives on in the warm pool, as one that hibernates does. */
async function instanceWith(jobs, options, groupOptions) {
  const w = world({ queue: { maxReceives: 1 } });
  const gone = [];
  const group = new AutoScalingGroup(w, {
    ...{ name: GROUP, account: SIMULATED_ACCOUNT, zones: ['us-east-1a'], terminationHook: HOOK, ...groupOptions },
    onTerminate: () => gone.push(w.clock.monotonic()),
  });
  new SimulatedReconciler({ time: w, store: w.table, group });
  const [instance] = group.attach([{ zone: 'us-east-1a' }]);
  w.send(...jobs);
  const worker = w.startWorker(instance.id, { concurrency: 2, ...options });
  worker.targetState = async () => instance.targetState;
  await w.advance(MINUTE);
  return { w, group, instance, worker, gone };
}

test('on standby it finishes its job and takes no other, until its return', async () => {
  const { w, group, instance } = await instanceWith([10 * MINUTE]);
  group.enterStandby(instance.id, { decrement: true });
  await w.advance(6 * SECOND);
  w.send(10);
  await w.advance(HOUR);
  expect([w.runs.map((run) => run.endedAt - run.startedAt), w.queue.visible]).toEqual([[10 * MINUTE], 1]);
  group.exitStandby(instance.id);
  await w.advance(6 * SECOND);
  expect([w.runs.length, w.queue.size, w.queue.deadLetters]).toEqual([2, 0, []]);
});

test('it takes no job on the way to a warm pool or in it, and runs onTerminate only at its real end', async () => {
  const farewells = [];
  const onTerminate = ({ why }) => farewells.push(why);
  const { w, group, instance, gone } = await instanceWith([20 * MINUTE], { onTerminate }, { warmPoolSize: 1 });
  group.setDesiredCapacity(0);
  await w.advance(MINUTE);
  w.send(10);
  await w.advance(HOUR);
  expect([instance.state, gone[0] > w.runs[0].endedAt, w.runs.length]).toEqual(['Warmed:Stopped', true, 1]);
  group.setDesiredCapacity(1);
  await w.advance(2 * MINUTE);
  expect([w.runs.length, w.queue.size, farewells]).toEqual([2, 0, []]);
  group.terminate(instance.id, 'manual', { decrement: true });
  await w.advance(2 * MINUTE);
  expect([instance.state, farewells]).toEqual(['Terminated', ['terminating']]);
});

test('a Spot interruption under the hook lets one job finish, and has the other back before the machine goes', async () => {
  const farewells = [];
  const onTerminate = ({ why }) => farewells.push(why);
  const { w, group, instance, worker } = await instanceWith([22 * MINUTE, 3 * HOUR], { onTerminate });
  group.setDesiredCapacity(0);
  await w.advance(20 * MINUTE);
  worker.spot = { interruptionAt: w.clock.now() + 2 * MINUTE };
  await w.advance(85 * SECOND);
  expect([instance.state, farewells]).toEqual(['Terminating:Wait', ['spot-interruption']]);
  await w.advance(20 * SECOND);
  expect(w.runs.map(({ signal }) => signal.reason?.why)).toEqual([undefined, 'interrupted']);
  expect([w.queue.size, w.queue.visible, w.queue.deadLetters]).toEqual([1, 1, []]);
});
