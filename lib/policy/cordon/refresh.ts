// An instance refresh fails after an hour with no termination. Jobs can be longer than that, so the policy cordons
// instances ahead of their turn, and holds idle ones back in order to hand one over at least once an hour.
import { instanceIdOf } from '../../core/names.ts';
import { HOUR, MINUTE } from '../../core/timing.ts';
import { type Cordon, type InstanceRecord, isInService } from '../../fence/record.ts';
import type { Candidate } from '../assess.ts';
import type { Call } from '../context.ts';
import { findLaunchedBy } from '../find/finder.ts';
import { isFullyListed, type Request } from '../request.ts';
import { allCandidates, noteReading, readInstances, seenRecords, setReason } from '../seen.ts';
import { Forecast } from './forecast.ts';

const REFRESH_TIMEOUT_MS = HOUR;
/** The policy lets at most this long pass between two terminations, if it has an idle instance to give. */
export const PACE_MS = 50 * MINUTE;
/** This many cordons ahead are enough for jobs of over 6 hours. A budget raises or lowers the number. */
const MOST_AHEAD = 8;
/** The instances of one scale-out are launched within this time of each other. */
const SAME_LAUNCH_MS = 5 * MINUTE;

/** The times that one call judges cordons by, and writes into them. */
export interface CordonTimes {
  readonly now: number;
  /** When the refresh last replaced an instance. */
  readonly progressAt: number;
  /** The latest launch among the instances that the refresh has suggested. */
  readonly outdatedBy: number;
}

/** Calls share nothing but the records, so a refresh's times are read from the cordons of earlier calls. */
export function cordonTimes(call: Call): CordonTimes {
  const now = call.clock.now();
  let [progressAt, outdatedBy] = [0, 0];
  for (const { record, suggested } of allCandidates(call)) {
    progressAt = Math.max(progressAt, record.cordon?.progressAt ?? 0);
    outdatedBy = Math.max(outdatedBy, suggested ? record.launchedAt : 0, record.cordon?.outdatedBy ?? 0);
  }
  // A refresh with no progress for an hour has failed, so this must be a new one.
  return { now, progressAt: now - progressAt > REFRESH_TIMEOUT_MS ? now : progressAt, outdatedBy };
}

/** Whether a refresh made this cordon, and has not yet run out of time. */
export const isOfLiveRefresh = ({ progressAt }: Cordon, now: number): boolean =>
  progressAt !== undefined && now - progressAt <= REFRESH_TIMEOUT_MS;

/** How many instances must be cordoned at all times, so that each has had the length of a job when its turn comes. */
export function cordonsAhead(longestJobMs: number, budget: number = MOST_AHEAD): number {
  return longestJobMs > PACE_MS ? Math.min(Math.ceil(longestJobMs / PACE_MS), budget) : 0;
}

/** A refresh suggests only its fullest zones, but the last instances of every zone must be cordoned in good time. */
export async function readLikelyOutdated(call: Call, { now, outdatedBy }: CordonTimes): Promise<void> {
  if (!call.settings.cordons || call.settings.strictZones) return;
  if (cordonsAhead(new Forecast(seenRecords(call), now).longestJobMs) === 0) return;
  const launchedBy = outdatedBy + SAME_LAUNCH_MS;
  await readInstances(call, await findLaunchedBy(call, launchedBy));
  call.isOutdated = likelyOutdated(call.request, seenRecords(call), launchedBy, now);
  for (const [id, { record, reason }] of call.seen) {
    if (record && reason === 'not-suggested') noteReading(call, id, { kind: 'found', record });
  }
}

/**
 * Guesses from its launch time whether the refresh will ask for an unsuggested instance later. With skip-matching, or in
 * a roll-back, old instances may be up to date. Those that Auto Scaling leaves out of a fully listed place are such
 * instances, so one that is clearly nearer in age to them than to any suggested instance is spared.
 */
function likelyOutdated(
  request: Request,
  records: readonly InstanceRecord[],
  launchedBy: number,
  now: number,
): (launchedAt: number) => boolean {
  const isSuggested = ({ arn }: InstanceRecord): boolean => request.suggested.has(instanceIdOf(arn));
  const isServing = (record: InstanceRecord): boolean => isInService(record) && !record.claim && now < record.silentAt;
  const suggested = records.filter(isSuggested);
  const leftOut = records.filter((one) => !isSuggested(one) && isFullyListed(request, one) && isServing(one));
  return (launchedAt) => {
    const nearestMs = (others: readonly InstanceRecord[]): number =>
      others.reduce((least, one) => Math.min(least, Math.abs(one.launchedAt - launchedAt)), Number.POSITIVE_INFINITY);
    return launchedAt <= launchedBy && nearestMs(suggested) <= nearestMs(leftOut) + SAME_LAUNCH_MS;
  };
}

/** How many idle instances may go now. Each one that is held back buys the busy ones another 50 minutes. */
export function pacedLimit(call: Call, { now, progressAt }: CordonTimes): number {
  if (!call.settings.cordons) return Number.POSITIVE_INFINITY;
  const forecast = new Forecast(seenRecords(call), now);
  const candidates = allCandidates(call);
  const waitsMs = candidates.map(({ record }) => forecast.waitFor(record).cautiousMs).sort((a, b) => a - b);
  // A wait of n turns needs n - 1 of the instances that are free sooner to fill the turns before it.
  const spare = waitsMs.reduce(
    (least, waitMs, index) => (waitMs > PACE_MS ? Math.min(least, index + 1 - Math.ceil(waitMs / PACE_MS)) : least),
    Number.POSITIVE_INFINITY,
  );
  // An instance that is claimed already was in an answer that came too late, and is given again.
  const claimed = candidates.filter(({ record }) => record.claim).length;
  return Math.max(spare, claimed, now - progressAt >= PACE_MS ? 1 : 0);
}

export interface RefreshProspects {
  /** The outdated instances that are not claimed. */
  readonly candidates: readonly Candidate[];
  readonly cordoned: ReadonlySet<string>;
  readonly sinceProgressMs: number;
  readonly longestJobMs: number;
  freeInMs(candidate: Candidate): number;
}

/** Gives the reason `outlasts-refresh` to the first instance that is expected to make the refresh fail. */
export function flagLateInstance(call: Call, prospects: RefreshProspects): void {
  const { candidates, cordoned, sinceProgressMs, longestJobMs, freeInMs } = prospects;
  const ordered = candidates.toSorted((a, b) => freeInMs(a) - freeInMs(b));
  // With too few cordons to cover a job's length, the next instance takes new jobs and is cordoned too late.
  const tooFewCordons = longestJobMs > (cordoned.size + 1) * REFRESH_TIMEOUT_MS;
  // An idle instance can go only in a call that asks for its weight, and no pacing can foresee those calls.
  const unevenWeights = candidates.some(({ weight }) => weight !== candidates[0]?.weight);
  const isUnpaced = ({ id }: Candidate): boolean => unevenWeights || (tooFewCordons && !cordoned.has(id));
  const late =
    ordered.find((one, index) => freeInMs(one) > (index + 1) * REFRESH_TIMEOUT_MS - sinceProgressMs) ??
    ordered.find((one) => isUnpaced(one) && freeInMs(one) > REFRESH_TIMEOUT_MS);
  if (late) setReason(call, late.id, 'outlasts-refresh');
}
