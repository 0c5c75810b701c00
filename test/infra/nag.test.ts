import { Validations } from 'aws-cdk-lib';
import { AwsSolutionsChecks } from 'cdk-nag';
import { expect, test } from 'vitest';
import { chooseStack } from '../../infra/app/choose-stack.ts';
import { newApp } from '../support/stacks.ts';

const RUNTIME = 'Node 24 is the long-term release that the bundles are built for and tested on.';

/** [construct, rule, reason] */
const CONTROL_PLANE = [
  ['Fence/Table', 'DDB3', 'Records describe this moment. A restored one would have lost its holds and claims.'],
  ['Fence/Policy/Function', 'L1', RUNTIME],
  ['Fence/ServiceRole/Function', 'L1', RUNTIME],
  ['Fence/Deployment/Function', 'L1', RUNTIME],
  ['Fence/Deployment/Role', 'IAM5[Resource::*]', 'Describe calls cannot be confined to a resource.'],
  [
    'Fence/Deployment/Role',
    'IAM5[Resource::arn:<AWS::Partition>:lambda:<AWS::Region>:<AWS::AccountId>:function:*]',
    "The function of a renamed fence is not in the template, so the statement is confined by the stack's tag instead.",
  ],
  ['Fence/Reconciler/Function', 'L1', RUNTIME],
  ['Fence/Reconciler/Notices', 'SQS3', 'The schedule finds every instance whose notice was lost.'],
  ['Fence/Reconciler/Role', 'IAM5[Resource::*]', 'Describe calls cannot be confined to a resource.'],
];
const ownGroup = (name, role = 'Fence/Reconciler/Role') => [
  role,
  `IAM5[Resource::arn:<AWS::Partition>:autoscaling:<AWS::Region>:<AWS::AccountId>:autoScalingGroup:*:autoScalingGroupName/${name}]`,
  "The wildcard is the group's random id. Its name confines the statement.",
];
const FLEET = [
  ...CONTROL_PLANE,
  ownGroup('<WorkersASG15B3D7F9>'),
  ['Fence/Scaling/Ticks', 'SQS3', 'A tick is worthless after a minute, and every pass sends new ones.'],
  ['Fence/Drain/Function', 'L1', RUNTIME],
  ['Fence/Drain/Role', 'IAM5[Resource::*]', 'DescribeAutoScalingGroups cannot be confined to a resource.'],
  ...['Fence/Drain/Role', 'Fence/Deployment/Role'].map((role) => [
    role,
    'IAM5[Resource::arn:<AWS::Partition>:autoscaling:<AWS::Region>:<AWS::AccountId>:autoScalingGroup:*]',
    "A replaced group has another name, so the statement is confined by the stack's tag instead.",
  ]),
  [
    'InstanceRole',
    'IAM5[Resource::arn:<AWS::Partition>:s3:::cdk-hnb659fds-assets-<AWS::AccountId>-<AWS::Region>/idlefence-c85948760a283515c617b78ccf3df53d6f6fef0381-*.zip]',
    "The prefix is the group's own. An instance that is booting still needs the files of the deploy before.",
  ],
  [
    'InstanceRole',
    'IAM5[Resource::*]',
    "DescribeAutoScalingInstances and Session Manager's channels cannot be confined, and an instance's ARN is not known.",
  ],
  ['Network', 'VPC7', 'The network admits nothing, and flow logs would cost money and outlive the stack.'],
  ['Workers', 'AS3', "Launches and terminations are routine here, and the policy's log and metrics report them."],
];

test.each([
  ['fleet', {}, FLEET],
  [
    'control plane',
    { group: 'workers', queueArn: 'arn:aws:sqs:us-east-1:123456789012:jobs' },
    [...CONTROL_PLANE, ownGroup('workers'), ownGroup('workers', 'Fence/Deployment/Role')],
  ],
])('cdk-nag finds nothing in the %s but what is suppressed with a reason', (_, context, suppressions) => {
  const app = newApp(context);
  const stack = chooseStack(app);
  const findings = () =>
    new AwsSolutionsChecks()
      .validateScope(app)
      .violations.flatMap(({ ruleName, violatingResources }) =>
        violatingResources.map((one) => [ruleName, one.constructPath]),
      );

  // One finding for each suppression, so that none outlives its cause.
  expect(findings()).toHaveLength(suppressions.length);
  for (const [path, rule, reason] of suppressions) {
    const construct = path.split('/').reduce((scope, id) => scope.node.findChild(id), stack);
    Validations.of(construct).acknowledge({ id: `AwsSolutions-${rule}`, reason });
  }
  expect(findings()).toEqual([]);
});
