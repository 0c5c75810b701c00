// An operator's drain: the instance finishes its jobs, and takes no more until the drain is undone.
import { sleep } from '../core/clock.ts';
import { SettingError } from '../core/errors.ts';
import type { Group, GroupInstance } from '../core/group.ts';
import { describeSetting } from '../core/settings.ts';
import { heartbeatMsFor, SECOND } from '../core/timing.ts';
import { type InstanceRecord, jobsOn } from '../fence/record.ts';
import { classify } from '../fence/state.ts';
import { isPlaceholder, placeholderRecord, seal } from '../fence/transitions.ts';
import { changeAll, type SteeringServices } from './changes.ts';
import { findGroup } from './policy-change.ts';
import { readAll, type TimedReading } from './readings.ts';

/** Nothing says whether work runs on such an instance, and waiting will not tell. */
export const IN_DOUBT = ['silent', 'unknown', 'orphaned-hold', 'unreadable'] as const;

/** `settling` is idle, but a worker may not have heard yet, or have a receive open. `serving` has no drain. */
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

export const isInDoubt = ({ state }: { readonly state: string }): boolean => IN_DOUBT.some((doubt) => doubt === state);

/** A large group is looked at less often, which leaves the table and the account's rate limit to others. */
export const lookEveryMs = ({ instances }: Group): number => 3 * SECOND + 2 * instances.length;

export function recordIn(sighting: TimedReading | undefined): InstanceRecord | undefined {
  return sighting?.reading.kind === 'found' ? sighting.reading.record : undefined;
}

export function stateOf(sighting: TimedReading | undefined): Exclude<DrainState, 'gone'> {
  const record = recordIn(sighting);
  if (!sighting || sighting.reading.kind === 'unprocessed') return 'draining';
  if (!record) return sighting.reading.kind === 'absent' ? 'unknown' : 'unreadable';
  if (isPlaceholder(record)) return 'unknown';
  const standing = classify(sighting.reading, sighting.at);
  if (standing === 'silent' || standing === 'orphaned-hold') return standing;
  if (!record.drain) return 'serving';
  if (standing === 'busy') return 'draining';
  const heardBy = record.drain.since + heartbeatMsFor(record.silentAt - record.heartbeatAt) + LONGEST_POLL_MS;
  return record.claim || sighting.at > heardBy ? 'drained' : 'settling';
}

export function notInGroup(ids: readonly string[], group: string): SettingError {
  return new SettingError(
    `Not in the group ${group}: ${ids.join(', ')}. Check the ids, and ${describeSetting('group')}.`,
  );
}

/** An instance with no record gets one, so that a worker which starts later finds the drain. */
export function setDrained(
  group: string,
  instances: readonly GroupInstance[],
  drained: boolean,
  services: SteeringServices,
): Promise<Set<string>> {
  const { clock, random } = services;
  const zones = new Map(instances.map(({ arn, zone }) => [arn, zone]));
  return changeAll(
    [...zones.keys()],
    (arn, reading) => {
      const now = clock.now();
      const record =
        reading.kind === 'found' ? reading.record : placeholderRecord({ arn, group, zone: zones.get(arn) ?? '' }, now);
      if (reading.kind === 'unreadable' || Boolean(record.drain) === drained) return undefined;
      return seal({ ...record, drain: drained ? { since: now } : undefined }, random.id(), now);
    },
    services,
  );
}

async function look(
  targets: readonly GroupInstance[],
  members: readonly GroupInstance[],
  services: SteeringServices,
): Promise<InstanceDrain[]> {
  const phases = new Map(members.map(({ id, phase }) => [id, phase]));
  const arns = targets.filter(({ id }) => phases.has(id)).map(({ arn }) => arn);
  const sightings = await readAll(arns, services.store, services);
  return targets.map(({ id, arn }) => {
    const record = recordIn(sightings.get(arn));
    const jobs = record ? jobsOn(record) : 0;
    const state = stateOf(sightings.get(arn));
    const gone = !phases.has(id) || (phases.get(id) === 'leaving' && isInDoubt({ state }));
    return { id, state: gone ? 'gone' : state, jobs };
  });
}

/** Drains instances or undoes that. A repeat changes nothing. */
export async function drain(request: DrainRequest, services: SteeringServices): Promise<DrainResult> {
  const { autoScaling, clock } = services;
  const { ids, undo = false, waitMs } = request;
  const group = await findGroup(autoScaling, request.group);
  // An instance that has been scaled in to the warm pool has taken its drain along.
  const members = [...group.instances, ...(undo && group.hasWarmPool ? await autoScaling.warmPool(group) : [])];
  const byId = new Map(members.map((one) => [one.id, one]));
  const wanted = [...new Set(ids === 'all' ? byId.keys() : ids)];
  const strangers = wanted.filter((id) => !byId.has(id));
  if (strangers.length > 0) throw notInGroup(strangers, group.name);
  const targets = wanted.flatMap((id) => byId.get(id) ?? []);
  const { size: changed } = await setDrained(group.name, targets, !undo, services);

  const dueAt = clock.monotonic() + (waitMs ?? 0);
  const isBusy = ({ state }: InstanceDrain): boolean => state === 'draining' || state === 'settling';
  let instances = await look(targets, members, services);
  while (instances.some(isBusy) && clock.monotonic() < dueAt) {
    request.onProgress?.(instances);
    await sleep(clock, Math.min(lookEveryMs(group), dueAt - clock.monotonic()));
    instances = await look(targets, (await findGroup(autoScaling, group.name)).instances, services);
  }
  const result = { group: group.name, changed, instances };
  if (waitMs !== undefined && instances.some(isBusy)) return { outcome: 'timed-out', ...result };
  const failed = ({ state }: InstanceDrain): boolean =>
    waitMs === undefined ? state === 'unreadable' : state !== 'drained' && state !== 'gone';
  return { outcome: instances.some(failed) ? 'incomplete' : 'done', ...result };
}
