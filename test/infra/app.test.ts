import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { chooseStack } from '../../infra/app/choose-stack.ts';
import { SettingError } from '../../lib/core/errors.ts';
import { loopbackEnvironment } from '../../lib/local/environment.ts';
import { deploymentOf } from '../support/deployment.ts';
import { actionsIn } from '../support/iam.ts';
import { ROOT, scratchFolder, startNode } from '../support/processes.ts';
import { newApp } from '../support/stacks.ts';

const deployed = (context) => deploymentOf(chooseStack(newApp(context)));

const settingsIn = ({ get }) => get('FenceReconcilerFunction').Properties.Environment.Variables;

describe('the fleet', () => {
  const fleet = deployed();
  const { get, all, needs } = fleet;

  test('sizes itself from zero, and replaces outdated instances, with no scaling policy', () => {
    const { Properties } = get('WorkersASG');
    expect([Properties.MinSize, Properties.MaxSize, Properties.DesiredCapacity]).toEqual(['0', '2', undefined]);
    expect(settingsIn(fleet)).toMatchObject({ IDLEFENCE_TARGET_WAIT: '300s', IDLEFENCE_REPLACE_OUTDATED: '25%' });
    expect(all('ScalingPolicy')).toEqual([]);
  });

  test('takes another target wait and surge, and keeps its group and its table when they are off', () => {
    expect(settingsIn(deployed({ targetWait: '30s', replaceOutdated: '3' }))).toMatchObject({
      IDLEFENCE_TARGET_WAIT: '30s',
      IDLEFENCE_REPLACE_OUTDATED: '3',
    });
    const off = deployed({ targetWait: 'off', replaceOutdated: 'off' });
    expect(Object.keys(settingsIn(off)).join()).not.toMatch(/TARGET_WAIT|REPLACE_OUTDATED/);
    for (const name of ['WorkersASG', 'FenceTable', 'LaunchTemplate']) expect(off.get(name)).toEqual(get(name));
  });

  test('requires IMDSv2, lets nothing in, and has a route but no NAT gateway', () => {
    expect(get('LaunchTemplate').Properties.LaunchTemplateData).toMatchObject({
      MetadataOptions: { HttpTokens: 'required' },
      InstanceType: 't4g.micro',
      ImageId: expect.stringMatching(/al2023.*arm64/),
    });
    expect(get('SecurityGroup').Properties.SecurityGroupIngress).toBeUndefined();
    expect(all('NatGateway')).toEqual([]);
    expect(all('Subnet').map(({ Properties }) => Properties.MapPublicIpOnLaunch)).toEqual([true, true]);
    expect(needs('WorkersASG')).toEqual(
      expect.arrayContaining(['NetworkPublicSubnet1DefaultRoute', 'NetworkPublicSubnet2DefaultRoute', 'NetworkVPCGW']),
    );
  });

  test("fits a new account's limits on Lambda", () => {
    for (const { Properties } of all('Function')) {
      expect(Properties.ReservedConcurrentExecutions).toBeUndefined();
      expect(Properties.MemorySize ?? 128).toBeLessThanOrEqual(3008);
    }
  });

  test('keeps dead letters for longer than jobs', () => {
    expect(get('Jobs').Properties.RedrivePolicy).toEqual({
      deadLetterTargetArn: expect.stringMatching(/:DeadLetters$/),
      maxReceiveCount: 5,
    });
    expect(get('DeadLetters').Properties.MessageRetentionPeriod).toBe(14 * 24 * 3600);
  });

  test('retains nothing, and has no function that could make a log group of its own', () => {
    expect(all().filter(({ DeletionPolicy = 'Delete' }) => DeletionPolicy !== 'Delete')).toEqual([]);
    for (const { Properties } of all('Function'))
      expect(get(Properties.LoggingConfig.LogGroup).Type).toBe('AWS::Logs::LogGroup');
    expect(JSON.stringify(fleet.template)).not.toMatch(/CreateLogGroup|ManagedPolicyArns/);
  });

  test('has every output that the walk-through reads', () => {
    const page = readFileSync(join(ROOT, 'docs/guide/getting-started.md'), 'utf8');
    const read = [...page.matchAll(/\$\(output (\w+)\)/g)];
    expect(read.length).toBeGreaterThan(2);
    expect(Object.keys(fleet.outputs())).toEqual(expect.arrayContaining(read.map(([, name]) => name)));
  });

  test('takes an x64 type and a larger size', () => {
    const large = deployed({ instanceType: 'm7i.large', maxCapacity: '200' });
    expect(large.get('LaunchTemplate').Properties.LaunchTemplateData.ImageId).toMatch(/al2023.*x8664/);
    expect(large.get('WorkersASG').Properties.MaxSize).toBe('200');
  });
});

describe('-c group', () => {
  test('deploys the control plane alone, with the alias and an instance policy as outputs', () => {
    const { all, get, outputs } = deployed({ group: 'workers' });
    expect(all().flatMap(({ Type, name }) => (/EC2|AutoScaling|SQS|Drain/.test(Type) ? name : []))).toEqual([
      'FenceReconcilerNotices',
      'FenceReconcilerNoticesPolicy',
      'FenceReconcilerHook',
    ]);
    expect(outputs()).toMatchObject({
      AliasArn: get('FencePolicyPermission').Properties.FunctionName,
      InstancePolicyArn: 'InstancePolicy',
      TableName: 'FenceTable',
    });
    expect(get('InstancePolicy').Properties.PolicyDocument.Statement).toMatchObject([
      {
        Action: ['dynamodb:BatchGetItem', 'dynamodb:PutItem'],
        Condition: { 'ForAllValues:StringLike': { 'dynamodb:LeadingKeys': ['job:*'] } },
      },
      { Action: ['dynamodb:BatchGetItem', 'dynamodb:PutItem'], Condition: { 'ForAllValues:StringEquals': {} } },
    ]);
  });

  test('adds a queue and its key to the policy, and takes a role suffix', () => {
    const queueArn = 'arn:aws:sqs:us-east-1:123456789012:jobs';
    const queueKeyArn = 'arn:aws:kms:us-east-1:123456789012:key/1234';
    const { get } = deployed({
      group: 'workers',
      queueArn,
      queueKeyArn,
      roleSuffix: 'x',
      recordAccess: 'any-instance',
    });
    const { Statement } = get('InstancePolicy').Properties.PolicyDocument;
    const on = (arn) => actionsIn(Statement.filter(({ Resource }) => Resource === arn));
    expect(on(queueArn)).toContain('sqs:ReceiveMessage');
    expect(on(queueKeyArn)).toEqual(['kms:Decrypt', 'kms:GenerateDataKey']);
    expect(JSON.stringify(Statement)).toContain('instance/*');
    expect(get('FencePolicyPermission').Properties.Principal).toMatch(/AWSServiceRoleForAutoScaling_x$/);
  });

  test('gives each group a stack of its own, whatever its name', () => {
    const names = ['a-b', 'a_b', 'a b', 'é'.repeat(255)].map((group) => chooseStack(newApp({ group })).stackName);
    expect(names[0]).toBe('idlefence-for-a-b');
    expect(new Set(names).size).toBe(4);
    for (const name of names) expect(name).toMatch(/^[a-z][a-z\d-]{0,127}$/i);
  });
});

test.each([[{}], [{ group: 'workers' }]])(
  'the stack for %j takes an address for its alarms, and giveUpAfter=never',
  (context) => {
    const { all, get } = deployed({ ...context, alarmEmail: 'ann@example.com', giveUpAfter: 'never' });
    expect(all('Subscription')[0].Properties).toEqual({
      Endpoint: 'ann@example.com',
      Protocol: 'email',
      TopicArn: 'AlarmTopic',
    });
    expect(get('FenceAlarmsFleetSilent').Properties.AlarmActions).toEqual(['AlarmTopic']);
    expect(get('FenceReconcilerFunction').Properties.Environment.Variables.IDLEFENCE_GIVE_UP_AFTER).toBe('never');
  },
);

test.each([
  [{ grup: 'workers' }, /-c grup is not a setting/],
  [{ 'group-name': 'workers' }, /-c group-name is not a setting/],
  [{ group: '' }, /-c group must be the name/],
  [{ group: 'a', maxCapacity: '3' }, /does not go with -c group/],
  [{ group: 'a', queueArn: 'https://sqs.us-east-1.amazonaws.com/123456789012/jobs' }, /must be a queue's ARN/],
  [{ group: 'a', queueKeyArn: 'arn:aws:kms:us-east-1:123456789012:key/1' }, /needs -c queueArn/],
  [{ maxCapacity: '0' }, /of 1 or more/],
  [{ maxCapacity: 'many' }, /of 1 or more/],
  [{ targetWait: '30' }, /-c targetWait must be a number with a unit/],
  [{ group: 'a', targetWait: '30s' }, /-c targetWait needs -c queueArn/],
  [{ replaceOutdated: 'true' }, /-c replaceOutdated must be a count such as 3/],
  [{ keep: 'warm-cache' }, /-c keep must be JSON such as '\[\["labelled"/],
  [{ group: 'a', prefer: '[["oldest"]]' }, /-c prefer .*"oldestInstance" \| "newestInstance"/],
  [{ keep: '[["minimumAge","10"]]' }, /-c keep .*a number with a unit/],
  [{ cordons: '0' }, /-c cordons must be JSON such as 'false'/],
  [{ 'strict-zones': 'true' }, /-c strict-zones is not a setting.*strictZones/],
  [{ giveUpAfter: '1m' }, /-c giveUpAfter .*10m/],
  [{ alarmEmail: 'ann' }, /must be an email address/],
  [{ instanceType: 'large' }, /such as t3.micro/],
])('the app refuses %j', (context, message) => {
  expect(() => chooseStack(newApp(context))).toThrow(SettingError);
  expect(() => chooseStack(newApp(context))).toThrow(message);
});

test('cdk synth needs no look-ups, and has no warning once the alarms have an address', async () => {
  const folder = scratchFolder();
  const args = [
    'synth',
    '--quiet',
    '--strict',
    '--no-lookups',
    '--no-notices',
    '--build',
    'true',
    '--output',
    folder,
    '-c',
    'alarmEmail=ann@example.com',
  ];
  const cdk = startNode([join(ROOT, 'node_modules/aws-cdk/bin/cdk'), ...args], loopbackEnvironment());
  expect({ code: await cdk.closed, said: cdk.err }).toMatchObject({ code: 0 });
  expect(JSON.parse(readFileSync(join(folder, 'manifest.json'), 'utf8')).missing).toBeUndefined();
  expect(readFileSync(join(folder, 'idlefence.template.json'), 'utf8')).toContain('"SamResourceId": "FencePolicy"');
});
