// A user's app. One stack has the prebuilt policy, and one, in a stage, has a handler of the user's own.
import { App, Stack, Stage } from 'aws-cdk-lib';
import { AutoScalingGroup } from 'aws-cdk-lib/aws-autoscaling';
import { InstanceType, MachineImage, Vpc } from 'aws-cdk-lib/aws-ec2';
import { Runtime } from 'aws-cdk-lib/aws-lambda';
import { NodejsFunction } from 'aws-cdk-lib/aws-lambda-nodejs';
import { IdleFence } from 'idlefence/cdk';

const groupIn = (stack: Stack): AutoScalingGroup =>
  new AutoScalingGroup(stack, 'Workers', {
    vpc: new Vpc(stack, 'Vpc'),
    instanceType: new InstanceType('t3.micro'),
    machineImage: MachineImage.latestAmazonLinux2023(),
  });

const app = new App();

const builds = new Stack(app, 'Builds');
new IdleFence(builds, 'Fence', { autoScalingGroup: groupIn(builds) });

const renders = new Stack(new Stage(app, 'Live'), 'Renders');
const handler = new NodejsFunction(renders, 'Handler', { entry: 'policy.mts', runtime: Runtime.NODEJS_24_X });
new IdleFence(renders, 'Farm', { autoScalingGroup: groupIn(renders), handler });
