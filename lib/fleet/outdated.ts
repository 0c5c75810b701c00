// Whether an instance was launched from something that its group no longer launches from.
import { type Ec2, type Group, type GroupInstance, launchSourceKey } from '../core/group.ts';

/**
 * What the group would launch from now, as `launchSourceKey` names it, in a fixed order. A mixed-instances policy can
 * have several. EC2 is asked only if the group names a version as `$Latest` or `$Default`, which takes the right
 * ec2:DescribeLaunchTemplates.
 */
export async function currentSources(
  { sources, floatingTemplates = [] }: Group,
  ec2: Pick<Ec2, 'templateVersions'>,
): Promise<string[]> {
  const ids = [...new Set(floatingTemplates.map(({ id }) => id))];
  const versions = ids.length > 0 ? await ec2.templateVersions(ids) : undefined;
  const resolved = floatingTemplates.map(({ id, alias }) => {
    const key = launchSourceKey({ template: { id, version: versions?.get(id)?.[alias] ?? 0 } });
    if (key === undefined)
      throw new Error(`EC2 does not know the launch template ${id}, which the group launches from.`);
    return key;
  });
  return [...new Set([...sources, ...resolved])].sort();
}

/**
 * After a roll-back, the newer version is the outdated one. An instance that was attached, or whose launch configuration
 * has been deleted, is outdated too.
 * @param sources from `currentSources`
 */
export function isOutdated(
  instance: Pick<GroupInstance, 'template' | 'configuration'>,
  sources: readonly string[],
): boolean {
  if (sources.length === 0) return false;
  const source = launchSourceKey(instance);
  if (source !== undefined) return !sources.includes(source);
  // If Auto Scaling gives no number for the version, a replacement would look the same, so only the template counts.
  return !sources.some((current) => current.split(':')[0] === instance.template?.id);
}
