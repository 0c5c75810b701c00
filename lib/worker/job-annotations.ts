import type { Runtime } from '../core/clock.ts';
import { withCordon, withFailing, withLabels } from '../fence/annotations.ts';
import type { InstanceRecord, JobTimings } from '../fence/record.ts';
import type { TableKeeperSettings, WriteContributor } from '../fence/table-hold-keeper.ts';
import type { WorkerState } from './work.ts';

type Names = Pick<TableKeeperSettings, 'holdId' | 'source'>;

/** Adds to each heartbeat what helps the policy choose: labels, the length of jobs, failures and a Spot cordon. */
export class JobAnnotations implements WriteContributor {
  readonly #runtime: Runtime;
  readonly #names: Names;
  readonly #state: WorkerState;
  #hasWritten = false;

  constructor(runtime: Runtime, names: Names, state: WorkerState) {
    this.#runtime = runtime;
    this.#names = names;
    this.#state = state;
  }

  get jobTimings(): JobTimings {
    return this.#state.stats.timings;
  }

  apply(record: InstanceRecord): InstanceRecord {
    const { labels, usualJobMs = record.usualJobMs } = this.#state.stats;
    const labelled = { ...withLabels(record, this.#names.holdId, labels), usualJobMs };
    return this.#withFailures(this.#withSpotCordon(labelled));
  }

  saw(): void {
    this.#hasWritten = true;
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
    const { holdId, source } = this.#names;
    const { streak } = this.#state;
    let next = record;
    for (const [id, entry] of Object.entries(this.#hasWritten ? {} : (record.failing ?? {}))) {
      if (entry.source !== source) continue;
      streak.inherit(entry.since);
      next = withFailing(next, id, source, undefined);
    }
    return withFailing(next, holdId, source, streak.failingSince);
  }
}
