// What a deploy does to a stack that is running: an upgrade, a rename, and turning parts of the fence on and off.
import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { Stack } from 'aws-cdk-lib';
import { Annotations, Match } from 'aws-cdk-lib/assertions';
import {
  AutoScalingGroup,
  DefaultResult,
  InstanceRefreshStrategy,
  LifecycleTransition,
  UpdatePolicy,
} from 'aws-cdk-lib/aws-autoscaling';
import { SnsAction } from 'aws-cdk-lib/aws-cloudwatch-actions';
import { Vpc } from 'aws-cdk-lib/aws-ec2';
import { Topic } from 'aws-cdk-lib/aws-sns';
import { Queue } from 'aws-cdk-lib/aws-sqs';
import { Construct } from 'constructs';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import * as current from '../../infra/index.ts';
import { handler } from '../../lambda/deployment.ts';
import released from '../fixtures/released-stacks.json' with { type: 'json' };
import { deploymentOf } from '../support/deployment.ts';
import { arnIn, gate } from '../support/iam.ts';
import { GROUP } from '../support/records.ts';
import { hookOf, memberOf, resourceEvent, startControl } from '../support/stack-servers.ts';
import { MACHINE, newApp, scratch, userStack } from '../support/stacks.ts';
import { APPS, identitiesOf } from '../support/upgrade-apps.ts';

afterEach(() => vi.unstubAllEnvs());
const ALIAS = arnIn('lambda', 'function:policy:idlefence');
const NAMES = { WorkersASG: GROUP, FencePolicyFunctionIdleFenceAlias: ALIAS };
const WORKER = { command: ['job'] };
const REFRESH = { updatePolicy: UpdatePolicy.instanceRefresh({ strategy: InstanceRefreshStrategy.ROLLING }) };
const retention = (TerminateHookAbandon) => ({ RetentionTriggers: { TerminateHookAbandon } });

/** A group with a fence at `path`. */
function ownGroup(path, props, groupProps) {
  const stack = new Stack(newApp(), 'User');
  const vpc = new Vpc(stack, 'Vpc', { maxAzs: 1, natGateways: 0, restrictDefaultSecurityGroup: false });
  const autoScalingGroup = new AutoScalingGroup(stack, 'Workers', { vpc, ...MACHINE, ...groupProps });
  const [id, parent] = path.split('/').reverse();
  const scope = parent ? new Construct(stack, parent) : stack;
  new current.IdleFence(scope, id, { autoScalingGroup, queue: new Queue(stack, 'Jobs'), ...props });
  return deploymentOf(stack, NAMES);
}

function existingGroup(id, props) {
  const stack = new Stack(newApp(), 'User');
  new current.IdleFenceControlPlane(stack, id, { groupName: GROUP, ...props });
  return deploymentOf(stack, NAMES);
}

/** AWS on loopback. `send` runs the function for one resource of the deployment, with the template's permissions. */
async function account(deployment, status) {
  const role = deployment.all('Role').find(({ name }) => name.endsWith('DeploymentRole'));
  const iam = gate(deployment.statementsOf(role.name));
  const aws = await startControl(iam.passes);
  onTestFinished(aws.stop);
  vi.stubEnv('AWS_ENDPOINT_URL', aws.url);
  vi.stubEnv('POWERTOOLS_LOG_LEVEL', 'SILENT');
  Object.assign(aws.stack, { status, template: JSON.stringify(deployment.template) });
  let physicalId = 'before';
  async function send(requestType, type) {
    const [{ Type, Properties }] = deployment.all(`IdleFence${type}`);
    await handler({
      ...resourceEvent(requestType, Properties, aws.url),
      ResourceType: Type,
      PhysicalResourceId: physicalId,
    });
    expect(iam.denied()).toEqual([]);
    const reply = aws.replies.at(-1);
    physicalId = reply.PhysicalResourceId;
    return reply.Reason ?? reply.Status;
  }
  return { aws, send };
}

test.each(Object.keys(APPS))('upgrading the app "%s" from the last release replaces nothing', (name) => {
  expect(Object.keys(released[name]).join()).toMatch(/FenceTable/);
  expect(identitiesOf(name, current, mkdtempSync(join(scratch, 'out-')))).toMatchObject(released[name]);
});

describe('the check before an update', () => {
  /** The answer to an update from a stack that has these resources. */
  async function update(resources, after, { status = 'UPDATE_IN_PROGRESS', served = GROUP, instances = ['i-1'] } = {}) {
    const { aws, send } = await account(after, status);
    aws.resources = Object.fromEntries(resources.map((id) => [id, id.startsWith('WorkersASG') ? GROUP : id]));
    for (const id of resources) aws.environments[id] = { IDLEFENCE_GROUP: served };
    aws.group.Instances = instances.map((id) => memberOf(id));
    return send('Create', 'UpdateCheck');
  }
  const deployed = Object.keys(released.worker);
  const unfenced = deployed.filter((id) => !id.startsWith('Fence'));
  const RENAMED = /already has a fence for workers, whose logical ids start with Fence\..*formerPath/;

  test('comes before the table, the policy, the hook and the group', () => {
    const { needs } = ownGroup('Fence', { terminationPolicy: false });
    for (const name of [
      'FenceTable',
      'FencePolicyPermission',
      'FenceReconcilerFunction',
      'FenceReconcilerHook',
      'WorkersASG',
    ])
      expect(needs(name)).toContain('FenceDeploymentCheck');
  });

  test.each([
    ['an upgrade', deployed, () => ownGroup('Fence', { worker: WORKER }, REFRESH), /SUCCESS/],
    ['a rename', deployed, () => ownGroup('Guard'), RENAMED],
    ['a move', deployed, () => ownGroup('Video/Fence'), RENAMED],
    ['a move with formerPath', deployed, () => ownGroup('Video/Fence', { formerPath: 'Fence' }), /SUCCESS/],
    ['a wrong formerPath', deployed, () => ownGroup('Guard', { formerPath: 'Fense' }), RENAMED],
    ['a rename in shadow mode', Object.keys(released.shadow), () => ownGroup('Guard', { shadow: true }), RENAMED],
    ['a rename for an existing group', Object.keys(released['existing group']), () => existingGroup('Guard'), RENAMED],
    ['adding a fence', unfenced, () => ownGroup('Fence', { worker: WORKER }), /SUCCESS/],
    ['adding one that changes no user data', unfenced, () => ownGroup('Fence', {}, REFRESH), /SUCCESS/],
    [
      'adding one with a refresh',
      unfenced,
      () => ownGroup('Fence', { worker: WORKER }, REFRESH),
      /replaces its instances.*1\. remove/,
    ],
    ['adding a group with its fence', [], () => ownGroup('Fence', { worker: WORKER }, REFRESH), /SUCCESS/],
  ])('answers %s', async (_, resources, after, answer) => {
    expect(await update(resources, after())).toMatch(answer);
  });

  test("lets through a rollback, another group's fence, and a refresh of an empty group", async () => {
    const after = ownGroup('Guard', { worker: WORKER }, REFRESH);
    expect(await update(deployed, after, { status: 'UPDATE_ROLLBACK_IN_PROGRESS' })).toBe('SUCCESS');
    expect(await update(deployed, after, { served: 'others', instances: [] })).toBe('SUCCESS');
  });
});

test('with formerPath, a moved fence keeps its table, its hook and its alias, and the instances need no change', () => {
  const before = ownGroup('Fence', { worker: WORKER });
  const after = ownGroup('Video/Guard', { worker: WORKER, formerPath: 'Fence' });
  const idsIn = ({ get }) =>
    ['Table', 'ReconcilerHook', 'PolicyFunction', 'PolicyFunctionIdleFenceAlias', 'PolicyPermission'].map(
      (name) => get(`Fence${name}`).id,
    );
  expect(idsIn(after)).toEqual(idsIn(before));
  for (const name of ['WorkersLaunchTemplate', 'WorkersASG', 'FenceReconcilerHook', 'FencePolicyPermission'])
    expect(after.get(name).Properties).toEqual(before.get(name).Properties);
});

describe('retention', () => {
  test('is the default, and stays out of shadow mode and of a fence that turns it off', () => {
    const { get, needs } = ownGroup('Fence');
    expect(get('WorkersASG').Properties.InstanceLifecyclePolicy).toEqual(retention('retain'));
    expect(get('FenceReconcilerHook').Properties.DefaultResult).toBe('ABANDON');
    expect(needs('FenceReconcilerHook')).toContain('FenceDeploymentRetention');
    for (const props of [{ shadow: true }, { terminationHook: { retainOnAbandon: false } }]) {
      const off = ownGroup('Fence', props);
      expect([off.get('WorkersASG').Properties.InstanceLifecyclePolicy, off.all('IdleFenceRetention')]).toEqual([
        undefined,
        [],
      ]);
    }
  });

  test("that the group's own template asks for is not the fence's to take back", () => {
    const instanceLifecyclePolicy = { retentionTriggers: { terminateHookAbandon: 'retain' } };
    const { get, all } = ownGroup('Fence', {}, { instanceLifecyclePolicy });
    expect([get('WorkersASG').Properties.InstanceLifecyclePolicy, all('IdleFenceRetention')]).toEqual([
      retention('retain'),
      [],
    ]);
  });

  test.each([
    ['is set on an existing group, and taken back', undefined, [], 'retain', 'terminate'],
    ['is left on a group that had it before', 'retain', [], 'retain', 'retain'],
    ['is set beside another hook that abandons', 'terminate', [hookOf('theirs')], 'retain', 'terminate'],
    ['is left to a renamed fence, which still has the hook', 'terminate', [hookOf('idlefence')], 'retain', 'retain'],
  ])('%s', async (_, before, hooks, during, afterwards) => {
    const { aws, send } = await account(existingGroup('Fence'), 'UPDATE_IN_PROGRESS');
    if (before) aws.group.InstanceLifecyclePolicy = retention(before);
    aws.hooks = hooks;
    for (const [type, expected] of [
      ['Create', during],
      ['Update', during],
      ['Delete', afterwards],
    ]) {
      expect(await send(type, 'Retention')).toBe('SUCCESS');
      expect(aws.group.InstanceLifecyclePolicy).toEqual(retention(expected));
    }
  });

  test("is taken back from the stack's own group, since CloudFormation may leave an omitted setting", async () => {
    const { aws, send } = await account(ownGroup('Fence'), 'UPDATE_COMPLETE_CLEANUP_IN_PROGRESS');
    aws.group.InstanceLifecyclePolicy = retention('retain');
    for (const type of ['Create', 'Delete']) await send(type, 'Retention');
    expect(aws.group.InstanceLifecyclePolicy).toEqual(retention('terminate'));
  });

  test.each([undefined, DefaultResult.ABANDON])("leaves a user's hook with its default result %s", (defaultResult) => {
    const { stack, group } = userStack();
    group.addLifecycleHook('Logs', { lifecycleTransition: LifecycleTransition.INSTANCE_TERMINATING, defaultResult });
    expect(deploymentOf(stack).get('WorkersLifecycleHookLogs').Properties.DefaultResult).toBe(defaultResult);
  });

  test("that is the user's own makes the reconciler keep what another hook retains", async () => {
    const settingOf = ({ get }) =>
      get('FenceReconcilerFunction').Properties.Environment.Variables.IDLEFENCE_KEEP_RETAINED;
    const instanceLifecyclePolicy = { retentionTriggers: { terminateHookAbandon: 'retain' } };
    expect(settingOf(ownGroup('Fence'))).toBeUndefined();
    expect(settingOf(ownGroup('Fence', {}, { instanceLifecyclePolicy }))).toBe('true');

    const deployment = existingGroup('Fence');
    expect(deployment.needs('FenceReconcilerFunction')).toContain('FenceDeploymentRetention');
    for (const [before, WasFound] of [
      ['retain', 'true'],
      ['terminate', 'false'],
    ]) {
      const { aws, send } = await account(deployment, 'UPDATE_IN_PROGRESS');
      aws.group.InstanceLifecyclePolicy = retention(before);
      for (const type of ['Create', 'Update']) {
        await send(type, 'Retention');
        expect(aws.replies.at(-1).Data).toEqual({ WasFound });
      }
    }
  });
});

describe('turning the policy off', () => {
  test.each([[{ terminationPolicy: false }], [{ shadow: true }]])('with %j names the default policy', (props) => {
    expect(ownGroup('Fence', props).get('WorkersASG').Properties.TerminationPolicies).toEqual(['Default']);
  });

  const CLEANUP = 'UPDATE_COMPLETE_CLEANUP_IN_PROGRESS';
  const onlyGroup = (deployment) => ({ template: deployment.get('WorkersASG').id });
  test.each([
    ['the fence is removed', ownGroup, CLEANUP, onlyGroup, ['Default']],
    ['the stack of an existing group is deleted', existingGroup, 'DELETE_IN_PROGRESS', () => ({}), ['Default']],
    ['the group is deleted too', ownGroup, 'DELETE_IN_PROGRESS', () => ({}), [ALIAS]],
    ['the group is replaced too', ownGroup, CLEANUP, (made) => ({ ...onlyGroup(made), groupName: 'new' }), [ALIAS]],
    ['an upgrade is rolled back', existingGroup, 'UPDATE_ROLLBACK_COMPLETE_CLEANUP_IN_PROGRESS', () => ({}), [ALIAS]],
  ])('when %s, the group is left with the right policies', async (_, make, status, stackOf, policies) => {
    const deployment = make('Fence');
    const { aws, send } = await account(deployment, status);
    Object.assign(aws.stack, stackOf(deployment));
    aws.group.TerminationPolicies = [ALIAS];
    expect(await send('Delete', 'PolicyRemoval')).toBe('SUCCESS');
    expect(aws.group.TerminationPolicies).toEqual(policies);
  });

  test('the deletion fails, before the fence is taken apart, while a scale-in waits for a job', async () => {
    const deployment = existingGroup('Fence');
    const { aws, send } = await account(deployment, 'DELETE_IN_PROGRESS');
    Object.assign(aws.group, { TerminationPolicies: [ALIAS], Instances: [memberOf('i-busy')] });
    expect(await send('Delete', 'PolicyRemoval')).toMatch(/still on workers.*busy or not/);
    expect(aws.group.TerminationPolicies).toEqual([ALIAS]);
    expect(deployment.needs('FenceDeploymentPolicyRemoval')).toEqual(
      expect.arrayContaining(['FenceTable', 'FencePolicyPermission', 'FenceReconcilerHook']),
    );
  });
});

test.each([
  ['nothing', ['silentAlarms', 'noDeadLetterQueue'], () => userStack()],
  [
    'a topic',
    ['noDeadLetterQueue'],
    () => userStack({ fence: ({ stack }) => ({ alarmTopic: new Topic(stack, 'Pager') }) }),
  ],
  [
    'a dead-letter queue, and an action that is added later',
    [],
    () => {
      const made = userStack({
        queue: ({ stack }) => ({ deadLetterQueue: { queue: new Queue(stack, 'Dead'), maxReceiveCount: 5 } }),
      });
      made.fence.alarms[0].addAlarmAction(new SnsAction(new Topic(made.stack, 'Pager')));
      return made;
    },
  ],
  [
    'an imported queue',
    ['silentAlarms'],
    () => userStack({ fence: ({ stack }) => ({ queue: Queue.fromQueueArn(stack, 'Old', arnIn('sqs', 'old')) }) }),
  ],
])('with %s, synth warns of %j', (_, expected, make) => {
  const warnings = Annotations.fromStack(make().stack).findWarning('/User/Fence', Match.anyValue());
  expect(warnings.map(({ entry }) => /idlefence:(\w+)/.exec(entry.data)[1])).toEqual(expected);
});
