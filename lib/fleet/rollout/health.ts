// Judges a new image by the instances that run it. Everything here is pure.
import { totalCapacity } from '../../core/group.ts';
import { MINUTE } from '../../core/timing.ts';
import { isFailing, isServing, type Member } from '../members.ts';
import type { Rollout } from '../rollout.ts';
import type { RolloutReason } from './reasons.ts';
import type { Roster } from './roster.ts';

/** The image is blamed when this share of the new instances is broken. Fewer are taken for bad hosts, and replaced. */
const BROKEN_SHARE = 0.1;
/** Workers that have fallen silent get this long, since an outage of the table silences them too. */
const SILENT_MS = 3 * MINUTE;
/** A job that has run for this long has got past the failures that a bad image causes at once. */
export const PROBATION_MS = 3 * MINUTE;

export interface Health {
  /** The reason to stop the roll-out, if there is one. */
  readonly stop?: RolloutReason;
  /** So many new workers have fallen silent that no old instance should go for now. */
  readonly isSilent: boolean;
  readonly broken: readonly Member[];
  /** A job has succeeded on a new instance, or has run there for a while. */
  readonly isProven: boolean;
}

export function judge(roster: Roster, { discarded = 0, awaitedSince, reason, reasonSince }: Rollout): Health {
  const { recent, bootLimitMs } = roster;
  const { now, group } = roster.facts;
  const unheard = recent.filter(({ recordState }) => recordState === 'unknown');
  const workerless = unheard.filter((member) => now - roster.launchedAt(member) >= bootLimitMs);
  const failing = recent.filter(isFailing);
  const silent = recent.filter(({ recordState }) => recordState === 'silent' || recordState === 'orphaned-hold');
  const areTooMany = (count: number): boolean => count > 0 && count + discarded >= BROKEN_SHARE * recent.length;
  const isSilent = areTooMany(silent.length);
  const awaitedMs = now - (awaitedSince ?? now);

  function whyStop(): RolloutReason | undefined {
    if (areTooMany(failing.length + workerless.length)) return failing.length > 0 ? 'jobs-failing' : 'no-worker';
    if (isSilent && reason === 'checking' && now - (reasonSince ?? now) >= SILENT_MS) return 'workers-died';
    // Health checks may replace a new instance again and again, before it is old enough to be called broken.
    if (awaitedMs >= 2 * bootLimitMs) return recent.length > 0 ? 'no-worker' : 'not-launched';
    if (unheard.length > 0) return undefined;
    const isShort = totalCapacity(roster.counted.filter(isServing)) < group.desiredCapacity;
    return isShort && awaitedMs >= bootLimitMs ? 'not-launched' : undefined;
  }
  const stop = whyStop();
  const dead = silent.filter(({ record }) => stop || now - (record?.silentAt ?? now) >= SILENT_MS);
  const hasWorked = ({ record, oldestJobAt = now }: Member): boolean =>
    record?.usualJobMs !== undefined || now - oldestJobAt >= PROBATION_MS;
  return { stop, isSilent, broken: [...failing, ...workerless, ...dead], isProven: recent.some(hasWorked) };
}
