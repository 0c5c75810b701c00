// The built function and the real SDK, against the model behind a loopback server.
import { expect, onTestFinished, test } from 'vitest';
import { autoScaling } from '../../lib/aws/auto-scaling.ts';
import { LOCAL_ACCOUNT, LOCAL_REGION } from '../../lib/local/environment.ts';
import { AutoScalingGroup } from '../../lib/sim/auto-scaling.ts';
import { SimulatedReconciler } from '../../lib/sim/reconciler.ts';
import { virtualTime } from '../../lib/sim/virtual-time.ts';
import { refusal, serveModel, startAutoScaling } from '../support/auto-scaling-server.ts';
import { useCloud } from '../support/cloud.ts';
import { ROOT, startNode } from '../support/processes.ts';
import { HOOK } from '../support/reconciled-fleet.ts';
import { GROUP } from '../support/records.ts';

const scene = useCloud();

async function server() {
  const aws = await startAutoScaling();
  onTestFinished(() => aws.stop());
  return aws;
}

test('the function serves hooks, lifts protection, cleans up and publishes, through a throttled call', async () => {
  const [s, aws, time] = [await scene(), await server(), virtualTime()];
  const account = { partition: 'aws', region: LOCAL_REGION, accountId: LOCAL_ACCOUNT };
  // The model's clock stands still here, so a termination that took time would never end.
  const timings = { terminationMs: [0, 0] };
  const options = { terminationHook: HOOK, newInstancesProtected: true, warmPoolSize: 1, timings };
  const group = new AutoScalingGroup(time, { name: GROUP, account, zones: ['us-east-1a'], ...options });
  serveModel(aws, group);
  const states = ['idle', 'busy', 'orphaned', 'idle', 'busy'];
  const instances = group.attach(states.map(() => ({ zone: 'us-east-1a' })));
  const [idle, busy, dead, spare, staying] = instances.map(({ id }) => id);
  await s.seed(instances.map(({ id }, index) => ({ id, state: states[index] })));
  for (const id of [idle, busy]) group.terminate(id, 'manual');
  group.switchOff(dead, 'stopped');
  group.setDesiredCapacity(1);
  aws.on.CompleteLifecycleAction = () => {
    aws.on.CompleteLifecycleAction = undefined;
    throw refusal('Throttling', 'Rate exceeded');
  };

  const detail = {
    LifecycleTransition: 'autoscaling:EC2_INSTANCE_TERMINATING',
    AutoScalingGroupName: GROUP,
    LifecycleHookName: HOOK.name,
    EC2InstanceId: idle,
  };
  const events = [{ detail }, { detail }, { 'detail-type': 'Scheduled Event' }, {}];
  const script = `const { handler } = await import(${JSON.stringify(`${ROOT}/dist/lambda/reconciler/index.mjs`)});
    for (const event of ${JSON.stringify(events)}) await handler(event);`;
  const env = {
    ...s.environment(),
    AWS_ENDPOINT_URL_AUTO_SCALING: aws.url,
    AWS_ENDPOINT_URL_EC2: aws.url,
    IDLEFENCE_GROUP: GROUP,
    IDLEFENCE_HOOK: HOOK.name,
    IDLEFENCE_LONGEST_JOB: '1h',
    IDLEFENCE_CENTRAL_PROTECTION: 'true',
  };
  const { closed, out, err } = startNode(['--input-type=module', '--eval', script], env, onTestFinished);
  expect([await closed, err.filter((line) => !line.includes('"WARN"'))]).toEqual([0, []]);

  expect(instances.map(({ state }) => state)).toEqual([
    'Terminated',
    'Terminating:Wait',
    'Terminated',
    'InService',
    'InService',
  ]);
  expect(
    aws
      .inputsOf('RecordLifecycleActionHeartbeat')
      .map(({ InstanceId }) => InstanceId)
      .sort(),
  ).toEqual([busy, dead].sort());
  expect(aws.inputsOf('CompleteLifecycleAction')[0].LifecycleActionResult).toBe('CONTINUE');
  expect(aws.inputsOf('SetInstanceProtection')).toEqual([
    { AutoScalingGroupName: GROUP, InstanceIds: [spare], ProtectedFromScaleIn: 'false' },
  ]);
  expect([await s.record(idle), await s.record(dead)]).toEqual([undefined, undefined]);
  expect((await s.record(staying)).launchedFrom).toMatchObject({ kind: 'current-template', serial: 1 });
  const metrics = Object.assign({}, ...out.map((line) => JSON.parse(line)).filter((line) => line._aws));
  expect(metrics).toMatchObject({
    AutoScalingGroupName: GROUP,
    FleetBusy: 1,
    FleetCordoned: 1,
    FleetClaimed: 1,
    GuardsMissing: 0,
    ReconcilerFaults: 0,
  });
});

test('records the date of each launch configuration, and tells the templates of a mixed group from others', async () => {
  const [s, aws, time] = [await scene(), await server(), virtualTime()];
  const template = (LaunchTemplateId) => ({ LaunchTemplate: { LaunchTemplateId, Version: '3' } });
  const sources = [{ LaunchConfigurationName: 'old' }, {}, template('lt-gone'), template('lt-arm')];
  const instances = await s.seed(sources.map((source, index) => ({ id: `i-${index}`, ...source })));
  const LaunchTemplate = {
    LaunchTemplateSpecification: { LaunchTemplateId: 'lt-main' },
    Overrides: [{ InstanceType: 'm7i.large' }, { LaunchTemplateSpecification: { LaunchTemplateId: 'lt-arm' } }],
  };
  aws.addGroup(GROUP, instances, { MixedInstancesPolicy: { LaunchTemplate } });
  aws.actions.DescribeLaunchConfigurations = (input) =>
    aws.page('LaunchConfigurations', [{ LaunchConfigurationName: 'old', CreatedTime: '2020-01-01T00:00:00Z' }], input);
  const group = new AutoScalingGroup(time, { name: GROUP, account: {}, zones: [] });
  const reconciler = new SimulatedReconciler({ group, store: s.store, time });
  reconciler.services.autoScaling = autoScaling({ endpoint: aws.url });
  await reconciler.invoke();
  expect(await Promise.all(instances.map(async ({ id }) => (await s.record(id)).launchedFrom))).toEqual([
    { kind: 'configuration', name: 'old', serial: 1_577_836_800 },
    { kind: 'configuration', name: '', serial: 0 },
    { kind: 'other-template', name: 'lt-gone', serial: 3 },
    { kind: 'current-template', name: 'lt-arm', serial: 3 },
  ]);
});
