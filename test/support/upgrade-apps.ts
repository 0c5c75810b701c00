// The apps whose deployed resources an upgrade must not replace. Each takes the package's exports, so that the fixture
// can be made from a released build: node test/support/upgrade-apps.ts RELEASE/dist/cdk.cjs > test/fixtures/released-stacks.json
import { App, Duration, Stack } from 'aws-cdk-lib';
import { Template } from 'aws-cdk-lib/assertions';
import { AutoScalingGroup } from 'aws-cdk-lib/aws-autoscaling';
import { InstanceType, MachineImage, Vpc } from 'aws-cdk-lib/aws-ec2';
import { Queue } from 'aws-cdk-lib/aws-sqs';

/** The properties whose change makes CloudFormation replace a resource, from its resource schemas. */
const REPLACING = {
  'AWS::AutoScaling::AutoScalingGroup': [
    'AutoScalingGroupName',
    'InstanceId',
    'LaunchConfigurationName',
    'VPCZoneIdentifier',
  ],
  'AWS::AutoScaling::LifecycleHook': ['AutoScalingGroupName', 'LifecycleHookName'],
  'AWS::DynamoDB::Table': ['TableName', 'KeySchema', 'LocalSecondaryIndexes', 'ImportSourceSpecification'],
  'AWS::EC2::LaunchTemplate': ['LaunchTemplateName'],
  'AWS::IAM::InstanceProfile': ['InstanceProfileName', 'Path'],
  'AWS::IAM::Role': ['RoleName', 'Path'],
  'AWS::Lambda::Alias': ['FunctionName', 'Name'],
  'AWS::Lambda::EventSourceMapping': ['EventSourceArn'],
  'AWS::Lambda::Function': ['FunctionName', 'PackageType'],
  'AWS::Lambda::Permission': ['Action', 'FunctionName', 'Principal', 'SourceArn'],
  'AWS::SQS::Queue': ['QueueName', 'FifoQueue'],
  'Custom::IdleFenceDrain': ['ServiceToken', 'GroupName'],
};

const fenced =
  (props) =>
  (stack, { IdleFence }) => {
    const autoScalingGroup = new AutoScalingGroup(stack, 'Workers', {
      vpc: new Vpc(stack, 'Vpc', { maxAzs: 1 }),
      instanceType: new InstanceType('t3.micro'),
      machineImage: MachineImage.latestAmazonLinux2023(),
    });
    new IdleFence(stack, 'Fence', { autoScalingGroup, queue: new Queue(stack, 'Jobs'), ...props });
  };

export const APPS = {
  worker: fenced({ worker: { command: ['job'], jobTimeout: Duration.minutes(30) } }),
  shadow: fenced({ shadow: true }),
  'existing group': (stack, { IdleFenceControlPlane }) =>
    new IdleFenceControlPlane(stack, 'Fence', { groupName: 'workers' }),
};

/** By logical id, the type and the replacing properties of each resource that holds state or that another names. */
export function identitiesOf(name, exports, outdir) {
  const context = { '@aws-cdk/aws-autoscaling:generateLaunchTemplateInsteadOfLaunchConfig': true };
  const stack = new Stack(new App({ outdir, context }), 'User');
  APPS[name](stack, exports);
  return Object.fromEntries(
    Object.entries(Template.fromStack(stack).toJSON().Resources)
      .filter(([, { Type }]) => Type in REPLACING)
      .map(([id, { Type, Properties = {} }]) => [
        id,
        JSON.stringify([Type, ...REPLACING[Type].map((key) => Properties[key])]),
      ]),
  );
}

if (process.argv[1] === import.meta.filename) {
  const { default: released } = await import(process.argv[2]);
  console.log(
    JSON.stringify(Object.fromEntries(Object.keys(APPS).map((name) => [name, identitiesOf(name, released)])), null, 2),
  );
}
