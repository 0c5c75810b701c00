// How `status` and `explain` show what an instance was launched from, and what runs on it.
import { messageOf } from '../core/errors.ts';
import type { Ec2, Group } from '../core/group.ts';
import { currentSources } from '../fleet/outdated.ts';
import type { RunningJob } from '../operator/running-jobs.ts';
import type { InstanceStatus, LaunchSources } from '../operator/status.ts';
import { present, span } from './text.ts';

/** Most groups need no call to EC2, whose client is slow to load. */
let client: Promise<Ec2> | undefined;
const lazyEc2: Pick<Ec2, 'templateVersions'> = {
  async templateVersions(ids) {
    client ??= import('../aws/ec2.ts').then(({ ec2 }) => ec2());
    return (await client).templateVersions(ids);
  },
};

/** The rest of the output is still of use to an operator who may not ask EC2. */
export function readSources(group: Group, ec2 = lazyEc2): Promise<LaunchSources> {
  return currentSources(group, ec2).then(
    (sources) => ({ sources }),
    (error: unknown) => ({ sourcesProblem: messageOf(error) }),
  );
}

export function versionText({ launchTemplate, outdated }: InstanceStatus): string {
  return present([launchTemplate?.version !== undefined && `v${launchTemplate.version}`, outdated && 'outdated']).join(
    ' ',
  );
}

function estimateText({ endsAt, usualMs }: RunningJob, at: number): string {
  if (endsAt === undefined) return usualMs === undefined ? 'no estimate' : `usually ${span(usualMs)}`;
  return endsAt >= at ? `about ${span(endsAt - at)} left` : `${span(at - endsAt)} past its estimate`;
}

/** A job's name, where it comes from, its age and its estimate. */
export function jobCells(job: RunningJob, at: number): string[] {
  const { id, queue = '', client, startedAt } = job;
  const age = startedAt === undefined ? 'age unknown' : span(at - startedAt);
  return [id, client === undefined ? queue : `${client} (agent)`, age, estimateText(job, at)];
}
