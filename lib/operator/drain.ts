// An operator's drain: the instance finishes its jobs, and takes no more until the drain is undone.

import { sleep } from '../core/clock.ts';
import type { Group, GroupInstance } from '../core/group.ts';
import { heartbeatMsFor, SECOND } from '../core/timing.ts';
import { withDrain } from '../fence/annotations.ts';
import { jobsOn } from '../fence/record.ts';
import { hasLiveHold, isInDoubt } from '../fence/state.ts';
import { updateAll } from '../fence/table.ts';
import { placeholderRecord } from '../fence/transitions.ts';
import { type Member, readMembers } from '../fleet/members.ts';
import { findGroup, notInGroup, type OperatorServices } from './group.ts';

/** Nothing says whether work runs on such an instance, and waiting will not tell. */
const IN_DOUBT = ['silent', 'unknown', 'orphaned-hold', 'unreadable'] as const;

/**
 * `serving` has no drain. `settling` is idle, but its worker may not have heard of the drain yet, or may still have a
 * receive open.
 */
export type DrainState = 'serving' | 'draining' | 'settling' | 'drained' | 'gone' | (typeof IN_DOUBT)[number];

export interface InstanceDrain {
  readonly id: string;
  readonly state: DrainState;
  readonly jobs: number;
}

export interface DrainRequest {
  readonly group: string;
  readonly ids: readonly string[] | 'all';
  readonly undo?: boolean;
  /** How long to wait for the jobs to end. @default not at all */
  readonly waitMs?: number;
  onProgress?(instances: readonly InstanceDrain[]): void;
}

export interface DrainResult {
  readonly group: string;
  readonly outcome: 'done' | 'timed-out' | 'incomplete';
  readonly changed: number;
  readonly instances: readonly InstanceDrain[];
}

const LONGEST_POLL_MS = 20 * SECOND;

export const isDrainInDoubt = ({ state }: { readonly state: string }): boolean =>
  IN_DOUBT.some((doubt) => doubt === state);

/** A large group is polled less often, which leaves the table and the account's rate limit to others. */
export const pollEveryMs = ({ instances }: Group): number => 3 * SECOND + 2 * instances.length;

function drainState({ recordState, record, readAt }: Member): DrainState {
  // The next poll will probably read the record, so the wait goes on.
  if (recordState === 'unread') return 'draining';
  // Live jobs are waited for even beside an orphaned hold. Reporting that hold first would invite `replace --force`.
  if (record && hasLiveHold(record, readAt)) return record.drain ? 'draining' : 'serving';
  if (isInDoubt(recordState)) return recordState;
  if (!record?.drain) return 'serving';
  const heardBy = record.drain.since + heartbeatMsFor(record.silentAt - record.heartbeatAt) + LONGEST_POLL_MS;
  return record.claim || readAt > heardBy ? 'drained' : 'settling';
}

/** @param member the instance, unless it has left the group */
export function describeDrain(id: string, member: Member | undefined): InstanceDrain {
  return { id, state: member ? drainState(member) : 'gone', jobs: member?.record ? jobsOn(member.record) : 0 };
}

/** An instance with no record gets one, so that a worker which starts later finds the drain. */
export function setDrained(
  group: string,
  instances: readonly GroupInstance[],
  drained: boolean,
  services: OperatorServices,
): Promise<Set<string>> {
  const zones = new Map(instances.map(({ arn, zone }) => [arn, zone]));
  return updateAll(services, [...zones.keys()], (arn, reading) => {
    const now = services.clock.now();
    const record =
      reading.kind === 'found' ? reading.record : placeholderRecord({ arn, group, zone: zones.get(arn) ?? '' }, now);
    if (reading.kind === 'unreadable' || Boolean(record.drain) === drained) return undefined;
    return withDrain(record, drained ? now : undefined);
  });
}

async function readDrains(
  ids: readonly string[],
  instances: readonly GroupInstance[],
  services: OperatorServices,
): Promise<InstanceDrain[]> {
  const wanted = new Set(ids);
  const members = await readMembers(
    services,
    instances.filter(({ id }) => wanted.has(id)),
  );
  const byId = new Map(members.map((member) => [member.id, member]));
  return ids.map((id) => {
    const drain = describeDrain(id, byId.get(id));
    // A worker falls silent when its instance shuts down, and that is no cause for doubt.
    return byId.get(id)?.phase === 'leaving' && isDrainInDoubt(drain) ? { ...drain, state: 'gone' } : drain;
  });
}

/** Drains instances or undoes that. A repeat changes nothing. */
export async function drain(request: DrainRequest, services: OperatorServices): Promise<DrainResult> {
  const { autoScaling, clock } = services;
  const { ids, undo = false, waitMs } = request;
  const group = await findGroup(autoScaling, request.group);
  // An instance that has been scaled in to the warm pool still has its drain, so `undo` includes the pool.
  const members = [...group.instances, ...(undo && group.hasWarmPool ? await autoScaling.warmPool(group) : [])];
  const byId = new Map(members.map((one) => [one.id, one]));
  const wanted = [...new Set(ids === 'all' ? byId.keys() : ids)];
  const outsiders = wanted.filter((id) => !byId.has(id));
  if (outsiders.length > 0) throw notInGroup(outsiders, group.name);
  const targets = wanted.flatMap((id) => byId.get(id) ?? []);
  const { size: changed } = await setDrained(group.name, targets, !undo, services);

  const dueAt = clock.monotonic() + (waitMs ?? 0);
  const isBusy = ({ state }: InstanceDrain): boolean => state === 'draining' || state === 'settling';
  let instances = await readDrains(wanted, members, services);
  while (instances.some(isBusy) && clock.monotonic() < dueAt) {
    request.onProgress?.(instances);
    await sleep(clock, Math.min(pollEveryMs(group), dueAt - clock.monotonic()));
    instances = await readDrains(wanted, (await findGroup(autoScaling, group.name)).instances, services);
  }
  const result = { group: group.name, changed, instances };
  if (waitMs !== undefined && instances.some(isBusy)) return { outcome: 'timed-out', ...result };
  const failed = ({ state }: InstanceDrain): boolean =>
    waitMs === undefined ? state === 'unreadable' : state !== 'drained' && state !== 'gone';
  return { outcome: instances.some(failed) ? 'incomplete' : 'done', ...result };
}
