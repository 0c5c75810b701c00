import {
  EC2Client,
  type EC2ClientConfig,
  type Instance,
  paginateDescribeInstances,
  paginateDescribeLaunchTemplates,
} from '@aws-sdk/client-ec2';
import type { Ec2 } from '../core/group.ts';
import { SECOND } from '../core/timing.ts';
import { call } from './call.ts';
import { connections } from './connections.ts';

const TIMEOUT_MS = 20 * SECOND;

export function ec2(config: EC2ClientConfig = {}): Ec2 {
  const client = new EC2Client({ ...connections(), ...config });
  const describe = <Fact>(ids: readonly string[], pick: (instance: Instance) => Fact): Promise<Map<string, Fact>> =>
    call('ec2:DescribeInstances', TIMEOUT_MS, async (options) => {
      // The ids are given as a filter, because one unknown id in `InstanceIds` would fail the whole call.
      const input = { Filters: [{ Name: 'instance-id', Values: [...ids] }] };
      const pages = await Array.fromAsync(paginateDescribeInstances({ client }, input, options));
      const instances = pages.flatMap((page) => page.Reservations ?? []).flatMap((one) => one.Instances ?? []);
      return new Map(instances.map((instance) => [instance.InstanceId ?? '', pick(instance)]));
    });
  return {
    states: (ids) => describe(ids, ({ State }) => State?.Name ?? ''),
    launchTimes: (ids) => describe(ids, ({ LaunchTime }) => LaunchTime?.getTime() ?? 0),
    templateVersions: (ids) =>
      call('ec2:DescribeLaunchTemplates', TIMEOUT_MS, async (options) => {
        const input = { LaunchTemplateIds: [...ids] };
        const pages = await Array.fromAsync(paginateDescribeLaunchTemplates({ client }, input, options));
        const templates = pages.flatMap(({ LaunchTemplates = [] }) => LaunchTemplates);
        return new Map(
          templates.map(({ LaunchTemplateId = '', LatestVersionNumber = 0, DefaultVersionNumber = 0 }) => [
            LaunchTemplateId,
            { $Latest: LatestVersionNumber, $Default: DefaultVersionNumber },
          ]),
        );
      }),
  };
}
