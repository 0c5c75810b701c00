import type { Runtime } from '../core/clock.ts';
import { withCordon, withFailing, withLabels, withSlots } from '../fence/annotations.ts';
import type { InstanceRecord, JobTimings } from '../fence/record.ts';
import type { WriteContributor } from '../fence/table-hold-keeper.ts';
import type { HoldOptions, WorkerState } from './work.ts';

/**
 * Adds to each heartbeat what helps the policy choose: labels, the length of jobs, failures and a Spot cordon. It
 * also adds what the scaler needs.
 */
export class JobAnnotations implements WriteContributor {
  readonly #runtime: Runtime;
  readonly #options: HoldOptions;
  readonly #state: WorkerState;
  #hasWritten = false;
  #wasWarm = false;
  #bootMs: number | undefined;

  constructor(runtime: Runtime, options: HoldOptions, state: WorkerState) {
    this.#runtime = runtime;
    this.#options = options;
    this.#state = state;
  }

  get jobTimings(): JobTimings {
    const { timings, names } = this.#state.stats;
    const { source } = this.#options;
    return { ...timings, names: names?.map((name) => (name.queue === source ? { ...name, queue: undefined } : name)) };
  }

  apply(record: InstanceRecord): InstanceRecord {
    const { labels, usualJobMs = record.usualJobMs } = this.#state.stats;
    const labelled = { ...withLabels(record, this.#options.holdId, labels), usualJobMs };
    return this.#withFailures(this.#withSpotCordon(this.#withSlots(labelled)));
  }

  saw(): void {
    this.#hasWritten = true;
  }

  #withSlots(record: InstanceRecord): InstanceRecord {
    const { holdId, draining } = this.#options;
    const { instance, stats } = this.#state;
    this.#wasWarm ||= instance.departing;
    const slots = this.#options.slots?.();
    if (slots === undefined) return record;
    // A cordon is in the record, and the scaler may lift it.
    const isOpen = slots.count > 0 && !draining.aborted && (instance.notice?.why ?? 'cordoned') === 'cordoned';
    // An instance that ran on in a warm pool is back at once, however long ago it was launched.
    if (isOpen) this.#bootMs ??= this.#wasWarm ? 0 : Math.max(0, record.heartbeatAt - record.launchedAt);
    // A lone set of queues has nothing to differ from, and its bytes are better spent on the names of jobs.
    const { count, queueSets = [] } = slots;
    const isAlone = queueSets.length < 2 && Object.keys(record.slots ?? {}).every((id) => id === holdId);
    const counts = {
      count: isOpen ? count : 0,
      queueSets: isAlone ? undefined : slots.queueSets,
      ...stats.startCounts,
      continued: stats.continuedJobs || undefined,
    };
    return withSlots(record, holdId, { ...counts, bootMs: this.#bootMs });
  }

  /** An instance cordons itself when EC2 recommends moving off it. */
  #withSpotCordon(record: InstanceRecord): InstanceRecord {
    const { clock, random } = this.#runtime;
    const { rebalancingMs } = this.#state.instance;
    if (record.cordon || rebalancingMs <= 0) return record;
    const cordon = { id: random.id(), cause: 'SPOT_REBALANCE', leaseMs: rebalancingMs, renewedAt: clock.now() };
    return withCordon(record, cordon) ?? record;
  }

  /** A restart mends nothing, so a worker starts out as failing if the last worker for its queue on this instance was. */
  #withFailures(record: InstanceRecord): InstanceRecord {
    const { holdId } = this.#options;
    const { streaks } = this.#state;
    let next = record;
    for (const [queue, streak] of streaks) {
      for (const [id, entry] of Object.entries(this.#hasWritten ? {} : (record.failing ?? {}))) {
        if (entry.source !== queue) continue;
        streak.inherit(entry);
        next = withFailing(next, id, queue, undefined);
      }
      next = withFailing(next, streaks.size > 1 ? `${holdId}:${queue}` : holdId, queue, streak.summary);
    }
    return next;
  }
}
