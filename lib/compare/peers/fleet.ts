// The fleet of a peer that sizes itself. A sweep runs it hundreds of times, so it leaves out all that could only slow a
// peer down: requests take no time, an instance goes the instant that it may, and zones are never rebalanced.
import TinyQueue from 'tinyqueue';
import type { Random } from '../../core/clock.ts';
import type { Span } from '../measure.ts';
import type { Workload } from '../workload.ts';

/** How a peer sizes its fleet. Only an idle instance is ever terminated, so no peer kills a job. */
export interface Controller {
  readonly readsEveryMs: number;
  /** Returns the instances that it wants, given the jobs that wait or run. Those that are missing are launched. */
  wanted(jobs: number): number;
  /** An instance that has been idle for this long is terminated, as soon as more are in service than are wanted. */
  readonly idleMs: number;
  /** Whether a job goes to the fullest instance that has a free slot. SQS gives it to any of them. */
  readonly packs: boolean;
}

export interface FleetRun {
  /** Each instance, from its launch until it is off. */
  readonly instances: readonly Span[];
  /** The start and the instance of each job that started, in order of arrival. */
  readonly startedAt: Float64Array;
  readonly ranOn: Uint32Array;
}

interface Member {
  readonly index: number;
  readonly from: number;
  to: number;
  jobs: number;
  idleSince: number;
}

/** The most messages that SQS gives to one receive. */
const RECEIVE_BATCH = 10;
const NEVER = Number.POSITIVE_INFINITY;

function remove<Item>(list: Item[], item: Item): void {
  for (let index = list.lastIndexOf(item); index < list.length - 1; index++) list[index] = list[index + 1] as Item;
  list.pop();
}

/** @param instances are in service at the start */
export function runFleet(
  workload: Workload,
  { instances, launchMs }: { readonly instances: number; readonly launchMs: number },
  controller: Controller,
  random: Random,
): FleetRun {
  const { arrivals, slots, to } = workload;
  const { readsEveryMs, idleMs, packs } = controller;
  const members: Member[] = [];
  const startedAt = new Float64Array(arrivals.length);
  const ranOn = new Uint32Array(arrivals.length);
  const ends = new TinyQueue<{ at: number; member: Member }>([], (a, b) => a.at - b.at);
  /** The instances that have a free slot, and those that run nothing. Both are in the order in which they became so. */
  const open: Member[] = [];
  const idle: Member[] = [];
  let [now, readAt, arrived, started, booted, terminated] = [0, 0, 0, 0, 0, 0];
  let wanted = instances;

  function launch(from: number): void {
    while (members.length - terminated < wanted) {
      members.push({ index: members.length, from, to, jobs: 0, idleSince: 0 });
    }
  }
  function becomeIdle(member: Member): void {
    member.idleSince = now;
    idle.push(member);
  }
  function fullest(): Member {
    // Of idle instances, the last to have had a job gets the next, so that the others reach their idle time.
    if (open.length === idle.length) return idle.at(-1) as Member;
    return open.reduce((best, member) => (member.jobs > best.jobs ? member : best));
  }
  function startJobs(): void {
    while (started < arrived && open.length > 0) {
      const member = packs ? fullest() : (open[Math.floor(random.fraction() * open.length)] as Member);
      if (member.jobs === 0) remove(idle, member);
      for (let left = Math.min(RECEIVE_BATCH, slots - member.jobs, arrived - started); left > 0; left--) {
        member.jobs += 1;
        startedAt[started] = now;
        ranOn[started] = member.index;
        ends.push({ at: now + (arrivals[started++]?.lengthMs ?? 0), member });
      }
      if (member.jobs === slots) remove(open, member);
    }
  }
  const terminatesAt = (): number =>
    idle.length > 0 && booted - terminated > wanted ? Math.max(now, (idle[0] as Member).idleSince + idleMs) : NEVER;

  launch(-launchMs);
  while (true) {
    const bootAt = booted < members.length ? (members[booted] as Member).from + launchMs : NEVER;
    const endAt = ends.peek()?.at ?? NEVER;
    const arrivalAt = arrivals[arrived]?.at ?? NEVER;
    now = Math.min(bootAt, endAt, arrivalAt, readAt, terminatesAt());
    if (now >= to) break;
    if (now === bootAt) {
      const member = members[booted++] as Member;
      open.push(member);
      becomeIdle(member);
    } else if (now === endAt) {
      const { member } = ends.pop() as { member: Member };
      if (member.jobs-- === slots) open.push(member);
      if (member.jobs === 0) becomeIdle(member);
    } else if (now === arrivalAt) {
      while (arrivals[arrived]?.at === now) arrived += 1;
    } else if (now === readAt) {
      wanted = controller.wanted(arrived - started + ends.length);
      launch(now);
      readAt += readsEveryMs;
    } else {
      const member = idle.shift() as Member;
      remove(open, member);
      member.to = now;
      terminated += 1;
    }
    startJobs();
  }
  return { instances: members, startedAt: startedAt.subarray(0, started), ranOn: ranOn.subarray(0, started) };
}
