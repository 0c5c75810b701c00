// How many slots the jobs need. It is pure, and knows nothing of instances.
//
// The load is the number of jobs that wait or run. It wanders around the arrival rate times the length of a job, and
// returns there within about one job's length. So a slot that is added now should fit the load that is to be expected
// while the slot lasts, plus headroom for what arrives during a boot. Feedback from the measured wait sets that headroom.
import { HOUR, SECOND } from '../core/timing.ts';
import { deviation, headroomOf, leadMs } from './learn.ts';
import type { Memory } from './memory.ts';

export interface Jobs {
  /** The waiting jobs that a free slot could take. */
  readonly waiting: number;
  /** The running jobs whose instances are cordoned. */
  readonly drainingJobs: number;
  readonly targetWaitMs: number;
}

export interface Need {
  /** The whole fleet should have this many slots, if those of cordoned instances are counted. */
  readonly inAll: number;
  /** The instances that take jobs should have between `least` and `most`. */
  readonly least: number;
  readonly most: number;
}

/** A slot that is added lasts for at least this many boots, and on an instance with several for a share of a job too. */
const LASTS = { boots: 1, jobs: 0.2 };
/**
 * A launch is paid for, so it waits until the need exceeds the fleet by `launch` deviations. Slots are given up only when
 * they exceed the need by `release` deviations, and by a share of an instance.
 */
const BAND = { launch: 0.35, release: 0.5, instances: 0.25 };
/** However little headroom there is, no backlog is left to wait for more than a boot and this many target waits. */
const LONGEST_WAITS = 8;
/** An empty fleet keeps its headroom for this many boots, and no longer than `mostMs`. */
const LINGER = { boots: 10, mostMs: HOUR / 4 };

/**
 * Until a job has been seen, jobs count as short, since the next survey will tell and a launch cannot be taken back.
 * Where no survey comes, they count as so long that none ends during a boot.
 */
const lengthOf = (memory: Memory): number => memory.jobMs ?? (memory.survey ? SECOND : 12 * HOUR);

/** The fewest slots that start every waiting job in time. The time runs out if the backlog does not fall. */
function slotsForBacklog(memory: Memory, waiting: number, running: number, targetWaitMs: number): number {
  if (waiting === 0) return 0;
  const lengthMs = lengthOf(memory);
  const stalledMs = memory.at - (memory.stalledSince ?? memory.at);
  const leftMs = Math.max(0, leadMs(memory) + LONGEST_WAITS * targetWaitMs - stalledMs);
  const late = waiting - (running * leftMs) / lengthMs;
  // A slot that is added works off several jobs, if they are short.
  return Math.max(1, running + (late * lengthMs) / (lengthMs + Math.max(leadMs(memory), leftMs)));
}

/** Whether there has been no job for so long that the fleet goes, although the next job will then wait for a boot. */
export function isAbandoned({ at, emptySince, bootMs = LINGER.mostMs }: Memory): boolean {
  return emptySince !== undefined && at - emptySince >= Math.min(LINGER.mostMs, LINGER.boots * bootMs);
}

export function slotsNeeded(memory: Memory, { waiting, drainingJobs, targetWaitMs }: Jobs): Need {
  if (isAbandoned(memory)) return { inAll: 0, least: 0, most: 0 };
  const { running, slotsEach = 1, latestRate, hourlyRate } = memory;
  const lengthMs = lengthOf(memory);
  const load = waiting + running;

  // An instance with several slots can go only when its last job has ended.
  const lastsMs = LASTS.boots * leadMs(memory) + targetWaitMs + LASTS.jobs * lengthMs * (1 - 1 / slotsEach);
  const persists = lengthMs / (lengthMs + lastsMs);
  const usual = memory.jobMs === undefined ? running : (latestRate * lengthMs) / HOUR;
  // By Little's law, this many jobs wait when the target is just met.
  const allowed = (Math.min(latestRate, hourlyRate) * targetWaitMs) / HOUR;
  const expected = usual + (load - allowed - usual) * persists;

  const unit = (deviation(memory) * lengthMs) / (lengthMs + leadMs(memory)) + (allowed * persists) / 4;
  const headroom = headroomOf(memory, targetWaitMs);
  // The half rounds to the nearest slot.
  const spare = headroom * unit - 0.5;
  // Jobs on cordoned instances need no other slot. Leaving them out drains the fleet ahead of a falling load.
  const draining = Math.min(running, drainingJobs);
  const taking = expected + spare - draining;
  const least = Math.max(taking, slotsForBacklog(memory, waiting, running - draining, targetWaitMs));
  // While the instances that take jobs are full, another cordon would save nothing, and only give their jobs notice.
  const full = load - draining - (slotsEach - 1);
  // A trickle of short jobs adds up to less than a slot, but without the last instance each would wait for a boot.
  const last = headroom > 0 ? 1 : 0;
  return {
    // The usual load may keep instances, but only jobs that have arrived launch any.
    inAll: Math.max(
      Math.min(expected, load) + spare - BAND.launch * unit,
      slotsForBacklog(memory, waiting, running, targetWaitMs),
    ),
    least,
    most: Math.max(least, full, last, taking + BAND.release * unit + BAND.instances * (slotsEach - 1)),
  };
}
