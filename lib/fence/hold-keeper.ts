import { type Runtime, sleep } from '../core/clock.ts';
import type { Log } from '../core/ports.ts';
import { MINUTE, SECOND } from '../core/timing.ts';
import { ChangeSignal } from '../worker/change-signal.ts';
import type { InstanceWatch } from '../worker/instance-watch.ts';
import { JobStats } from '../worker/job-stats.ts';
import { mostUrgent, type Notice } from '../worker/notice.ts';
import { Outage } from '../worker/outage.ts';
import { FailureStreak } from '../worker/queue/failure-streak.ts';
import type { Labels } from './record.ts';

export interface HoldKeeperSettings {
  readonly holdId: string;
  readonly heartbeatMs: number;
  readonly labels?: Labels;
}

export const FRESH_LOOK_MS = SECOND;
const RELEASING_MS = MINUTE;

/**
 * Keeps an instance from being scaled in while this process has work: one hold that all its jobs share, set by one
 * write at a time. A subclass says where the hold is kept, in the record or as scale-in protection.
 */
export abstract class HoldKeeper<Services extends Runtime & { readonly log: Log } = Runtime & { readonly log: Log }> {
  /** Announced after every write, whatever came of it, and when instance metadata has news. */
  readonly changes = new ChangeSignal();
  readonly activity: JobStats;
  readonly streak: FailureStreak;
  /** An `onTerminate` has yet to run, and the termination hook must wait for it. */
  farewellDue = false;
  /** This process would end now, but for that `onTerminate`. */
  staysForFarewell = false;
  protected readonly services: Services;
  readonly instance: InstanceWatch;
  protected confirmed = false;
  /** How long the hold outlasts the last job. */
  protected abstract readonly lingerMs: number;
  readonly #settings: HoldKeeperSettings;
  readonly #outage: Outage;
  #writtenAt = Number.NEGATIVE_INFINITY;
  #users = 0;
  /** A write with the hold has been sent, and none without it has been confirmed since. */
  #holdSent = false;
  #closed = false;
  #writing: Promise<void> | undefined;
  #queued: Promise<void> | undefined;
  #cancelLinger: (() => void) | undefined;
  #cancelHeartbeat: (() => void) | undefined;

  constructor(service: string, services: Services, settings: HoldKeeperSettings, instance: InstanceWatch) {
    this.services = services;
    this.instance = instance;
    this.#settings = settings;
    this.activity = new JobStats(services, settings.labels);
    this.streak = new FailureStreak(services, this.changes);
    this.#outage = new Outage(service, services);
  }

  /** Sets the hold as `decide()` says at each attempt, and resolves with whether it is now in place. */
  protected abstract write(): Promise<boolean>;
  /** What the last write showed that stops new work. */
  protected abstract get bar(): Notice | undefined;
  /** The time to a write that is due before the next heartbeat. */
  protected abstract get dueInMs(): number;
  /** Whether any process that is still heard from has work on this instance, other than waiting for a farewell. */
  abstract get anyoneBusy(): boolean;

  /** Why to take no more work, if there is a reason. */
  get notice(): Notice | undefined {
    const unavailable = this.#outage.ongoing && !this.confirmed;
    return mostUrgent(this.instance.notice, this.bar, unavailable ? { why: 'unavailable' } : undefined);
  }

  /** Whether a job that has been received could be expected to get the hold. A cordon does not refuse it. */
  get mayHold(): boolean {
    const why = this.notice?.why;
    return why === undefined || (why === 'cordoned' && this.#inService && (this.confirmed || !this.#outage.ongoing));
  }

  get held(): boolean {
    return this.confirmed;
  }

  get busy(): boolean {
    return this.#users > 0;
  }

  /** Jobs are over before the next heartbeat, so writing for each would cost more than it tells. */
  get jobsAreShort(): boolean {
    return this.activity.isUnder(this.#settings.heartbeatMs);
  }

  protected get closed(): boolean {
    return this.#closed;
  }

  /** Otherwise it is in a warm pool, on standby, detached or on its way out, and may be stopped with no claim. */
  get #inService(): boolean {
    return (this.instance.notice?.why ?? 'cordoned') === 'cordoned';
  }

  /** The first write, which rejects if it fails. Later ones follow by themselves. */
  async start(): Promise<void> {
    await this.#write();
    this.instance.onChange(() => {
      this.changes.announce();
      void this.sync();
    });
    this.#scheduleHeartbeat();
  }

  /** Brings `notice` up to date. The write stands in for the next heartbeat. */
  async look(): Promise<void> {
    if (this.services.clock.monotonic() - this.#writtenAt >= FRESH_LOOK_MS) await (this.#writing ?? this.sync());
  }

  /** Rule 2: resolves with the way to let go once the hold is confirmed, or with nothing if it was not. */
  async hold(): Promise<(() => void) | undefined> {
    if (!this.#inService) return undefined;
    this.#users += 1;
    this.#stopLingering();
    if (!this.confirmed) await this.sync();
    if (this.confirmed) return () => this.#letGo();
    this.#users -= 1;
    return undefined;
  }

  /** Makes the present hold last, beyond `close` too, for work that may outlive this process. Returns the way to let go. */
  pin(): () => void {
    this.#users += 1;
    return () => this.#letGo();
  }

  /** Resolves when a write that began after this call has ended, well or not. */
  sync(): Promise<void> {
    if (this.#closed) return Promise.resolve();
    if (this.#writing) {
      this.#queued ??= this.#writing.then(() => {
        this.#queued = undefined;
        return this.sync();
      });
      return this.#queued;
    }
    this.#writing = this.#write()
      .catch((error: unknown) => this.#outage.failed(error))
      .finally(() => {
        this.#writing = undefined;
        this.#scheduleHeartbeat();
        this.changes.announce();
      });
    return this.#writing;
  }

  /** Releases the hold and ends the heartbeats. */
  async close(): Promise<void> {
    const { clock, log } = this.services;
    const giveUpAt = clock.monotonic() + RELEASING_MS;
    this.#stopLingering();
    await this.sync();
    // Heartbeats go on meanwhile, and each of them tries the release again.
    while (this.#holdSent && !this.busy && clock.monotonic() < giveUpAt) await sleep(clock, SECOND / 4);
    if (this.#holdSent) {
      const message = 'The hold stays, and keeps this instance, until this process has ended and a worker starts here.';
      log({ level: 'error', event: 'hold-left', message, holdId: this.#settings.holdId });
    }
    this.#closed = true;
    await this.#writing;
    this.#cancelHeartbeat?.();
    this.streak.stop();
  }

  /** Whether the attempt that is about to be sent carries the hold. */
  protected decide(): boolean {
    const wanted = this.busy || this.#cancelLinger !== undefined;
    if (wanted) this.#holdSent = true;
    // Rule 3: the release counts from now, since it may land even if we never hear so.
    else this.confirmed = false;
    return wanted;
  }

  protected linger(): void {
    this.#stopLingering();
    this.#cancelLinger = this.services.clock.after(this.lingerMs, () => {
      this.#cancelLinger = undefined;
      void this.sync();
    });
  }

  #letGo(): void {
    if (--this.#users > 0) return;
    this.linger();
    this.changes.announce();
  }

  #stopLingering(): void {
    this.#cancelLinger?.();
    this.#cancelLinger = undefined;
  }

  #scheduleHeartbeat(): void {
    this.#cancelHeartbeat?.();
    if (this.#closed) return;
    const dueInMs = this.#outage.ongoing ? this.#outage.retryInMs : this.dueInMs;
    this.#cancelHeartbeat = this.services.clock.after(Math.min(this.#settings.heartbeatMs, dueInMs), () => {
      void this.sync();
    });
  }

  async #write(): Promise<void> {
    // Rule 3: only a confirmed write gains the hold.
    this.confirmed = await this.write();
    this.#holdSent = this.confirmed;
    this.#writtenAt = this.services.clock.monotonic();
    this.#outage.succeeded();
  }
}
