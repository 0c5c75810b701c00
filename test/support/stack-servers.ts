// Fakes of CloudFormation, IAM and Lambda, served on one loopback port with the fake Auto Scaling. They have only the
// actions that the stack's functions and the smoke test call.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { LOCAL_ACCOUNT } from '../../lib/local/environment.ts';
import { listen } from '../../lib/local/servers/emulators.ts';
import { queryListener, refusal } from '../../lib/local/servers/query-server.ts';
import { fakeAutoScaling } from './auto-scaling-server.ts';
import { STACK_ID } from './deployment.ts';
import { arnIn } from './iam.ts';
import { GROUP } from './records.ts';

/**
 * `passes` decides each request as IAM would. The returned object is a `fakeAutoScaling` with one `group`, and holds the
 * state of the other services too. Tests read and change it.
 */
export async function startControl(passes = () => true) {
  const autoScaling = fakeAutoScaling();
  const aws = Object.assign(autoScaling, {
    group: autoScaling.addGroup(GROUP, [], { MaxSize: 2 }),
    stack: { status: 'DELETE_IN_PROGRESS', template: 'WorkersASG', groupName: GROUP },
    /** The stack's resources, by logical id, and the variables of its functions, by name. */
    resources: {},
    environments: {},
    roles: [],
    invocations: [],
    replies: [],
  });
  const onGroup = {
    service: 'autoscaling',
    resource: aws.group.AutoScalingGroupARN,
    context: { 'aws:ResourceTag/aws:cloudformation:stack-id': STACK_ID },
  };
  const onStack = ({ StackName }) => ({ service: 'cloudformation', resource: StackName });
  const onRole = (name) => ({ service: 'iam', resource: `arn:aws:iam::${LOCAL_ACCOUNT}:role/${name}` });
  const pathOf = (name) => `aws-service-role/autoscaling.amazonaws.com/${name}`;
  const roleOf = ({ CustomSuffix }) => `AWSServiceRoleForAutoScaling${CustomSuffix ? `_${CustomSuffix}` : ''}`;
  const summaries = () =>
    Object.entries(aws.resources).map(([LogicalResourceId, PhysicalResourceId]) => ({
      LogicalResourceId,
      PhysicalResourceId,
    }));
  /** For each action of CloudFormation and IAM: what IAM is asked, and the result. A text result is an error's code. */
  const actions = {
    DescribeStacks: [onStack, () => ({ Stacks: [{ StackStatus: aws.stack.status }] })],
    GetTemplate: [onStack, () => ({ TemplateBody: aws.stack.template })],
    DescribeStackResource: [onStack, () => ({ StackResourceDetail: { PhysicalResourceId: aws.stack.groupName } })],
    ListStackResources: [onStack, () => ({ StackResourceSummaries: summaries() })],
    GetRole: [
      ({ RoleName }) => onRole(aws.roles.includes(RoleName) ? pathOf(RoleName) : RoleName),
      ({ RoleName }) => (aws.roles.includes(RoleName) ? { Role: { RoleName } } : 'NoSuchEntity'),
    ],
    CreateServiceLinkedRole: [
      (input) => onRole(pathOf(roleOf(input))),
      (input) => (aws.roles.includes(roleOf(input)) ? 'InvalidInput' : void aws.roles.push(roleOf(input))),
    ],
  };

  const autoScalingAction = (action) => [
    () => (action.startsWith('Describe') ? { service: 'autoscaling', resource: '*' } : onGroup),
    (input) => aws.serve(action, input),
  ];

  const onQuery = queryListener((action, input) => {
    const [ask, act] = actions[action] ?? autoScalingAction(action);
    const { service, ...question } = ask(input);
    const result = passes(action, { action: `${service}:${action}`, ...question }) ? act(input) : 'AccessDenied';
    if (typeof result === 'string') throw refusal(result, `${action} was refused.`);
    return result ?? {};
  });

  const server = createServer(async (request, response) => {
    if (request.method === 'PUT') {
      // S3 would refuse this too, since the URL is signed for no content type.
      if (request.headers['content-type']) return response.writeHead(403).end();
      aws.replies.push(await json(request));
      return response.end();
    }
    const name = /\/functions\/(.+)\/configuration/.exec(request.url)?.[1];
    if (name) {
      const question = { action: 'lambda:GetFunctionConfiguration', resource: arnIn('lambda', `function:${name}`) };
      const allowed = passes('GetFunctionConfiguration', { ...question, context: onGroup.context });
      return response
        .writeHead(allowed ? 200 : 403)
        .end(JSON.stringify({ Environment: { Variables: aws.environments[name] } }));
    }
    const invoked = /\/functions\/(.+)\/invocations/.exec(request.url);
    if (!invoked) return onQuery(request, response);
    const allowed = passes('Invoke', { action: 'lambda:InvokeFunction', resource: decodeURIComponent(invoked[1]) });
    if (allowed) aws.invocations.push(await json(request));
    response.writeHead(allowed ? 202 : 403).end();
  });
  return Object.assign(aws, await listen(server));
}

export const memberOf = (InstanceId, LifecycleState = 'InService') => ({
  InstanceId,
  AvailabilityZone: 'us-east-1a',
  LifecycleState,
});

export const hookOf = (LifecycleHookName, DefaultResult = 'ABANDON') => ({
  LifecycleHookName,
  LifecycleTransition: 'autoscaling:EC2_INSTANCE_TERMINATING',
  DefaultResult,
});

export function resourceEvent(RequestType, ResourceProperties, ResponseURL = '') {
  const ids = { StackId: STACK_ID, RequestId: 'request', LogicalResourceId: 'Resource', PhysicalResourceId: 'before' };
  return { RequestType, ResourceProperties, ResponseURL, ...ids };
}
