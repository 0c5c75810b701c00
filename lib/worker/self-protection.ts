import { backoffMs, type Runtime, sleep } from '../core/clock.ts';
import { messageOf } from '../core/errors.ts';
import type { Log, SelfProtection } from '../core/ports.ts';
import { MINUTE, SECOND, SHORT_LEASE_MS } from '../core/timing.ts';
import { HoldKeeper, type HoldKeeperSettings } from '../fence/hold-keeper.ts';
import type { InstanceWatch } from './instance-watch.ts';
import type { Notice } from './notice.ts';
import { Outage } from './outage.ts';
import { tryAFewTimes } from './patience.ts';

export interface ProtectionServices extends Runtime {
  readonly log: Log;
  readonly protection: SelfProtection;
  /** Resolves once nothing is left of the jobs of an earlier process, and rejects until then. */
  checkLeftovers(): Promise<void>;
}

const SETTLING_MS = 5 * MINUTE;
const COMPLETING_MS = MINUTE / 2;

/** The hold as the instance's own scale-in protection, with no table. It also sees to its termination hook. */
export class ProtectionHoldKeeper extends HoldKeeper<ProtectionServices> {
  /** Auto Scaling's rate limit is shared by the whole account, so a pause between jobs costs no call. */
  protected readonly lingerMs = MINUTE;
  readonly #hookOutage: Outage;
  readonly #closing = new AbortController();
  /** What the last call is known to have set. */
  #protected: boolean | undefined;
  /** The target state at that call. An instance that has been detached comes back with its group's setting. */
  #protectedIn: string | undefined;
  /** A call has no revision to stop it landing late, so after a release of unknown fate the hold is set again and again. */
  #doubtUntil = Number.NEGATIVE_INFINITY;
  /** Auto Scaling knows before instance metadata does that the instance is leaving, or has yet to arrive. */
  #refused = false;
  #hookCompleted = false;
  /** An earlier process's jobs may still be running. Their clean-up could not tell them from new ones. */
  #inheriting = true;
  #wasDone = false;
  #awaySince: number | undefined;

  constructor(services: ProtectionServices, settings: HoldKeeperSettings, instance: InstanceWatch) {
    super('Auto Scaling', services, settings, instance);
    this.#hookOutage = new Outage('the termination hook', services);
    this.changes.on(() => void this.#completeWhenDone());
  }

  get anyoneBusy(): boolean {
    return this.busy || this.#inheriting;
  }

  protected get bar(): Notice | undefined {
    if (this.#refused) return { why: 'out-of-service' };
    return this.#inheriting ? { why: 'unavailable' } : undefined;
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

  /** It starts protected: a crashed process may have left jobs running, and the first call tries the permission. */
  override async start(): Promise<void> {
    await super.start();
    this.linger();
    void this.#awaitLeftovers();
  }

  override async close(): Promise<void> {
    this.#closing.abort();
    if (this.#inheriting) this.pin();
    const { clock, protection } = this.services;
    const giveUpAt = clock.monotonic() + COMPLETING_MS;
    // Nobody else will complete the hook, and the instance is billed until it times out.
    const isOwed = (): boolean => Boolean(protection.hook) && this.#leaving && this.#done && !this.#hookCompleted;
    while (isOwed() && !this.#isAtRest() && clock.monotonic() < giveUpAt) await sleep(clock, SECOND);
    await super.close();
  }

  /** A failure would cost waiting work its turn. Other calls wait for the next heartbeat, to spare the rate limit. */
  protected write(): Promise<boolean> {
    return this.busy && !this.confirmed ? tryAFewTimes(this.services, () => this.#attempt()) : this.#attempt();
  }

  async #attempt(): Promise<boolean> {
    const { clock, protection } = this.services;
    const wanted = this.decide() || this.#inheriting;
    if (this.#isAtRest()) return false;
    if (this.#leaving) {
      // Protection cannot be set now, and is lost in a warm pool.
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

  /** Detached, or settled in a warm pool: Auto Scaling would refuse every call, for as long as the machine runs. */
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
    return !this.anyoneBusy && !this.farewellDue;
  }

  async #completeWhenDone(): Promise<void> {
    const justDone = this.#done && !this.#wasDone;
    this.#wasDone = this.#done;
    if (justDone && this.#leaving) await this.sync();
  }

  /** "No such action" can mean "not waiting yet", so only a success ends the tries. */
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
    const { clock, log, random, checkLeftovers } = this.services;
    for (let failures = 1; !this.#closing.signal.aborted; failures++) {
      try {
        await checkLeftovers();
        this.#inheriting = false;
        return this.changes.announce();
      } catch (error) {
        if (failures === 1)
          log({ level: 'warn', event: 'orphaned-hold', message: `Staying protected: ${messageOf(error)}` });
        await sleep(clock, backoffMs(random, failures, SECOND, MINUTE), this.#closing.signal);
      }
    }
  }
}
