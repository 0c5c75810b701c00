import { CfnParameter, Duration, RemovalPolicies, RemovalPolicy, Stack } from 'aws-cdk-lib';
import { Annotations, Match } from 'aws-cdk-lib/assertions';
import {
  AutoScalingGroup,
  InstanceRefreshStrategy,
  LifecycleTransition,
  PoolState,
  Signals,
  TerminationPolicy,
  UpdatePolicy,
} from 'aws-cdk-lib/aws-autoscaling';
import { CloudFormationInit, InitCommand, MachineImage, UserData, WindowsVersion } from 'aws-cdk-lib/aws-ec2';
import { PolicyStatement } from 'aws-cdk-lib/aws-iam';
import { Architecture } from 'aws-cdk-lib/aws-lambda';
import { Queue } from 'aws-cdk-lib/aws-sqs';
import { expect, test } from 'vitest';
import { IdleFence } from '../../infra/index.ts';
import { launchTemplate, MACHINE, ownHandler, roleFor, userStack } from '../support/stacks.ts';

const worker = (props) => ({ fence: { worker: { command: ['job'], ...props } } });
const withTemplate = (props) => ({ group: ({ stack }) => launchTemplate(stack, props), ...worker() });
const withHandler = (props, rest) => ({ fence: ({ stack }) => ({ handler: ownHandler(stack, props), ...rest }) });
const override = (path, value) => ({ after: ({ group }) => group.node.defaultChild.addOverride(path, value) });
const second = (propsOf) => (made) => {
  const { group = MACHINE, ...props } = propsOf(made);
  const autoScalingGroup = new AutoScalingGroup(made.stack, 'Others', { vpc: made.vpc, ...group });
  new IdleFence(made.stack, 'Second', { autoScalingGroup, queue: made.queue, ...props });
};
const REFRESH =
  /kills running jobs.*UpdatePolicy\.instanceRefresh.*1\. remove.*2\. add the fence.*3\. set the instance refresh/;
const shadowWith = (updatePolicy) => ({ group: { updatePolicy }, fence: { ...worker().fence, shadow: true } });

test.each([
  ['a rolling update', { group: { updatePolicy: UpdatePolicy.rollingUpdate() } }, REFRESH],
  [
    'the rolling update that init implies',
    {
      group: { init: CloudFormationInit.fromElements(InitCommand.shellCommand('true')), signals: Signals.waitForAll() },
    },
    REFRESH,
  ],
  [
    'a rolling update from a later override',
    override('UpdatePolicy.AutoScalingRollingUpdate.MaxBatchSize', 1),
    REFRESH,
  ],
  [
    'a refresh that replaces root volumes',
    {
      group: { updatePolicy: UpdatePolicy.instanceRefresh({ strategy: InstanceRefreshStrategy.REPLACE_ROOT_VOLUME }) },
    },
    /restarts an instance under its running jobs/,
  ],
  [
    'a worker in shadow mode with a rolling update',
    shadowWith(UpdatePolicy.rollingUpdate()),
    /in shadow mode that kills/,
  ],
  [
    'a worker in shadow mode with a replacing update',
    shadowWith(UpdatePolicy.replacingUpdate()),
    /in shadow mode that kills/,
  ],
  [
    'a worker in shadow mode with a refresh',
    shadowWith(UpdatePolicy.instanceRefresh({ strategy: InstanceRefreshStrategy.ROLLING })),
    /in shadow mode that kills/,
  ],
  ['a former path with an empty part', { fence: { formerPath: '/Fence' } }, /such as 'Fence' or 'Video\/Fence'/],
  [
    'another Lambda policy',
    {
      group: {
        terminationPolicies: [TerminationPolicy.CUSTOM_LAMBDA_FUNCTION],
        terminationPolicyCustomLambdaFunctionArn: 'arn:aws:lambda:us-east-1:123456789012:function:old',
      },
    },
    /AWS allows one.*handler/,
  ],
  [
    'a second fence',
    { after: ({ stack, group }) => new IdleFence(stack, 'Again', { autoScalingGroup: group }) },
    /AWS allows one/,
  ],
  ['policies that are overwritten later', override('Properties.TerminationPolicies', ['Default']), /were overwritten/],
  [
    'a service-linked role that is set later',
    override('Properties.ServiceLinkedRoleARN', 'arn:aws:iam::123456789012:role/other'),
    /Give the fence that role as serviceLinkedRoleArn/,
  ],
  ['a suffix that no role can have', { fence: { serviceLinkedRoleSuffix: 'a/b' } }, /1 to 35 letters/],
  [
    'both a suffix and an ARN',
    { fence: { serviceLinkedRoleSuffix: 'a', serviceLinkedRoleArn: 'b' } },
    /Remove serviceLinkedRoleSuffix/,
  ],
  [
    'an imported group',
    { fence: ({ stack }) => ({ autoScalingGroup: AutoScalingGroup.fromAutoScalingGroupName(stack, 'Old', 'old') }) },
    /use IdleFenceControlPlane/,
  ],
  [
    'a group in another stack',
    { after: ({ app, group }) => new IdleFence(new Stack(app, 'Other'), 'Fence', { autoScalingGroup: group }) },
    /Put the fence in the stack User/,
  ],
  [
    'a group that outlives its fence',
    { after: ({ group }) => group.applyRemovalPolicy(RemovalPolicy.RETAIN) },
    /RemovalPolicies/,
  ],
  ['instances with no role', withTemplate({ role: undefined }), /give instanceRole/],
  ['instances with no metadata', withTemplate({ httpEndpoint: false }), /Remove httpEndpoint: false/],
  [
    'a task role that is confined to its own record',
    { after: ({ stack, fence }) => fence.grantWorker(roleFor(stack, 'Task', 'ecs-tasks')) },
    /User\/Task is not a role for EC2.*recordAccess: 'any-instance'/,
  ],
  ['an unknown recordAccess', { fence: { recordAccess: 'all' } }, /Use 'own' or 'any-instance'/],
  [
    'a FIFO queue with too few receives',
    {
      queue: ({ stack }) => ({
        fifo: true,
        deadLetterQueue: { queue: new Queue(stack, 'Dead', { fifo: true }), maxReceiveCount: 4 },
      }),
    },
    /Raise it to 5/,
  ],
  ['a handler that times out early', withHandler({ timeout: Duration.seconds(1) }), /2 seconds or more/],
  ['a handler that cannot overlap', withHandler({ reservedConcurrentExecutions: 1 }), /Reserve 3 or more/],
  ['a handler and an architecture', withHandler({}, { architecture: Architecture.ARM_64 }), /Set it on the handler/],
  [
    'a handler in another stack',
    { fence: ({ app }) => ({ handler: ownHandler(new Stack(app, 'Other')) }) },
    /in this stack/,
  ],
  [
    'a handler for two fences',
    { ...withHandler(), after: second(({ fence }) => ({ handler: fence.handler })) },
    /of its own/,
  ],
  [
    "the group's name in the handler",
    { after: ({ fence, group }) => fence.handler.addEnvironment('GROUP', group.autoScalingGroupName) },
    /Take the group's name from the event/,
  ],
  [
    "the group's ARN in the handler's role",
    {
      after: ({ fence, group }) =>
        fence.handler.addToRolePolicy(
          new PolicyStatement({ actions: ['autoscaling:SetDesiredCapacity'], resources: [group.autoScalingGroupArn] }),
        ),
    },
    /DefaultPolicy\/Resource refers to the group/,
  ],
  ['a wait of over 48 hours', { fence: { longestJob: Duration.hours(49) } }, /48 hours at most/],
  [
    'a wait that is shorter than a job',
    { fence: { longestJob: Duration.hours(1), worker: { command: ['job'], jobTimeout: Duration.hours(2) } } },
    /shorter than worker.jobTimeout/,
  ],
  [
    'a duration that is a parameter',
    {
      fence: ({ stack }) => ({
        longestJob: Duration.hours(new CfnParameter(stack, 'Hours', { type: 'Number' }).valueAsNumber),
      }),
    },
    /known at synth/,
  ],
  ['a duration as text', worker({ heartbeat: '20s' }), /worker.heartbeat must be a Duration/],
  [
    'a heartbeat that the worker refuses',
    worker({ heartbeat: Duration.minutes(5) }),
    /User\/Fence: .*heartbeat.*100ms to 1m/,
  ],
  ['no slots', worker({ concurrency: 0 }), /from 1 to 1000/],
  ['a misspelt worker prop', worker({ concurency: 2 }), /no prop worker.concurency/],
  ['an empty command', worker({ command: [] }), /list of words/],
  ['a command as one string', worker({ command: 'bash job.sh' }), /list of words/],
  ['both a command and a program', worker({ program: ['a'] }), /either worker.command or worker.program/],
  ['an empty list of queues', { fence: { queue: [] } }, /a list of 1 to 10/],
  ["a queue's URL in the list", { fence: ({ queue }) => ({ queue: [queue, queue.queueUrl] }) }, /must be an SQS queue/],
  ['a queue that is listed twice', { fence: ({ queue }) => ({ queue: [queue, queue] }) }, /Give each queue once/],
  ['more weights than queues', worker({ queueWeights: [3, 1] }), /one weight for each queue, but has 2 for 1/],
  ['a command with no queue', { fence: { ...worker().fence, queue: undefined } }, /Give queue/],
  ['files that are not there', worker({ files: 'no-such-folder' }), /must be a folder/],
  ['a variable that no shell has', worker({ environment: { 'A-B': '1' } }), /"A-B"/],
  [
    'a variable that the fence sets',
    worker({ environment: { IDLEFENCE_TABLE: 'x' } }),
    /Remove it from worker.environment/,
  ],
  ['a label that no worker takes', worker({ labels: { 'a b': '' } }), /labels.*must start with a letter/],
  ['a label that would be read as two', worker({ labels: { a: 'b,c' } }), /"a=b,c".*no comma/],
  ['user data over 16 KiB', worker({ environment: { BIG: 'x'.repeat(16_384) } }), /16 KiB/],
  [
    'user data that is no script',
    withTemplate({ userData: UserData.custom('#cloud-config') }),
    /must be a shell script/,
  ],
  ['Amazon Linux 2', withTemplate({ machineImage: MachineImage.latestAmazonLinux2() }), /latestAmazonLinux2023/],
  [
    'Windows',
    withTemplate({ machineImage: MachineImage.latestWindows(WindowsVersion.WINDOWS_SERVER_2022_ENGLISH_CORE_BASE) }),
    /not Windows/,
  ],
  [
    'two workers in one launch template',
    {
      ...withTemplate(),
      after: second(({ stack }) => ({
        group: { launchTemplate: stack.node.findChild('Template') },
        ...worker().fence,
      })),
    },
    /a launch template of its own/,
  ],
])('synth refuses %s, and names the fix', (_, { after, ...options }, message) => {
  expect(() => {
    const made = userStack(options);
    after?.(made);
    made.app.synth();
  }).toThrow(message);
});

test.each([
  ['that stops instances', 1, {}, LifecycleTransition.INSTANCE_TERMINATING],
  ['with a launch hook', 0, {}, LifecycleTransition.INSTANCE_LAUNCHING],
  ['that keeps them running', 0, { poolState: PoolState.RUNNING }, LifecycleTransition.INSTANCE_TERMINATING],
])('installing the worker in a warm pool %s gets %i warnings', (_, count, pool, lifecycleTransition) => {
  const { stack, group } = userStack(worker());
  group.addWarmPool(pool);
  group.addLifecycleHook('Hook', { lifecycleTransition });
  expect(Annotations.fromStack(stack).findWarning('/User/Fence', Match.stringLikeRegexp('warm pool'))).toHaveLength(
    count,
  );
});

test('a group may be retained together with its fence', () => {
  const { app, stack } = userStack();
  RemovalPolicies.of(stack).retain();
  expect(() => app.synth()).not.toThrow();
});
