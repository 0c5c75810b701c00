// Says why one instance stays or would go. It runs the real policy, on a table that stores nothing.

import { SettingError } from '../core/errors.ts';
import { findPolicyFunction, type Group } from '../core/group.ts';
import { type Cause, instanceArn } from '../core/names.ts';
import { describeSetting } from '../core/settings.ts';
import { MINUTE } from '../core/timing.ts';
import { type InstanceRecord, type JobTimings, pauseIn } from '../fence/record.ts';
import { adviceFor } from '../fleet/advice.ts';
import { groupPlaces, inferRequest, memberPlace } from '../fleet/demand.ts';
import { isDoubted, isServing, type Member, surplusOf } from '../fleet/members.ts';
import { pauseFinding } from '../fleet/pause.ts';
import { readSnapshot, type Snapshot } from '../fleet/snapshot.ts';
import { callPolicy } from '../policy/call.ts';
import { Forecast } from '../policy/cordon/forecast.ts';
import type { Outcome } from '../policy/outcome.ts';
import { type Request, totalWanted } from '../policy/request.ts';
import type { PolicySettings } from '../policy/settings.ts';
import { dryRun, type Observer } from './observer.ts';
import { type PauseFields, pauseFields } from './pause.ts';
import { type InstanceStatus, instanceStatus, type LaunchSources } from './status.ts';
import { inService, outOfService, type Verdict, withFailing } from './verdict.ts';

export interface Question extends LaunchSources {
  readonly id: string;
  readonly settings: PolicySettings;
  /** Asks as if for this cause. @default what the group is doing, or else a scale-in */
  readonly cause?: Cause;
}

export interface HoldStatus {
  readonly holder: string;
  readonly pid: number;
  readonly silent: boolean;
  readonly jobStarts: readonly number[];
}

export interface Explanation extends InstanceStatus, Verdict, PauseFields, LaunchSources {
  readonly group: string;
  readonly at: number;
  /** What Auto Scaling wants terminated, as far as that follows from the group's description. */
  readonly demand?: { readonly cause: Cause; readonly capacity: number };
  readonly heartbeatAt?: number;
  readonly holds: readonly HoldStatus[];
  /** An estimate, from the jobs' own reports and the lengths of earlier ones. */
  readonly freeInMs?: number;
}

type Ask = (request: Request) => Promise<Outcome>;

/** This is far more than the function's 2 s, since an operator's laptop is further from the table. */
const DEADLINE_MS = 2 * MINUTE;

async function refuseOutsider(id: string, group: Group, { store }: Observer): Promise<never> {
  const [reading] = await store.get([instanceArn(group.account, id)]);
  const other = reading?.kind === 'found' && reading.record.group !== group.name && reading.record.group;
  const why = other
    ? `Its worker names the group ${JSON.stringify(other)}. Check ${describeSetting('group')}.`
    : 'It may have been terminated, or be in the warm pool. `idlefence status` lists the members.';
  throw new SettingError(`${id} is not in the group ${group.name}. ${why}`);
}

function requestForOnly(member: Member, group: Group, cause: Cause): Request {
  const { id, weight } = member;
  const place = memberPlace(member);
  return {
    account: group.account,
    group: group.name,
    cause,
    quotas: [{ ...place, wanted: weight }],
    suggested: new Map([[id, place]]),
    // With every place listed, the policy takes no other instance instead.
    places: groupPlaces(group),
    hasMoreInstances: false,
  };
}

/** Asks first about the instance alone, which shows what keeps it, and then among the others, which shows its turn. */
async function decide(member: Member, alone: Request, demand: Request | undefined, ask: Ask): Promise<Verdict> {
  const { id, record } = member;
  function kept(reason: string, { fault }: Outcome): Verdict {
    // A cordon that only the dry run has written must not be reported as the instance's own.
    const imagined = reason === 'cordoned' && !record?.cordon;
    const advice = adviceFor(imagined ? 'busy' : reason, { id });
    const cordons = imagined && demand ? ' The next call would cordon it.' : '';
    const failure = fault?.reason === 'rule-failed' ? ` ${fault.detail}` : '';
    return { verdict: 'kept', reasons: [{ ...advice, message: advice.message + cordons + failure }] };
  }
  const own = await ask(alone);
  const ownReason = own.kept.get(id);
  const eligible = ownReason === undefined || ownReason === 'busy' || ownReason === 'cordoned';
  if (ownReason !== undefined && (!eligible || record?.cordon || !demand)) return kept(ownReason, own);
  if (!demand) {
    const message = 'The policy would let it go, but Auto Scaling wants nothing terminated.';
    const fix = `Lower the desired capacity. To exchange it for a new one: idlefence replace ${id}`;
    return { verdict: 'free', reasons: [{ reason: 'not-asked', message, fix }] };
  }
  const among = await ask(demand);
  const choice = among.chosen.get(id);
  if (choice) {
    const fix = 'Nothing. If Auto Scaling wants it and it stays for over a minute: idlefence doctor';
    return { verdict: 'would-go', reasons: [{ reason: choice, message: 'The policy would answer with it.', fix }] };
  }
  const unseen = ownReason ? 'busy' : demand.suggested.has(id) ? 'not-needed' : 'not-suggested';
  return kept(among.kept.get(id) ?? unseen, among);
}

/** Without central protection, Auto Scaling does not offer protected instances to the policy. */
function demandIn({ group, members }: Snapshot, now: number, refreshStartedAt?: number): Request | undefined {
  const demand = inferRequest(group, members, { now, refreshStartedAt });
  if (!demand || !findPolicyFunction(group.terminationPolicies) || group.protectsNewInstances) return demand;
  const shielded = new Set(members.filter((member) => member.protected).map(({ id }) => id));
  const suggested = new Map([...demand.suggested].filter(([id]) => !shielded.has(id)));
  return { ...demand, suggested, liftsProtection: false };
}

/** `starts` leaves out the jobs that report their progress, so the oldest job may be missing from it. */
function jobStarts(timings: JobTimings | undefined): readonly number[] {
  const { starts = [], oldestStart } = timings ?? {};
  return oldestStart === undefined || starts.includes(oldestStart) ? starts : [oldestStart, ...starts];
}

function describeHolds(record: InstanceRecord | undefined, now: number): HoldStatus[] {
  return Object.values(record?.holds ?? {}).map(({ client, source, pid, silentAt, outlook }) => ({
    holder: client ?? source,
    pid,
    silent: now >= silentAt,
    jobStarts: jobStarts(outlook),
  }));
}

function freeInMs(member: Member, members: readonly Member[], now: number): number | undefined {
  const timings = Object.values(member.record?.holds ?? {}).flatMap(({ runner, outlook }) => (runner ? [] : [outlook]));
  const informed = timings.every((outlook) => outlook?.endsAt !== undefined || outlook?.lengthsMs.length);
  if (!member.record || timings.length === 0 || !informed || isDoubted(member)) return undefined;
  const records = members.flatMap(({ record }) => record ?? []);
  return Math.round(new Forecast(records, now).waitFor(member.record).expectedMs);
}

export async function explain(
  group: Group,
  { id, settings, cause, ...launch }: Question,
  observer: Observer,
): Promise<Explanation> {
  const instance = group.instances.find((each) => each.id === id) ?? (await refuseOutsider(id, group, observer));
  const refreshStartedAt = await observer.autoScaling.refreshStartedAt(group.name);
  // The other instances matter only while some are to go.
  const contested = surplusOf(group) > 0 || refreshStartedAt !== undefined || group.maxInstanceLifetimeMs;
  const snapshot = await readSnapshot(dryRun(observer), group, contested ? group.instances : [instance]);
  const member = snapshot.members.find((each) => each.id === id) as Member;
  const at = observer.clock.now();
  const actual = contested ? demandIn(snapshot, at, refreshStartedAt) : undefined;
  const alone = requestForOnly(member, group, cause ?? actual?.cause ?? 'SCALE_IN');

  async function ask(request: Request): Promise<Outcome> {
    const outcome = await callPolicy(request, settings, dryRun(observer), DEADLINE_MS);
    const { fault } = outcome;
    if (!fault || fault.reason === 'rule-failed') return outcome;
    throw new Error(`The decision could not be made: ${fault.detail}. \`idlefence doctor\` checks the table.`);
  }
  const imagined = cause !== undefined && cause !== actual?.cause;
  const offered = member.protected && !actual?.suggested.has(id) ? undefined : actual;
  const verdict = isServing(member)
    ? inService(member, group, await decide(member, alone, imagined ? alone : offered, ask))
    : outOfService(member, group);
  const pause = pauseIn(snapshot.groupItem, at);
  const reasons = verdict.reasons.map((each) => (pause && each.reason === 'paused' ? pauseFinding(pause) : each));
  return {
    ...instanceStatus(member, launch),
    ...launch,
    ...pauseFields(pause),
    group: group.name,
    at,
    ...withFailing(member, { ...verdict, reasons }),
    demand: actual && { cause: actual.cause, capacity: totalWanted(actual.quotas) },
    heartbeatAt: member.recordState === 'unknown' ? undefined : member.record?.heartbeatAt,
    holds: describeHolds(member.record, at),
    freeInMs: freeInMs(member, snapshot.members, at),
  };
}
