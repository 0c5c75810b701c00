import type { Group } from '../core/group.ts';
import { SECOND } from '../core/timing.ts';
import type { LaunchSource } from '../fence/record.ts';
import { isServing, type Member } from '../fleet/members.ts';
import { batchesOf, type Step, WRITES_AT_ONCE } from './step.ts';

const NAMES_A_CALL = 50;

/** A configuration's date is filled in later. */
function sourceOf({ template, configuration = '' }: Member, group: Group): LaunchSource {
  if (!template) return { kind: 'configuration', name: configuration, serial: 0 };
  const kind = group.templates.includes(template.id) ? 'current-template' : 'other-template';
  return { kind, name: template.id, serial: template.version };
}

/** Notes in each record what its instance was launched from: one write an instance, and one when the group moves on. */
export async function recordLaunchSource(step: Step, group: Group, members: readonly Member[]): Promise<void> {
  const due = members.filter(isServing).flatMap((member) => {
    const source = sourceOf(member, group);
    const { kind, name, serial } = member.record?.launchedFrom ?? {};
    const same = kind === source.kind && name === source.name && (!member.template || serial === source.serial);
    return member.record && !same ? [{ record: member.record, source }] : [];
  });
  const names = new Set(due.flatMap(({ source }) => (source.kind === 'configuration' && source.name) || []));
  const dates = new Map<string, number>();
  for (const batch of batchesOf([...names], NAMES_A_CALL)) {
    for (const [name, at] of await step.call(() => step.services.autoScaling.configurationDates(batch))) {
      dates.set(name, Math.floor(at / SECOND));
    }
  }
  await step.each(due, WRITES_AT_ONCE, ({ record: read, source }) => {
    const launchedFrom = { ...source, serial: dates.get(source.name) ?? source.serial };
    return step.write(read, (record) => ({ ...record, launchedFrom }));
  });
}
