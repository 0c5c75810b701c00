import pLimit from 'p-limit';
import type { Runtime } from '../../core/clock.ts';
import { instanceArn, ledgerKey } from '../../core/names.ts';
import type { InstanceRecord, Reading } from '../../fence/record.ts';
import { seal } from '../../fence/transitions.ts';
import { type Assessment, assess, type Candidate } from '../assess.ts';
import type { Records } from '../records.ts';
import type { Request } from '../request.ts';
import type { PolicySettings } from '../settings.ts';

/** The SDK's number of sockets. More would only queue. */
const PARALLEL_WRITES = 50;

export interface SurveyParts extends Runtime {
  readonly request: Request;
  readonly settings: PolicySettings;
  readonly records: Records;
  /** Whether a write may still be begun. */
  hasTime(): boolean;
}

/** What one call knows of each instance that it has read, and the one way in which it changes a record. */
export class Candidates {
  readonly seen = new Map<string, Assessment>();
  #request: Request;
  readonly #parts: SurveyParts;
  readonly #limit = pLimit(PARALLEL_WRITES);

  constructor(parts: SurveyParts) {
    this.#parts = parts;
    this.#request = parts.request;
  }

  hasTime(): boolean {
    return this.#parts.hasTime();
  }

  get records(): InstanceRecord[] {
    return [...this.seen.values()].flatMap(({ record }) => record ?? []);
  }

  get cordoned(): string[] {
    return [...this.seen].filter(([, { record }]) => record?.cordon).map(([id]) => id);
  }

  /** Those that may be claimed, or those that may be claimed or cordoned. */
  candidates(only?: 'claim'): Candidate[] {
    return [...this.seen.values()].flatMap(({ may, candidate }) =>
      candidate && (!only || may === only) ? candidate : [],
    );
  }

  /** The first read of a call. The group's ledger rides along, so a pause costs no round trip. */
  async open(ids: readonly string[]): Promise<Reading> {
    const key = ledgerKey(this.#request.account, this.#request.group);
    return (await this.read(ids, [key])).get(key) ?? { kind: 'unprocessed' };
  }

  async read(ids: readonly string[], otherKeys: readonly string[] = []): Promise<ReadonlyMap<string, Reading>> {
    const { request, records } = this.#parts;
    const arns = ids.map((id) => instanceArn(request.account, id));
    for (const id of ids) if (!this.seen.has(id)) this.seen.set(id, { reason: 'unread' });
    const readings = await records.read([...otherKeys, ...arns]);
    for (const [index, id] of ids.entries()) this.#note(id, readings.get(arns[index] ?? '') ?? { kind: 'unprocessed' });
    return readings;
  }

  /** Takes unsuggested instances of certain ages as outdated, and assesses the unsuggested ones again. */
  outdate(isOutdated: Request['isOutdated']): void {
    this.#request = { ...this.#request, isOutdated };
    for (const [id, { record, reason }] of this.seen) {
      if (record && reason === 'not-suggested') this.#note(id, { kind: 'found', record });
    }
  }

  /** Gives an instance another reason, and leaves the rest of what is known. */
  explain(id: string, reason: Assessment['reason']): void {
    this.seen.set(id, { ...this.seen.get(id), reason });
  }

  /**
   * Stores a change, and says whether that is confirmed. When a heartbeat, a hold or an overlapping call comes first,
   * the instance is read and assessed again, and `change` is asked anew. It declines by returning nothing.
   */
  write(
    id: string,
    change: (known: Assessment, record: InstanceRecord) => InstanceRecord | undefined,
  ): Promise<boolean> {
    const { clock, random, records, hasTime } = this.#parts;
    return this.#limit(async () => {
      while (hasTime()) {
        const known = this.seen.get(id);
        const changed = known?.record && change(known, known.record);
        if (!known?.record || !changed) return false;
        const next = seal(changed, random.id(), clock.now());
        if (await records.swap(next, known.record.revision)) {
          this.seen.set(id, {
            ...known,
            record: next,
            candidate: known.candidate && { ...known.candidate, record: next },
          });
          return true;
        }
        await this.read([id]);
      }
      return false;
    });
  }

  #note(id: string, reading: Reading): void {
    const { settings, clock } = this.#parts;
    this.seen.set(id, assess(id, reading, this.#request, settings, clock.now()));
  }
}
