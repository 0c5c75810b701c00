// What the agent tells the policy about its clients' jobs: when they began, and what they report. None of it bears on safety.
import type { Clock } from '../../core/clock.ts';
import type { Hold, InstanceRecord } from '../../fence/record.ts';
import { CLIENT_HOLD_PREFIX } from '../../fence/recovery.ts';
import type { WriteContributor } from '../../fence/table-hold-keeper.ts';
import { withHold } from '../../fence/transitions.ts';
import type { JobStats, TrackedJob } from '../../worker/job-stats.ts';

interface ClientWork {
  /** On the monotonic clock. */
  readonly heldAt: number;
  /** Absent until the hold is known to be for one job, since a service's age must not pass for the length of a job. */
  job?: TrackedJob;
  /** The client has ended the hold itself, so the job's length helps to predict others. */
  released?: boolean;
}

export class ClientJobs implements WriteContributor {
  readonly #stats: JobStats;
  readonly #clock: Clock;
  /** One entry for each client's hold in the record, by the hold's key. */
  readonly #work = new Map<string, ClientWork>();

  constructor(stats: JobStats, clock: Clock) {
    this.#stats = stats;
    this.#clock = clock;
  }

  /** Counts a hold that has been granted as one job. Returns nothing if there is no such hold. */
  asJob(id: string): TrackedJob | undefined {
    const work = this.#work.get(CLIENT_HOLD_PREFIX + id);
    if (work) work.job ??= this.#stats.begin(id, { ageMs: this.#clock.monotonic() - work.heldAt });
    return work?.job;
  }

  releasing(id: string): void {
    const work = this.#work.get(CLIENT_HOLD_PREFIX + id);
    if (work) work.released = true;
  }

  apply(stored: InstanceRecord): InstanceRecord {
    let record = stored;
    for (const [holdId, hold] of Object.entries(stored.holds)) {
      const job = this.#work.get(holdId)?.job;
      // A hold whose client has gone must stay as it is, since a change would void the proof that it has ended.
      if (job && hold.silentAt === stored.silentAt)
        record = withHold(record, holdId, { ...hold, outlook: job.timings() });
    }
    return record;
  }

  saw({ holds }: InstanceRecord): void {
    for (const [holdId, { job, released = false }] of this.#work) {
      if (holds[holdId]) continue;
      job?.end(released);
      this.#work.delete(holdId);
    }
    for (const [holdId, hold] of Object.entries(holds)) {
      if (holdId.startsWith(CLIENT_HOLD_PREFIX) && !this.#work.has(holdId)) this.#follow(holdId, hold);
    }
  }

  /** A hold that has job timings already is from an earlier agent, and keeps them. */
  #follow(holdId: string, { since, outlook }: Hold): void {
    const now = this.#clock.now();
    this.#work.set(holdId, { heldAt: this.#clock.monotonic() - Math.max(0, now - (since ?? now)) });
    if (!outlook) return;
    const job = this.asJob(holdId.slice(CLIENT_HOLD_PREFIX.length));
    if (outlook.endsAt !== undefined) job?.report({ remaining: `${Math.max(0, Math.round(outlook.endsAt - now))}ms` });
  }
}
