// Which instances are outdated, by what the real SDK makes of Auto Scaling's and EC2's replies.
import { expect, onTestFinished, test } from 'vitest';
import { autoScaling } from '../../lib/aws/auto-scaling.ts';
import { ec2 } from '../../lib/aws/ec2.ts';
import { readSetting } from '../../lib/core/settings.ts';
import { currentSources, isOutdated } from '../../lib/fleet/outdated.ts';
import { modelActions } from '../../lib/local/servers/model-actions.ts';
import { perform, startQueryServer } from '../../lib/local/servers/query-server.ts';
import { rig } from '../support/model-group.ts';

const template = (LaunchTemplateId, Version) => ({ LaunchTemplateId, Version });
const INSTANCES = {
  a1: { LaunchTemplate: template('lt-a', 1) },
  a2: { LaunchTemplate: template('lt-a', 2) },
  a3: { LaunchTemplate: template('lt-a', 3) },
  b1: { LaunchTemplate: template('lt-b', 1) },
  configured: { LaunchConfigurationName: 'blue' },
  attached: {},
};

async function upToDate(launchesFrom) {
  const Instances = Object.entries(INSTANCES).map(([InstanceId, source]) => ({ InstanceId, ...source }));
  const server = await startQueryServer(
    perform({
      DescribeAutoScalingGroups: () => ({
        AutoScalingGroups: [{ AutoScalingGroupName: 'workers', Instances, ...launchesFrom }],
      }),
      DescribeLaunchTemplates: () => ({
        launchTemplates: [{ launchTemplateId: 'lt-a', latestVersionNumber: 3, defaultVersionNumber: 2 }],
      }),
    }),
  );
  onTestFinished(() => server.stop());
  const client = { endpoint: server.url };
  const group = await autoScaling(client).describe('workers');
  const sources = await currentSources(group, ec2(client));
  return group.instances.filter((one) => !isOutdated(one, sources)).map(({ id }) => id);
}

const mixed = {
  LaunchTemplateSpecification: template('lt-a', '$Latest'),
  Overrides: [{ InstanceType: 'm7i.large' }, { LaunchTemplateSpecification: template('lt-b', 1) }],
};

test.each([
  ['an earlier version', { LaunchTemplate: template('lt-a', 1) }, ['a1']],
  ['$Latest', { LaunchTemplate: template('lt-a', '$Latest') }, ['a3']],
  ['$Default', { LaunchTemplate: template('lt-a', '$Default') }, ['a2']],
  ['a template with no version', { LaunchTemplate: template('lt-a') }, ['a2']],
  ['a mixed-instances policy', { MixedInstancesPolicy: { LaunchTemplate: mixed } }, ['a3', 'b1']],
  ['a launch configuration', { LaunchConfigurationName: 'blue' }, ['configured']],
  ['another launch configuration', { LaunchConfigurationName: 'green' }, []],
])('the instances that are up to date in a group that launches from %s', async (_, launchesFrom, expected) => {
  expect(await upToDate(launchesFrom)).toEqual(expected);
});

test('a template that EC2 does not know makes no instance outdated', async () => {
  await expect(upToDate({ LaunchTemplate: template('lt-b', '$Latest') })).rejects.toThrow(/does not know .* lt-b/);
});

test("the real SDK resolves the model's template, and moves its instances into and out of standby", async () => {
  const { group } = rig({ fleet: { a: 3 }, versionAlias: '$Latest', maxSize: 4 });
  const server = await startQueryServer(perform(modelActions(group)));
  onTestFinished(() => server.stop());
  const service = autoScaling({ endpoint: server.url });
  const ids = group.instances.slice(0, 2).map(({ id }) => id);
  group.changeTemplate();
  await service.enterStandby('workers', ids);
  const described = await service.describe('workers');
  expect(described).toMatchObject({
    desiredCapacity: 1,
    maxSize: 4,
    instances: [{ phase: 'standby' }, { phase: 'standby' }, { phase: 'in-service' }],
  });
  expect(await currentSources(described, ec2({ endpoint: server.url }))).toEqual(['lt-simulated:2']);
  await service.exitStandby('workers', ids);
  expect([group.desiredCapacity, group.inService.length]).toEqual([3, 3]);
  await expect(service.setDesiredCapacity('workers', 5)).rejects.toMatchObject({ fault: 'invalid' });
});

test.each(['0', '0%', '101%', '-1', '1.5', '2 %', 'all'])('a surge of %s is refused', (surge) => {
  expect(() => readSetting('replaceOutdated', surge, {})).toThrow(/must be a count such as 3, or a percentage/);
});
