import type { Runtime } from '../core/clock.ts';
import type { KeepReason } from '../core/reasons.ts';
import { ENDLESS_LEASE_MS, leaseMsFor } from '../core/timing.ts';
import { withClaim } from '../fence/transitions.ts';
import { type Candidate, SAME_ROUND_MS } from './assess.ts';
import { decide, isWithin, type Pick, remainingQuotas, roomAt, type SearchScope } from './decide.ts';
import type { Candidates } from './find/candidates.ts';
import { type Quota, type Request, totalWanted } from './request.ts';
import type { PolicySettings } from './settings.ts';

/** The most instances that a call may return, and the reason given to those that this keeps. */
export interface Limit {
  readonly most: number;
  readonly reason: KeepReason;
}

/** The idle instances' side of one call: which of them are claimed, and so make the answer. */
export class Claiming {
  /** Claims that have been sent and not answered. */
  readonly unconfirmed = new Set<string>();
  limit: Limit = { most: Number.POSITIVE_INFINITY, reason: 'not-needed' };
  readonly #chosen = new Map<string, Pick>();
  readonly #request: Request;
  readonly #settings: PolicySettings;
  readonly #survey: Candidates;
  readonly #runtime: Runtime;

  constructor(request: Request, settings: PolicySettings, survey: Candidates, runtime: Runtime) {
    this.#request = request;
    this.#settings = settings;
    this.#survey = survey;
    this.#runtime = runtime;
  }

  get count(): number {
    return this.#chosen.size;
  }

  /** The instances whose claim is confirmed, each with its reason. */
  get answer(): Map<string, string> {
    return new Map([...this.#chosen].map(([id, pick]) => [id, this.#reasonFor(pick)]));
  }

  /** What is still wanted. */
  get open(): Quota[] {
    return remainingQuotas(this.#request.quotas, this.#chosen.values());
  }

  /** Until Auto Scaling has shown that it takes a doubtful instance, the drains go on as if it would not. */
  get toDrain(): Quota[] {
    const sure = [...this.#chosen.values()].filter(({ candidate }) => !this.#isDoubtful(candidate));
    return remainingQuotas(this.#request.quotas, sure);
  }

  /** Claims what it can of the instances read so far, and says whether to look for more. */
  async claimWithin(reaches: readonly SearchScope[], only = (_: Candidate): boolean => true): Promise<boolean> {
    while (this.#survey.hasTime()) {
      const room = this.limit.most - this.count;
      const idle = this.#survey.candidates('claim').filter((one) => !this.#chosen.has(one.id) && only(one));
      const picks = decide(idle, this.open, reaches, room);
      if (picks.length === 0) return room > 0 && totalWanted(this.open) > 0;
      await Promise.all(picks.map((pick) => this.#claim(pick)));
    }
    return false;
  }

  /** Says why idle instances stay although more is wanted. */
  explainIdle(reaches: readonly SearchScope[]): void {
    const open = this.open.filter(({ wanted }) => wanted > 0);
    if (open.length === 0 || !this.#survey.hasTime()) return;
    for (const candidate of this.#survey.candidates('claim')) {
      const near = open.flatMap((quota) =>
        reaches.filter((reach) => isWithin(reach, quota, candidate)).map((reach) => roomAt(open, quota, reach)),
      );
      const fits = near.some((room) => candidate.weight <= room);
      this.#survey.explain(candidate.id, near.length === 0 ? 'other-zone' : fits ? this.limit.reason : 'too-heavy');
    }
  }

  /** Rule 1: an instance enters the answer here and nowhere else, even if it was claimed before. */
  async #claim(pick: Pick): Promise<void> {
    const { clock, random } = this.#runtime;
    const { cause, liftsProtection } = this.#request;
    const { id, suggested } = pick.candidate;
    const confirmed = await this.#survey.write(id, ({ may }, record) => {
      if (may !== 'claim') return undefined;
      this.unconfirmed.add(id);
      const leaseMs = liftsProtection ? ENDLESS_LEASE_MS : leaseMsFor(cause);
      const answer = { id: random.id(), cause, leaseMs, unsuggested: !suggested || undefined };
      return withClaim(record, answer, clock.now());
    });
    this.unconfirmed.delete(id);
    if (confirmed) this.#chosen.set(id, pick);
  }

  /** Auto Scaling did not suggest it, or has failed to take it before. */
  #isDoubtful({ suggested, record: { claim, passedOver } }: Candidate): boolean {
    const answeredBefore =
      claim?.cause === this.#request.cause && this.#runtime.clock.now() - claim.firstAnsweredAt > SAME_ROUND_MS;
    return !suggested || answeredBefore || (passedOver !== undefined && passedOver.cause !== 'REBALANCE');
  }

  #reasonFor({ candidate: { record }, reach }: Pick): string {
    if (record.claim) return 'already-claimed';
    if (record.cordon) return 'drained';
    return reach.reason === 'idle' ? (this.#settings.prefer[0]?.name ?? 'idle') : reach.reason;
  }
}
