import { join } from 'node:path';
import { CfnOutput, Duration, Stack } from 'aws-cdk-lib';
import { AutoScalingGroup, GroupMetrics } from 'aws-cdk-lib/aws-autoscaling';
import {
  AmazonLinuxCpuType,
  BlockDeviceVolume,
  EbsDeviceVolumeType,
  InstanceArchitecture,
  InstanceType,
  LaunchTemplate,
  MachineImage,
  SecurityGroup,
  SubnetType,
  UserData,
  Vpc,
} from 'aws-cdk-lib/aws-ec2';
import { PolicyStatement, Role, ServicePrincipal } from 'aws-cdk-lib/aws-iam';
import { Queue, QueueEncryption } from 'aws-cdk-lib/aws-sqs';
import type { Construct } from 'constructs';
import {
  type GuardProps,
  IdleFence,
  type PolicyOptions,
  type ReplaceOutdatedProps,
  type WorkerProps,
} from '../index.ts';
import { type AlarmSettings, alarmTopic } from './alarm-topic.ts';

export interface FleetStackProps extends AlarmSettings, Pick<GuardProps, 'giveUpAfter' | 'terminationPolicy'> {
  readonly instanceType?: string;
  readonly maxCapacity?: number;
  /** `false` leaves the desired capacity to you. */
  readonly targetWait?: Duration | false;
  readonly replaceOutdated?: false | ReplaceOutdatedProps;
  readonly policy?: PolicyOptions;
  /** Makes a worker in place of the example's. */
  readonly worker?: (stack: Stack, role: Role) => WorkerProps;
}

/** This is longer than a boot, so that the example keeps no spare instance beside a busy one. */
const DEFAULT_TARGET_WAIT = Duration.minutes(5);

const EXAMPLE_WORKER: WorkerProps = {
  command: ['bash', 'job.sh'],
  files: join(import.meta.dirname, '..', '..', 'examples', 'sleep-job'),
  jobTimeout: Duration.hours(4),
};

/** What a Session Manager shell needs. AWS's managed policy would also open every parameter of the account. */
const SHELL_ACTIONS = [
  'ssm:UpdateInstanceInformation',
  'ssmmessages:CreateControlChannel',
  'ssmmessages:CreateDataChannel',
  'ssmmessages:OpenControlChannel',
  'ssmmessages:OpenDataChannel',
];

/** A whole fleet. By default it needs 4 vCPUs at most, which a new account has. */
export class FleetStack extends Stack {
  constructor(scope: Construct, id: string, props: FleetStackProps = {}) {
    super(scope, id, { description: 'A fleet of queue workers that sizes itself without killing a job' });
    const { maxCapacity = 2, targetWait = DEFAULT_TARGET_WAIT } = props;
    const secure = { encryption: QueueEncryption.SQS_MANAGED, enforceSSL: true };
    const deadLetters = new Queue(this, 'DeadLetters', { ...secure, retentionPeriod: Duration.days(14) });
    const queue = new Queue(this, 'Jobs', {
      ...secure,
      visibilityTimeout: Duration.minutes(2),
      deadLetterQueue: { queue: deadLetters, maxReceiveCount: 5 },
    });

    // Public subnets avoid the cost of a NAT gateway. The security group lets nothing in.
    const vpc = new Vpc(this, 'Network', {
      maxAzs: 2,
      natGateways: 0,
      subnetConfiguration: [{ name: 'Public', subnetType: SubnetType.PUBLIC }],
      // Nothing uses the default security group, and the function that would empty it leaves a log group behind.
      restrictDefaultSecurityGroup: false,
    });
    const role = new Role(this, 'InstanceRole', { assumedBy: new ServicePrincipal('ec2.amazonaws.com') });
    role.addToPolicy(new PolicyStatement({ actions: SHELL_ACTIONS, resources: ['*'] }));
    const instanceType = new InstanceType(props.instanceType ?? 't4g.micro');
    const arm = instanceType.architecture === InstanceArchitecture.ARM_64;
    const volume = BlockDeviceVolume.ebs(8, { encrypted: true, volumeType: EbsDeviceVolumeType.GP3 });
    const launchTemplate = new LaunchTemplate(this, 'LaunchTemplate', {
      instanceType,
      machineImage: MachineImage.latestAmazonLinux2023({
        cpuType: arm ? AmazonLinuxCpuType.ARM_64 : AmazonLinuxCpuType.X86_64,
      }),
      requireImdsv2: true,
      role,
      securityGroup: new SecurityGroup(this, 'SecurityGroup', { vpc }),
      blockDevices: [{ deviceName: '/dev/xvda', volume }],
      userData: UserData.forLinux(),
    });
    const autoScalingGroup = new AutoScalingGroup(this, 'Workers', {
      vpc,
      launchTemplate,
      minCapacity: 0,
      maxCapacity,
      groupMetrics: [GroupMetrics.all()],
    });

    const worker = props.worker?.(this, role) ?? EXAMPLE_WORKER;
    const fence = new IdleFence(this, 'Fence', {
      ...props.policy,
      autoScalingGroup,
      queue,
      worker,
      scaling: targetWait ? { targetWait } : undefined,
      replaceOutdated: props.replaceOutdated ?? true,
      giveUpAfter: props.giveUpAfter,
      terminationPolicy: props.terminationPolicy,
      alarmTopic: alarmTopic(this, props),
    });

    const outputs = {
      QueueUrl: queue.queueUrl,
      DeadLetterQueueUrl: deadLetters.queueUrl,
      GroupName: autoScalingGroup.autoScalingGroupName,
      TableName: fence.table.tableName,
      AliasArn: fence.alias.functionArn,
      PolicyLogGroup: fence.handler.logGroup.logGroupName,
    };
    for (const [name, value] of Object.entries(outputs)) new CfnOutput(this, name, { value });
  }
}
