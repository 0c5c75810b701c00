// Starts, steers and watches a roll-out. These commands only write to the group's item, and the reconciler does the rest.
import { sleep } from '../core/clock.ts';
import { isTransient, SettingError } from '../core/errors.ts';
import type { Ec2, Group } from '../core/group.ts';
import { DEFAULT_SURGE } from '../core/surge.ts';
import { MINUTE, SECOND } from '../core/timing.ts';
import { isPaused } from '../fence/record.ts';
import { withTable } from '../fence/table.ts';
import { updateGroupItem } from '../fleet/group-item.ts';
import { currentSources } from '../fleet/outdated.ts';
import { advance, capacityNow } from '../fleet/rollout/advance.ts';
import { ROLLOUT_REASONS } from '../fleet/rollout/reasons.ts';
import { Roster } from '../fleet/rollout/roster.ts';
import { newRollout, type Rollout } from '../fleet/rollout.ts';
import { readSnapshot } from '../fleet/snapshot.ts';
import type { PolicySettings } from '../policy/settings.ts';
import { findGroup, type OperatorServices } from './group.ts';

export interface RolloutRequest {
  /** @default that of the roll-out which is running, or else `DEFAULT_SURGE` */
  readonly surge?: string;
  readonly all?: boolean;
}

export interface RolloutPreview {
  /** What the group launches from. */
  readonly sources: readonly string[];
  readonly surge: string;
  /** The old instances that would be replaced, in that order. */
  readonly outdated: readonly string[];
  /** The old instances that would be left, with the rule or the state that keeps each. */
  readonly kept: Readonly<Record<string, string>>;
  /** The capacity that would be launched first. */
  readonly launches: number;
  /** Why the roll-out would have to wait. */
  readonly obstacle?: string;
}

/** `incomplete` means that it has stopped, was cancelled, has only kept instances left, or is not being worked on. */
export interface Watched {
  readonly outcome: 'done' | 'incomplete' | 'timed-out';
  readonly rollout?: Rollout;
  /** The reconciler has not touched the roll-out for several minutes. */
  readonly unattended?: true;
}

const POLL_MS = 5 * SECOND;
export const UNATTENDED_MS = 5 * MINUTE;

/** Asking for the roll-out that is already running changes only its surge. */
function requested(before: Rollout | undefined, { surge, all }: RolloutRequest, now: number): Rollout {
  const running = before?.state === 'running' ? before : undefined;
  if (running && (running.all || !all)) return { ...running, surge: surge ?? running.surge, reason: undefined };
  return newRollout({ surge: surge ?? running?.surge ?? DEFAULT_SURGE, all }, before, now);
}

/** Works out what the reconciler would do first. It writes nothing. */
export async function previewRollout(
  group: Group,
  request: RolloutRequest,
  policy: PolicySettings,
  services: OperatorServices & { readonly ec2: Ec2 },
): Promise<RolloutPreview> {
  const sources = await currentSources(group, services.ec2);
  const { members, groupItem, groupItemReading } = await readSnapshot(services, group);
  const now = services.clock.now();
  const rollout = requested(groupItem.rollout, request, now);
  // Whatever is in the group now was launched before the roll-out.
  const launchTimes = new Map(members.map(({ id }) => [id, 0]));
  const centralProtection = group.protectsNewInstances;
  const roster = new Roster(rollout, { group, members, sources, launchTimes, policy, centralProtection, now });
  const { moves } = advance(rollout, roster, {
    capacity: capacityNow(rollout, group, false, now),
    isGroupPaused: isPaused(groupItemReading, now),
    isRefreshing: (await services.autoScaling.refreshStartedAt(group.name)) !== undefined,
  });
  const kept = roster.kept.map((member) => {
    const verdict = roster.verdict(member);
    if (roster.isProtected(member)) return [member.id, 'protected'];
    return [member.id, verdict?.kind === 'vetoed' ? verdict.rule : member.recordState];
  });
  const { reason = 'launching' } = moves;
  const starting = roster.counted.filter((member) => member.phase === 'launching' && roster.isOld(member));
  return {
    sources,
    surge: rollout.surge,
    outdated: [...roster.retired, ...roster.replaceable, ...starting].map(({ id }) => id),
    kept: Object.fromEntries(kept),
    launches: moves.extra,
    obstacle: ['launching', 'draining', 'kept'].includes(reason) ? undefined : ROLLOUT_REASONS[reason],
  };
}

async function changeRollout(
  group: Group,
  services: OperatorServices,
  change: (before: Rollout | undefined) => Rollout | undefined,
): Promise<Rollout | undefined> {
  const { item } = await withTable(services, (table) =>
    updateGroupItem(table, group, (before) => {
      const rollout = change(before.rollout);
      return rollout && { ...before, rollout };
    }),
  );
  return item.rollout;
}

export async function startRollout(
  group: Group,
  request: RolloutRequest,
  services: OperatorServices,
): Promise<Rollout | undefined> {
  if (group.maxSize === group.minSize) {
    throw new SettingError(
      `The minimum and the maximum size of ${group.name} are both ${group.maxSize}, so no replacement can be launched ` +
        'first. Raise the maximum, or replace instances in place with `idlefence replace ID...`.',
    );
  }
  return changeRollout(group, services, (before) => requested(before, request, services.clock.now()));
}

/** A repeat changes nothing. Cancelling a roll-out that has stopped itself ends its alarm. */
export function steerRollout(
  group: Group,
  action: 'pause' | 'resume' | 'cancel',
  services: OperatorServices,
): Promise<Rollout | undefined> {
  return changeRollout(group, services, (before) => {
    if (action === 'cancel') {
      return before && before.state !== 'done' ? { ...before, state: 'cancelled', paused: undefined } : undefined;
    }
    if (before?.state === 'running') return { ...before, paused: action === 'pause' || undefined };
    throw new SettingError(`No roll-out is running in ${group.name}. \`idlefence replace --outdated\` starts one.`);
  });
}

/** Follows the roll-out until it has ended. It reads one item, however large the group is. */
export async function watchRollout(
  name: string,
  { timeoutMs = Number.POSITIVE_INFINITY, onProgress }: { timeoutMs?: number; onProgress?(rollout: Rollout): void },
  services: OperatorServices,
): Promise<Watched> {
  const { clock } = services;
  const group = await findGroup(services.autoScaling, name, false);
  const dueAt = clock.monotonic() + timeoutMs;
  let rollout: Rollout | undefined;
  let changedAt = clock.monotonic();
  for (;;) {
    const isOverdue = clock.monotonic() - changedAt >= UNATTENDED_MS;
    const last = rollout;
    try {
      rollout = (await readSnapshot(services, group, [])).groupItem.rollout;
    } catch (error) {
      // A roll-out lasts for hours, and the watch should not end over a short outage.
      if (!last || isOverdue || !isTransient(error)) throw error;
    }
    if (!rollout || rollout.state === 'done') return { outcome: last && !rollout ? 'incomplete' : 'done', rollout };
    if (rollout.endedAt !== undefined || (rollout.state === 'running' && rollout.reason === 'kept'))
      return { outcome: 'incomplete', rollout };
    if (rollout.checkedAt !== last?.checkedAt) changedAt = clock.monotonic();
    else if (isOverdue) return { outcome: 'incomplete', rollout, unattended: true };
    if (clock.monotonic() >= dueAt) return { outcome: 'timed-out', rollout };
    onProgress?.(rollout);
    await sleep(clock, Math.min(POLL_MS, dueAt - clock.monotonic()));
  }
}
