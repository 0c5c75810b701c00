// Turns the slots that are needed into a desired capacity, and says why it is what it is. Everything here is pure.
import { MINUTE, PASS_MS } from '../core/timing.ts';
import type { Sizing, SizingReason } from '../fleet/sizing.ts';
import { withStall } from './backlog.ts';
import { withContinuations, withSwaps } from './continuations.ts';
import { withFeedback } from './headroom.ts';
import { meanWaitMs, type Observation, withDepth, withSurvey } from './learn.ts';
import type { Memory } from './memory.ts';
import { isAbandoned, slotsNeeded } from './need.ts';
import type { Survey } from './survey.ts';

export interface Situation extends Observation {
  readonly targetWaitMs: number;
  /** Only a pass has one. */
  readonly survey?: Survey;
  readonly paused: boolean;
  /** Nothing would keep Auto Scaling from ending a busy instance in a scale-in. */
  readonly unguarded: boolean;
  /** The group's item could not be read or written, so the memory is this process's own copy, if it has any. */
  readonly withoutTable: boolean;
  readonly isRollingOut?: boolean;
  /** What a roll-out adds to the capacity. */
  readonly extraCapacity: number;
  /** What a roll-out needs to be left free below the maximum, for its extra capacity and its draining instances. */
  readonly reservedCapacity?: number;
  /** A roll-out deals with the broken instances, so they are not made up for. */
  readonly handlesBroken?: boolean;
  /** The waiting messages that are in FIFO queues. */
  readonly waitingInOrder: number;
}

export interface Decision {
  readonly sizing: Sizing;
  readonly memory: Memory;
  /** The group needs more instances than it has, cordoned ones included. */
  readonly needsLaunch: boolean;
}

/** The group does not shrink on a survey that is older than this. */
const SURVEY_LASTS_MS = 5 * PASS_MS;
/** Launches count as failing once the group has been short of its desired capacity for this long, and has not grown. */
const LAUNCHING_MS = 2 * MINUTE;
/** Broken instances are made up for up to the size that the jobs need, or up to this many if that is more. */
const FEWEST_MADE_UP_FOR = 3;

interface Choice {
  readonly capacity: number;
  readonly reason: SizingReason;
}

/**
 * A FIFO queue also shows the messages that wait behind a running one of their group, and no free slot can take those.
 * So the fleet grows by half at a time, for as long as the new slots are filled.
 */
function takeable({ waiting, running, slotsEach = 1 }: Memory, { waitingInOrder }: Situation): number {
  return waiting - waitingInOrder + Math.min(waitingInOrder, Math.max(slotsEach, running / 2));
}

/** While slots are free, the messages of a FIFO queue wait for their groups, which no headroom would change. */
function waitingForSlots(memory: Memory, situation: Situation): number {
  const { waiting, running, survey, slotsPerUnit = 1 } = memory;
  const isFull = running >= (survey?.ready ?? 0) * slotsPerUnit;
  return isFull ? takeable(memory, situation) : waiting - situation.waitingInOrder;
}

/** The capacity that takes no jobs, but counts toward the desired one. */
const unusable = ({ survey }: Memory, { extraCapacity, handlesBroken }: Situation): number =>
  (survey?.withdrawn ?? 0) + (handlesBroken ? 0 : (survey?.broken ?? 0)) + extraCapacity;

function fitToJobs(memory: Memory, situation: Situation): Choice {
  const { desiredCapacity: desired } = situation.group;
  const { waiting, running, slotsPerUnit, slotsEach = 1, capacity, survey } = memory;
  // When cordons have been lifted since the survey, the jobs on those instances count again.
  const drainingJobs = survey?.draining ? survey.drainingJobs * Math.min(1, (capacity - desired) / survey.draining) : 0;
  const { targetWaitMs, isRollingOut = false } = situation;
  const need = slotsNeeded(memory, { waiting: takeable(memory, situation), drainingJobs, targetWaitMs, isRollingOut });
  // Until an instance has shown how many slots it has, one is launched to find out.
  const units = (slots: number): number => (slots <= 0 ? 0 : slotsPerUnit ? Math.ceil(slots / slotsPerUnit) : 1);
  const withUnusable = (slots: number): number =>
    slots > 0 ? units(slots) + unusable(memory, situation) : situation.extraCapacity;

  const madeUpFor = Math.max(units(need.inAll), Math.ceil((FEWEST_MADE_UP_FOR * slotsEach) / (slotsPerUnit ?? 1)));
  const notMadeUpFor = Math.max(0, (survey?.broken ?? 0) - madeUpFor);
  const growth = waiting > 0 ? 'backlog' : 'spare';
  if (withUnusable(need.inAll) > capacity) {
    const affordable = Math.max(capacity, withUnusable(need.inAll) - notMadeUpFor);
    return { capacity: affordable, reason: notMadeUpFor > 0 ? 'workers-failing' : growth };
  }
  // Up to the capacity that the group has, a rise only lifts cordons.
  const least = Math.min(capacity, withUnusable(need.least));
  if (least > desired) return { capacity: least, reason: growth };
  const most = slotsPerUnit || isAbandoned(memory) ? withUnusable(need.most) : desired;
  if (most < desired) return { capacity: most, reason: 'surplus' };

  if (waiting + running + desired === 0) return { capacity: desired, reason: 'empty' };
  if (waiting === 0) return { capacity: desired, reason: capacity > desired ? 'surplus' : 'steady' };
  return { capacity: desired, reason: bootingCapacity(memory) > 0 ? 'booting' : 'soon-free' };
}

/** What the survey found booting, and what has been asked for since. */
function bootingCapacity({ survey, capacity }: Memory): number {
  const { ready = 0, draining = 0, withdrawn = 0, broken = 0 } = survey ?? {};
  return Math.max(0, capacity - ready - draining - withdrawn - broken);
}

function whyNotShrink({ survey }: Memory, situation: Situation): SizingReason | undefined {
  const { paused, withoutTable, unguarded, now } = situation;
  if (paused) return 'paused';
  if (withoutTable || !survey || now - survey.at > SURVEY_LASTS_MS) return 'table-unreadable';
  return unguarded ? 'unguarded' : undefined;
}

function withinLimits(choice: Choice, memory: Memory, situation: Situation): Choice {
  const { minSize, maxSize, desiredCapacity } = situation.group;
  const { extraCapacity, reservedCapacity = 0 } = situation;
  const most = Math.min(maxSize, Math.max(minSize, maxSize - reservedCapacity + extraCapacity));
  const obstacle = Math.min(choice.capacity, most) < desiredCapacity && whyNotShrink(memory, situation);
  if (obstacle) return { capacity: desiredCapacity, reason: obstacle };
  if (choice.capacity > most) return { capacity: most, reason: 'at-maximum' };
  return choice.capacity < minSize ? { capacity: minSize, reason: 'at-minimum' } : choice;
}

/** Failing launches come before any other reason, since the backlog that they cause soon asks for the maximum. */
function withLaunchesFailing(choice: Choice, { survey }: Memory, { now }: Situation): Choice {
  return now - (survey?.shortSince ?? now) >= LAUNCHING_MS ? { ...choice, reason: 'launches-failing' } : choice;
}

/** Follows the fleet until the next survey. Idle instances go at once, and busy ones are taken to stay. */
function afterResize(memory: Memory, desired: number): Memory {
  const { running, slotsPerUnit = 1, slotsEach = 1 } = memory;
  const surplus = Math.max(0, memory.capacity - desired);
  const gone = Math.min(surplus, Math.max(memory.idle, memory.capacity - (running * slotsEach) / slotsPerUnit));
  const capacity = Math.max(desired, Math.round(memory.capacity - gone));
  return { ...memory, capacity, idle: Math.max(0, memory.idle - gone) };
}

function describe(memory: Memory, { capacity, reason }: Choice, situation: Situation): Sizing {
  const { at, waiting, running, survey, slotsPerUnit = 1, bootMs } = memory;
  const slots = (units: number): number => Math.round(Math.max(0, units) * slotsPerUnit);
  const booting = bootingCapacity(memory);
  const draining = Math.min(survey?.draining ?? 0, memory.capacity - capacity);
  const whole = (durationMs: number | undefined): number | undefined => durationMs && Math.round(durationMs);
  return {
    at,
    desiredCapacity: capacity,
    reason,
    waiting,
    running,
    readySlots: slots(memory.capacity - booting - draining - (survey?.withdrawn ?? 0) - (survey?.broken ?? 0)),
    bootingSlots: slots(booting),
    drainingSlots: slots(draining),
    wantedSlots: slots(capacity - unusable(memory, situation)),
    targetWaitMs: situation.targetWaitMs,
    waitMs: whole(meanWaitMs(memory)),
    bootMs: whole(bootMs),
    // The mean length comes from the count of jobs, which not all workers keep.
    jobMs: memory.longRate > 0 ? whole(memory.jobMs) : undefined,
  };
}

/**
 * Without the table, or with workers that report no slots, the fleet may have far more than are known. While jobs wait,
 * the running ones fill them all, so a burst shows that before anything is launched for it.
 */
function withGuessedSlots(memory: Memory, { group, withoutTable }: Situation): Memory {
  const { waiting, running, capacity, slotsPerUnit = 1, slotsEach = 1, survey } = memory;
  const isGuessing = survey ? survey.isAssuming : withoutTable;
  if (!isGuessing || waiting === 0 || running === 0) return memory;
  const times = Math.max(1, running / Math.max(1, capacity, group.desiredCapacity) / slotsPerUnit);
  return { ...memory, slotsPerUnit: times * slotsPerUnit, slotsEach: times * slotsEach };
}

export function decide(before: Memory, situation: Situation): Decision {
  const { survey, group } = situation;
  const swapped = withSwaps(before, situation);
  const surveyed = survey ? withSurvey(swapped, survey, situation) : swapped;
  const counted = withContinuations(surveyed, situation, situation.waitingInOrder);
  const learned = withGuessedSlots(withDepth(counted, situation), situation);
  const started = survey?.started ?? 0;
  // Not all workers count the jobs that they begin, but the queue shows when a backlog falls.
  const departed = Math.max(started, before.waiting - learned.waiting);
  const timed = withStall(learned, departed, situation.targetWaitMs);
  const known = { ...timed, capacity: Math.max(learned.capacity, group.desiredCapacity) };
  const choice = withLaunchesFailing(withinLimits(fitToJobs(known, situation), known, situation), known, situation);
  const resized = afterResize(known, choice.capacity);
  const { slotsPerUnit = 1, slotsEach = 1 } = known;
  const outcome = {
    elapsedMs: known.watchedMs - before.watchedMs,
    waiting: waitingForSlots(known, situation),
    started,
    released: (Math.max(0, known.capacity - resized.capacity) * slotsPerUnit) / slotsEach,
    reason: choice.reason,
  };
  const memory = withFeedback(resized, outcome, situation.targetWaitMs);
  return { memory, sizing: describe(memory, choice, situation), needsLaunch: choice.capacity > known.capacity };
}
