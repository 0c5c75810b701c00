// Rule 5: a claim lapses once the instance has seen it unchanged for a whole lease, on its own monotonic clock.
import type { Runtime } from '../core/clock.ts';
import type { Log } from '../core/ports.ts';
import { withoutCordon } from './annotations.ts';
import type { InstanceView } from './hold-keeper.ts';
import { type InstanceRecord, isInService } from './record.ts';
import { withoutClaim } from './transitions.ts';

type LeaseServices = Runtime & { readonly log: Log };
type LeaseKind = keyof typeof LOG_ENTRIES;

const LOG_ENTRIES = {
  claim: {
    begun: { event: 'claimed', message: 'The instance may be terminated. Taking no jobs.' },
    ended: { event: 'claim-lapsed', message: 'The instance was not terminated. Taking jobs.' },
  },
  cordon: {
    begun: { event: 'cordoned', message: 'The instance is to leave. Finishing its jobs, and taking no more.' },
    ended: { event: 'cordon-lifted', message: 'The instance is to stay. Taking jobs.' },
  },
} as const;

/** Watches the record's claim or cordon, and removes it when its lease is over. A renewal starts the count again. */
export class Leases {
  readonly #services: LeaseServices;
  readonly #instance: InstanceView;
  #watched: { readonly kind: LeaseKind; readonly id: string; readonly dueAt: number } | undefined;
  #lapsedId: string | undefined;

  constructor(services: LeaseServices, instance: InstanceView) {
    this.#services = services;
    this.#instance = instance;
  }

  /** The time until the lease ends, or infinity if there is none or it has ended. */
  get dueInMs(): number {
    const leftMs = (this.#watched?.dueAt ?? 0) - this.#services.clock.monotonic();
    return this.#watched && leftMs > 0 ? Math.ceil(leftMs) : Number.POSITIVE_INFINITY;
  }

  saw({ claim, cordon }: InstanceRecord): void {
    const { clock, log } = this.#services;
    const lease = claim ?? cordon;
    const kind = claim ? 'claim' : 'cordon';
    const before = this.#watched;
    if (lease?.id === before?.id) return;
    if (lease && kind !== before?.kind) log({ level: 'info', ...LOG_ENTRIES[kind].begun, cause: lease.cause });
    if (!lease && before) log({ level: 'info', ...LOG_ENTRIES[before.kind].ended });
    this.#watched = lease && { kind, id: lease.id, dueAt: clock.monotonic() + lease.leaseMs };
  }

  /**
   * Decides, before each write, whether that write removes the claim or the cordon. A claim lapses only if instance
   * metadata, read anew after the lease, says that the instance is to stay.
   */
  async check(): Promise<void> {
    const watched = this.#watched;
    this.#lapsedId = undefined;
    if (!watched || this.#services.clock.monotonic() < watched.dueAt) return;
    if (watched.kind === 'cordon' || (await this.#isToStay(watched.dueAt))) this.#lapsedId = watched.id;
  }

  apply(record: InstanceRecord): InstanceRecord {
    const id = this.#lapsedId;
    if (!id) return record;
    // Since `check`, this write may have read in the record that the instance is leaving.
    const unclaimed = isInService(this.#instance) ? withoutClaim(record, id, this.#services.clock.now()) : record;
    return withoutCordon(unclaimed, id);
  }

  async #isToStay(leaseEndedAt: number): Promise<boolean> {
    return (await this.#instance.refresh()) && this.#instance.staysAfter(leaseEndedAt);
  }
}
