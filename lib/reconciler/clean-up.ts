import type { Group } from '../core/group.ts';
import { instanceArn, instanceIdOf } from '../core/names.ts';
import { READ_BATCH } from '../core/ports.ts';
import { everyRange, type IndexRange, rangeAfter } from '../fence/index-keys.ts';
import type { InstanceRecord } from '../fence/record.ts';
import { batchesOf, type Step, WRITES_AT_ONCE } from './step.ts';

const PAGE = 5000;

async function listed(step: Step, range: IndexRange): Promise<string[]> {
  const { entries, more } = await step.records.list(range, PAGE);
  const last = entries.at(-1);
  const rest = more && last ? await listed(step, rangeAfter(range, last.position)) : [];
  return [...entries.map(({ arn }) => arn), ...rest];
}

/**
 * Rule 4: removes a record only when EC2 says `terminated`. That EC2 does not know an instance proves nothing, since
 * it does not know a new one at once either. Such a record expires by itself, unless it has a hold.
 * @returns the records that it has removed
 */
export async function cleanUp(step: Step, group: Group): Promise<InstanceRecord[]> {
  const members = new Set(group.instances.map(({ arn }) => arn));
  const arns = new Set((await Promise.all(everyRange(group.name).map((range) => listed(step, range)))).flat());
  // A shared table can hold a group of the same name in another account or region.
  const strays = [...arns].filter((arn) => !members.has(arn) && arn === instanceArn(group.account, instanceIdOf(arn)));
  const states = await step.ec2States(strays.map(instanceIdOf));
  const dead = strays.filter((arn) => states.get(instanceIdOf(arn)) === 'terminated');

  const removed: InstanceRecord[] = [];
  for (const batch of batchesOf(dead, READ_BATCH)) {
    await step.each([...(await step.records.read(batch))], WRITES_AT_ONCE, async ([arn, reading]) => {
      if (reading.kind !== 'found') return;
      if (await step.call(() => step.services.store.remove(arn, reading.record.revision))) removed.push(reading.record);
    });
  }
  const message = `Removed the records of terminated instances: ${removed.length}.`;
  if (removed.length > 0)
    step.services.log({ level: 'info', event: 'records-removed', message, removed: removed.length });
  return removed;
}
