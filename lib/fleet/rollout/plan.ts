// Decides a roll-out's next moves. They follow from the group as it is now, and not from what earlier calls have done, so
// a call that was cut short leaves nothing that the next one cannot finish. Everything here is pure.
import { totalCapacity } from '../../core/group.ts';
import { surgeCapacity } from '../../core/surge.ts';
import { MINUTE } from '../../core/timing.ts';
import { isDoubted, isServing, type Member } from '../members.ts';
import { IN_FLIGHT_MS } from '../rollout.ts';
import { type Health, PROBATION_MS } from './health.ts';
import type { RolloutReason } from './reasons.ts';
import { type Roster, RULE_CAUSE } from './roster.ts';

export interface Moves {
  /** The retired instances to put back to work. */
  readonly restore: readonly Member[];
  /** The instances to cordon and put on standby. */
  readonly retire: readonly Member[];
  /** The retired instances that may be terminated once they have no hold. */
  readonly terminate: readonly Member[];
  /** The capacity to have beyond the group's own, after these moves. */
  readonly extra: number;
  /** The extra capacity is for instances that have yet to take work. */
  readonly awaitsLaunches: boolean;
  readonly reason?: RolloutReason;
}

export interface Terms {
  /** The group's own desired capacity. */
  readonly own: number;
  /** The capacity that must stay at work. */
  readonly needed: number;
  /** The extra capacity that the roll-out has now. */
  readonly raised: number;
  readonly surge: string;
  /** Why nothing may be launched or retired, if that is so. */
  readonly blocked?: RolloutReason;
}

/** One look moves at most this many instances into or out of standby, so that it is done within its time. */
const MOST_MOVES = 1000;

/** Takes members in their order, and passes over those that no longer fit. */
function upTo(members: readonly Member[], capacity: number, count: number = members.length): Member[] {
  const taken: Member[] = [];
  let left = capacity;
  for (const member of members) {
    if (taken.length >= count || member.weight > left) continue;
    left -= member.weight;
    taken.push(member);
  }
  return taken;
}

function except(members: readonly Member[], others: readonly Member[]): Member[] {
  const left = new Set(others);
  return members.filter((member) => !left.has(member));
}

/** Standby changes the desired capacity, which must stay between the group's minimum and maximum. */
const leeway = ({ facts: { group } }: Roster): number => group.maxSize - group.minSize;

/**
 * An instance is not moved into or out of standby while a request for the opposite move may still land. That would change
 * the desired capacity unseen.
 */
function mayMove({ facts: { now } }: Roster, { record, phase }: Member): boolean {
  const isStillRetiring = phase !== 'standby' && record?.cordon?.cause === 'ROLLOUT';
  return isStillRetiring || now - (record?.retiredAt ?? 0) >= IN_FLIGHT_MS;
}

/**
 * Sorts the retired instances into those to `restore` now, and those that are `leaving`. The rest are restored later.
 * A claimed instance is not restored, since a call to terminate it may be on its way.
 */
function sortRetired(roster: Roster, isWanted: (member: Member) => boolean): Record<'restore' | 'leaving', Member[]> {
  const canWork = (member: Member): boolean => !isDoubted(member) && !roster.isFailed(member) && !member.record?.claim;
  const wanted = leeway(roster) > 0 ? roster.retired.filter(canWork).filter(isWanted) : [];
  const restore = upTo(
    wanted.filter((member) => mayMove(roster, member)),
    leeway(roster),
    MOST_MOVES,
  );
  return { restore, leaving: except(roster.retired, wanted) };
}

/** Standby has no health checks, so an instance with an orphaned hold stays in service. */
const mayDiscard = (roster: Roster, member: Member): boolean =>
  mayMove(roster, member) &&
  !roster.isProtected(member) &&
  !['orphaned-hold', 'unreadable', 'unread'].includes(member.recordState);

function mayTerminate(roster: Roster, member: Member, isProven: boolean): boolean {
  const { now, group } = roster.facts;
  if (group.suspendedProcesses.includes('Terminate') || roster.mayRunUnknownWork(member)) return false;
  if (!roster.isOld(member) || isDoubted(member) || roster.isFailed(member) || member.record?.claim) return true;
  const { idleSince = now, retiredAt = now } = member.record ?? {};
  // The instance's own clock gave `idleSince`, and may have been days fast.
  const idleMs = Math.max(0, now - (idleSince > now + MINUTE ? retiredAt : idleSince));
  // While jobs are arriving and none has succeeded on the new image, an old instance is the way back.
  return !roster.isKept(member, idleMs) && (isProven || idleMs >= PROBATION_MS);
}

export function planRunning(roster: Roster, { own, needed, raised, surge, blocked }: Terms, health: Health): Moves {
  const { group, policy } = roster.facts;
  const { replaceable } = roster;
  const { restore, leaving } = sortRetired(roster, (member) => !roster.isOld(member) || roster.isKept(member));
  const draining = except(roster.retired, restore);
  const terminate = health.isSilent ? [] : leaving.filter((member) => mayTerminate(roster, member, health.isProven));
  if (blocked) return { restore, retire: [], terminate, extra: 0, awaitsLaunches: false, reason: blocked };

  const budget = (policy.budgets[RULE_CAUSE] ?? Number.POSITIVE_INFINITY) - draining.length;
  const replaced = health.isSilent
    ? []
    : upTo(
        replaceable.filter((member) => mayMove(roster, member)),
        Math.min(roster.working - needed, leeway(roster)),
        Math.min(budget, MOST_MOVES),
      );
  const broken = health.isSilent
    ? []
    : [...health.broken, ...roster.leftOver].filter((member) => mayDiscard(roster, member));
  const retire = upTo([...replaced, ...broken], leeway(roster), MOST_MOVES);

  const heaviest = replaceable.reduce((most, { weight }) => Math.max(most, weight), 0);
  const allowed = Math.min(Math.max(surgeCapacity(surge, own), heaviest), group.maxSize - own);
  const room = allowed - totalCapacity(draining) - totalCapacity(retire);
  const wanted = totalCapacity(upTo(except(replaceable, replaced), room, budget - replaced.length));
  // The old instances may have gone by other means. What was launched for them stays until it is known to work.
  const extra = Math.max(wanted, Math.min(raised - totalCapacity(retire), totalCapacity(roster.starting), room));

  function reason(): RolloutReason | undefined {
    if (health.isSilent) return 'checking';
    if (extra > 0) return 'launching';
    if (draining.length + retire.length > 0) return 'draining';
    if (replaceable.length > 0) return budget > 0 ? 'no-room' : 'no-budget';
    return roster.kept.length > 0 ? 'kept' : undefined;
  }
  return { restore, retire, terminate, extra, awaitsLaunches: extra > 0, reason: reason() };
}

/**
 * Retired instances go back to work, and the replacements stay, so nothing is launched and nothing is terminated.
 * @param raised the extra capacity that the roll-out has now
 */
export function planPaused(roster: Roster, own: number, raised: number, reason: RolloutReason): Moves {
  const { restore } = sortRetired(roster, () => true);
  const surplus = totalCapacity([...roster.counted, ...restore]) - own;
  const most = Math.min(raised + totalCapacity(restore), roster.facts.group.maxSize - own);
  const extra = Math.max(0, Math.min(surplus, most));
  return { restore, retire: [], terminate: [], extra, awaitsLaunches: false, reason };
}

/**
 * Old instances go back to work, and as many new ones are retired. A scale-in could not be left to choose those: it
 * keeps an instance that has no worker, and would take a good one in its place.
 * @param mayWait whether there is still time to wait for launches, since only an instance in service can be retired
 */
export function planUndoing(roster: Roster, own: number, mayWait: boolean): Moves {
  const { restore, leaving } = sortRetired(roster, (member) => roster.isOld(member));
  const surplus = totalCapacity([...roster.counted, ...restore]) - own;
  const usefulness = (member: Member): number =>
    roster.isReady(member) ? 1 + Number(member.recordState === 'busy') : 0;
  const unwanted = [...roster.recent, ...roster.leftOver]
    .filter((member) => mayDiscard(roster, member) && !member.record?.claim)
    .filter((member) => !roster.isReady(member) || !roster.isKept(member))
    .sort((a, b) => usefulness(a) - usefulness(b) || roster.launchedAt(b) - roster.launchedAt(a));
  const launching = mayWait ? roster.counted.filter((member) => !isServing(member) && !roster.isOld(member)) : [];
  const awaited = Math.max(0, Math.min(totalCapacity(launching), surplus));
  const chosen = upTo(unwanted, Math.min(surplus - awaited, leeway(roster)));
  const retire = chosen.slice(0, MOST_MOVES);
  const extra = Math.min(awaited + totalCapacity(chosen.slice(MOST_MOVES)), roster.facts.group.maxSize - own);
  const terminate = leaving.filter((member) => mayTerminate(roster, member, true));
  return { restore, retire, terminate, extra, awaitsLaunches: extra > 0 };
}
