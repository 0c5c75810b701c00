import { messageOf } from '../core/errors.ts';
import type { Notice } from '../core/notice.ts';
import { SECOND, silenceMsFor } from '../core/timing.ts';
import { withOnTerminate } from './annotations.ts';
import { HoldKeeper, type HoldKeeperSettings, type InstanceView } from './hold-keeper.ts';
import { Leases } from './lease.ts';
import type { Store } from './ports.ts';
import type { Hold, Identity, InstanceRecord, JobTimings } from './record.ts';
import { RecordWriter } from './record-writer.ts';
import { Recovery, type RecoveryServices } from './recovery.ts';
import { heartbeat, withHold, withoutHold } from './transitions.ts';

export interface TableKeeperServices extends RecoveryServices {
  readonly store: Store;
}

export interface TableKeeperSettings extends HoldKeeperSettings {
  readonly identity: Identity;
  /** Where this process gets its work: the name of its queue, for a worker. */
  readonly source: string;
}

/** Another part of this process that adds its own changes to each write. */
export interface WriteContributor {
  apply(record: InstanceRecord): InstanceRecord;
  /** The write that `apply` was last called for is confirmed. */
  saw(record: InstanceRecord): void;
}

/** Keeps one process's hold in the instance's record, and heartbeats there. */
export class TableHoldKeeper extends HoldKeeper<TableKeeperServices> {
  /** What the worker says about its jobs. None of it bears on safety. */
  annotations: (WriteContributor & { readonly jobTimings: JobTimings }) | undefined;
  /** In the agent: the holds of its clients. */
  clientHolds: WriteContributor | undefined;
  /** In the agent: what it says about its clients' jobs. None of it bears on safety. */
  clientJobs: WriteContributor | undefined;
  protected readonly lingerMs = SECOND;
  readonly #settings: TableKeeperSettings;
  readonly #writer: RecordWriter;
  readonly #leases: Leases;
  readonly #recovery: Recovery;
  /** The record as the last confirmed write stored it. */
  #record: InstanceRecord | undefined;
  #recovering: Promise<void> | undefined;

  constructor(services: TableKeeperServices, settings: TableKeeperSettings, instance: InstanceView) {
    super('DynamoDB', services, settings, instance);
    this.#settings = settings;
    this.#writer = new RecordWriter(settings.identity.arn, services, (stored) => instance.recall(stored));
    this.#leases = new Leases(services, instance);
    this.#recovery = new Recovery(services, settings.source);
  }

  get anyoneBusy(): boolean {
    const now = this.services.clock.now();
    const { holdId } = this.#settings;
    const { holds = {}, farewells = {} } = this.#record ?? {};
    // A parent's hold cannot end before its child has run `onTerminate`, so it does not count as work. That goes for
    // the parents of other waiting workers too, or two such workers would wait for each other for ever.
    const parentHolds = farewells[holdId]?.stalls ? Object.values(farewells).flatMap(({ stalls }) => stalls ?? []) : [];
    const hasWork = ([id, { silentAt, outlook }]: [string, Hold]): boolean =>
      id !== holdId && now < silentAt && parentHolds.filter((other) => other === id).length < (outlook?.jobs || 1);
    return this.busy || Object.entries(holds).some(hasWork);
  }

  protected get blocker(): Notice | undefined {
    if (this.#record?.claim) return { why: 'claimed' };
    return this.#record?.cordon && { why: 'cordoned' };
  }

  protected get dueInMs(): number {
    return this.#leases.dueInMs;
  }

  /** Also waits for the clean-up after a dead worker, which must come before this worker's first job. */
  override async start(): Promise<void> {
    await super.start();
    await this.#recovering;
  }

  protected async write(): Promise<boolean> {
    await this.#leases.check();
    const record = await this.#writer.write((stored) => this.#change(stored), this.#settings.holdId);
    this.#record = record;
    this.#leases.saw(record);
    this.annotations?.saw(record);
    this.clientHolds?.saw(record);
    this.clientJobs?.saw(record);
    this.#recovering = this.#recover(record);
    return this.#settings.holdId in record.holds;
  }

  /** Rule 3: every attempt builds its record anew, from this process's state at that moment. */
  #change(stored: InstanceRecord | undefined): InstanceRecord {
    const { host, cleanUp } = this.services;
    const { holdId, source } = this.#settings;
    let record = this.#heartbeat(stored);
    for (const part of [this.annotations, this.#leases, this.#recovery, this.clientHolds, this.clientJobs]) {
      record = part?.apply(record) ?? record;
    }
    // Someone may have deleted the record by hand. New jobs must not trust a hold that is not there.
    if (!stored?.holds[holdId]) this.confirmed = false;
    if (!this.wantsHold()) return withoutHold(record, holdId);
    const hold = { ...host.describe(), source, needsCleanup: Boolean(cleanUp), silentAt: record.silentAt };
    return withHold(record, holdId, { ...hold, outlook: this.annotations?.jobTimings });
  }

  /** Adds the heartbeat, the instance's target state, and whether the termination hook must wait for `onTerminate`. */
  #heartbeat(stored: InstanceRecord | undefined): InstanceRecord {
    const { clock, host } = this.services;
    const { identity, holdId, heartbeatMs } = this.#settings;
    const record = heartbeat(stored, identity, clock.now(), silenceMsFor(heartbeatMs));
    const holds = this.exitAwaitsOnTerminate ? Object.entries(record.holds) : [];
    const parentHolds = holds.flatMap(([id, hold]) => (host.isParentHold(id, hold, clock.now()) ? id : []));
    const { targetState } = this.instance;
    return { ...withOnTerminate(record, holdId, this.onTerminatePending, parentHolds), targetState };
  }

  async #recover(record: InstanceRecord): Promise<void> {
    if (this.closed) return;
    try {
      if (await this.#recovery.examine(withoutHold(record, this.#settings.holdId).holds)) await this.writeNow();
    } catch (error) {
      this.services.log({ level: 'error', event: 'recovery-failed', message: messageOf(error) });
    }
  }
}
