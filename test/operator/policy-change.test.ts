import { describe, expect, onTestFinished, test } from 'vitest';
import { autoScaling } from '../../lib/aws/auto-scaling.ts';
import { systemRuntime } from '../../lib/aws/runtime.ts';
import { planAttach } from '../../lib/operator/attach.ts';
import { planDetach } from '../../lib/operator/detach.ts';
import { changePolicies } from '../../lib/operator/policy-change.ts';
import { MemoryStore } from '../../lib/sim/memory-store.ts';
import { functionArn, refusal, startAutoScaling } from '../support/auto-scaling-server.ts';
import { arnOf, GROUP, recordOf } from '../support/records.ts';

const ALIAS = functionArn('fence:idlefence');
const ATTACHED = { TerminationPolicies: [ALIAS, 'Default'] };
const NO_PAUSES = {
  after(_, action) {
    setImmediate(action);
    return () => {};
  },
};
const SUSPENDED = { SuspendedProcesses: [{ ProcessName: 'Terminate' }] };

/** An instance has a record if it has a `state`. */
async function setUp(instances, settings) {
  const aws = await startAutoScaling();
  onTestFinished(() => aws.stop());
  aws.callable.add(ALIAS);
  const group = aws.addGroup(GROUP, instances, settings);
  const store = new MemoryStore();
  for (const each of instances) if (each.state) await store.swap(recordOf(each, Date.now()), undefined);
  const service = autoScaling({ endpoint: aws.url, maxAttempts: 1 });
  const services = { ...systemRuntime, autoScaling: service, store };
  const attach = (more) => planAttach({ group: GROUP, aliasArn: ALIAS, ...more }, services);
  const detach = (more) => planDetach({ group: GROUP, ...more }, service);
  const change = (plan, confirm) => changePolicies(service, NO_PAUSES, { plan, confirm, show: () => {} });
  return { aws, group, store, attach, detach, change };
}

const named = (findings) => Object.fromEntries(findings.map(({ reason, instances }) => [reason, instances ?? true]));

describe('retention', () => {
  const RETAINS = { RetentionTriggers: { TerminateHookAbandon: 'retain' } };
  const hook = (LifecycleHookName, DefaultResult) => ({
    LifecycleHookName,
    DefaultResult,
    LifecycleTransition: 'autoscaling:EC2_INSTANCE_TERMINATING',
  });

  test.each([
    ['with the policy', {}, []],
    ['where the policy is attached already', ATTACHED, []],
    ['beside another hook that abandons', {}, [hook('theirs', 'ABANDON')]],
  ])('is turned on %s, once, and outlasts a detach that says so', async (_, settings, others) => {
    const { aws, group, attach, detach, change } = await setUp([], settings);
    aws.hooks.push(hook('idlefence', 'ABANDON'), ...others);
    expect([(await change(attach)).outcome, (await change(attach)).outcome]).toEqual(['changed', 'unchanged']);
    expect(group).toMatchObject({ ...ATTACHED, InstanceLifecyclePolicy: RETAINS });
    expect(named((await change(detach)).warnings)).toEqual({ retains: true });
    expect(group.InstanceLifecyclePolicy).toEqual(RETAINS);
  });

  test('is left off where our hook does not ask for it, or cannot be read', async () => {
    const { aws, group, attach, change } = await setUp([{ id: 'i-1', state: 'idle' }]);
    aws.hooks.push(hook('idlefence', 'CONTINUE'), hook('theirs', 'ABANDON'));
    expect((await attach()).retain).toBeUndefined();
    aws.on.DescribeLifecycleHooks = () => Promise.reject(refusal('AccessDenied', 'No.', 403));
    const { outcome, warnings } = await change(attach);
    expect([outcome, named(warnings)]).toEqual(['changed', { 'retention-unknown': true }]);
    expect(group).not.toHaveProperty('InstanceLifecyclePolicy');
  });
});

test("a group's launch sources and time to boot are read from its description", async () => {
  const described = async (settings) => autoScaling({ endpoint: (await setUp([], settings)).aws.url }).describe(GROUP);
  const template = (Version) => ({ LaunchTemplate: { LaunchTemplateId: 'lt-1', Version } });
  expect(await described({ ...template('7'), HealthCheckGracePeriod: 300, DefaultInstanceWarmup: 900 })).toMatchObject({
    sources: ['lt-1:7'],
    bootMs: 900_000,
  });
  expect(await described({ ...template('$Latest'), DefaultInstanceWarmup: -1 })).toMatchObject({
    sources: [],
    bootMs: 0,
  });
  expect((await described({ LaunchConfigurationName: 'blue' })).sources).toEqual(['blue']);
});

describe('attach', () => {
  test('objects to each instance that the policy could never let go, until forced', async () => {
    const { attach, store } = await setUp([
      ...['idle', 'busy', 'claimed', 'silent', 'orphaned'].map((state) => ({ id: `i-${state}`, state })),
      { id: 'i-bare' },
      { id: 'i-novel', LifecycleState: 'SomethingNew' },
      { id: 'i-booting', LifecycleState: 'Pending:Wait' },
      { id: 'i-booted', LifecycleState: 'Pending:Wait', state: 'idle' },
      { id: 'i-misnamed', state: 'idle', group: 'others' },
      { id: 'i-later' },
    ]);
    await store.swap({ arn: arnOf('i-later'), version: 2, revision: 'r' }, undefined);
    const doubts = {
      unknown: ['i-bare', 'i-novel'],
      launching: ['i-booting'],
      silent: ['i-silent'],
      'orphaned-hold': ['i-orphaned'],
      unreadable: ['i-later'],
      'other-group': ['i-misnamed'],
    };
    expect(named((await attach()).obstacles)).toEqual(doubts);
    const forced = await attach({ force: true });
    expect([forced.obstacles, named(forced.warnings)]).toEqual([[], doubts]);
  });

  test('needs no record of an instance that is leaving or warm, and warns of one on standby', async () => {
    const states = ['Terminating', 'Terminating:Retained', 'Detaching', 'Warmed:Pending', 'Standby', 'EnteringStandby'];
    const { attach } = await setUp([
      ...states.map((LifecycleState, index) => ({ id: `i-${index}`, LifecycleState })),
      { id: 'i-idle', state: 'idle' },
    ]);
    const { obstacles, warnings } = await attach();
    expect([obstacles, named(warnings)]).toEqual([[], { standby: ['i-4', 'i-5'] }]);
  });

  test('warns of what else keeps a group from shrinking, and of a group with nothing to check', async () => {
    const instances = [{ id: 'i-1', state: 'idle', ProtectedFromScaleIn: true }];
    const kept = await setUp(instances, { ...SUSPENDED, NewInstancesProtectedFromScaleIn: true });
    expect(named((await kept.attach()).warnings)).toEqual({
      protected: ['i-1'],
      'protects-new': true,
      suspended: true,
    });
    expect(named((await (await setUp([])).attach()).warnings)).toEqual({ empty: true });
  });
});

describe('detach', () => {
  const two = (fields, second = fields) => [
    { id: 'i-1', ...fields },
    { id: 'i-2', ...second },
  ];
  test.for([
    ['one instance too many', two(), { DesiredCapacity: 1 }, true],
    [
      'a surplus that is leaving already',
      two({}, { LifecycleState: 'Terminating:Wait' }),
      { DesiredCapacity: 1 },
      false,
    ],
    ['a surplus that is protected', two({ ProtectedFromScaleIn: true }), { DesiredCapacity: 0 }, false],
    ['a surplus, with terminating suspended', two(), { DesiredCapacity: 0, ...SUSPENDED }, false],
    ['a weighted surplus of a whole instance', two({ WeightedCapacity: '4' }), { DesiredCapacity: 4 }, true],
    ['a weighted surplus of less than an instance', two({ WeightedCapacity: '4' }), { DesiredCapacity: 5 }, false],
  ])('judges %s', async ([, instances, settings, waits]) => {
    const { detach } = await setUp(instances, { ...ATTACHED, ...settings });
    expect(named((await detach()).obstacles)).toEqual(waits ? { 'scale-in-waiting': true } : {});
  });

  test('holds back during an instance refresh, and only warns where it cannot tell', async () => {
    const { aws, detach } = await setUp([], { ...ATTACHED, MaxInstanceLifetime: 86_400 });
    aws.refreshes.set(GROUP, [{ Status: 'Successful' }]);
    expect((await detach()).obstacles).toEqual([]);
    aws.refreshes.get(GROUP).push({ Status: 'InProgress' });
    expect(named((await detach()).obstacles)).toEqual({ refreshing: true });
    aws.on.DescribeInstanceRefreshes = () => Promise.reject(refusal('AccessDenied', 'no', 403));
    const { obstacles, warnings } = await detach();
    expect([obstacles, named(warnings)]).toEqual([[], { 'refresh-unknown': true, 'max-lifetime': true }]);
  });

  test('takes out a function of another name only when it is named', async () => {
    const theirs = functionArn('idlefence');
    const { detach } = await setUp([], { TerminationPolicies: [theirs, 'OldestInstance'] });
    for (const request of [{ force: true }, { aliasArn: ALIAS }]) {
      expect(named((await detach(request)).obstacles)).toEqual({ 'other-function': true });
    }
    expect(await detach({ aliasArn: theirs })).toMatchObject({ after: ['OldestInstance'], obstacles: [] });
  });
});

describe('a change', () => {
  test('is made on yes, and not on no', async () => {
    const { group, attach, change } = await setUp([]);
    expect([(await change(attach, async () => false)).outcome, group.TerminationPolicies]).toEqual([
      'declined',
      ['Default'],
    ]);
    expect([(await change(attach, async () => true)).outcome, group]).toMatchObject(['changed', ATTACHED]);
  });

  test('does not overwrite one that was made while it asked', async () => {
    const { group, attach, change } = await setUp([]);
    const meanwhile = async () => Object.assign(group, { TerminationPolicies: ['NewestInstance'] });
    await expect(change(attach, meanwhile)).rejects.toThrow('Something else');
    expect(group.TerminationPolicies).toEqual(['NewestInstance']);
  });

  test('is refused for a scale-in that began while it asked', async () => {
    const { group, detach, change } = await setUp([{ id: 'i-1' }], ATTACHED);
    const { outcome } = await change(detach, async () => Object.assign(group, { DesiredCapacity: 0 }));
    expect([outcome, group]).toMatchObject(['refused', ATTACHED]);
  });

  test('counts as made only once the group shows it', async () => {
    const { aws, group, attach, change } = await setUp([]);
    aws.on.UpdateAutoScalingGroup = () => ({});
    await expect(change(attach)).rejects.toThrow('does not show it');
    aws.on.UpdateAutoScalingGroup = (update) => {
      aws.on.DescribeAutoScalingGroups = (describe, { NextToken }) => {
        const stale = structuredClone(describe());
        if (NextToken) update();
        return stale;
      };
      return {};
    };
    expect([(await change(attach)).outcome, group]).toMatchObject(['changed', ATTACHED]);
  });

  test('whose reply is lost says so, and a repeat settles it', async () => {
    const { aws, attach, change } = await setUp([]);
    aws.on.UpdateAutoScalingGroup = (act) => void act();
    await expect(change(attach)).rejects.toThrow('may have been made');
    expect((await change(attach)).outcome).toBe('unchanged');
  });

  test.for([
    ['ValidationError', ' The function does not exist', 'Deploy the function in us-east-1'],
    ['ValidationError', ' It is qualified with unsupported version $LATEST', '--alias-arn'],
    ['ValidationError', ' It is not a valid termination policy', '--alias-arn'],
    ['ValidationError', ' Only one lambda termination policy is allowed', 'detach'],
    ['ValidationError', ' They need to be first in the list', 'detach'],
    ['AccessDenied', 'You are not authorized to use launch template: lt-1', 'ec2:RunInstances'],
    ['AccessDenied', 'No policy allows it', 'Your credentials need'],
    ['ResourceContention', 'An update is pending', 'busy'],
  ])('that meets %s:%s comes with a fix', async ([code, message, fix]) => {
    const { aws, attach, change } = await setUp([]);
    aws.on.UpdateAutoScalingGroup = () => Promise.reject(refusal(code, message));
    const lines = await change(attach).catch((error) => error.message.split('\n'));
    expect(lines).toEqual([expect.stringContaining(message.trim()), expect.stringContaining(fix)]);
  });
});
