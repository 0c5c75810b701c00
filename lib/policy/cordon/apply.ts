// Cordons busy instances to make up for what could not be claimed, and withdraws the cordons that are no longer needed.
import { CAUSES, DRAIN_CAUSE } from '../../core/names.ts';
import { PASS_MS } from '../../core/timing.ts';
import { withCordon, withoutCordon } from '../../fence/annotations.ts';
import type { Cordon } from '../../fence/record.ts';
import type { Candidate } from '../assess.ts';
import type { Call } from '../context.ts';
import { ANYWHERE } from '../decide.ts';
import type { Quota } from '../request.ts';
import { allCandidates, cordonedIds, seenRecords, setReason, updateInstance } from '../seen.ts';
import { Forecast, type Wait } from './forecast.ts';
import { type CordonPlan, planCordons } from './plan.ts';
import { type CordonTimes, cordonsAhead, flagLateInstance, isOfLiveRefresh } from './refresh.ts';

export interface Shortfall {
  /** What is still wanted. */
  readonly quotas: readonly Quota[];
  /** How many instances the budget leaves. */
  readonly most: number;
}

/** When a refresh progresses, only this many of its cordons get the new time. The latest time on any of them counts. */
const CORDONS_WITH_PROGRESS = 8;
const NO_WAIT: Wait = { expectedMs: 0, cautiousMs: 0 };

/** Makes, renews and withdraws cordons. */
export async function cordonBusy(call: Call, { quotas, most }: Shortfall, timesSoFar: CordonTimes): Promise<void> {
  const { settings, behaviour, scopes } = call;
  const { now } = timesSoFar;
  // A call that gives Auto Scaling something to terminate is progress.
  const times = call.chosen.size > 0 ? { ...timesSoFar, progressAt: now } : timesSoFar;
  const forecast = new Forecast(seenRecords(call), now);
  const { longestJobMs } = forecast;
  const candidates = allCandidates(call).filter(({ record }) => !record.claim);
  // Forecasts take time, so a call that has nothing to cordon makes none.
  const needsWaits = quotas.some(({ wanted }) => wanted > 0) || behaviour.replaces;
  const waits = new Map(needsWaits ? candidates.map((one) => [one, forecast.waitFor(one.record)]) : []);
  const waitFor = (candidate: Candidate): Wait => waits.get(candidate) ?? NO_WAIT;

  const ahead = behaviour.replaces ? cordonsAhead(longestJobMs, settings.budgets[call.request.cause]) : 0;
  const planned = settings.cordons ? planWithAhead({ candidates, quotas, scopes, most, waitFor }, ahead) : [];
  const cordoned = new Set(planned.map(({ id }) => id));
  const withProgress = planned
    .filter(({ record }) => mayOverwrite(call, record.cordon))
    .slice(0, CORDONS_WITH_PROGRESS);
  const unplanned = cordonedIds(call).filter((id) => !cordoned.has(id));
  await Promise.all([
    ...planned.map((one) => makeOrRenew(call, one.id, times, withProgress.includes(one))),
    ...unplanned.map((id) => settleUnplanned(call, id, now)),
  ]);

  if (!behaviour.paced) return;
  const freeInMs = (candidate: Candidate): number => waitFor(candidate).expectedMs;
  flagLateInstance(call, { candidates, cordoned, freeInMs, longestJobMs, sinceProgressMs: now - times.progressAt });
}

/** Puts the instances that the policy has cordoned back to work. */
export async function withdrawCordons(call: Call): Promise<void> {
  await Promise.all(
    cordonedIds(call).map((id) =>
      updateInstance(call, id, (record) =>
        record.cordon && isOwn(call, record.cordon) ? withoutCordon(record, record.cordon.id) : undefined,
      ),
    ),
  );
}

/** Plans the cordons that were asked for, and then as many more as it takes to have `ahead` in all. */
function planWithAhead(plan: CordonPlan, ahead: number): Candidate[] {
  const asked = planCordons(plan);
  if (asked.length >= ahead) return asked;
  // Every outdated instance has to go some time, so the place and the weight of these do not matter.
  const others = planCordons({
    ...plan,
    candidates: plan.candidates.filter((candidate) => !asked.includes(candidate)),
    quotas: [{ zone: '', market: 'on-demand', wanted: Number.POSITIVE_INFINITY }],
    scopes: ANYWHERE,
    most: Math.min(plan.most, ahead) - asked.length,
  });
  return [...asked, ...others];
}

/** The cause and lease of this call's cordons. The reconciler's last longer, as it runs once a minute and may miss a turn. */
function cordonTerms({ request: { cause, liftsProtection }, behaviour }: Call): Pick<Cordon, 'cause' | 'leaseMs'> {
  return liftsProtection ? { cause: 'PROTECTION', leaseMs: 6 * PASS_MS } : { cause, leaseMs: behaviour.leaseMs };
}

/** Whether the policy made this cordon, and not an operator, the termination hook or a worker. */
function isOwn(call: Call, { cause }: Cordon): boolean {
  return [...CAUSES, cordonTerms(call).cause].includes(cause);
}

/**
 * The policy may overwrite an operator's cordon too, since `seal` restores it from `record.drain`. A refresh needs to,
 * as it stores `progressAt` in the cordon.
 */
function mayOverwrite(call: Call, cordon: Cordon | undefined): boolean {
  return !cordon || isOwn(call, cordon) || cordon.cause === DRAIN_CAUSE;
}

const isDueForRenewal = ({ renewedAt, leaseMs }: Cordon, now: number): boolean => now - renewedAt >= leaseMs / 2;

async function makeOrRenew(call: Call, id: string, times: CordonTimes, carriesProgress: boolean): Promise<void> {
  const { now, progressAt, outdatedBy } = times;
  const { paced } = call.behaviour;
  const isCurrent = (cordon?: Cordon): boolean =>
    cordon !== undefined &&
    !isDueForRenewal(cordon, now) &&
    (!paced || !carriesProgress || cordon.progressAt === progressAt);
  await updateInstance(call, id, (record) => {
    if (!call.seen.get(id)?.may || !mayOverwrite(call, record.cordon) || isCurrent(record.cordon)) return undefined;
    const cordon = { id: call.random.id(), ...cordonTerms(call), renewedAt: now };
    return withCordon(record, { ...cordon, ...(paced && { progressAt, outdatedBy }) });
  });
  const { record, reason } = call.seen.get(id) ?? {};
  if (record?.cordon && (reason === 'busy' || reason === 'not-needed')) setReason(call, id, 'cordoned');
}

/** Withdraws a cordon of this call's cause that is not in the plan, and keeps alive one that a refresh still needs. */
function settleUnplanned(call: Call, id: string, now: number): Promise<void> {
  return updateInstance(call, id, (record) => {
    const { cordon } = record;
    if (!cordon || !isOwn(call, cordon)) return undefined;
    if (cordon.cause === cordonTerms(call).cause) return withoutCordon(record, cordon.id);
    // A scale-in can stop a refresh's calls for longer than a lease. Its instances would take jobs and start all over.
    const renews = call.behaviour.shrinks && isOfLiveRefresh(cordon, now) && isDueForRenewal(cordon, now);
    return renews ? withCordon(record, { ...cordon, id: call.random.id(), renewedAt: now }) : undefined;
  });
}
