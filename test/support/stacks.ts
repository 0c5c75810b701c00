import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { App, Stack } from 'aws-cdk-lib';
import { AutoScalingGroup } from 'aws-cdk-lib/aws-autoscaling';
import { InstanceType, LaunchTemplate, MachineImage, UserData, Vpc } from 'aws-cdk-lib/aws-ec2';
import { Role, ServicePrincipal } from 'aws-cdk-lib/aws-iam';
import { Code, Function as LambdaFunction, Runtime } from 'aws-cdk-lib/aws-lambda';
import { Queue } from 'aws-cdk-lib/aws-sqs';
import { afterAll } from 'vitest';
import { IdleFence } from '../../infra/index.ts';
import { ROOT } from './processes.ts';

const FLAGS = JSON.parse(readFileSync(join(ROOT, 'cdk.json'), 'utf8')).context;
export const scratch = mkdtempSync(join(tmpdir(), 'idlefence-cdk-'));
afterAll(() => rmSync(scratch, { recursive: true, force: true }));

export function newApp(context = {}, flags = FLAGS) {
  return new App({ outdir: mkdtempSync(join(scratch, 'out-')), context: { ...flags, ...context } });
}

export const MACHINE = {
  instanceType: new InstanceType('t3.micro'),
  machineImage: MachineImage.latestAmazonLinux2023(),
};

export const roleFor = (scope, id, service) =>
  new Role(scope, id, { assumedBy: new ServicePrincipal(`${service}.amazonaws.com`) });

export function launchTemplate(stack, props) {
  const role = roleFor(stack, 'Role', 'ec2');
  return {
    launchTemplate: new LaunchTemplate(stack, 'Template', {
      ...MACHINE,
      role,
      userData: UserData.forLinux(),
      ...props,
    }),
  };
}

export function ownHandler(stack, props) {
  const code = Code.fromInline('exports.handler = async () => ({ InstanceIDs: [] });');
  return new LambdaFunction(stack, 'Own', { runtime: Runtime.NODEJS_24_X, handler: 'index.handler', code, ...props });
}

/** A user's stack. Each of `group`, `queue` and `fence` is props, or a function from what exists so far to props. */
export function userStack({ app = newApp(), env, group, queue, fence } = {}) {
  const made = { app, stack: new Stack(app, 'User', { env }) };
  const propsOf = (given) => (typeof given === 'function' ? given(made) : (given ?? {}));
  made.vpc = new Vpc(made.stack, 'Vpc', { maxAzs: 2, restrictDefaultSecurityGroup: false });
  made.queue = new Queue(made.stack, 'Jobs', propsOf(queue));
  const groupProps = propsOf(group);
  const machine = groupProps.launchTemplate || groupProps.mixedInstancesPolicy ? {} : MACHINE;
  made.group = new AutoScalingGroup(made.stack, 'Workers', { vpc: made.vpc, ...machine, ...groupProps });
  made.fence = new IdleFence(made.stack, 'Fence', {
    autoScalingGroup: made.group,
    queue: made.queue,
    ...propsOf(fence),
  });
  return made;
}
