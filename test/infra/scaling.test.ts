// The props `scaling` and `replaceOutdated`.
import { Duration, Stack } from 'aws-cdk-lib';
import { Annotations, Match } from 'aws-cdk-lib/assertions';
import {
  CfnScalingPolicy,
  InstanceRefreshStrategy,
  TargetTrackingScalingPolicy,
  UpdatePolicy,
} from 'aws-cdk-lib/aws-autoscaling';
import { AsgCapacityProvider } from 'aws-cdk-lib/aws-ecs';
import { Queue } from 'aws-cdk-lib/aws-sqs';
import { expect, test } from 'vitest';
import { IdleFenceControlPlane, labelled } from '../../infra/index.ts';
import { readReconcilerSettings } from '../../lib/reconciler/settings.ts';
import { deploymentOf } from '../support/deployment.ts';
import { actionsIn, arnIn } from '../support/iam.ts';
import { newApp, ownHandler, userStack } from '../support/stacks.ts';

const scaling = { targetWait: Duration.seconds(30) };
const ROOM = { minCapacity: 0, maxCapacity: 10 };
const REFRESH = UpdatePolicy.instanceRefresh({ strategy: InstanceRefreshStrategy.ROLLING });
const urlOf = (name) => `https://sqs.us-east-1.amazonaws.com/123456789012/${name}`;
const NAMES = {
  Jobs: urlOf('jobs'),
  FenceScalingTicks: urlOf('ticks'),
  FencePolicyFunctionIdleFenceAlias: arnIn('lambda', 'function:policy:idlefence'),
};
const settingsIn = ({ get }) =>
  readReconcilerSettings({}, get('FenceReconcilerFunction').Properties.Environment.Variables);
const scaled = (group, fence) => userStack({ group: { ...ROOM, ...group }, fence: { scaling, ...fence } });

function existing(props) {
  const app = newApp();
  const stack = new Stack(app, 'User');
  new IdleFenceControlPlane(stack, 'Fence', { groupName: 'workers', queue: new Queue(stack, 'Jobs'), ...props });
  return { app, stack };
}

const policyOn = (stack, autoScalingGroupName, props) =>
  new CfnScalingPolicy(stack, 'Own', {
    autoScalingGroupName,
    adjustmentType: 'ExactCapacity',
    scalingAdjustment: 1,
    ...props,
  });

test.each([
  ['a new group', () => scaled()],
  ['a group that exists', () => existing({ scaling })],
])('scaling gives %s ticks that come at once, and the reconciler no right to take a job', (_, make) => {
  const deployment = deploymentOf(make().stack, NAMES);
  expect(settingsIn(deployment).scaling).toEqual({
    targetWaitMs: 30_000,
    queueUrls: [urlOf('jobs')],
    tickQueueUrl: urlOf('ticks'),
  });
  const source = deployment.get('FenceReconcilerFunctionTicks');
  expect(source.Properties).toEqual({ EventSourceArn: arnIn('sqs', 'ticks'), FunctionName: 'FenceReconcilerFunction' });
  // Lambda checks both of these when the event source is created.
  expect(deployment.needs(source.name)).toContain('FenceReconcilerRoleDefaultPolicy');
  expect(deployment.get('FenceScalingTicks').Properties.VisibilityTimeout).toBe(
    deployment.get('FenceReconcilerFunction').Properties.Timeout,
  );
  const on = (name) =>
    actionsIn(deployment.statementsOf('FenceReconcilerRole').filter(({ Resource }) => Resource === arnIn('sqs', name)));
  expect(on('jobs')).toEqual(['sqs:GetQueueAttributes']);
  expect(on('ticks')).toEqual(
    ['DeleteMessage', 'GetQueueAttributes', 'ReceiveMessage', 'SendMessage'].map((name) => `sqs:${name}`),
  );
  expect(deployment.get('FenceAlarmsScalingStopped').Properties).toMatchObject({
    MetricName: 'SlotsWanted',
    TreatMissingData: 'breaching',
  });
});

test('turning both on changes nothing about the group, its instances or the table', () => {
  const worker = { command: ['job'] };
  const before = deploymentOf(userStack({ group: ROOM, fence: { worker } }).stack);
  const after = deploymentOf(scaled({}, { worker, replaceOutdated: true }).stack);
  for (const name of ['WorkersASG', 'WorkersLaunchTemplate', 'FenceTable', 'FenceDeploymentCheck'])
    expect(after.get(name)).toEqual(before.get(name));
});

test.each([
  [undefined, undefined],
  [false, undefined],
  [true, '25%'],
  [{ surge: 3 }, '3'],
  [{ surge: '100%' }, '100%'],
])(
  'replaceOutdated: %j gives the surge %j. The rules and the alarm are there for any roll-out',
  (replaceOutdated, surge) => {
    const deployment = deploymentOf(existing({ replaceOutdated, keep: [labelled('cache')] }).stack, NAMES);
    expect(settingsIn(deployment)).toMatchObject({
      replaceOutdated: surge,
      policy: { keep: [{ name: 'labelled:cache' }] },
    });
    expect(deployment.get('FenceAlarmsRolloutStopped').Properties).toMatchObject({
      Threshold: 0,
      EvaluationPeriods: 1,
    });
  },
);

const also = (made, change) => {
  change(made);
  return made;
};
const RIVAL = /another scaling policy, from .*Own.*Remove it/;

test.each([
  [
    'a policy on the group',
    () => also(scaled(), ({ group }) => group.scaleOnCpuUtilization('Own', { targetUtilizationPercent: 50 })),
    RIVAL,
  ],
  [
    'a policy in another stack',
    () =>
      also(scaled(), ({ app, group }) => {
        const props = { autoScalingGroup: group, predefinedMetric: 'ASGAverageCPUUtilization', targetValue: 50 };
        new TargetTrackingScalingPolicy(new Stack(app, 'Other'), 'Own', props);
      }),
    RIVAL,
  ],
  [
    "a policy by the group's name",
    () => also(scaled({ autoScalingGroupName: 'mine' }), ({ stack }) => policyOn(stack, 'mine')),
    RIVAL,
  ],
  [
    'a policy on a group that exists',
    () => also(existing({ scaling }), ({ stack }) => policyOn(stack, 'workers')),
    RIVAL,
  ],
  [
    "ECS's managed scaling",
    () =>
      also(scaled(), ({ stack, group }) => {
        new AsgCapacityProvider(stack, 'Own', { autoScalingGroup: group, enableManagedTerminationProtection: false });
      }),
    RIVAL,
  ],
  ['a desired capacity', () => scaled({ desiredCapacity: 2 }), /Remove desiredCapacity/],
  ['scaling with no queue', () => existing({ scaling, queue: undefined }), /Give the fence its queue/],
  ['scaling in shadow mode', () => existing({ scaling, shadow: true }), /Add scaling when you turn shadow off/],
  [
    'a target wait as text',
    () => existing({ scaling: { targetWait: '30s' } }),
    /scaling.targetWait must be a Duration/,
  ],
  [
    'a target wait of 0',
    () => existing({ scaling: { targetWait: Duration.seconds(0) } }),
    /targetWait.*from 1s to 12h/,
  ],
  ['a surge of 0', () => existing({ replaceOutdated: { surge: 0 } }), /a count such as 3, or a percentage/],
  [
    'a roll-out that cannot see the rules in a handler',
    () => {
      const stack = new Stack(newApp(), 'User');
      const props = { groupName: 'workers', handler: ownHandler(stack), replaceOutdated: true };
      return new IdleFenceControlPlane(stack, 'Fence', props);
    },
    /would terminate what they keep.*ignoreHandlerRules/,
  ],
  ['a bare surge', () => existing({ replaceOutdated: '50%' }), /such as \{ surge: '50%' \}/],
  ['a roll-out in shadow mode', () => existing({ replaceOutdated: true, shadow: true }), /when you turn shadow off/],
  [
    'a roll-out beside a refresh',
    () => scaled({ updatePolicy: REFRESH }, { replaceOutdated: true }),
    /Remove updatePolicy/,
  ],
  [
    'a roll-out beside a replacing update',
    () => scaled({ updatePolicy: UpdatePolicy.replacingUpdate() }, { replaceOutdated: true }),
    /Remove updatePolicy/,
  ],
])('synth refuses %s, and names the fix', (_, make, message) => {
  expect(() => make().app.synth()).toThrow(message);
});

const FORECAST = { policyType: 'PredictiveScaling', predictiveScalingConfiguration: { metricSpecifications: [] } };

test.each([
  ["another group's policy", () => also(existing({ scaling }), ({ stack }) => policyOn(stack, 'others')), []],
  [
    'a policy that only forecasts',
    () => also(existing({ scaling }), ({ stack }) => policyOn(stack, 'workers', FORECAST)),
    [],
  ],
  [
    'a roll-out beside a policy',
    () => also(existing({ replaceOutdated: true }), ({ stack }) => policyOn(stack, 'workers')),
    [],
  ],
  ['a group with no room to scale', () => userStack({ fence: { scaling } }), ['fixedSize']],
  ['a refresh that long jobs would fail', () => scaled({ updatePolicy: REFRESH }), ['refreshAtRisk']],
  ['a refresh with short jobs', () => scaled({ updatePolicy: REFRESH }, { longestJob: Duration.minutes(30) }), []],
])('synth takes %s', (_, make, expected) => {
  const warnings = Annotations.fromStack(make().stack).findWarning('/User/Fence', Match.anyValue());
  const ids = warnings.map(({ entry }) => /idlefence:(\w+)/.exec(entry.data)[1]);
  expect(ids.filter((id) => id !== 'silentAlarms' && id !== 'noDeadLetterQueue')).toEqual(expected);
});
