// The group's instances beside their records, and what is counted of them. Pure.
import { capacityOf, type Group, type GroupInstance, hasPolicy, retains, type TerminationHook } from '../core/group.ts';
import { FLEET_METRICS } from '../core/names.ts';
import { hookCapMs, MINUTE, SECOND, SHORTEST_HOOK_TIMEOUT_MS } from '../core/timing.ts';
import { type Hold, type InstanceRecord, isFailing, oldestJobStart } from '../fence/record.ts';
import { classify } from '../fence/state.ts';
import { isPlaceholder } from '../fence/transitions.ts';
import type { TimedReading } from '../operator/readings.ts';
import type { ReconcilerSettings } from '../reconciler/settings.ts';

const CONDITIONS = ['idle', 'busy', 'cordoned', 'claimed', 'silent', 'unknown', 'orphaned'] as const;
export type Condition = (typeof CONDITIONS)[number];

export interface Member extends GroupInstance {
  readonly record?: InstanceRecord;
  /** The table has no item for it, as against one that could not be read. */
  readonly absent: boolean;
  readonly condition: Condition;
  /** When the oldest job of a worker that is still heard from began. */
  readonly oldestJobAt?: number;
  /** Set while a worker there keeps failing its jobs. */
  readonly failingSince?: number;
}

/** A heartbeat from further in the future would vouch for a dead worker until then, so it vouches for nothing. */
const MOST_AHEAD_MS = 10 * MINUTE;

export function conditionOf({ reading, at }: TimedReading): Condition {
  if (reading.kind !== 'found' || isPlaceholder(reading.record)) return 'unknown';
  const { holds, claim, cordon, heartbeatAt, silentAt: ownSilentAt } = reading.record;
  const isAhead = heartbeatAt - at > MOST_AHEAD_MS;
  // The clock may have been put right since a hold's last heartbeat, as another worker's later one then shows.
  const isLost = ({ silentAt }: Hold): boolean => at >= silentAt || isAhead || silentAt - ownSilentAt > MOST_AHEAD_MS;
  // Beside a live hold too: it will keep the instance once the other has gone.
  if (Object.values(holds).some(isLost)) return 'orphaned';
  const standing = classify(reading, at);
  if (standing === 'silent' || isAhead) return 'silent';
  if (claim || cordon) return claim ? 'claimed' : 'cordoned';
  return standing === 'busy' ? 'busy' : 'idle';
}

export function workOf({ reading, at }: TimedReading): Pick<Member, 'oldestJobAt' | 'failingSince'> {
  if (reading.kind !== 'found') return {};
  const { record } = reading;
  const isLive = ({ silentAt }: { readonly silentAt: number }): boolean => at < silentAt;
  const holds = Object.fromEntries(Object.entries(record.holds).filter(([, hold]) => isLive(hold)));
  const failing = Object.values(record.failing ?? {}).filter(isLive);
  return {
    oldestJobAt: oldestJobStart({ holds }),
    failingSince: isFailing(record, at) ? Math.min(...failing.map(({ since }) => since)) : undefined,
  };
}

export function memberOf(instance: GroupInstance, sighting: TimedReading | undefined): Member {
  const reading = sighting?.reading;
  return {
    ...instance,
    record: reading?.kind === 'found' ? reading.record : undefined,
    absent: reading?.kind === 'absent',
    condition: sighting ? conditionOf(sighting) : 'unknown',
    ...(sighting && workOf(sighting)),
  };
}

export const isServing = ({ phase }: GroupInstance): boolean => phase === 'in-service';

export const isDoubted = ({ condition }: Member): boolean => ['silent', 'unknown', 'orphaned'].includes(condition);

/** The capacity in service beyond the desired one. With weights, what is left over may be less than any instance. */
export function surplusOf({ instances, desiredCapacity }: Group): number {
  const serving = instances.filter(isServing);
  const surplus = capacityOf(serving) - desiredCapacity;
  return serving.some(({ weight }) => weight <= surplus) ? surplus : 0;
}

export function census(members: readonly Member[]): Record<string, number> {
  const byCondition = Map.groupBy(members, ({ condition }) => condition);
  return Object.fromEntries(CONDITIONS.map((name) => [FLEET_METRICS[name], byCondition.get(name)?.length ?? 0]));
}

/** What should guard the group's jobs, and does not. */
export function missingGuards(group: Group, hook: TerminationHook | undefined, settings: ReconcilerSettings): string[] {
  const { aliasArn, hookName, longestJobMs, centralProtection, shadow } = settings;
  const killsAtCap = hook && !retains(group, hook) && hookCapMs(hook.timeoutMs) < longestJobMs;
  const tooShort = hook && (hook.timeoutMs < SHORTEST_HOOK_TIMEOUT_MS || killsAtCap);
  return [
    shadow && hasPolicy(group) && 'The policy is attached, so this is no shadow. Detach it, or turn shadow mode off.',
    aliasArn && !hasPolicy(group, aliasArn) && `${aliasArn} is not the group's termination policy.`,
    hookName && !hook && `The group has no termination hook named ${hookName}.`,
    tooShort && `The hook's timeout of ${hook.timeoutMs / SECOND} s is too short to see the longest job through.`,
    hook?.abandons &&
      !group.retainsAbandoned &&
      'The group does not retain an instance whose hook times out. `idlefence attach` turns that on.',
    centralProtection && !group.protectsNewInstances && 'The group does not protect new instances from scale-in.',
  ].filter((problem) => typeof problem === 'string');
}
