// An instance with no record counts as broken only if it was launched to run the worker, and has had time to start it.
import { type Group, type GroupInstance, launchSourceKey } from '../core/group.ts';
import { HOUR, MINUTE, UNKNOWN_GRACE_MS } from '../core/timing.ts';
import type { GroupItem } from '../fleet/group-item.ts';

/** A deployment may tell the reconciler of the worker before it gives the group the launch template that installs it. */
const DEPLOYING_MS = 30 * MINUTE;
const MOST_SOURCES = 100;

const LONGEST_BOOT_MS = 12 * HOUR;
const FORGET_FAILED_BOOTS_MS = 24 * HOUR;

/**
 * Notes what the group launches from while the worker is installed, so that the instances of a bad release are still
 * known as ours after the next one. It returns nothing if the item is up to date.
 */
export function withWorkerSources(
  groupItem: GroupItem,
  group: Group,
  installed: boolean,
  now: number,
): GroupItem | undefined {
  const { worker } = groupItem;
  if (!installed) return worker && { ...groupItem, worker: undefined };
  if (!worker) return { ...groupItem, worker: { since: now, sources: [] } };
  const added = group.sources.filter((source) => !worker.sources.includes(source));
  if (added.length === 0 || now - worker.since < DEPLOYING_MS) return undefined;
  return { ...groupItem, worker: { ...worker, sources: [...worker.sources, ...added].slice(-MOST_SOURCES) } };
}

/** This goes by the launch template. The launch time is reset when an instance is stopped and started, as in a warm pool. */
export function launchedWithWorker(instance: GroupInstance, group: Group, { worker }: GroupItem): boolean {
  const source = launchSourceKey(instance);
  return source !== undefined && (group.sources.includes(source) || worker?.sources.includes(source) === true);
}

/** How many generations of instances had been given up with no record, when this one was first noticed. */
function failuresBefore({ failedBoots }: GroupItem, noticedAt: number): number {
  if (!failedBoots || noticedAt - failedBoots.at >= FORGET_FAILED_BOOTS_MS) return 0;
  return noticedAt > failedBoots.at ? failedBoots.times : failedBoots.times - 1;
}

/**
 * The time that an instance gets to start its worker. Nothing shows from outside whether user data is still running, so
 * each generation gets four times as long as the one that was given up. A slow installation then gets through in the end.
 */
export function bootTimeMs(group: Group, groupItem: GroupItem, noticedAt: number): number {
  const grownMs = Math.min(LONGEST_BOOT_MS, UNKNOWN_GRACE_MS * 4 ** failuresBefore(groupItem, noticedAt));
  return Math.max(group.bootMs, grownMs);
}

/** Counts one more failed generation, unless another instance of the same generation has been counted already. */
export function afterFailedBoot(groupItem: GroupItem, noticedAt: number, now: number): GroupItem {
  const isCounted = groupItem.failedBoots && noticedAt <= groupItem.failedBoots.at;
  return isCounted
    ? groupItem
    : { ...groupItem, failedBoots: { times: failuresBefore(groupItem, noticedAt) + 1, at: now } };
}
