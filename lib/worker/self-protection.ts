import { type Runtime, sleep } from '../core/clock.ts';
import { messageOf } from '../core/errors.ts';
import type { Notice } from '../core/notice.ts';
import { Outage } from '../core/outage.ts';
import type { Log, SelfProtection } from '../core/ports.ts';
import { A_FEW_TIMES, retry } from '../core/retry.ts';
import { MINUTE, SECOND, SHORT_LEASE_MS } from '../core/timing.ts';
import { HoldKeeper, type HoldKeeperSettings, type InstanceView } from '../fence/hold-keeper.ts';

export interface ProtectionServices extends Runtime {
  readonly log: Log;
  readonly protection: SelfProtection;
  /** Resolves once nothing is left of the jobs of an earlier process, and rejects until then. */
  checkLeftovers(): Promise<void>;
}

/** After this long in a warm pool, or detached, an idle worker stops calling Auto Scaling. */
const SETTLING_MS = 5 * MINUTE;
/** How long a worker that is exiting goes on trying to complete its termination hook. */
const COMPLETING_MS = MINUTE / 2;

/**
 * Keeps the hold as the instance's own scale-in protection, with no table. It also extends and completes the
 * termination hook.
 */
export class ProtectionHoldKeeper extends HoldKeeper<ProtectionServices> {
  /** The whole account shares Auto Scaling's rate limit, so a pause between two jobs must cost no call. */
  protected readonly lingerMs = MINUTE;
  readonly #hookOutage: Outage;
  readonly #closing = new AbortController();
  /** What the last call is known to have set. */
  #protected: boolean | undefined;
  /** The target state at that call. An instance that has been detached comes back with its group's setting. */
  #protectedIn: string | undefined;
  /**
   * A release whose reply was lost may land late, since Auto Scaling has no revision to stop it. Until this time,
   * protection is therefore set again and again while there is work.
   */
  #doubtUntil = Number.NEGATIVE_INFINITY;
  /**
   * Auto Scaling refused the last call. It knows before metadata does that the instance is leaving, or has yet to
   * arrive.
   */
  #refused = false;
  #hookCompleted = false;
  /**
   * An earlier process's jobs may still be running. No job starts meanwhile, because their clean-up would end it too.
   */
  #mayHaveLeftovers = true;
  #wasDone = false;
  #awaySince: number | undefined;

  constructor(services: ProtectionServices, settings: HoldKeeperSettings, instance: InstanceView) {
    super('Auto Scaling', services, settings, instance);
    this.#hookOutage = new Outage('the termination hook', services);
    this.changes.on(() => void this.#completeWhenDone());
  }

  get anyoneBusy(): boolean {
    return this.busy || this.#mayHaveLeftovers;
  }

  protected get blocker(): Notice | undefined {
    if (this.#refused) return { why: 'out-of-service' };
    return this.#mayHaveLeftovers ? { why: 'unavailable' } : undefined;
  }

  protected get dueInMs(): number {
    return this.#inDoubt || this.#leaving || this.#refused ? 5 * SECOND : Number.POSITIVE_INFINITY;
  }

  get #inDoubt(): boolean {
    return this.services.clock.monotonic() < this.#doubtUntil;
  }

  get #leaving(): boolean {
    return this.instance.departing;
  }

  /**
   * The instance starts out protected, since a crashed process may have left jobs running. That also tests the
   * permission.
   */
  override async start(): Promise<void> {
    await super.start();
    this.linger();
    void this.#awaitLeftovers();
  }

  override async close(): Promise<void> {
    this.#closing.abort();
    if (this.#mayHaveLeftovers) this.pin();
    const { clock, protection } = this.services;
    const giveUpAt = clock.monotonic() + COMPLETING_MS;
    // Nobody else will complete the hook, and the instance is billed until it times out.
    const isOwed = (): boolean => Boolean(protection.hook) && this.#leaving && this.#done && !this.#hookCompleted;
    while (isOwed() && !this.#isAtRest() && clock.monotonic() < giveUpAt) await sleep(clock, SECOND);
    await super.close();
  }

  /**
   * Retries at once only for a job that waits for the hold. Other calls wait for the next heartbeat, to spare the rate
   * limit.
   */
  protected write(): Promise<boolean> {
    return this.busy && !this.confirmed ? retry(this.services, A_FEW_TIMES, () => this.#attempt()) : this.#attempt();
  }

  async #attempt(): Promise<boolean> {
    const { clock, protection } = this.services;
    const wanted = this.wantsHold() || this.#mayHaveLeftovers;
    if (this.#isAtRest()) return false;
    if (this.#leaving) {
      // A leaving instance cannot be protected, and it loses its protection if it goes to a warm pool.
      this.#protected = undefined;
      await this.#tendHook();
      return false;
    }
    this.#hookCompleted = false;
    const { targetState } = this.instance;
    if (wanted === this.#protected && targetState === this.#protectedIn && !(wanted && this.#inDoubt)) return wanted;
    this.#protected = undefined;
    this.#protectedIn = targetState;
    try {
      this.#refused = !(await protection.set(wanted));
      if (!this.#refused) this.#protected = wanted;
      return wanted && !this.#refused;
    } catch (error) {
      if (!wanted) this.#doubtUntil = clock.monotonic() + SHORT_LEASE_MS;
      throw error;
    }
  }

  /** Whether the instance is detached, or settled in a warm pool. Auto Scaling would then refuse every call. */
  #isAtRest(): boolean {
    const { targetState = '' } = this.instance;
    const now = this.services.clock.monotonic();
    if (!/^(Warmed|Detached)/.test(targetState) || !this.#done) this.#awaySince = undefined;
    else this.#awaySince ??= now;
    const atRest = now - (this.#awaySince ?? now) > SETTLING_MS;
    if (atRest) this.#protected = undefined;
    return atRest;
  }

  get #done(): boolean {
    return !this.anyoneBusy && !this.onTerminatePending;
  }

  async #completeWhenDone(): Promise<void> {
    const justDone = this.#done && !this.#wasDone;
    this.#wasDone = this.#done;
    if (justDone && this.#leaving) await this.writeNow();
  }

  /**
   * Extends the hook, or completes it. A refusal can mean that the hook is not waiting yet, so only a success ends the
   * tries.
   */
  async #tendHook(): Promise<void> {
    const { hook } = this.services.protection;
    if (!hook || this.#hookCompleted) return;
    try {
      if (this.#done) this.#hookCompleted = await hook.complete();
      else await hook.extend();
      this.#hookOutage.succeeded();
    } catch (error) {
      this.#hookOutage.failed(error);
    }
  }

  async #awaitLeftovers(): Promise<void> {
    const { log, checkLeftovers } = this.services;
    function retryIf(error: unknown, failures: number): boolean {
      const message = `Staying protected: ${messageOf(error)}`;
      if (failures === 1) log({ level: 'warn', event: 'orphaned-hold', message });
      return true;
    }
    const backoff = { firstMs: SECOND, longestMs: MINUTE };
    try {
      await retry(this.services, { retryIf, backoff, signal: this.#closing.signal }, checkLeftovers);
    } catch {
      // The worker is closing, and leaves the instance protected.
      return;
    }
    this.#mayHaveLeftovers = false;
    this.changes.announce();
  }
}
