// The code runs against loopback servers that refuse whatever the app's synthesized policies do not allow.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import { FleetStack } from '../../infra/app/fleet-stack.ts';
import { autoScaling } from '../../lib/aws/auto-scaling.ts';
import { resourceServices } from '../../lib/aws/custom-resource.ts';
import { dynamoStore } from '../../lib/aws/dynamo-store.ts';
import { iamRoles } from '../../lib/aws/iam-roles.ts';
import { cloudFormationStacks, lambdaHandOver } from '../../lib/aws/stack-services.ts';
import { accountOf, groupItemKey } from '../../lib/core/names.ts';
import { onEmptyGroupEvent } from '../../lib/custom-resources/empty-group.ts';
import { onServiceRoleEvent } from '../../lib/custom-resources/service-role.ts';
import { withClaim } from '../../lib/fence/transitions.ts';
import { loopbackEnvironment } from '../../lib/local/environment.ts';
import { useCloud } from '../support/cloud.ts';
import { deploymentOf } from '../support/deployment.ts';
import { actionsIn, arnIn, gate } from '../support/iam.ts';
import { eventually, ROOT, startLambda, startNode, untilSound } from '../support/processes.ts';
import { arnOf, eventOf, GROUP, many, recordOf } from '../support/records.ts';
import { memberOf, resourceEvent, startControl } from '../support/stack-servers.ts';
import { newApp } from '../support/stacks.ts';

const newScene = useCloud();
const stack = new FleetStack(newApp(), 'idlefence');
afterEach(() => vi.unstubAllEnvs());

async function sceneFor(role, context, options) {
  const scene = await newScene(options);
  const deployment = deploymentOf(stack, { FenceTable: scene.table, Jobs: scene.queueUrl, WorkersASG: GROUP });
  const statements = deployment.statementsOf(role);
  const iam = gate(statements, context);
  iam.guard(scene.proxies);
  const aws = await startControl(iam.passes);
  onTestFinished(aws.stop);
  const guardedStore = dynamoStore({
    table: scene.table,
    timeoutMs: 30_000,
    client: { endpoint: scene.proxies.dynamodb.url },
  });
  return { ...scene, deployment, statements, iam, aws, guardedStore };
}

/** Every operation that the source behind `entry` can send, so that a new call cannot go untested. */
async function operationsOf(entry) {
  const options = { bundle: true, packages: 'external', format: 'esm', platform: 'node', write: false, metafile: true };
  const { metafile } = await build({ absWorkingDir: ROOT, entryPoints: [entry], ...options });
  const source = Object.keys(metafile.inputs)
    .map((file) => readFileSync(join(ROOT, file), 'utf8'))
    .join('\n');
  const operations = new Set(
    [...source.matchAll(/new (\w+)Command\(|paginate(\w+)\(/g)].map(([, one, paged]) => one ?? paged),
  );
  // The store and `Table` have these methods for all their users, and not all call them.
  const callers = source.replace(readFileSync(join(ROOT, 'lib/fence/table.ts'), 'utf8'), () => '');
  if (!/(store|table)\.remove\(/.test(callers)) operations.delete('DeleteItem');
  if (!/(store|table)\.list\(/.test(callers)) operations.delete('Query');
  return [...operations].sort();
}

/** Every call but the `unreached` was made, none was refused, and nothing else is granted but `others`. */
async function expectExactFit(entry, { iam, statements }, others, unreached = []) {
  expect(iam.denied()).toEqual([]);
  const made = new Set(iam.asked.map(({ operation }) => operation));
  expect([...made, ...unreached].sort()).toEqual(await operationsOf(entry));
  const unused = actionsIn(statements).filter((action) => !iam.asked.some((asked) => asked.action === action));
  expect(unused.filter((action) => !others.test(action))).toEqual([]);
}

/** The real services, on a clock that skips each pause. */
function hurried(aws) {
  vi.stubEnv('AWS_ENDPOINT_URL', aws.url);
  let now = Date.now();
  function after(delayMs, action) {
    now += Math.max(delayMs, 60_000);
    setImmediate(action);
    return () => {};
  }
  return { ...resourceServices(), log: () => {}, clock: { now: () => now, monotonic: () => now, after } };
}

test('the worker may make each of its calls, and no other', async () => {
  const scene = await sceneFor('InstanceRole', { 'ec2:SourceInstanceARN': arnOf('i-1') }, { maxReceives: 1 });
  const { env } = await scene.instance('i-1');
  const worker = startNode([join(ROOT, 'dist/instance/idlefence.mjs'), 'run', '--', 'cat'], env);
  await scene.send('job');
  await worker.logged('job-done');
  // A claim that lands during a poll makes the worker send the message anew.
  const guard = scene.proxies.sqs.on.all;
  scene.proxies.sqs.on.ReceiveMessage = async (forward, input) => {
    await eventually(async () => {
      const record = await scene.record('i-1');
      const claimed = withClaim(record, { id: 'c', cause: 'SCALE_IN', leaseMs: 120_000 }, Date.now());
      return claimed && scene.store.swap({ ...claimed, revision: 'claimed' }, record.revision);
    });
    await scene.send('job');
    return guard(forward, input);
  };
  await eventually(() => scene.iam.asked.some(({ operation }) => operation === 'SendMessage'));
  // Only `--mode protection` makes these. The construct gives its worker a table instead, and grants none of them.
  const protecting = await operationsOf('lib/aws/self-protection.ts');
  expect(protecting).toEqual(['CompleteLifecycleAction', 'RecordLifecycleActionHeartbeat', 'SetInstanceProtection']);
  expect(Object.keys(stack.node.findChild('Fence').workerEnvironment)).toEqual([
    'IDLEFENCE_TABLE',
    'IDLEFENCE_QUEUE_URL',
  ]);
  // The rest is for the user data, which has a test of its own, and for a shell on the instance.
  const others = /^(ssm|s3:GetObject$|autoscaling:DescribeAutoScalingInstances$)/;
  await expectExactFit('lib/host/wiring.ts', scene, others, protecting);
});

test.each([
  ["another instance's role", { 'ec2:SourceInstanceARN': arnOf('i-other') }],
  ['credentials that are not from an instance profile', {}],
])('%s cannot read or write a record', async (_, context) => {
  const { guardedStore } = await sceneFor('InstanceRole', context);
  await expect(guardedStore.get([arnOf('i-other'), arnOf('i-1')])).rejects.toMatchObject({ fault: 'denied' });
  await expect(guardedStore.swap(recordOf({ id: 'i-1' }, Date.now()))).rejects.toMatchObject({ fault: 'denied' });
});

test('an instance cannot pause its group', async () => {
  const { guardedStore } = await sceneFor('InstanceRole', { 'ec2:SourceInstanceARN': arnOf('i-1') });
  const own = recordOf({ id: 'i-1' }, Date.now());
  const ledger = { ...own, arn: groupItemKey(accountOf(own.arn), own.group), ledger: { pausedAt: 0 } };
  expect(await guardedStore.swap(own)).toBe(true);
  await expect(guardedStore.swap(ledger)).rejects.toMatchObject({ fault: 'denied' });
});

test('the policy may make each of its calls, and publishes the metrics that the construct names', async () => {
  const scene = await sceneFor('FencePolicyRole');
  const idle = await scene.seed([{ id: 'i-idle' }]);
  const { Variables } = scene.deployment.get('FencePolicyFunction').Properties.Environment;
  const invoke = startLambda({ ...Variables, ...loopbackEnvironment({ dynamodb: scene.proxies.dynamodb.url }) });
  const { answer, metrics } = await untilSound(invoke, eventOf([...many(150, 'x'), ...idle], 1));
  expect(answer).toEqual({ InstanceIDs: ['i-idle'] });
  await expectExactFit('lambda/termination-policy.ts', scene, /^logs:/);

  const fence = stack.node.findChild('Fence');
  const [{ Namespace, Dimensions, Metrics }] = metrics._aws.CloudWatchMetrics;
  const named = ['CapacityWanted', 'InstancesReturned', 'InstancesCordoned', 'InstancesInDoubt', 'PolicyFaults'].map(
    (name) => fence[`metric${name}`](),
  );
  expect(Metrics.map(({ Name }) => Name)).toEqual(expect.arrayContaining(named.map(({ metricName }) => metricName)));
  for (const { namespace, dimensions } of named) {
    expect([namespace, Object.keys(dimensions).sort()]).toEqual([Namespace, Dimensions[0].toSorted()]);
    expect(stack.resolve(dimensions)).toEqual({
      service: metrics.service,
      AutoScalingGroupName: { Ref: scene.deployment.get('WorkersASG').id },
    });
  }
});

test('the drain may make each of its calls', async () => {
  const scene = await sceneFor('FenceDrainRole');
  const { aws, deployment } = scene;
  await scene.seed([
    { id: 'i-idle' },
    { id: 'i-busy', state: 'busy' },
    { id: 'i-going', state: 'busy' },
    { id: 'i-free' },
    { id: 'i-retained' },
  ]);
  const going = memberOf('i-going', 'Terminating:Wait');
  aws.group.Instances = [
    memberOf('i-idle'),
    memberOf('i-busy'),
    going,
    memberOf('i-free', 'Terminating:Wait'),
    memberOf('i-retained', 'Terminating:Retained'),
  ];
  // The hook does not abandon, so it is extended although the group retains.
  const InstanceLifecyclePolicy = { RetentionTriggers: { TerminateHookAbandon: 'retain' } };
  Object.assign(aws.group, { InstanceLifecyclePolicy });
  aws.stack = {
    status: 'UPDATE_COMPLETE_CLEANUP_IN_PROGRESS',
    template: deployment.get('WorkersASG').id,
    groupName: 'new',
  };
  const event = resourceEvent('Delete', deployment.get('FenceDrainWait1').Properties, aws.url);
  const before = structuredClone(aws.group);
  await onEmptyGroupEvent(event, {
    ...hurried(aws),
    store: scene.guardedStore,
    autoScaling: autoScaling(),
    stacks: cloudFormationStacks(),
    handOver: lambdaHandOver(arnIn('lambda', 'function:FenceDrainFunction')),
  });
  expect(aws.group).toEqual({
    ...before,
    MinSize: 0,
    MaxSize: 0,
    DesiredCapacity: 0,
    InstanceLifecyclePolicy,
    Instances: [memberOf('i-busy'), going],
  });
  expect(aws.invocations).toEqual([{ ...event, begunAt: expect.any(Number) }]);
  // The adapters have these for the reconciler, for `doctor` and for the function that checks an update.
  const unreached = [
    'DescribeInstanceRefreshes',
    'DescribeLaunchConfigurations',
    'DescribePolicies',
    'DescribeScalingActivities',
    'DescribeWarmPool',
    'EnterStandby',
    'ExitStandby',
    'GetFunctionConfiguration',
    'ListStackResources',
    'SetDesiredCapacity',
    'SetInstanceProtection',
  ];
  await expectExactFit('lambda/drain.ts', scene, /^logs:/, unreached);
});

test('the service-linked role may be looked for and created', async () => {
  const scene = await sceneFor('FenceServiceRole');
  const { aws } = scene;
  const services = { ...hurried(aws), roles: iamRoles() };
  for (const type of ['Create', 'Update']) await onServiceRoleEvent(resourceEvent(type, {}, aws.url), services);
  expect(aws.roles).toEqual(['AWSServiceRoleForAutoScaling']);
  expect(aws.replies.map(({ Status }) => Status)).toEqual(['SUCCESS', 'SUCCESS']);
  await expectExactFit('lambda/service-role.ts', scene, /^logs:/);
});

test.each([
  ['drain', 'FenceDrainRole', 'Delete', 'FenceDrainWait1', 'UpdateAutoScalingGroup'],
  ['service-role', 'FenceServiceRole', 'Create', 'FenceServiceRoleEnsure', 'GetRole'],
])('the built %s function answers CloudFormation', async (name, role, type, resource, operation) => {
  const { aws, deployment, iam } = await sceneFor(role);
  aws.roles.push('AWSServiceRoleForAutoScaling');
  const event = resourceEvent(type, deployment.get(resource).Properties, aws.url);
  const script = `(await import('./dist/lambda/${name}/index.mjs')).handler(${JSON.stringify(event)}, {})`;
  const lambda = startNode(['--input-type=module', '--eval', script], {
    ...loopbackEnvironment(),
    AWS_ENDPOINT_URL: aws.url,
  });
  expect(await lambda.closed).toBe(0);
  expect(aws.replies).toMatchObject([{ Status: 'SUCCESS', RequestId: 'request' }]);
  expect(iam.asked).toContainEqual(expect.objectContaining({ operation, allowed: true }));
});
