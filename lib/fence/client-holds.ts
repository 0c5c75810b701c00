// The holds that the agent keeps for other programs. They ride on the agent's own writes, so rules 2 to 4 apply alike.
import { type Clock, sleep } from '../core/clock.ts';
import type { Notice } from '../core/notice.ts';
import { HOUR } from '../core/timing.ts';
import { findRefusal } from './hold-keeper.ts';
import type { Hold, Holder, InstanceRecord } from './record.ts';
import { CLIENT_HOLD_PREFIX, type RecoveryServices } from './recovery.ts';
import type { TableHoldKeeper, WriteContributor } from './table-hold-keeper.ts';
import { withHold, withHoldsRenewed, withoutHold } from './transitions.ts';

/** A DynamoDB item has room for 400 KB, and each write is paid by its size. */
export const MOST_HOLDS = 500;
/**
 * Two writes are this far apart for each hold in the record. That keeps the record to a third of the kilobytes a second
 * that DynamoDB accepts for one key.
 */
const SPACING_MS = 1;
/** What a client has left running may be a daemon that never ends. After this long its hold shows as orphaned. */
const LEFT_RUNNING_MS = HOUR;

/** `taken`: another process has a hold with this id. `full`: the record has `MOST_HOLDS` already. */
export type HoldAnswer =
  { readonly kind: 'held' | 'taken' | 'full' } | { readonly kind: 'refused'; readonly notice: Notice };

/** What a client last asked for. With no `holder`, it is a release. */
interface PendingRequest {
  readonly holder?: Holder;
  readonly despiteCordon?: boolean;
  /** The request came while a release of the same id was unconfirmed. That release still counts (rule 3). */
  readonly afterRelease?: boolean;
  /** The answer that the latest attempt would give. It becomes `answer` if that attempt is confirmed. */
  tentative?: HoldAnswer;
  answer?: HoldAnswer;
}

const isSameProcess = (a: Holder, b: Holder): boolean =>
  a.pid === b.pid && a.startTicks === b.startTicks && a.pidNamespace === b.pidNamespace && a.boot === b.boot;

/**
 * The clients' holds are in the record and nowhere else, so they outlast the agent. Like any other hold, each ends when
 * its owner releases it, or on proof (rule 4).
 */
export class ClientHolds implements WriteContributor {
  readonly #keeper: TableHoldKeeper;
  readonly #host: RecoveryServices['host'];
  readonly #pending = new Map<string, PendingRequest>();
  readonly #clock: Clock;
  #record: InstanceRecord | undefined;
  /** By hold: when its client was first found gone, with work still running. */
  readonly #leftAt = new Map<string, number>();
  #nextWriteAt = 0;
  #delayedWrite: Promise<void> | undefined;

  constructor(keeper: TableHoldKeeper, { host, clock }: Pick<RecoveryServices, 'host' | 'clock'>) {
    this.#clock = clock;
    this.#keeper = keeper;
    this.#host = host;
    keeper.clientHolds = this;
  }

  /** Rule 2 for a client. Asking again for the same hold is safe, and shows that the client is alive. */
  async hold(id: string, holder: Holder, despiteCordon: boolean): Promise<HoldAnswer> {
    const holdId = CLIENT_HOLD_PREFIX + id;
    const earlier = this.#pending.get(holdId);
    if (earlier?.holder && !isSameProcess(earlier.holder, holder)) return { kind: 'taken' };
    const request: PendingRequest = earlier?.holder
      ? earlier
      : { holder, despiteCordon, afterRelease: Boolean(earlier) };
    this.#pending.set(holdId, request);
    await this.#write();
    if (request.answer) return request.answer;
    if (this.#pending.get(holdId) === request) this.#withdraw(holdId, request);
    return { kind: 'refused', notice: { why: 'unavailable' } };
  }

  /** Says whether the release is confirmed. If not, every later write tries it again. */
  async release(id: string): Promise<boolean> {
    const holdId = CLIENT_HOLD_PREFIX + id;
    const earlier = this.#pending.get(holdId);
    const request: PendingRequest = earlier && !earlier.holder ? earlier : {};
    this.#pending.set(holdId, request);
    await this.#write();
    return request.answer !== undefined;
  }

  /** The user whose process has this hold, as far as the last write showed. */
  userOf(id: string): number | undefined {
    return this.#record?.holds[CLIENT_HOLD_PREFIX + id]?.uid;
  }

  /** Withdraws the holds that have not been answered yet, because the agent is closing its clients' connections. */
  hangUp(): void {
    for (const [holdId, request] of this.#pending) if (request.holder) this.#withdraw(holdId, request);
  }

  apply(stored: InstanceRecord): InstanceRecord {
    const { silentAt } = stored;
    this.#nextWriteAt = this.#clock.monotonic() + SPACING_MS * Object.keys(stored.holds).length;
    let record = withHoldsRenewed(
      stored,
      (holdId, hold) => holdId.startsWith(CLIENT_HOLD_PREFIX) && this.#isInUse(holdId, hold),
    );
    for (const [holdId, request] of this.#pending) {
      if (!request.holder || request.afterRelease) record = withoutHold(record, holdId);
      request.tentative = request.holder ? this.#admit(record, holdId, request.holder, request) : { kind: 'held' };
      if (!request.holder || request.tentative.kind !== 'held') continue;
      const { since } = record.holds[holdId] ?? { since: stored.heartbeatAt };
      record = withHold(record, holdId, { ...request.holder, since, silentAt });
    }
    return record;
  }

  saw(record: InstanceRecord): void {
    this.#record = record;
    for (const holdId of this.#leftAt.keys()) if (!record.holds[holdId]) this.#leftAt.delete(holdId);
    for (const [holdId, request] of this.#pending) {
      request.answer = request.tentative;
      if (request.answer) this.#pending.delete(holdId);
    }
  }

  #isInUse(holdId: string, hold: Hold): boolean {
    const finding = this.#host.examine(holdId, hold);
    if (finding !== 'left-running') return finding === 'running';
    const now = this.#clock.monotonic();
    const leftAt = this.#leftAt.get(holdId) ?? now;
    this.#leftAt.set(holdId, leftAt);
    return now - leftAt < LEFT_RUNNING_MS;
  }

  /**
   * Takes back a request that got no answer. Its write may have landed all the same, and a client that has not heard so
   * would never release the hold.
   */
  #withdraw(holdId: string, { afterRelease }: PendingRequest): void {
    // Before the first write nothing is known, and a hold that may be in use must never be withdrawn.
    const inUse = !afterRelease && (!this.#record || holdId in this.#record.holds);
    if (inUse) this.#pending.delete(holdId);
    else this.#pending.set(holdId, {});
  }

  /** Writes as soon as `SPACING_MS` allows. Clients that ask in the meantime share that write. */
  #write(): Promise<void> {
    const waitMs = this.#nextWriteAt - this.#clock.monotonic();
    if (waitMs <= 0) return this.#delayedWrite ?? this.#keeper.writeNow();
    this.#delayedWrite ??= sleep(this.#clock, waitMs).then(() => {
      this.#delayedWrite = undefined;
      return this.#keeper.writeNow();
    });
    return this.#delayedWrite;
  }

  #admit(
    { holds, claim, cordon, retiredAt }: InstanceRecord,
    holdId: string,
    holder: Holder,
    { despiteCordon = false }: PendingRequest,
  ): HoldAnswer {
    const existing = holds[holdId];
    if (existing) return { kind: isSameProcess(existing, holder) ? 'held' : 'taken' };
    if (claim) return { kind: 'refused', notice: { why: 'claimed' } };
    const { notice: own, targetState } = this.#keeper.instance;
    // A roll-out's standby is only a cordon to accepted work, since the instance is terminated under a claim.
    const isRetired = own?.why === 'out-of-service' && targetState === 'Standby' && retiredAt !== undefined;
    const notices = [isRetired || (cordon && !own) ? ({ why: 'cordoned' } as const) : own];
    const notice = findRefusal(notices, { despiteCordon });
    if (notice) return { kind: 'refused', notice };
    return { kind: Object.keys(holds).length >= MOST_HOLDS ? 'full' : 'held' };
  }
}
