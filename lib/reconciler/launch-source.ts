import { inBatches } from '../core/batches.ts';
import type { Group } from '../core/group.ts';
import { SECOND } from '../core/timing.ts';
import { withNotes } from '../fence/annotations.ts';
import type { LaunchSource } from '../fence/record.ts';
import { WRITES_AT_ONCE } from '../fence/table.ts';
import { isServing, type Member } from '../fleet/members.ts';
import type { Step } from './step.ts';

const NAMES_PER_CALL = 50;

/** A launch configuration's serial is its date, which takes another call and is filled in by the caller. */
function launchSource({ template, configuration = '' }: Member, group: Group): LaunchSource {
  if (!template) return { kind: 'configuration', name: configuration, serial: 0 };
  const kind = group.templates.includes(template.id) ? 'current-template' : 'other-template';
  return { kind, name: template.id, serial: template.version };
}

/**
 * Notes in each record what its instance was launched from, for the rules that prefer old templates. That takes one
 * write for each instance, and another if the group changes to a different template.
 */
export async function recordLaunchSource(step: Step, group: Group, members: readonly Member[]): Promise<void> {
  const due = members.filter(isServing).flatMap((member) => {
    const source = launchSource(member, group);
    const { kind, name, serial } = member.record?.launchedFrom ?? {};
    const same = kind === source.kind && name === source.name && (!member.template || serial === source.serial);
    return member.record && !same ? [{ record: member.record, source }] : [];
  });
  const names = new Set(due.flatMap(({ source }) => (source.kind === 'configuration' && source.name) || []));
  const dates = new Map<string, number>();
  for (const batch of inBatches([...names], NAMES_PER_CALL)) {
    for (const [name, at] of await step.call(() => step.services.autoScaling.configurationDates(batch))) {
      dates.set(name, Math.floor(at / SECOND));
    }
  }
  await step.each(due, WRITES_AT_ONCE, ({ record: read, source }) => {
    const launchedFrom = { ...source, serial: dates.get(source.name) ?? source.serial };
    return step.table.update(read, (record) => withNotes(record, { launchedFrom }));
  });
}
