// Puts cordoned instances back to work when the desired capacity rises. The policy would do so only at its next call,
// and it is not called at all once the group has no surplus.
import { sort } from 'd3-array';
import { totalCapacity } from '../core/group.ts';
import { withoutCordon } from '../fence/annotations.ts';
import { AFTER_DRAINS, markedRange } from '../fence/index-keys.ts';
import { READ_BATCH } from '../fence/ports.ts';
import { type InstanceRecord, jobsOn } from '../fence/record.ts';
import { WRITES_AT_ONCE } from '../fence/table.ts';
import { isServing, type Member } from '../fleet/members.ts';
import { instanceWeight } from '../policy/assess.ts';
import { Forecast } from '../policy/cordon/forecast.ts';
import { isScaleInCordon } from '../scaling/survey.ts';
import type { Step } from './step.ts';

/** A call of the policy that was under way when the desired capacity rose may have left such cordons behind. */
export function cordonedBeyondSurplus(members: readonly Member[], desiredCapacity: number): number {
  const serving = members.filter(isServing);
  const cordoned = serving.filter(({ record }) => record?.cordon?.cause === 'SCALE_IN');
  return totalCapacity(cordoned) - Math.max(0, totalCapacity(serving) - desiredCapacity);
}

/**
 * The instances that are furthest from leaving go back first: the fullest, and of those the ones that will be free last.
 * The work follows the capacity to put back, and not the size of the fleet.
 */
export async function liftCordons(step: Step, capacity: number): Promise<void> {
  const { table, settings } = step;
  const range = { ...markedRange(settings.group, 'cordoned', step.now), from: AFTER_DRAINS };
  const { entries } = await table.list(range, READ_BATCH / 4 + capacity);
  const readings = await table.read([...new Set(entries.map(({ arn }) => arn))]);
  const cordoned = [...readings.values()]
    .flatMap((reading) => (reading.kind === 'found' ? reading.record : []))
    .filter(({ cordon, drain, silentAt }) => cordon && isScaleInCordon(cordon) && !drain && step.now < silentAt);
  const forecast = new Forecast(cordoned, step.now);
  const ordered = sort(
    cordoned,
    (record) => -jobsOn(record),
    (record) => -forecast.waitFor(record).expectedMs,
  );

  const lifted: InstanceRecord[] = [];
  let left = capacity;
  for (const record of ordered) {
    if (left <= 0) break;
    left -= instanceWeight(record.instanceType, settings.policy);
    lifted.push(record);
  }
  await step.each(lifted, WRITES_AT_ONCE, (read) =>
    table.update(read, (record) =>
      record.cordon && isScaleInCordon(record.cordon) ? withoutCordon(record, record.cordon.id) : undefined,
    ),
  );
}
