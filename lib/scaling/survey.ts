// Sums up a fleet for the scaler, once a pass. The ticks between passes work from these sums alone, so their cost does
// not grow with the fleet. Everything here is pure.
import { median, sum } from 'd3-array';
import { type Group, isCounted, totalCapacity } from '../core/group.ts';
import { HOUR, MINUTE, SECOND, SHORT_LEASE_MS, UNKNOWN_GRACE_MS } from '../core/timing.ts';
import { type Cordon, isHeld, jobsOn, type Slots } from '../fence/record.ts';
import { isDoubted, isFailing, isServing, type Member } from '../fleet/members.ts';
import type { QueueDepth } from '../fleet/queues.ts';
import type { Memory } from './memory.ts';

/** What an instance that counts toward the desired capacity is good for. */
type Use =
  | 'ready'
  | 'booting'
  /** It is cordoned for a scale-in, and would take jobs again within a heartbeat. */
  | 'draining'
  /** It is claimed, and about to go. */
  | 'leaving'
  /** It takes no jobs, and another instance would. */
  | 'withdrawn'
  /** It has never worked properly, and another instance may be no better. */
  | 'broken';

/** The capacities are in the units of the desired capacity. */
export type Capacities = Readonly<Record<Exclude<Use, 'leaving'>, number>>;

export interface Survey extends Capacities {
  /** The part of `ready` that runs no job, and so goes at once in a scale-in. */
  readonly idle: number;
  /** The jobs on the instances that are ready or draining, and those on the draining ones alone. */
  readonly jobs: number;
  readonly drainingJobs: number;
  /** The running jobs whose message has been swapped for a continuation. It is absent if there are none. */
  readonly continuedJobs?: number;
  /** These are absent while no instance shows them. */
  readonly slotsPerUnit?: number;
  readonly slotsEach?: number;
  readonly bootMs?: number;
  readonly usualJobMs?: number;
  /** The slots that an instance is taken to have if its workers report none, and whether there is such an instance. */
  readonly assumedSlots: number;
  readonly isAssuming?: boolean;
  /** Some instance runs in a zone that has been removed from the group. */
  readonly usesRemovedZone: boolean;
  /** How many jobs began in the `countedMs` that end with the minute `countedThrough`. */
  readonly started: number;
  readonly countedMs: number;
  readonly countedThrough: number;
}

export interface SurveyInput {
  readonly group: Group;
  readonly members: readonly Member[];
  /** When the instances for which `mayBeBooting` holds were launched, as far as EC2 knows them. */
  readonly launches: ReadonlyMap<string, number>;
  readonly depth: QueueDepth;
  readonly now: number;
}

/** An instance whose worker fell silent later than this after the launch had been working. */
const PROVEN_MS = 30 * MINUTE;
const SHORTEST_BOOT_ALLOWANCE_MS = 3 * MINUTE;
/** A worker that starts later than this after the launch was restarted or installed afterwards. */
const LONGEST_BOOT_MS = HOUR;
/** Workers keep counts for the present minute and the three before it, and every heartbeat is in within one. */
const MOST_MINUTES_COUNTED = 2;
/**
 * A worker reports the median length of its jobs, and the mean is taken to be this many times that. It errs on the long
 * side, since too few jobs counted make their waits shorter, whereas too many would miss the target.
 */
const MEAN_OVER_MEDIAN = 2;

export const isScaleInCordon = ({ cause }: Cordon): boolean => cause === 'SCALE_IN' || cause === 'PROTECTION';

const reportsOf = ({ record, readAt }: Member): Slots[] =>
  Object.values(record?.slots ?? {}).filter(({ silentAt }) => readAt < silentAt);
const shownJobs = ({ record }: Member): number => (record ? jobsOn(record) : 0);
const runsService = ({ record }: Member): boolean => Object.values(record?.holds ?? {}).some(({ service }) => service);

/** It is 0 if the instance's workers serve different queues, since a free slot of one may be no use to the jobs that wait. */
function reportedSlots(member: Member): number {
  const reports = reportsOf(member).filter(({ count }) => count > 0);
  const queueSets = new Set(reports.flatMap(({ queueSets = [''] }) => queueSets));
  return queueSets.size > 1 ? 0 : sum(reports, ({ count }) => count);
}

type JobCounter = (member: Member) => number;

/** A service's hold shows no jobs, so the instances that run one share the messages in flight that no other accounts for. */
function jobCounter(working: readonly Member[], { inFlight }: QueueDepth): JobCounter {
  const others = working.filter((member) => !runsService(member));
  const unaccounted = Math.max(0, inFlight - sum(others, shownJobs));
  return (member) => (runsService(member) ? unaccounted / (working.length - others.length) : shownJobs(member));
}

function offersNothing(member: Member): boolean {
  const reports = reportsOf(member);
  return reports.length > 0 && reports.every(({ count }) => count === 0);
}

export const mayBeBooting = (member: Member): boolean =>
  isServing(member) && (isDoubted(member) || offersNothing(member));

function useOf(member: Member, { launches, now }: SurveyInput, bootMs: number | undefined): Use {
  const { record } = member;
  if (record?.drain) return 'withdrawn';
  // Rebalancing launches a replacement before the claimed instance goes.
  if (record?.claim)
    return now - record.claim.firstAnsweredAt < SHORT_LEASE_MS + (bootMs ?? 0) ? 'leaving' : 'withdrawn';
  if (mayBeBooting(member)) {
    const launchedAt = launches.get(member.id) ?? now;
    const allowedMs = bootMs === undefined ? UNKNOWN_GRACE_MS : Math.max(SHORTEST_BOOT_ALLOWANCE_MS, 3 * bootMs);
    if (now - launchedAt < allowedMs) return 'booting';
    const wasWorking = member.recordState !== 'unknown' && record && record.heartbeatAt - launchedAt > PROVEN_MS;
    return wasWorking ? 'withdrawn' : 'broken';
  }
  if (isFailing(member)) return 'broken';
  if (!record?.cordon) return 'ready';
  return isScaleInCordon(record.cordon) ? 'draining' : 'withdrawn';
}

/**
 * Workers of older releases report no slots, and a program that holds through the agent need not. An instance without
 * `reportedSlots` has at least as many as it has been seen to use, and while jobs wait it uses them all. If none of them
 * runs a job, their programs may only be starting, so they count like the instances that do report.
 */
function assumeSlots(ready: readonly Member[], jobsOf: JobCounter, waiting: number, before = 1): number {
  const used = median(ready, (one) => (reportedSlots(one) === 0 && Math.ceil(jobsOf(one))) || undefined);
  if (!used) return median(ready, (one) => reportedSlots(one) || undefined) ?? before;
  return waiting > 0 ? used : Math.max(before, used);
}

/** A rough length of the instance's jobs. Those that have finished say too little if a longer one is running. */
function usualJobMs({ record, oldestJobAt }: Member): number | undefined {
  if (!record || !isHeld(record)) return record?.usualJobMs;
  // Holds that the agent keeps have no timings, and are taken to be long.
  const isTimed = Object.values(record.holds).some(({ outlook }) => outlook);
  const ageMs = isTimed ? record.heartbeatAt - (oldestJobAt ?? record.heartbeatAt) : HOUR;
  return Math.max(record.usualJobMs ?? SECOND, ageMs);
}

/** The jobs that began in the given minutes. Without a worker's counts, its running jobs are taken to keep up their pace. */
function countStarted(member: Member, after: number, through: number): number {
  const reports = reportsOf(member);
  const lengthMs = MEAN_OVER_MEDIAN * (member.record?.usualJobMs ?? 0);
  if (reports.length === 0)
    return lengthMs && !isDoubted(member) ? (shownJobs(member) * (through - after) * MINUTE) / lengthMs : 0;
  return sum(reports, ({ minute, started }) =>
    sum(started, (count, ago) => (minute - ago > after && minute - ago <= through ? count : 0)),
  );
}

export function takeSurvey(input: SurveyInput, memory: Memory): Survey {
  const { group, members, depth, now } = input;
  const byUse = Map.groupBy(members.filter(isServing), (member) => useOf(member, input, memory.bootMs));
  const all = (...uses: Use[]): Member[] => uses.flatMap((use) => byUse.get(use) ?? []);
  const working = all('ready', 'draining');

  const jobsOf = jobCounter(working, depth);
  const assumedSlots = assumeSlots(all('ready'), jobsOf, depth.waiting, memory.survey?.assumedSlots);
  const slots = sum(working, (member) => reportedSlots(member) || assumedSlots);
  const boots = working
    .flatMap(reportsOf)
    .flatMap(({ bootMs = LONGEST_BOOT_MS }) => (bootMs < LONGEST_BOOT_MS ? bootMs : []));

  // Central protection gives the cordons of a refresh the same cause. Only those within the surplus can be lifted.
  const surplus = Math.max(0, totalCapacity(group.instances.filter(isCounted)) - group.desiredCapacity);
  const byProtection = totalCapacity(all('draining').filter(({ record }) => record?.cordon?.cause === 'PROTECTION'));
  const forRefresh = Math.max(0, byProtection - surplus);

  const countedThrough = Math.floor(now / MINUTE) - 2;
  const last = memory.survey?.countedThrough ?? countedThrough - 1;
  const after = Math.min(countedThrough, Math.max(last, countedThrough - MOST_MINUTES_COUNTED));
  return {
    ready: totalCapacity(all('ready')),
    booting: totalCapacity([...all('booting'), ...group.instances.filter(({ phase }) => phase === 'launching')]),
    draining: totalCapacity(all('draining')) - forRefresh,
    withdrawn: totalCapacity(all('withdrawn')) + forRefresh,
    broken: totalCapacity(all('broken')),
    idle: totalCapacity(all('ready').filter(({ recordState }) => recordState === 'idle')),
    jobs: Math.round(sum(working, jobsOf)),
    drainingJobs: sum(all('draining'), jobsOf),
    continuedJobs: sum(members.flatMap(reportsOf), ({ continued }) => continued) || undefined,
    slotsPerUnit: working.length > 0 ? slots / totalCapacity(working) : undefined,
    slotsEach: working.length > 0 ? slots / working.length : undefined,
    bootMs: median(boots),
    usualJobMs: median(working, usualJobMs),
    assumedSlots,
    isAssuming: working.some((member) => reportedSlots(member) === 0) || undefined,
    usesRemovedZone: group.instances.some((one) => isCounted(one) && !group.zones.includes(one.zone)),
    started: sum(members, (member) => countStarted(member, after, countedThrough)),
    countedMs: (countedThrough - after) * MINUTE,
    countedThrough,
  };
}
