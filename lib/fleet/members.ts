// An instance of the group beside its record.

import { type Group, type GroupInstance, totalCapacity } from '../core/group.ts';
import { type InstanceRecord, isHeld, oldestJobStart } from '../fence/record.ts';
import { classify, type InstanceState, isInDoubt } from '../fence/state.ts';
import { readAll, type TableServices, type TimedReading } from '../fence/table.ts';
import { liftsProtection } from '../fence/transitions.ts';
import type { FleetState } from './states.ts';

export interface Member extends GroupInstance {
  readonly record?: InstanceRecord;
  /** What the record says. `state` is Auto Scaling's word for the instance. */
  readonly recordState: InstanceState;
  readonly readAt: number;
  /** When the oldest job began, among those of workers that are still heard from. */
  readonly oldestJobAt?: number;
  /** Set while a worker there keeps failing its jobs. */
  readonly failingSince?: number;
}

export function toMember<Instance>(
  instance: Instance,
  { reading, at }: TimedReading = { reading: { kind: 'unprocessed' }, at: 0 },
): Instance & Omit<Member, keyof GroupInstance> {
  const record = reading.kind === 'found' ? reading.record : undefined;
  const isLive = ({ silentAt }: { readonly silentAt: number }): boolean => at < silentAt;
  const holds = Object.fromEntries(Object.entries(record?.holds ?? {}).filter(([, hold]) => isLive(hold)));
  const failing = Object.values(record?.failing ?? {}).filter(isLive);
  return {
    ...instance,
    record,
    recordState: classify(reading, at),
    readAt: at,
    oldestJobAt: oldestJobStart({ holds }),
    failingSince: failing.length > 0 ? Math.min(...failing.map(({ since }) => since)) : undefined,
  };
}

export async function readMembers(services: TableServices, instances: readonly GroupInstance[]): Promise<Member[]> {
  const readings = await readAll(
    services,
    instances.map(({ arn }) => arn),
  );
  return instances.map((instance) => toMember(instance, readings.get(instance.arn)));
}

/** The word for an instance in the metrics and in `status`, which also show claims and cordons. */
export function fleetState({ recordState, record }: Member): FleetState {
  if (recordState === 'unreadable' || recordState === 'unread') return 'unknown';
  if (recordState === 'orphaned-hold') return 'orphaned';
  if (isInDoubt(recordState)) return recordState;
  if (record?.claim) return 'claimed';
  return record?.cordon ? 'cordoned' : recordState;
}

/** Whether the termination hook has something to wait for: a hold, or an `onTerminate` that has yet to run. */
export const hasWork = (record: InstanceRecord): boolean =>
  isHeld(record) || Object.keys(record.farewells ?? {}).length > 0;

export const isServing = ({ phase }: GroupInstance): boolean => phase === 'in-service';

export const isDoubted = ({ recordState }: Member): boolean => isInDoubt(recordState);

/** Whether the reconciler has claimed it in order to lift its protection. */
export const isClaimedForLifting = ({ record }: Member): boolean => liftsProtection(record?.claim);

export const isFailing = ({ failingSince }: Member): boolean => failingSince !== undefined;

/** The capacity in service beyond the desired one. It is 0 if every instance weighs more than that, since none can go. */
export function surplusOf({ instances, desiredCapacity }: Group): number {
  const serving = instances.filter(isServing);
  const surplus = totalCapacity(serving) - desiredCapacity;
  return serving.some(({ weight }) => weight <= surplus) ? surplus : 0;
}
