import type { Runtime } from '../core/clock.ts';
import type { Notice } from '../core/notice.ts';
import { Outage } from '../core/outage.ts';
import type { Log, Metadata, SpotNotices } from '../core/ports.ts';
import { MINUTE, SECOND } from '../core/timing.ts';
import type { InstanceView } from '../fence/hold-keeper.ts';
import { type InstanceRecord, isInService } from '../fence/record.ts';

type WatchServices = Runtime & { readonly metadata: Metadata; readonly log: Log };

/**
 * How long a Spot rebalance recommendation cordons the instance. EC2 never withdraws one, and often no interruption
 * follows.
 */
const REBALANCE_MS = 10 * MINUTE;
const SPOT_WARNING_MS = 2 * MINUTE;
/** Jobs are aborted this long before a Spot instance goes, so that they can end and their messages can be returned. */
const HAND_BACK_MS = 30 * SECOND;
/** How long Auto Scaling is given to publish a target state, after a start or a change. AWS documents no bound. */
const PUBLISHING_MS = 5 * MINUTE;

/**
 * Follows what instance metadata says of this instance. The last reading stands while metadata is down, and also while
 * it has no target state: a member of a group has none at first, after a stop and start, and after a move to another
 * host.
 */
export class InstanceWatch implements InstanceView {
  /** Where Auto Scaling is taking the instance. It is undefined until metadata or the record has given a state. */
  targetState: string | undefined;
  notice: Notice | undefined;
  readonly #services: WatchServices;
  readonly #outage: Outage;
  readonly #listeners = new Set<() => void>();
  /** Until then, on the monotonic clock, a missing target state may be one that is yet to be published. */
  readonly #firstStateDueAt: number;
  #mayYetBePublished = false;
  /** Since when every reading has found no target state. */
  #missingSince: number | undefined;
  #interruption: Notice | undefined;
  /** The interruption's deadline on the monotonic clock, since the wall clock may be set before it comes. */
  #abortAt = Number.POSITIVE_INFINITY;
  #rebalanceAt = Number.NEGATIVE_INFINITY;
  #cancel: (() => void) | undefined;
  #stopped = false;

  /** @param launchedAt when the instance last started, in wall time. */
  constructor(services: WatchServices, launchedAt = Number.NEGATIVE_INFINITY) {
    // A clock that is behind must not make the wait longer.
    const ageMs = Math.max(0, services.clock.now() - launchedAt);
    this.#firstStateDueAt = services.clock.monotonic() + PUBLISHING_MS - ageMs;
    this.#services = services;
    this.#outage = new Outage('instance metadata', services);
  }

  /** How much longer a Spot rebalance recommendation cordons the instance. */
  get rebalancingMs(): number {
    return Math.min(REBALANCE_MS, this.#rebalanceAt + REBALANCE_MS - this.#services.clock.now());
  }

  /** How long it is until the deadline of a Spot interruption's notice. */
  get untilDeadlineMs(): number {
    return this.#abortAt - this.#services.clock.monotonic();
  }

  /** Auto Scaling is ending the instance or taking it to the warm pool, whatever more urgent notice there is. */
  get departing(): boolean {
    return /^(Terminated|Warmed)/.test(this.targetState ?? '');
  }

  /**
   * Whether the latest reading shows that Auto Scaling has not taken the instance, having had until `actedBy` to do so.
   * A reading with no target state counts only once Auto Scaling has had time to publish one.
   */
  staysAfter(actedBy: number): boolean {
    if (!isInService(this)) return false;
    if (this.#missingSince === undefined) return true;
    return this.#services.clock.monotonic() >= Math.max(actedBy, this.#missingSince) + PUBLISHING_MS;
  }

  /**
   * Takes over what another process, or an earlier one, has recorded, if metadata no longer says. `InService` is not
   * taken over, since it may be from before the instance was stopped.
   */
  recall(recorded: Pick<InstanceRecord, 'targetState'>): void {
    if (this.#missingSince !== undefined && isInService(this) && !isInService(recorded)) {
      this.#update(recorded.targetState);
    }
  }

  onChange(listener: () => void): void {
    this.#listeners.add(listener);
  }

  /** Makes the first reading, and rejects if it fails. Later readings follow by themselves. */
  async start(everyMs: number): Promise<void> {
    await this.#read();
    this.#schedule(everyMs);
  }

  /** Reads now, and says whether that succeeded. */
  async refresh(): Promise<boolean> {
    try {
      await this.#read();
      this.#outage.succeeded();
      return true;
    } catch (error) {
      this.#outage.failed(error);
      return false;
    }
  }

  stop(): void {
    this.#stopped = true;
    this.#cancel?.();
  }

  #schedule(everyMs: number): void {
    if (this.#stopped) return;
    this.#cancel = this.#services.clock.after(everyMs, () => this.refresh().then(() => this.#schedule(everyMs)));
  }

  async #read(): Promise<void> {
    const { metadata } = this.#services;
    const state = metadata.targetState().then((targetState) => this.#sawState(targetState));
    // Each result is applied by itself, so that one failing read hides nothing that the other says.
    await (metadata.spot ? Promise.all([state, metadata.spot().then((spot) => this.#sawSpot(spot))]) : state);
  }

  #sawState(published: string | undefined): void {
    const now = this.#services.clock.monotonic();
    this.#missingSince = published === undefined ? (this.#missingSince ?? now) : undefined;
    this.#mayYetBePublished = now < this.#firstStateDueAt;
    this.#update(published ?? this.targetState);
  }

  #sawSpot({ interruptionAt, rebalanceAt = Number.NEGATIVE_INFINITY }: SpotNotices): void {
    const { clock } = this.#services;
    this.#rebalanceAt = rebalanceAt;
    if (interruptionAt === undefined) this.#interruption = undefined;
    else if (!this.#interruption) {
      const now = clock.now();
      // No warning is longer than two minutes, whatever this machine's clock makes of it.
      const leftMs = Math.min(interruptionAt - now, SPOT_WARNING_MS) - HAND_BACK_MS;
      this.#abortAt = clock.monotonic() + leftMs;
      this.#interruption = { why: 'spot-interruption', deadline: new Date(now + leftMs) };
    }
    this.#update(this.targetState);
  }

  #update(targetState: string | undefined): void {
    const before = { targetState: this.targetState, why: this.notice?.why };
    this.targetState = targetState;
    this.notice = this.#interruption ?? this.#lesserNotice();
    if (this.notice?.why === before.why && targetState === before.targetState) return;
    if (this.notice?.why !== before.why || (before.targetState === undefined && this.notice)) this.#logNotice();
    for (const listener of this.#listeners) listener();
  }

  #logNotice(): void {
    const { log } = this.#services;
    const { targetState } = this;
    const { why, deadline } = this.notice ?? {};
    if (why === 'out-of-service' && targetState === undefined) {
      const message =
        'The instance has just started, and has no target state yet. It may be bound for a warm pool, so it takes no ' +
        `work until it has one, or is ${PUBLISHING_MS / MINUTE} minutes old.`;
      log({ level: 'info', event: 'awaiting-target-state', message });
      return;
    }
    const message = why ? `Instance metadata says to take no jobs: ${why}.` : 'The instance is in service.';
    log({ level: 'info', event: 'instance-notice', message, why, deadline, targetState });
  }

  #lesserNotice(): Notice | undefined {
    if (this.#mayYetBePublished && this.targetState === undefined) return { why: 'out-of-service' };
    if (isInService(this)) return this.rebalancingMs > 0 ? { why: 'cordoned' } : undefined;
    return { why: this.departing ? 'terminating' : 'out-of-service' };
  }
}
