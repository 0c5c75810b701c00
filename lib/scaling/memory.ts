// What the scaler carries from one call to the next. It is a fixed set of numbers, stored in the group's item.
import * as v from 'valibot';

const number = v.pipe(v.number(), v.finite());
const zero = v.optional(number, 0);

/** What is kept of the latest `Survey`. */
const survey = v.object({
  at: number,
  ready: number,
  booting: number,
  draining: number,
  withdrawn: number,
  broken: number,
  drainingJobs: number,
  continuedJobs: v.optional(number),
  assumedSlots: number,
  isAssuming: v.optional(v.boolean()),
  countedThrough: number,
  usualJobMs: v.optional(number),
  usesRemovedZone: v.optional(v.boolean()),
  /** The messages in flight, less the jobs that instances reported. */
  unmatched: number,
  /** Since when Auto Scaling has had less capacity than is desired, and has added none. */
  shortSince: v.optional(number),
});

const memory = v.object({
  /** When the queues were last read, and the jobs that were found. */
  at: zero,
  waiting: zero,
  running: zero,
  /** Since when no job has waited or run, and since when the backlog counts as stalled. */
  emptySince: v.optional(number),
  stalledSince: v.optional(number),

  survey: v.optional(survey),
  /** The messages that were delayed at the last reading, if any. */
  delayed: v.optional(number),
  /** While some job is continued: how many continuations wait and since when, and how many are not on the queue. */
  continuations: v.optional(v.object({ waiting: number, waitingSince: v.optional(number), missing: number })),
  /** The messages in flight that take no slot here, such as failed jobs that wait for a retry. */
  notRunning: zero,
  /** These two begin as the survey's, and then follow the changes to the desired capacity. */
  capacity: zero,
  idle: zero,

  /** What instances have shown of themselves. It stays known while the group is empty. */
  slotsPerUnit: v.optional(number),
  slotsEach: v.optional(number),
  bootMs: v.optional(number),
  jobMs: v.optional(number),

  /** For how long the load has been watched. An average over a longer time than this is a plain mean. */
  watchedMs: zero,
  /** The jobs that begin in an hour, averaged over a short time, over an hour, and over half a day. */
  latestRate: zero,
  hourlyRate: zero,
  longRate: zero,
  /** The minutes of an hour in which any job begins, averaged like `longRate`. */
  batchRate: zero,
  /** The squared changes in the number of jobs, summed over an hour and averaged like `longRate`. */
  variance: zero,
  /** The mean number of waiting jobs, averaged like `longRate`. */
  meanWaiting: zero,
  /** The recent time spent on jobs, and how many jobs that was. */
  workMs: zero,
  workJobs: zero,
  /** How much longer jobs have waited than the target allows, all together and in units of the target. */
  excessWaits: zero,
  /** The part of the headroom that this load has turned out to need for good. */
  settledHeadroom: zero,
});

export type Memory = Readonly<v.InferOutput<typeof memory>>;

/** A memory that is absent or damaged is learned anew. */
export const parseMemory = (stored: unknown): Memory => v.parse(v.fallback(memory, v.parse(memory, {})), stored);

/** An average that has decayed for days would be too small for DynamoDB, and long fractions would only fill the item. */
export const toStored = <Numbers extends object>(numbers: Numbers): Numbers =>
  JSON.parse(JSON.stringify(numbers, (_, value) => (typeof value === 'number' ? Number(value.toFixed(5)) : value)));
