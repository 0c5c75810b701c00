import { Duration } from 'aws-cdk-lib';
import { Annotations, Match, Template } from 'aws-cdk-lib/assertions';
import { SnsAction } from 'aws-cdk-lib/aws-cloudwatch-actions';
import { Topic } from 'aws-cdk-lib/aws-sns';
import { expect, onTestFinished, test } from 'vitest';
import { chooseStack } from '../../infra/app/choose-stack.ts';
import { labelled } from '../../infra/index.ts';
import { autoScaling } from '../../lib/aws/auto-scaling.ts';
import { dynamoStore } from '../../lib/aws/dynamo-store.ts';
import { ec2 } from '../../lib/aws/ec2.ts';
import { systemRuntime } from '../../lib/aws/runtime.ts';
import { scalingQueues } from '../../lib/aws/scaling-queues.ts';
import { accountOf, FLEET_METRICS } from '../../lib/core/names.ts';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { reconcile } from '../../lib/reconciler/pass.ts';
import { readReconcilerSettings } from '../../lib/reconciler/settings.ts';
import { AutoScalingGroup } from '../../lib/sim/auto-scaling.ts';
import { virtualTime } from '../../lib/sim/virtual-time.ts';
import { thresholdsFor } from '../faults/alarms.ts';
import { DEFAULT_HOOK } from '../faults/plan.ts';
import { refusal, serveModel, startAutoScaling } from '../support/auto-scaling-server.ts';
import { useCloud } from '../support/cloud.ts';
import { deploymentOf } from '../support/deployment.ts';
import { actionsIn, arnIn, gate } from '../support/iam.ts';
import { arnOf, GROUP, recordOf } from '../support/records.ts';
import { newApp, userStack } from '../support/stacks.ts';

const newScene = useCloud();
const ALIAS = arnIn('lambda', 'function:policy:idlefence');
const NAMES = { WorkersASG: GROUP, FencePolicyFunctionIdleFenceAlias: ALIAS };
const settingsIn = (deployment) =>
  readReconcilerSettings({}, deployment.get('FenceReconcilerFunction').Properties.Environment.Variables);

test.each([
  ['a new group', () => userStack().stack],
  ['a group that exists', () => chooseStack(newApp({ group: GROUP }))],
])('%s gets a hook, whose notices come in batches, and a schedule', (_, make) => {
  const deployment = deploymentOf(make(), NAMES);
  expect(deployment.get('FenceReconcilerHook').Properties).toEqual({
    AutoScalingGroupName: GROUP,
    LifecycleHookName: 'idlefence',
    LifecycleTransition: 'autoscaling:EC2_INSTANCE_TERMINATING',
    HeartbeatTimeout: 1800,
    DefaultResult: 'ABANDON',
  });
  expect(settingsIn(deployment)).toMatchObject({
    group: GROUP,
    hookName: 'idlefence',
    aliasArn: ALIAS,
    longestJobMs: 12 * HOUR,
    centralProtection: false,
    giveUpAfterMs: 30 * MINUTE,
    workerInstalled: false,
  });
  expect(deployment.get('FenceReconcilerTerminations').Properties.EventPattern.detail).toEqual({
    AutoScalingGroupName: [GROUP],
    LifecycleHookName: ['idlefence'],
  });
  expect(deployment.all('EventSourceMapping')[0].Properties).toMatchObject({
    MaximumBatchingWindowInSeconds: 5,
    ScalingConfig: { MaximumConcurrency: 2 },
  });
  expect(deployment.get('FenceReconcilerSchedule').Properties.ScheduleExpression).toBe('rate(1 minute)');
  const actions = actionsIn(deployment.statementsOf('FenceReconcilerRole'));
  expect(actions).toContain('autoscaling:TerminateInstanceInAutoScalingGroup');
  expect(actions).not.toContain('autoscaling:SetInstanceProtection');
});

test('giving up can be turned off, or extended to instances with no record', () => {
  const settingsWith = (fence) => settingsIn(deploymentOf(userStack({ fence }).stack, NAMES));
  expect(settingsWith({ giveUpAfter: false }).giveUpAfterMs).toBeUndefined();
  expect(settingsWith({ workerInstalled: true }).workerInstalled).toBe(true);
});

test('the hook outlasts the drain, and the reconciler outlasts the hook', () => {
  const deployment = deploymentOf(userStack().stack);
  expect(deployment.needs('FenceDrainWait1')).toContain('FenceReconcilerHook');
  const parts = ['Function', 'Schedule', 'Terminations', 'RoleDefaultPolicy'].map((name) => `FenceReconciler${name}`);
  expect(deployment.needs('FenceReconcilerHook')).toEqual(
    expect.arrayContaining([...parts, deployment.all('EventSourceMapping')[0].name]),
  );
});

test('retaining sets both the hook and the group, and every alarm takes the actions', () => {
  const fence = ({ stack }) => ({
    terminationHook: { retainOnAbandon: true },
    alarmActions: [new SnsAction(new Topic(stack, 'Pager'))],
  });
  const deployment = deploymentOf(userStack({ fence }).stack);
  expect(deployment.get('FenceReconcilerHook').Properties.DefaultResult).toBe('ABANDON');
  expect(deployment.get('WorkersASG').Properties.InstanceLifecyclePolicy).toEqual({
    RetentionTriggers: { TerminateHookAbandon: 'retain' },
  });
  expect(deployment.all('Alarm').map(({ Properties }) => Properties.AlarmActions)).toEqual(Array(14).fill(['Pager']));
  expect(deployment.get('FenceAlarmsGuardsMissing').Properties.TreatMissingData).toBe('breaching');
});

test("central protection leaves another's function in place, and takes the rules", () => {
  const theirs = arnIn('lambda', 'function:theirs');
  const { stack } = userStack({
    group: { terminationPolicies: ['CustomLambdaFunction'], terminationPolicyCustomLambdaFunctionArn: theirs },
    fence: { terminationPolicy: false, terminationHook: false, centralProtection: true, keep: [labelled('cache')] },
  });
  const deployment = deploymentOf(stack, NAMES);
  expect(deployment.get('WorkersASG').Properties).toMatchObject({
    TerminationPolicies: [theirs],
    NewInstancesProtectedFromScaleIn: true,
  });
  expect(deployment.all('LifecycleHook')).toEqual([]);
  expect(settingsIn(deployment)).toMatchObject({
    aliasArn: undefined,
    hookName: undefined,
    centralProtection: true,
    policy: { keep: [{ name: 'labelled:cache' }] },
  });
  Annotations.fromStack(stack).hasNoWarning('/User/Fence', Match.stringLikeRegexp('protected from scale-in'));
});

test('a group that exists takes its guards from the command line', () => {
  const context = {
    group: GROUP,
    terminationHook: 'false',
    centralProtection: 'true',
    giveUpAfter: '1h',
    longestJob: '3h',
  };
  expect(settingsIn(deploymentOf(chooseStack(newApp(context)), NAMES))).toMatchObject({
    hookName: undefined,
    centralProtection: true,
    giveUpAfterMs: HOUR,
    longestJobMs: 3 * HOUR,
  });
});

test.each([
  [{ terminationHook: { timeout: Duration.minutes(7) } }, 'Raise terminationHook.timeout to 432 seconds'],
  [{ terminationHook: { timeout: Duration.minutes(1) }, longestJob: Duration.minutes(1) }, 'from 5 minutes to 2 hours'],
  [{ terminationHook: { timeout: Duration.hours(3) } }, 'from 5 minutes to 2 hours'],
  [{ giveUpAfter: Duration.minutes(1) }, 'giveUpAfter'],
  [{ terminationPolicy: false, terminationHook: false }, 'Nothing would keep a busy instance'],
])('synth refuses wrong guards: %#', (fence, problem) => {
  expect(() => userStack({ fence })).toThrow(problem);
});

test('the reconciler may make each of its calls, and publishes what the alarms watch', async () => {
  const scene = await newScene();
  const fence = {
    centralProtection: true,
    scaling: { targetWait: Duration.seconds(30) },
    giveUpAfter: Duration.minutes(10),
    terminationHook: { retainOnAbandon: true },
  };
  const deployment = deploymentOf(userStack({ fence }).stack, {
    ...NAMES,
    FenceTable: scene.table,
    Jobs: scene.queueUrl,
    FenceScalingTicks: (await newScene()).queueUrl,
  });
  const statements = deployment.statementsOf('FenceReconcilerRole');
  const iam = gate(statements);
  iam.guard(scene.proxies);

  const aws = await startAutoScaling();
  onTestFinished(() => aws.stop());
  const options = { terminationHook: { name: 'idlefence' }, newInstancesProtected: true, warmPoolSize: 1 };
  const group = new AutoScalingGroup(virtualTime(), {
    name: GROUP,
    account: accountOf(arnOf('i')),
    zones: ['a'],
    // The model's clock stands still here, so a termination that took time would never end.
    timings: { terminationMs: [0, 0] },
    ...options,
  });
  serveModel(aws, group);
  aws.actions.DescribeLaunchConfigurations = () => ({});
  const groupArn = group.sampleEvent('SCALE_IN', 0).AutoScalingGroupARN;
  for (const name of Object.keys(aws.actions)) {
    const action = `${/^Describe(Instances|LaunchTemplates)$/.test(name) ? 'ec2' : 'autoscaling'}:${name}`;
    aws.on[name] = (act) => {
      if (!iam.passes(name, { action, resource: name.startsWith('Describe') ? '*' : groupArn }))
        throw refusal('AccessDenied', action);
      return act();
    };
  }
  const [idle, busy, spare, lost] = group.attach(Array(4).fill({ zone: 'a' })).map(({ id }) => id);
  await scene.seed([{ id: idle }, { id: busy, state: 'busy' }, { id: spare }]);
  const silent = recordOf({ id: lost, state: 'silent' }, Date.now());
  await scene.store.swap({ ...silent, missed: { heartbeatAt: silent.heartbeatAt, since: Date.now() - 20 * MINUTE } });
  for (const id of [idle, busy]) group.terminate(id, 'manual');
  group.setDesiredCapacity(1);

  const published = {};
  const services = {
    ...systemRuntime,
    store: dynamoStore({ table: scene.table, timeoutMs: 30_000, client: { endpoint: scene.proxies.dynamodb.url } }),
    autoScaling: autoScaling({ endpoint: aws.url }),
    ec2: ec2({ endpoint: aws.url }),
    queues: scalingQueues({ endpoint: scene.proxies.sqs.url }),
    lastRead: {},
    log() {},
    publish: (_, counts) => Object.assign(published, counts),
  };
  for (const _ of [1, 2]) await reconcile({}, settingsIn(deployment), services);
  // The scaler follows a minimum size whatever it has learned of the jobs.
  Object.assign(group.options, { minSize: 5 });
  await reconcile({}, settingsIn(deployment), services);
  // The model has launch templates only.
  await services.autoScaling.configurationDates(['old']);
  // A roll-out makes these calls, which takes more time than this model has.
  const [{ id: old }] = group.attach([{ zone: 'a' }]);
  await services.autoScaling.enterStandby(GROUP, [old]);
  await services.autoScaling.exitStandby(GROUP, [old]);
  await services.ec2.templateVersions(['lt-simulated']);

  expect(iam.denied()).toEqual([]);
  const unused = actionsIn(statements).filter((action) => !iam.asked.some((asked) => asked.action === action));
  // Lambda itself writes the log and reads the queue.
  expect(unused.filter((action) => !/^(logs|sqs):/.test(action))).toEqual([]);
  expect(iam.passes('', { action: 'autoscaling:CompleteLifecycleAction', resource: `${groupArn}-other` })).toBe(false);
  expect(Object.keys(published)).toEqual(
    expect.arrayContaining(
      deployment
        .all('Alarm')
        .filter(({ name }) => !/Policy|Refresh|Rollout/.test(name))
        .map(({ Properties }) => Properties.MetricName),
    ),
  );
});

test("the fault simulation's hook and alarms are those that the construct makes by default", () => {
  const template = Template.fromStack(userStack().stack);
  template.hasResourceProperties('AWS::AutoScaling::LifecycleHook', {
    HeartbeatTimeout: DEFAULT_HOOK.heartbeatTimeoutMs / SECOND,
    DefaultResult: 'ABANDON',
  });
  template.hasResourceProperties('AWS::AutoScaling::AutoScalingGroup', {
    InstanceLifecyclePolicy: { RetentionTriggers: { TerminateHookAbandon: 'retain' } },
  });
  const alarms = Object.values(template.findResources('AWS::CloudWatch::Alarm')).map(({ Properties }) => Properties);
  for (const [name, Threshold] of Object.entries(thresholdsFor(12 * HOUR))) {
    const periods =
      name === 'missing' ? { EvaluationPeriods: 2, TreatMissingData: 'breaching' } : { EvaluationPeriods: 3 };
    expect(alarms.find(({ MetricName }) => MetricName === FLEET_METRICS[name])).toMatchObject({
      Threshold,
      Period: 300,
      Statistic: 'Minimum',
      ComparisonOperator: 'GreaterThanThreshold',
      ...periods,
    });
  }
});
