// A refresh fails after an hour with no termination. Jobs can be longer, so drains must overlap and be spaced. Pure.

import { HOUR, MINUTE } from '../../core/timing.ts';
import type { Cordon } from '../../fence/record.ts';
import type { Candidate } from '../assess.ts';

const PATIENCE_MS = HOUR;
/** The longest that the policy lets pass between two terminations, if it has an idle instance to give. */
const PACE_MS = 50 * MINUTE;
/** Enough for jobs of over 6 hours. A budget raises or lowers it. */
const MOST_AHEAD = 8;

/** With this many draining at all times, each has had the length of a job by the time its turn comes. */
export function cordonsAhead(longestJobMs: number, budget: number = MOST_AHEAD): number {
  return longestJobMs > PACE_MS ? Math.min(Math.ceil(longestJobMs / PACE_MS), budget) : 0;
}

/** Calls share nothing but the records, so the cordons carry the time. Past the hour, this is a new refresh. */
export function lastProgressAt(outdated: readonly Candidate[], now: number): number {
  const latest = outdated.reduce((at, { record }) => Math.max(at, record.cordon?.progressAt ?? 0), 0);
  return now - latest > PATIENCE_MS ? now : latest;
}

/** The refresh that made this cordon has not yet run out of time. */
export const isOfLiveRefresh = (cordon: Cordon | undefined, now: number): cordon is Cordon =>
  cordon?.progressAt !== undefined && now - cordon.progressAt <= PATIENCE_MS;

/**
 * How many idle instances may go now. Each one that is held back buys the busy ones another 50 minutes.
 * @param waitsMs when each outdated instance will be free, soonest first
 */
export function pacedLimit(waitsMs: readonly number[], sinceProgressMs: number): number {
  const spare = waitsMs.reduce(
    (least, waitMs, index) => (waitMs > PACE_MS ? Math.min(least, index + 1 - Math.ceil(waitMs / PACE_MS)) : least),
    Number.POSITIVE_INFINITY,
  );
  return Math.max(spare, sinceProgressMs >= PACE_MS ? 1 : 0);
}

/** The position of the first instance that will not be free by its turn, however the others are spaced. */
export function firstLate(waitsMs: readonly number[], sinceProgressMs: number): number {
  return waitsMs.findIndex((waitMs, index) => waitMs > (index + 1) * PATIENCE_MS - sinceProgressMs);
}
