import { Duration, Stack } from 'aws-cdk-lib';
import { Annotations, Match } from 'aws-cdk-lib/assertions';
import {
  AutoScalingGroup,
  InstanceRefreshStrategy,
  TerminationPolicy,
  UpdatePolicy,
} from 'aws-cdk-lib/aws-autoscaling';
import {
  GatewayVpcEndpointAwsService,
  InterfaceVpcEndpointAwsService,
  LaunchTemplate,
  Port,
  SecurityGroup,
} from 'aws-cdk-lib/aws-ec2';
import { RetentionDays } from 'aws-cdk-lib/aws-logs';
import { Queue, QueueEncryption } from 'aws-cdk-lib/aws-sqs';
import { describe, expect, test } from 'vitest';
import { IdleFence } from '../../infra/index.ts';
import { deploymentOf } from '../support/deployment.ts';
import { actionsIn, allows, arnIn } from '../support/iam.ts';
import { arnOf } from '../support/records.ts';
import { MACHINE, newApp, ownHandler, roleFor, userStack } from '../support/stacks.ts';

const deployed = (options, names) => deploymentOf(userStack(options).stack, names);
const ALIAS = 'FencePolicyFunctionIdleFenceAlias';
const ROLE = 'role/aws-service-role/autoscaling.amazonaws.com/AWSServiceRoleForAutoScaling';

describe('with only a group and a queue', () => {
  const { stack, vpc, fence } = userStack({ group: { terminationPolicies: [TerminationPolicy.OLDEST_INSTANCE] } });
  vpc.addGatewayEndpoint('Dynamo', { service: GatewayVpcEndpointAwsService.DYNAMODB });
  vpc.addInterfaceEndpoint('Sqs', { service: InterfaceVpcEndpointAwsService.SQS });
  const { get, all, needs } = deploymentOf(stack);

  test('the table is on demand, expires records and has the index', () => {
    expect(get('FenceTable').Properties).toMatchObject({
      BillingMode: 'PAY_PER_REQUEST',
      KeySchema: [{ AttributeName: 'arn', KeyType: 'HASH' }],
      TimeToLiveSpecification: { AttributeName: 'expiresAt', Enabled: true },
      GlobalSecondaryIndexes: [
        {
          IndexName: 'candidates',
          KeySchema: [{ AttributeName: 'lane' }, { AttributeName: 'position' }],
          Projection: { ProjectionType: 'KEYS_ONLY' },
        },
      ],
    });
  });

  test("the alias goes first, before the group's own policies", () => {
    expect(get('WorkersASG').Properties.TerminationPolicies).toEqual([ALIAS, 'OldestInstance']);
  });

  test('the service-linked role comes before the permission on the alias, and that before the group', () => {
    expect(get('FencePolicyPermission').Properties).toEqual({
      Action: 'lambda:InvokeFunction',
      FunctionName: ALIAS,
      Principal: `arn:aws:iam::000000000000:${ROLE}`,
    });
    expect(get('FenceServiceRoleEnsure').Type).toBe('Custom::IdleFenceServiceRole');
    expect(needs('FencePolicyPermission')).toContain('FenceServiceRoleEnsure');
    expect(needs('WorkersASG')).toContain('FencePolicyPermission');
  });

  test('all that draining needs outlasts the group, even an endpoint that is added after the fence', () => {
    const network = all().filter(({ name }) => name.startsWith('Vpc'));
    expect(network.map(({ Type }) => Type)).toEqual(
      expect.arrayContaining(['AWS::EC2::Route', 'AWS::EC2::NatGateway', 'AWS::EC2::VPCEndpoint']),
    );
    const policy = all().filter(({ name }) => name.startsWith('FencePolicy'));
    const needed = [...network, ...policy].map(({ name }) => name);
    expect(needs('WorkersASG')).toEqual(
      expect.arrayContaining([...needed, 'FenceTable', 'Jobs', 'WorkersInstanceRoleDefaultPolicy']),
    );
  });

  test('deletion waits 12 hours for jobs, in steps of under an hour, and fails only in the last', () => {
    const waits = all('IdleFenceDrain');
    const seconds = waits.map(({ Properties }) => Number(Properties.WaitSeconds));
    expect(seconds.reduce((a, b) => a + b)).toBeGreaterThan(12 * 3600);
    expect(Math.max(...seconds)).toBeLessThanOrEqual(55 * 60);
    const last = waits.filter(({ Properties }) => Properties.Afterwards === 'fail');
    expect(last.map(({ name }) => name)).toEqual(['FenceDrainWait1']);
    expect(needs('FenceDrainWait1')).toEqual(expect.arrayContaining(['WorkersASG', 'FenceDrainCallItself']));
    for (const [index, { name }] of waits.slice(1).entries()) expect(needs(name)).toContain(waits[index].name);
  });

  test('the function is ready for sam local invoke', () => {
    const { Properties, Metadata } = get('FencePolicyFunction');
    expect(Metadata.SamResourceId).toBe('FencePolicy');
    expect(Properties.Runtime).toBe('nodejs24.x');
    expect(Properties.Environment.Variables).toEqual({ IDLEFENCE_TABLE: 'FenceTable', AWS_ENDPOINT_URL_DYNAMODB: '' });
  });

  test("the group's user data and role are left alone", () => {
    expect(get('WorkersLaunchTemplate').Properties.LaunchTemplateData.UserData).toBe('#!/bin/bash');
    expect(get('WorkersASG').Properties.ServiceLinkedRoleARN).toBeUndefined();
    expect(stack.resolve(fence.workerEnvironment)).toEqual({
      IDLEFENCE_TABLE: { Ref: get('FenceTable').id },
      IDLEFENCE_QUEUE_URL: { Ref: get('Jobs').id },
    });
  });
});

test('a suffixed role is created, used by the group and permitted, in any partition', () => {
  const fence = { serviceLinkedRoleSuffix: 'video', logRetention: RetentionDays.ONE_WEEK };
  const { get, all } = deployed({ fence }, { 'AWS::Partition': 'aws-cn' });
  const arn = `arn:aws-cn:iam::000000000000:${ROLE}_video`;
  expect(get('FenceServiceRoleEnsure').Properties.Suffix).toBe('video');
  expect(get('WorkersASG').Properties.ServiceLinkedRoleARN).toBe(arn);
  expect(get('FencePolicyPermission').Properties.Principal).toBe(arn);
  expect(all('LogGroup').map(({ Properties }) => Properties.RetentionInDays)).toEqual([7, 7, 7, 7, 7]);
});

test('a role that the group names already is permitted, and none is created', () => {
  const arn = `arn:aws:iam::123456789012:${ROLE}_own`;
  const { get, all } = deployed({
    fence: ({ group }) => {
      group.node.defaultChild.serviceLinkedRoleArn = arn;
      return {};
    },
  });
  expect(get('FencePolicyPermission').Properties.Principal).toBe(arn);
  expect(all('IdleFenceServiceRole')).toEqual([]);
});

test.each([
  ['the prebuilt function', () => ({}), 'FencePolicyFunction', 1769],
  ['a handler that names no size', ({ stack }) => ({ handler: ownHandler(stack) }), 'Own', 1769],
  ['a handler that names one', ({ stack }) => ({ handler: ownHandler(stack, { memorySize: 512 }) }), 'Own', 512],
])('the memory of %s', (_, fence, name, megabytes) => {
  expect(deployed({ fence }).get(name).Properties.MemorySize).toBe(megabytes);
});

test("a user's handler takes the prebuilt one's place, with the table, the alias and the permission", () => {
  const { get, all, statementsOf } = deployed({
    fence: ({ stack }) => ({ handler: ownHandler(stack), provisionedConcurrency: 1 }),
  });
  expect(all('Function').map(({ name }) => name)).not.toContain('FencePolicyFunction');
  expect(get('Own').Properties.Environment.Variables.IDLEFENCE_TABLE).toBe('FenceTable');
  expect(actionsIn(statementsOf('OwnServiceRole'))).toEqual([
    'dynamodb:BatchGetItem',
    'dynamodb:PutItem',
    'dynamodb:Query',
  ]);
  expect(get('OwnIdleFenceAlias').Properties.ProvisionedConcurrencyConfig).toEqual({
    ProvisionedConcurrentExecutions: 1,
  });
  expect(get('WorkersASG').Properties.TerminationPolicies).toEqual(['OwnIdleFenceAlias']);
  expect(get('FencePolicyPermission').Properties.FunctionName).toBe('OwnIdleFenceAlias');
});

test('two groups share a stack and a table, each with its own policy and wait', () => {
  const { stack, vpc, queue, fence } = userStack({
    fence: { worker: { command: ['a'], jobTimeout: Duration.minutes(10) } },
  });
  const autoScalingGroup = new AutoScalingGroup(stack, 'Others', { vpc, ...MACHINE });
  const longestJob = Duration.hours(1);
  new IdleFence(stack, 'Second', {
    autoScalingGroup,
    queue,
    table: fence.table,
    longestJob,
    worker: { command: ['b'] },
  });
  const { get, all } = deploymentOf(stack);
  expect(all('Table')).toHaveLength(1);
  expect(get('OthersASG').Properties.TerminationPolicies).toEqual(['SecondPolicyFunctionIdleFenceAlias']);
  expect(all('Function').flatMap(({ Metadata }) => Metadata?.SamResourceId ?? [])).toEqual([
    'FencePolicy',
    'SecondPolicy',
  ]);
  expect(all('IdleFenceDrain').map(({ Properties }) => [Properties.GroupName, Properties.WaitSeconds])).toEqual([
    ['WorkersASG', '1500'],
    ['OthersASG', '2250'],
    ['OthersASG', '2250'],
  ]);
});

test('it works with no feature flags, a launch configuration, and a queue from another stack', () => {
  const app = newApp({}, {});
  const queue = new Queue(new Stack(app, 'Queues'), 'Jobs');
  const { stack } = userStack({ app, fence: { queue, worker: { command: ['job'] } } });
  expect(deploymentOf(stack).get('WorkersLaunchConfig').Properties.UserData).toContain('exec idlefence run -- job');
  expect(stack.dependencies.map(({ stackName }) => stackName)).toEqual(['Queues']);
});

test("an imported launch template's role is granted through instanceRole", () => {
  const { statementsOf, needs } = deployed({
    group: ({ stack }) => ({
      launchTemplate: LaunchTemplate.fromLaunchTemplateAttributes(stack, 'Old', {
        launchTemplateId: 'lt-0123456789abcdef0',
        versionNumber: '1',
      }),
    }),
    fence: ({ stack }) => ({ instanceRole: roleFor(stack, 'Machines', 'ec2') }),
  });
  expect(actionsIn(statementsOf('Machines'))).toContain('dynamodb:PutItem');
  expect(needs('WorkersASG')).toContain('MachinesDefaultPolicy');
});

test('a network rule that the app has put after the group makes no cycle', () => {
  const { stack, vpc, group } = userStack();
  const service = new SecurityGroup(stack, 'Service', { vpc });
  service.connections.allowInternally(Port.tcp(80));
  service.node.addDependency(group);
  expect(deploymentOf(stack).needs('WorkersASG').join()).not.toMatch(/(^|,)Service/);
});

test('an instance refresh is accepted, and protected instances get a warning', () => {
  const updatePolicy = UpdatePolicy.instanceRefresh({ strategy: InstanceRefreshStrategy.ROLLING });
  const { stack } = userStack({ group: { updatePolicy, newInstancesProtectedFromScaleIn: true } });
  Annotations.fromStack(stack).hasWarning('/User/Fence', Match.stringLikeRegexp('stays even when idle'));
});

describe('grants', () => {
  const write = (key) => ({
    action: 'dynamodb:PutItem',
    resource: arnIn('dynamodb', 'table/FenceTable'),
    context: { 'dynamodb:LeadingKeys': [key] },
  });

  test("any-instance lets a task role write any instance's record, and no other item", () => {
    const { stack, fence } = userStack({ fence: { recordAccess: 'any-instance' } });
    fence.grantWorker(roleFor(stack, 'Task', 'ecs-tasks'));
    fence.grantRead(roleFor(stack, 'Reader', 'lambda'));
    const { statementsOf } = deploymentOf(stack);
    expect(allows(statementsOf('Task'), write(arnOf('i-1')))).toBe(true);
    expect(allows(statementsOf('Task'), write('another-item'))).toBe(false);
    expect(allows(statementsOf('Reader'), { ...write(arnOf('i-1')), action: 'dynamodb:BatchGetItem' })).toBe(true);
    expect(allows(statementsOf('Reader'), write(arnOf('i-1')))).toBe(false);
  });

  test.each([
    ['standard', false, ['kms:Decrypt', 'kms:GenerateDataKey', 'sqs:SendMessage']],
    ['FIFO', true, ['kms:Decrypt']],
  ])('an encrypted %s queue gets its key, and sending only if a message can be sent anew', (_, fifo, expected) => {
    const { statementsOf } = deployed({ queue: { fifo, encryption: QueueEncryption.KMS } });
    expect(actionsIn(statementsOf('WorkersInstanceRole')).filter((action) => /kms|Send/.test(action))).toEqual(
      expected,
    );
  });
});
