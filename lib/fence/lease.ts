import type { Runtime } from '../core/clock.ts';
import type { Log } from '../core/ports.ts';
import type { InstanceWatch } from '../worker/instance-watch.ts';
import { type InstanceRecord, isInService } from './record.ts';
import { withoutClaim, withoutCordon } from './transitions.ts';

type Services = Runtime & { readonly log: Log };
type Kind = keyof typeof NEWS;

const NEWS = {
  claim: {
    begun: { event: 'claimed', message: 'The instance may be terminated. Taking no jobs.' },
    ended: { event: 'claim-lapsed', message: 'The instance was not terminated. Taking jobs.' },
  },
  cordon: {
    begun: { event: 'cordoned', message: 'The instance is to leave. Finishing its jobs, and taking no more.' },
    ended: { event: 'cordon-lifted', message: 'The instance is to stay. Taking jobs.' },
  },
} as const;

/** Rule 5: lets a claim or a cordon lapse once it has been seen unchanged for a whole lease. */
export class Leases {
  readonly #services: Services;
  readonly #instance: InstanceWatch;
  #watched: { readonly kind: Kind; readonly id: string; readonly dueAt: number } | undefined;
  #lapsedId: string | undefined;

  constructor(services: Services, instance: InstanceWatch) {
    this.#services = services;
    this.#instance = instance;
  }

  /** The time to the end of the lease, while that lies ahead. */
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
    if (lease && kind !== before?.kind) log({ level: 'info', ...NEWS[kind].begun, cause: lease.cause });
    if (!lease && before) log({ level: 'info', ...NEWS[before.kind].ended });
    this.#watched = lease && { kind, id: lease.id, dueAt: clock.monotonic() + lease.leaseMs };
  }

  /** A claim lapses only if the instance is to stay. Metadata is asked anew, after the lease and before each write. */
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
