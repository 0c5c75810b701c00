import { type Clock, sleep } from '../../core/clock.ts';
import { HOUR } from '../../core/timing.ts';
import type { Hold, Holder, InstanceRecord } from '../../fence/record.ts';
import { guestHoldId, type RecoveryServices } from '../../fence/recovery.ts';
import type { TableHoldKeeper, WriteContributor } from '../../fence/table-hold-keeper.ts';
import { withHold, withHoldsRenewed, withoutHold } from '../../fence/transitions.ts';
import type { Notice } from '../../worker/notice.ts';

/** A record holds 400 KB, and each write is paid by its size. */
export const MOST_HOLDS = 500;
/** Between two writes, for each hold in the record. It keeps one key to a third of the kilobytes a second that it takes. */
const SPACING_MS = 1;
/** What a client has left running may be a daemon that never ends. After this its hold shows as orphaned, with an alarm. */
const LEFT_RUNNING_MS = HOUR;

export type Answer =
  { readonly kind: 'held' | 'taken' | 'full' } | { readonly kind: 'refused'; readonly notice: Notice };

/** What a client last asked for. With no `holder`, it is a release. */
interface PendingRequest {
  readonly holder?: Holder;
  readonly despiteCordon?: boolean;
  /** It came while a release of the same id was unconfirmed, and that release still counts. */
  readonly afterRelease?: boolean;
  /** From the latest attempt. It counts once `answer` is set. */
  tentative?: Answer;
  answer?: Answer;
}

const isSameProcess = (a: Holder, b: Holder): boolean =>
  a.pid === b.pid && a.startTicks === b.startTicks && a.pidNamespace === b.pidNamespace && a.boot === b.boot;

/**
 * The holds of the agent's clients. They are in the record and nowhere else, so they outlast the agent, and like any
 * other hold they end on their owner's word or on proof (rule 4).
 */
export class ClientHolds implements WriteContributor {
  readonly #fence: TableHoldKeeper;
  readonly #host: RecoveryServices['host'];
  readonly #wishes = new Map<string, PendingRequest>();
  readonly #clock: Clock;
  #record: InstanceRecord | undefined;
  /** By hold: when its client was first found gone, with work still running. */
  readonly #leftAt = new Map<string, number>();
  #nextWriteAt = 0;
  #spaced: Promise<void> | undefined;

  constructor(fence: TableHoldKeeper, { host, clock }: Pick<RecoveryServices, 'host' | 'clock'>) {
    this.#clock = clock;
    this.#fence = fence;
    this.#host = host;
    fence.passenger = this;
  }

  /** Rule 2 for a client. Asking again for the same hold is safe, and shows that the client is alive. */
  async hold(id: string, holder: Holder, despiteCordon: boolean): Promise<Answer> {
    const holdId = guestHoldId(id);
    const earlier = this.#wishes.get(holdId);
    if (earlier?.holder && !isSameProcess(earlier.holder, holder)) return { kind: 'taken' };
    const wish: PendingRequest = earlier?.holder ? earlier : { holder, despiteCordon, afterRelease: Boolean(earlier) };
    this.#wishes.set(holdId, wish);
    await this.#sync();
    if (wish.answer) return wish.answer;
    if (this.#wishes.get(holdId) === wish) this.#withdraw(holdId, wish);
    return { kind: 'refused', notice: { why: 'unavailable' } };
  }

  /** Says whether the release is confirmed. If not, every later write tries it again. */
  async release(id: string): Promise<boolean> {
    const earlier = this.#wishes.get(guestHoldId(id));
    const wish: PendingRequest = earlier && !earlier.holder ? earlier : {};
    this.#wishes.set(guestHoldId(id), wish);
    await this.#sync();
    return wish.answer !== undefined;
  }

  /** No client will hear an answer any more. */
  hangUp(): void {
    for (const [holdId, wish] of this.#wishes) if (wish.holder) this.#withdraw(holdId, wish);
  }

  apply(stored: InstanceRecord): InstanceRecord {
    const { silentAt } = stored;
    this.#nextWriteAt = this.#clock.monotonic() + SPACING_MS * Object.keys(stored.holds).length;
    let record = withHoldsRenewed(
      stored,
      (holdId, hold) => holdId.startsWith(guestHoldId('')) && this.#isInUse(holdId, hold),
    );
    for (const [holdId, wish] of this.#wishes) {
      if (!wish.holder || wish.afterRelease) record = withoutHold(record, holdId);
      wish.tentative = wish.holder ? this.#judge(record, holdId, wish.holder, wish) : { kind: 'held' };
      if (wish.holder && wish.tentative.kind === 'held')
        record = withHold(record, holdId, { ...wish.holder, silentAt });
    }
    return record;
  }

  saw(record: InstanceRecord): void {
    this.#record = record;
    for (const holdId of this.#leftAt.keys()) if (!record.holds[holdId]) this.#leftAt.delete(holdId);
    for (const [holdId, wish] of this.#wishes) {
      wish.answer = wish.tentative;
      if (wish.answer) this.#wishes.delete(holdId);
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

  /** The write may have landed all the same, and a client that has not heard so will never release it. */
  #withdraw(holdId: string, { afterRelease }: PendingRequest): void {
    // Before the first write nothing is known, and a hold that may be in use must never be withdrawn.
    const inUse = !afterRelease && (!this.#record || holdId in this.#record.holds);
    if (inUse) this.#wishes.delete(holdId);
    else this.#wishes.set(holdId, {});
  }

  /** Clients that ask while a large record waits for its next write share that write. */
  #sync(): Promise<void> {
    const waitMs = this.#nextWriteAt - this.#clock.monotonic();
    if (waitMs <= 0) return this.#spaced ?? this.#fence.sync();
    this.#spaced ??= sleep(this.#clock, waitMs).then(() => {
      this.#spaced = undefined;
      return this.#fence.sync();
    });
    return this.#spaced;
  }

  #judge(
    { holds, claim, cordon }: InstanceRecord,
    holdId: string,
    holder: Holder,
    { despiteCordon }: PendingRequest,
  ): Answer {
    const existing = holds[holdId];
    if (existing) return { kind: isSameProcess(existing, holder) ? 'held' : 'taken' };
    if (claim) return { kind: 'refused', notice: { why: 'claimed' } };
    const fromMetadata = this.#fence.instance.notice;
    const notice = fromMetadata ?? (cordon && ({ why: 'cordoned' } as const));
    if (notice && !(notice.why === 'cordoned' && despiteCordon)) return { kind: 'refused', notice };
    return { kind: Object.keys(holds).length >= MOST_HOLDS ? 'full' : 'held' };
  }
}
