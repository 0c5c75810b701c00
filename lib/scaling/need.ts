// How many slots the jobs need. It is pure, and knows nothing of instances.
//
// The load is the number of jobs that wait or run. It wanders around the arrival rate times the length of a job, and
// returns there within about one job's length. So a slot that is added now should fit the load that is to be expected
// while the slot lasts, plus headroom for what arrives during a boot. Feedback from the measured wait sets that headroom.
//
// The constants here and in headroom.ts were fitted together. docs/internals/comparison.md says to what.
import { HOUR } from '../core/timing.ts';
import { slotsForBacklog } from './backlog.ts';
import { currentHeadroom } from './headroom.ts';
import { batchesInAJob, burstiness, burstsIn, jobLengthMs, leadMs, recurringRate } from './learn.ts';
import type { Memory } from './memory.ts';

export interface Jobs {
  /** The waiting jobs that a free slot could take. */
  readonly waiting: number;
  /** The running jobs whose instances are cordoned. */
  readonly drainingJobs: number;
  readonly targetWaitMs: number;
  readonly isRollingOut: boolean;
}

export interface Need {
  /** The whole fleet should have this many slots, if those of cordoned instances are counted. */
  readonly inAll: number;
  /** The instances that take jobs should have between `least` and `most`. */
  readonly least: number;
  readonly most: number;
}

/**
 * A launch has to pay for its boot, and on an instance with several slots for the time that it takes to empty. So it is
 * made for the load that is expected after these shares of a boot, the target wait and a job. Headroom below zero lengthens that.
 */
const LAUNCH_LOOKS_AHEAD = { boots: 0.4, targets: 1.8, jobs: 0.15, withHeadroom: -0.5 };
/** No instance is launched for this share of the queue that the target allows, or for this share of its further slots. */
const LAUNCH_LEAVES = { queue: 0.7, slots: 0.25 };
/**
 * Keeping a slot or lifting a cordon costs no boot, so that is done for less. It leaves only the share `queue` of the allowed
 * queue waiting, and adds `deviations` and `slots` to the headroom.
 * Slots are given up only when they exceed that by `band` deviations, or cordons would come and go at each job.
 */
const KEEP = { queue: 0.25, deviations: 0.7, slots: -0.45, band: 0.15 };
/**
 * One unit of headroom is a deviation of the load, and this part of a slot too once jobs come at over `perHour`. It
 * counts for less below zero, where it also has launches look further ahead.
 */
const HEADROOM_UNIT = { slots: 0.4, perHour: 3, belowZero: 0.55 };
/**
 * Where jobs are few, the feedback needs days to find that a free slot is wanted. So the headroom starts up to this part
 * of a slot higher, the more jobs must be spared a boot. That takes jobs that come one by one and overlap, since
 * the slot would otherwise rarely be used.
 */
const WITH_FEW_JOBS = 0.8;
/** An empty fleet keeps its headroom for this many boots, and no longer than `mostMs`. */
const LINGER = { boots: 10, mostMs: HOUR / 4 };

/** Whether there has been no job for so long that the fleet goes, although the next job will then wait for a boot. */
export function isAbandoned({ at, emptySince, bootMs = LINGER.mostMs }: Memory): boolean {
  return emptySince !== undefined && at - emptySince >= Math.min(LINGER.mostMs, LINGER.boots * bootMs);
}

/** The standard deviation of the change in the load while an instance boots, and the slots that the headroom stands for. */
function spareSlots(memory: Memory, headroom: number, targetWaitMs: number): { deviation: number; spare: number } {
  const rate = recurringRate(memory);
  // Short jobs are over before a boot is, so only a share of their changes adds up.
  const share = jobLengthMs(memory) / (jobLengthMs(memory) + leadMs(memory));
  const deviation = share * Math.sqrt((burstiness(memory) * rate * leadMs(memory)) / HOUR);
  const frequent = rate / (rate + HEADROOM_UNIT.perHour);
  const unit = deviation + HEADROOM_UNIT.slots * share * frequent;
  const sparedBoot = Math.max(0, 1 - targetWaitMs / leadMs(memory));
  const overlapping = 1 - 1 / Math.max(1, batchesInAJob(memory));
  const headStart = (WITH_FEW_JOBS * (1 - frequent) * sparedBoot * overlapping) / (memory.slotsEach ?? 1);
  // The half rounds to the nearest slot.
  return { deviation, spare: headStart + headroom * unit * (headroom < 0 ? HEADROOM_UNIT.belowZero : 1) - 0.5 };
}

export function slotsNeeded(memory: Memory, { waiting, drainingJobs, targetWaitMs, isRollingOut }: Jobs): Need {
  if (isAbandoned(memory)) return { inAll: 0, least: 0, most: 0 };
  const { running, slotsEach = 1, latestRate, hourlyRate } = memory;
  const lengthMs = jobLengthMs(memory);
  const load = waiting + running;
  const usual = memory.jobMs === undefined ? running : (latestRate * lengthMs) / HOUR;
  const expected = (jobs: number, afterMs: number): number =>
    usual + ((jobs - usual) * lengthMs) / (lengthMs + afterMs);
  // By Little's law, this many jobs wait when the target is just met.
  const allowed = (Math.min(latestRate, hourlyRate) * targetWaitMs) / HOUR;
  const headroom = currentHeadroom(memory, targetWaitMs);
  const { deviation, spare } = spareSlots(memory, headroom, targetWaitMs);

  const { boots, targets, jobs, withHeadroom } = LAUNCH_LOOKS_AHEAD;
  const aheadMs = boots * leadMs(memory) + targets * targetWaitMs + jobs * lengthMs * (1 - 1 / slotsEach);
  const soonFree = (running * targetWaitMs) / (lengthMs + targetWaitMs);
  const lastingLoad = expected(
    load - soonFree - LAUNCH_LEAVES.queue * allowed,
    aheadMs * Math.exp(withHeadroom * Math.min(0, headroom)),
  );
  // The usual load may keep instances, but only jobs that have arrived launch any.
  const toLaunchFor = Math.min(lastingLoad, load) + spare - LAUNCH_LEAVES.slots * (slotsEach - 1);
  // In a roll-out, most jobs end on old instances and free no slot, so a backlog up to the usual load would only grow.
  const toRefill = isRollingOut && waiting > 0 ? Math.min(load, usual) : 0;
  const inAll = Math.max(toLaunchFor, toRefill, slotsForBacklog(memory, waiting, running, targetWaitMs));

  const toKeep =
    expected(load - KEEP.queue * allowed, leadMs(memory)) + spare + KEEP.deviations * deviation + KEEP.slots;
  // Jobs on cordoned instances need no other slot. Leaving them out drains the fleet ahead of a falling load.
  const draining = Math.min(running, drainingJobs);
  const least = Math.max(toKeep - draining, slotsForBacklog(memory, waiting, running - draining, targetWaitMs));
  // While the instances that take jobs are full, another cordon would save nothing, and only give their jobs notice.
  const whileFull = load - draining - (slotsEach - 1);
  // The last instance is not cordoned, since a job that it handed over would have nowhere to go. A trickle of short jobs
  // adds up to less than a slot, but without that instance each would wait for a boot.
  const lastInstance = load > 0 || headroom > 0 || burstsIn(memory, leadMs(memory)) >= 1 ? 1 : 0;
  const most = Math.max(least, whileFull, lastInstance, inAll - draining, toKeep + KEEP.band * deviation - draining);
  return { inAll, least, most };
}
