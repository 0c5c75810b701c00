// The jobs that an instance's record names, for `status` and `explain`.
import { SECOND } from '../core/timing.ts';
import { type Hold, type InstanceRecord, jobsOn } from '../fence/record.ts';
import { CLIENT_HOLD_PREFIX } from '../fence/recovery.ts';

export interface RunningJob {
  /** The message's id, or the id of a hold through the agent. */
  readonly id: string;
  readonly queue?: string;
  /** In place of a queue: the name that a client of the agent has given itself. */
  readonly client?: string;
  /** Older agents do not record it. */
  readonly startedAt?: number;
  /** The job's own estimate. */
  readonly endsAt?: number;
  /** How long the instance's last few jobs took. */
  readonly usualMs?: number;
  /** When the job was last known to be running. */
  readonly seenAt: number;
}

export interface RunningJobs {
  /** Oldest first. */
  readonly jobs: readonly RunningJob[];
  /** How many more are running, which the record has no room to name or an older worker does not name. */
  readonly moreJobs: number;
}

export const oldestFirst = (a: RunningJob, b: RunningJob): number =>
  (a.startedAt ?? a.seenAt) - (b.startedAt ?? b.seenAt);

function jobsUnder(holdId: string, hold: Hold, record: InstanceRecord): RunningJob[] {
  const { client, source, since, outlook, runner } = hold;
  if (runner) return [];
  const { names = [], oldestStart, endsAt } = outlook ?? {};
  // The last heartbeat may be another worker's. A hold's `silentAt` is behind the record's by as much as its last write.
  const seenAt = record.heartbeatAt - Math.max(0, record.silentAt - hold.silentAt);
  const usualMs = outlook && record.usualJobMs;
  if (holdId.startsWith(CLIENT_HOLD_PREFIX)) {
    const id = holdId.slice(CLIENT_HOLD_PREFIX.length);
    return [{ id, client: client ?? source, startedAt: since ?? oldestStart, endsAt, usualMs, seenAt }];
  }
  const timeOf = (seconds: number | undefined): number | undefined =>
    seconds === undefined || oldestStart === undefined ? undefined : oldestStart + seconds * SECOND;
  return names.map(({ id, queue = source, at = 0, end }) => ({
    id,
    queue,
    startedAt: timeOf(at),
    endsAt: timeOf(end),
    usualMs,
    seenAt,
  }));
}

export function runningJobs(record: InstanceRecord | undefined): RunningJobs {
  if (!record) return { jobs: [], moreJobs: 0 };
  const jobs = Object.entries(record.holds).flatMap(([holdId, hold]) => jobsUnder(holdId, hold, record));
  return { jobs: jobs.sort(oldestFirst), moreJobs: Math.max(0, jobsOn(record) - jobs.length) };
}
