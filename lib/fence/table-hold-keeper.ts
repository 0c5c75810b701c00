import { messageOf } from '../core/errors.ts';
import type { Store } from '../core/ports.ts';
import { SECOND, silenceMsFor } from '../core/timing.ts';
import type { InstanceWatch } from '../worker/instance-watch.ts';
import type { Notice } from '../worker/notice.ts';
import { HoldKeeper, type HoldKeeperSettings } from './hold-keeper.ts';
import { Leases } from './lease.ts';
import type { Hold, Identity, InstanceRecord } from './record.ts';
import { RecordWriter } from './record-writer.ts';
import { Recovery, type RecoveryServices } from './recovery.ts';
import { heartbeat, withCordon, withFailing, withFarewell, withHold, withLabels, withoutHold } from './transitions.ts';

export interface FenceServices extends RecoveryServices {
  readonly store: Store;
}

export interface FenceSettings extends HoldKeeperSettings {
  readonly identity: Identity;
  readonly source: string;
}

/** Something else in this process that has a part in each of its writes. */
export interface WriteContributor {
  apply(record: InstanceRecord): InstanceRecord;
  /** The write that `apply` was last called for is confirmed. */
  saw(record: InstanceRecord): void;
}

/** One process's side of the fence: its heartbeats and its hold, in the instance's record. */
export class TableHoldKeeper extends HoldKeeper<FenceServices> {
  passenger: WriteContributor | undefined;
  /** Back-to-back jobs cost no write. */
  protected readonly lingerMs = SECOND;
  readonly #settings: FenceSettings;
  readonly #writer: RecordWriter;
  readonly #leases: Leases;
  readonly #recovery: Recovery;
  #record: InstanceRecord | undefined;
  #recovering: Promise<void> | undefined;

  constructor(services: FenceServices, settings: FenceSettings, instance: InstanceWatch) {
    super('DynamoDB', services, settings, instance);
    this.#settings = settings;
    this.#writer = new RecordWriter(settings.identity.arn, services);
    this.#leases = new Leases(services, instance);
    this.#recovery = new Recovery(services, settings.source);
  }

  get anyoneBusy(): boolean {
    const now = this.services.clock.now();
    const { holdId } = this.#settings;
    const { holds = {}, farewells = {} } = this.#record ?? {};
    // Two workers that each stall a hold would otherwise wait for each other's.
    const stalled = farewells[holdId]?.stalls ? Object.values(farewells).flatMap(({ stalls }) => stalls ?? []) : [];
    const hasWork = ([id, { silentAt, outlook }]: [string, Hold]): boolean =>
      id !== holdId && now < silentAt && stalled.filter((other) => other === id).length < (outlook?.jobs || 1);
    return this.busy || Object.entries(holds).some(hasWork);
  }

  protected get bar(): Notice | undefined {
    if (this.#record?.claim) return { why: 'claimed' };
    return this.#record?.cordon && { why: 'cordoned' };
  }

  protected get dueInMs(): number {
    return this.#leases.dueInMs;
  }

  /** A dead worker's clean-up comes before this one's first job. */
  override async start(): Promise<void> {
    await super.start();
    await this.#recovering;
  }

  protected async write(): Promise<boolean> {
    await this.#leases.check();
    const record = await this.#writer.write((stored) => this.#change(stored));
    this.#record = record;
    this.#leases.saw(record);
    this.passenger?.saw(record);
    this.#recovering = this.#recover(record);
    return this.#settings.holdId in record.holds;
  }

  #change(stored: InstanceRecord | undefined): InstanceRecord {
    const { host, cleanUp } = this.services;
    const { holdId, source } = this.#settings;
    const told = this.#recovery.apply(this.#leases.apply(this.#tellFailing(this.#tell(stored))));
    const record = this.passenger?.apply(told) ?? told;
    // Someone has deleted the record by hand. New jobs must not trust a hold that is not there.
    if (!stored?.holds[holdId]) this.confirmed = false;
    if (!this.decide()) return withoutHold(record, holdId);
    const hold = { ...host.describe(), source, needsCleanup: Boolean(cleanUp), silentAt: record.silentAt };
    return withHold(record, holdId, { ...hold, outlook: this.activity.outlook });
  }

  /** The heartbeat, with all that this worker has to say of itself and its instance. */
  #tell(stored: InstanceRecord | undefined): InstanceRecord {
    const { clock, random, host } = this.services;
    const { identity, holdId, heartbeatMs } = this.#settings;
    const { targetState, rebalancingMs } = this.instance;
    const beaten = heartbeat(stored, identity, clock.now(), silenceMsFor(heartbeatMs));
    const holds = this.staysForFarewell ? Object.entries(beaten.holds) : [];
    const stalls = holds.flatMap(([id, hold]) => (host.isWithin(id, hold, clock.now()) ? id : []));
    const record = {
      ...withFarewell(withLabels(beaten, holdId, this.activity.labels), holdId, this.farewellDue, stalls),
      targetState,
      usualJobMs: this.activity.usualJobMs ?? stored?.usualJobMs,
    };
    if (record.cordon || rebalancingMs <= 0) return record;
    const cordon = { id: random.id(), cause: 'SPOT_REBALANCE', leaseMs: rebalancingMs, renewedAt: clock.now() };
    return withCordon(record, cordon) ?? record;
  }

  /** A restart mends nothing, so a worker starts out failing if the last one on its queue here was. */
  #tellFailing(record: InstanceRecord): InstanceRecord {
    const { holdId, source } = this.#settings;
    let told = record;
    for (const [id, entry] of Object.entries(this.#record ? {} : (record.failing ?? {}))) {
      if (entry.source !== source) continue;
      this.streak.inherit(entry.since);
      told = withFailing(told, id, source, undefined);
    }
    return withFailing(told, holdId, source, this.streak.failingSince);
  }

  async #recover(record: InstanceRecord): Promise<void> {
    if (this.closed) return;
    try {
      if (await this.#recovery.examine(withoutHold(record, this.#settings.holdId).holds)) await this.sync();
    } catch (error) {
      this.services.log({ level: 'error', event: 'recovery-failed', message: messageOf(error) });
    }
  }
}
