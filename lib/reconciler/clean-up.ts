import { inBatches } from '../core/batches.ts';
import type { Group } from '../core/group.ts';
import { instanceArn, instanceIdOf } from '../core/names.ts';
import { everyRange, type IndexRange, rangeAfter } from '../fence/index-keys.ts';
import { READ_BATCH } from '../fence/ports.ts';
import type { InstanceRecord } from '../fence/record.ts';
import { WRITES_AT_ONCE } from '../fence/table.ts';
import type { Step } from './step.ts';

const PAGE = 5000;

async function listKeys(step: Step, range: IndexRange): Promise<string[]> {
  const { entries, more } = await step.table.list(range, PAGE);
  const last = entries.at(-1);
  const rest = more && last ? await listKeys(step, rangeAfter(range, last.position)) : [];
  return [...entries.map(({ arn }) => arn), ...rest];
}

/**
 * Rule 4: removes a record only when EC2 says `terminated`. An instance that EC2 does not know keeps its record,
 * since EC2 does not know a new instance at first either. That record expires by itself, unless it has a hold or
 * a roll-out has retired the instance.
 * @returns the records that it has removed
 */
export async function cleanUp(step: Step, group: Group): Promise<InstanceRecord[]> {
  const members = new Set(group.instances.map(({ arn }) => arn));
  const arns = new Set((await Promise.all(everyRange(group.name).map((range) => listKeys(step, range)))).flat());
  // A shared table can hold a group of the same name in another account or region.
  const outsiders = [...arns].filter(
    (arn) => !members.has(arn) && arn === instanceArn(group.account, instanceIdOf(arn)),
  );
  const states = await step.ec2States(outsiders.map(instanceIdOf));
  const dead = outsiders.filter((arn) => states.get(instanceIdOf(arn)) === 'terminated');

  const removed: InstanceRecord[] = [];
  for (const batch of inBatches(dead, READ_BATCH)) {
    await step.each([...(await step.table.read(batch)).values()], WRITES_AT_ONCE, async (reading) => {
      if (reading.kind === 'found' && (await step.table.remove(reading.record))) removed.push(reading.record);
    });
  }
  const message = `Removed the records of terminated instances: ${removed.length}.`;
  if (removed.length > 0)
    step.services.log({ level: 'info', event: 'records-removed', message, removed: removed.length });
  return removed;
}
