// Publishes the fleet's metrics. Where one of them would raise an alarm, the log names the instances behind it.

import { type Group, hasPolicy, retains, type TerminationHook } from '../core/group.ts';
import { FLEET_METRICS } from '../core/names.ts';
import { hookCapMs, SECOND, SHORTEST_HOOK_TIMEOUT_MS, UNKNOWN_GRACE_MS } from '../core/timing.ts';
import { pauseIn } from '../fence/record.ts';
import { type GroupItem, updateGroupItem, withPause } from '../fleet/group-item.ts';
import { fleetState, isDoubted, isFailing, type Member, surplusOf } from '../fleet/members.ts';
import type { Snapshot } from '../fleet/snapshot.ts';
import { FLEET_STATES } from '../fleet/states.ts';
import type { ReconcilerSettings } from './settings.ts';
import type { Step } from './step.ts';

const MOST_NAMED = 20;

/** Logs how many instances have a problem, and the first few ids. It logs nothing for none. */
export function warnAbout(step: Step, event: string, problem: string, all: readonly { readonly id: string }[]): void {
  if (all.length === 0) return;
  const instances = all.slice(0, MOST_NAMED).map(({ id }) => id);
  step.services.log({ level: 'warn', event, message: `${problem}: ${all.length}.`, instances });
}

function reportJobs(step: Step, members: readonly Member[]): void {
  const { now, settings, services } = step;
  const ages = members
    .flatMap(({ id, oldestJobAt }) => (oldestJobAt === undefined ? [] : { id, ageMs: Math.max(0, now - oldestJobAt) }))
    .sort((a, b) => b.ageMs - a.ageMs);
  const failing = members.filter(isFailing);
  services.publish(settings.group, {
    [FLEET_METRICS.oldestJob]: Math.round((ages[0]?.ageMs ?? 0) / SECOND),
    [FLEET_METRICS.failing]: failing.length,
  });
  const overlong = ages.filter(({ ageMs }) => ageMs > settings.longestJobMs);
  warnAbout(step, 'job-overlong', 'Instances with a job that has run for longer than the longest job should', overlong);
  warnAbout(step, 'worker-failing', 'Instances whose worker has failed several different jobs in a row', failing);
}

function census(members: readonly Member[]): Record<string, number> {
  const byState = Map.groupBy(members, fleetState);
  return Object.fromEntries(FLEET_STATES.map((state) => [FLEET_METRICS[state], byState.get(state)?.length ?? 0]));
}

/** The counts leave out an instance that was launched or restarted too recently to have a running worker. */
export async function takeCensus(step: Step, all: readonly Member[]): Promise<void> {
  const { publish, log } = step.services;
  reportJobs(step, all);
  const unheard = all
    .filter(({ recordState }) => recordState === 'unknown' || recordState === 'silent')
    .map(({ id }) => id);
  const launches = await step.askEc2(unheard, (ec2, batch) => ec2.launchTimes(batch));
  const members = all.filter(({ id }) => step.now - (launches.get(id) ?? Number.NEGATIVE_INFINITY) >= UNKNOWN_GRACE_MS);
  publish(step.settings.group, census(members));
  const doubted = members.filter(isDoubted);
  if (doubted.length === 0) return;
  const instances = Object.fromEntries(doubted.slice(0, MOST_NAMED).map((one) => [one.id, fleetState(one)]));
  const message = `Instances that are kept without being known to be busy: ${doubted.length}.`;
  log({ level: 'warn', event: 'in-doubt', message, instances });
}

/** Publishes how long the group has been above its desired capacity. The start of that time is kept in the group's item. */
export async function timeSurplus(step: Step, { group, groupItemReading }: Snapshot): Promise<GroupItem> {
  const isAbove = surplusOf(group) > 0;
  const note = (item: GroupItem): GroupItem | undefined =>
    isAbove === (item.aboveSince !== undefined) ? undefined : { ...item, aboveSince: isAbove ? step.now : undefined };
  const { item } = await updateGroupItem(step.table, group, note, groupItemReading);
  const seconds = Math.round((step.now - (item.aboveSince ?? step.now)) / SECOND);
  step.services.publish(group.name, { [FLEET_METRICS.aboveDesired]: seconds });
  return item;
}

/** Removes a pause that has expired, which an older policy function or command would go on taking for a pause. */
export async function removeExpiredPause(step: Step, { group, groupItemReading }: Snapshot): Promise<void> {
  const remove = (item: GroupItem): GroupItem | undefined =>
    item.pausedAt !== undefined && !pauseIn(item, step.now) ? withPause(item, undefined) : undefined;
  const { changed } = await updateGroupItem(step.table, group, remove, groupItemReading);
  if (changed) step.services.log({ level: 'info', event: 'pause-expired', message: "The group's pause has expired." });
}

/** Whether the hook can keep an instance for as long as the longest job runs. */
export function outlastsJobs(group: Group, hook: TerminationHook, { longestJobMs }: ReconcilerSettings): boolean {
  const killsAtCap = !retains(group, hook) && hookCapMs(hook.timeoutMs) < longestJobMs;
  return hook.timeoutMs >= SHORTEST_HOOK_TIMEOUT_MS && !killsAtCap;
}

/** Describes each safeguard that the settings expect and the group lacks. */
export function missingSafeguards(
  group: Group,
  hook: TerminationHook | undefined,
  settings: ReconcilerSettings,
): string[] {
  const { aliasArn, hookName, centralProtection, shadow } = settings;
  const tooShort = hook && !outlastsJobs(group, hook, settings);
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
