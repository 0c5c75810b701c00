// `npm run test:moto`: the adapters against moto, a second opinion on the wire formats.
// moto's hooks do nothing and it calls no policy, so waits are beyond it.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { AutoScaling } from '@aws-sdk/client-auto-scaling';
import { EC2 } from '@aws-sdk/client-ec2';
import { autoScaling } from '../../lib/aws/auto-scaling.ts';
import { ec2 } from '../../lib/aws/ec2.ts';
import { systemRuntime } from '../../lib/aws/runtime.ts';
import { confineToLoopback } from '../../lib/local/environment.ts';
import { reconcile } from '../../lib/reconciler/pass.ts';
import { readReconcilerSettings } from '../../lib/reconciler/settings.ts';
import { MemoryStore } from '../../lib/sim/memory-store.ts';
import { GROUP, recordOf } from '../support/records.ts';
import { installed, serve } from './tools.ts';

const bin = join(installed('moto'), 'bin');
confineToLoopback();
execFileSync(join(bin, 'python'), ['-c', 'import moto; print("moto", moto.__version__)'], { stdio: 'inherit' });
const { url: endpoint } = await serve(
  join(bin, 'moto_server'),
  ['-H', '127.0.0.1', '-p', '0'],
  /Running on http:\/\/127\.0\.0\.1:(\d+)/,
);

const api = new AutoScaling({ endpoint });
const named = { AutoScalingGroupName: GROUP };
const { Images } = await new EC2({ endpoint }).describeImages({});
await api.createLaunchConfiguration({
  LaunchConfigurationName: 'old',
  ImageId: Images[0].ImageId,
  InstanceType: 't3.micro',
});
await api.createAutoScalingGroup({
  ...named,
  LaunchConfigurationName: 'old',
  MinSize: 0,
  MaxSize: 3,
  DesiredCapacity: 3,
  AvailabilityZones: ['us-east-1a'],
});
await api.updateAutoScalingGroup({ ...named, NewInstancesProtectedFromScaleIn: true });
const transition = 'autoscaling:EC2_INSTANCE_TERMINATING';
await api.putLifecycleHook({
  ...named,
  LifecycleHookName: 'idlefence',
  LifecycleTransition: transition,
  HeartbeatTimeout: 1800,
  // moto's groups cannot retain an instance, and the reconciler would rightly report that beside ABANDON.
  DefaultResult: 'CONTINUE',
});

const store = new MemoryStore();
const metrics = {};
const services = {
  ...systemRuntime,
  store,
  // moto has no instance refreshes.
  autoScaling: { ...autoScaling({ endpoint }), refreshStartedAt: async () => undefined },
  ec2: ec2({ endpoint }),
  log: console.log,
  publish: (_, counts) => Object.assign(metrics, counts),
};
const settings = readReconcilerSettings({ group: GROUP, hook: 'idlefence', centralProtection: true });
const members = async () => (await services.autoScaling.describe(GROUP)).instances;
const [idle, ...busy] = await members();
for (const { id, arn } of [idle, ...busy]) {
  await store.swap({ ...recordOf({ id, state: id === idle.id ? 'idle' : 'busy' }, Date.now()), arn }, undefined);
}

await reconcile({}, settings, services);
assert.partialDeepStrictEqual(metrics, { FleetIdle: 1, FleetBusy: 2, GuardsMissing: 0, ReconcilerFaults: 0 });
assert.deepEqual(
  (await members()).map((one) => one.protected),
  [true, true, true],
);
assert.equal(store.peek(idle.arn).launchedFrom.name, 'old');
assert.ok(store.peek(idle.arn).launchedFrom.serial > 0);

await api.setDesiredCapacity({ ...named, DesiredCapacity: 2 });
await reconcile({}, settings, services);
assert.deepEqual(
  (await members()).filter((one) => !one.protected).map(({ id }) => id),
  [idle.id],
);

// moto scales only when it is told a size.
await api.setDesiredCapacity({ ...named, DesiredCapacity: 2 });
await reconcile({}, settings, services);
assert.deepEqual(
  [idle, ...busy].map(({ arn }) => Boolean(store.peek(arn))),
  [false, true, true],
);
assert.equal((await services.ec2.states(['i-00000000000000000'])).size, 0);
console.log('moto agrees: describing, protection, stamps and clean-up.');
process.exit();
