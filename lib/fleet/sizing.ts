// What the scaler last decided, and why. It is kept in the group's item, where `status` and `doctor` read it.
import * as v from 'valibot';
import { PASS_MS } from '../core/timing.ts';

/** Why the desired capacity is what it is. The names are stored and logged. */
export const SIZING_REASONS = {
  empty: 'No job is waiting or running.',
  steady: 'The fleet fits the jobs, with enough free slots to meet the target wait.',
  backlog: 'More jobs are waiting than the fleet would start in time.',
  spare: 'More free slots are needed to meet the target wait.',
  'soon-free': 'Jobs are waiting, but running instances will take them about as soon as new ones would.',
  booting: 'Instances are starting, and will have enough slots.',
  surplus: 'The fleet has more slots than the jobs need.',
  'at-minimum': 'The jobs need less than the minimum size of the group.',
  'at-maximum': 'The jobs need more than the maximum size of the group.',
  'launches-failing': 'Auto Scaling has not launched the capacity that was asked for. Its activity history says why.',
  'workers-failing': 'Too many instances take no work, so no more are launched to make up for them.',
  paused: 'The group is paused, so it may grow but does not shrink.',
  unguarded: 'A scale-in could end a busy instance now, so the group may grow but does not shrink.',
  'table-unreadable': 'The table cannot be read, so the group may grow but does not shrink.',
} as const;

export type SizingReason = keyof typeof SIZING_REASONS;

export const sizingSchema = v.looseObject({
  /** When this was decided. It is at most a minute or two old while the scaler runs and can read the queues. */
  at: v.number(),
  desiredCapacity: v.number(),
  /** A key of `SIZING_REASONS`, unless a later release wrote it. */
  reason: v.string(),
  /** The messages that are visible in the queues. */
  waiting: v.number(),
  /** The jobs that run. Messages that wait for a retry are not among them. */
  running: v.number(),
  /** The slots, busy or free, of the instances that take work. */
  readySlots: v.number(),
  bootingSlots: v.number(),
  /** The slots of the instances that are cordoned for a scale-in. */
  drainingSlots: v.number(),
  /** The slots that the desired capacity stands for. */
  wantedSlots: v.number(),
  targetWaitMs: v.number(),
  /** These three are measured, and absent until they have been: the recent mean wait, a boot, and the mean job. */
  waitMs: v.optional(v.number()),
  bootMs: v.optional(v.number()),
  jobMs: v.optional(v.number()),
});

export type Sizing = v.InferOutput<typeof sizingSchema>;

/** Whether the scaler has missed so many passes that it must have stopped. */
export const isStale = ({ at }: Sizing, now: number): boolean => now - at > 5 * PASS_MS;

/** The reason as a sentence. */
export const explainSizing = ({ reason }: Pick<Sizing, 'reason'>): string =>
  Object.hasOwn(SIZING_REASONS, reason) ? SIZING_REASONS[reason as SizingReason] : reason;
