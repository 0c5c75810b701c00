// Rules 2 and 3: a job starts only under a confirmed hold, and a release counts from the moment that it is sent.
import { ChangeSignal } from '../core/change-signal.ts';
import { type Runtime, sleep } from '../core/clock.ts';
import { mostUrgent, type Notice } from '../core/notice.ts';
import { Outage } from '../core/outage.ts';
import type { Log } from '../core/ports.ts';
import { MINUTE, SECOND } from '../core/timing.ts';
import type { InstanceRecord } from './record.ts';

/** What instance metadata says of this instance. `InstanceWatch`, in the worker, provides it. */
export interface InstanceView {
  readonly notice: Notice | undefined;
  readonly targetState: string | undefined;
  /** Auto Scaling is ending the instance, or taking it to the warm pool. */
  readonly departing: boolean;
  onChange(listener: () => void): void;
  /** Reads metadata now, and says whether that succeeded. */
  refresh(): Promise<boolean>;
  /** Whether the latest reading shows that Auto Scaling, which had until `actedBy`, has not taken the instance. */
  staysAfter(actedBy: number): boolean;
  /** Takes the target state from the record, if metadata no longer publishes one. */
  recall(recorded: Pick<InstanceRecord, 'targetState'>): void;
}

export interface HoldKeeperSettings {
  readonly holdId: string;
  readonly heartbeatMs: number;
}

/** What a write has shown of claims and cordons counts as up to date for this long. */
export const STALE_AFTER_MS = SECOND;
/** How long `close` goes on trying to release the hold. */
const RELEASING_MS = MINUTE;

/**
 * Decides whether new work may have a hold. It returns the most urgent notice that refuses the work, if there is one.
 * @param despiteCordon the work has been accepted already, like a message that has been received, so a cordon admits it
 */
export function findRefusal(
  notices: readonly (Notice | undefined)[],
  { despiteCordon }: { readonly despiteCordon: boolean },
): Notice | undefined {
  return mostUrgent(...notices.filter((notice) => !(despiteCordon && notice?.why === 'cordoned')));
}

/**
 * Keeps an instance from being scaled in while this process has work. All its jobs share one hold, which is set by one
 * write at a time. A subclass says where the hold is kept: in the record, or as scale-in protection.
 */
export abstract class HoldKeeper<Services extends Runtime & { readonly log: Log } = Runtime & { readonly log: Log }> {
  /** Announces the end of every write, whether it succeeded or not, and any news from instance metadata. */
  readonly changes = new ChangeSignal();
  readonly instance: InstanceView;
  /** An `onTerminate` has yet to run, and the termination hook must wait for it. */
  onTerminatePending = false;
  /** This process has finished its work, and stays only to run its `onTerminate`. */
  exitAwaitsOnTerminate = false;
  protected readonly services: Services;
  /** The last write has confirmed the hold, and no release has been sent since. */
  protected confirmed = false;
  /** How long the hold outlasts the last job. */
  protected abstract readonly lingerMs: number;
  readonly #settings: HoldKeeperSettings;
  readonly #outage: Outage;
  #writtenAt = Number.NEGATIVE_INFINITY;
  /** How many jobs, and pins, need the hold. */
  #users = 0;
  /** A write with the hold has been sent, and none without it has been confirmed since. */
  #holdSent = false;
  #closed = false;
  #writing: Promise<void> | undefined;
  #queued: Promise<void> | undefined;
  #cancelLinger: (() => void) | undefined;
  #cancelHeartbeat: (() => void) | undefined;

  constructor(service: string, services: Services, settings: HoldKeeperSettings, instance: InstanceView) {
    this.services = services;
    this.instance = instance;
    this.#settings = settings;
    this.#outage = new Outage(service, services);
  }

  /** Stores or removes the hold, as `wantsHold()` says at each attempt. Resolves with whether the hold is in place. */
  protected abstract write(): Promise<boolean>;
  /** What the last write has shown that stops new work, such as a claim or a cordon. */
  protected abstract get blocker(): Notice | undefined;
  /** The time until the subclass needs another write, if that is sooner than the next heartbeat. */
  protected abstract get dueInMs(): number;
  /** Whether any process that still heartbeats has work on this instance. Waiting for an `onTerminate` is no work. */
  abstract get anyoneBusy(): boolean;

  /** Why to take no more work, if there is a reason. */
  get notice(): Notice | undefined {
    return mostUrgent(...this.#notices);
  }

  /** Why work that has been accepted already should not ask for the hold, going by the last write. */
  get refusal(): Notice | undefined {
    return findRefusal(this.#notices, { despiteCordon: true });
  }

  get held(): boolean {
    return this.confirmed;
  }

  get busy(): boolean {
    return this.#users > 0;
  }

  protected get closed(): boolean {
    return this.#closed;
  }

  get #notices(): (Notice | undefined)[] {
    const unavailable = this.#outage.ongoing && !this.confirmed;
    return [this.instance.notice, this.blocker, unavailable ? { why: 'unavailable' } : undefined];
  }

  /** Makes the first write, and rejects if it fails. Heartbeats follow by themselves. */
  async start(): Promise<void> {
    await this.#write();
    this.instance.onChange(() => {
      this.changes.announce();
      void this.writeNow();
    });
    this.#scheduleHeartbeat();
  }

  /** Brings `notice` up to date with a write, which takes the place of the next heartbeat. */
  async refreshIfStale(): Promise<void> {
    if (this.services.clock.monotonic() - this.#writtenAt >= STALE_AFTER_MS) await (this.#writing ?? this.writeNow());
  }

  /** Rule 2: resolves with a function that lets go of the hold once that is confirmed, or with nothing if it is not. */
  async hold(): Promise<(() => void) | undefined> {
    // An instance that is not in service may be stopped with no claim. Whether there is a claim, only the write can tell.
    if (findRefusal([this.instance.notice], { despiteCordon: true })) return undefined;
    this.#users += 1;
    this.#stopLingering();
    if (!this.confirmed) await this.writeNow();
    if (this.confirmed) return () => this.#letGo();
    this.#users -= 1;
    return undefined;
  }

  /**
   * Keeps the present hold, even beyond `close`, for work that may outlive this process. The returned function ends
   * that.
   */
  pin(): () => void {
    this.#users += 1;
    return () => this.#letGo();
  }

  /** Resolves when a write that began after this call has ended, whether it succeeded or not. */
  writeNow(): Promise<void> {
    if (this.#closed) return Promise.resolve();
    if (this.#writing) {
      this.#queued ??= this.#writing.then(() => {
        this.#queued = undefined;
        return this.writeNow();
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
    await this.writeNow();
    // Heartbeats go on meanwhile, and each of them tries the release again.
    while (this.#holdSent && !this.busy && clock.monotonic() < giveUpAt) await sleep(clock, SECOND / 4);
    if (this.#holdSent) {
      const message = 'The hold stays, and keeps this instance, until this process has ended and a worker starts here.';
      log({ level: 'error', event: 'hold-left', message, holdId: this.#settings.holdId });
    }
    this.#closed = true;
    await this.#writing;
    this.#cancelHeartbeat?.();
  }

  /** Says whether the attempt that is about to be sent carries the hold. Call it once for each attempt. */
  protected wantsHold(): boolean {
    const wanted = this.busy || this.#cancelLinger !== undefined;
    if (wanted) this.#holdSent = true;
    // Rule 3: the release counts from now, since it may land even if we never hear so.
    else this.confirmed = false;
    return wanted;
  }

  /** Keeps the hold for a moment with no job, so that the next job needs no write. */
  protected linger(): void {
    this.#stopLingering();
    this.#cancelLinger = this.services.clock.after(this.lingerMs, () => {
      this.#cancelLinger = undefined;
      void this.writeNow();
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
      void this.writeNow();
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
