import { ServiceError } from '../core/errors.ts';
import type { IndexRange } from '../fence/index-keys.ts';
import { type IndexPage, READ_BATCH, type Store } from '../fence/ports.ts';
import { type InstanceRecord, type Reading, readRecord } from '../fence/record.ts';

/**
 * A stored record. It is copied and validated only when it is first read, since most writes are heartbeats that nobody
 * reads.
 */
class StoredRecord {
  readonly written: InstanceRecord;
  #copy: InstanceRecord | undefined;
  #reading: Reading | undefined;

  constructor(written: InstanceRecord) {
    this.written = written;
  }

  /** The copy is made through JSON, which drops undefined fields as DynamoDB's marshalling does. */
  get copy(): InstanceRecord {
    this.#copy ??= JSON.parse(JSON.stringify(this.written)) as InstanceRecord;
    return this.#copy;
  }

  get reading(): Reading {
    this.#reading ??= readRecord(this.copy);
    return this.#reading;
  }
}

/** The table, in memory. It passes the same contract suite as DynamoDB. */
export class MemoryStore implements Store {
  readonly #items = new Map<string, StoredRecord>();

  /** Returns the stored record at once, for tests and checkers. */
  peek(arn: string): InstanceRecord | undefined {
    return this.#items.get(arn)?.copy;
  }

  async get(arns: readonly string[]): Promise<Reading[]> {
    if (arns.length === 0 || arns.length > READ_BATCH || new Set(arns).size < arns.length) {
      throw new ServiceError('invalid', `A read takes 1 to ${READ_BATCH} distinct keys.`);
    }
    return arns.map((arn) => this.#items.get(arn)?.reading ?? { kind: 'absent' });
  }

  async swap(next: InstanceRecord, expected: string | undefined): Promise<boolean> {
    const revision = this.#items.get(next.arn)?.written.revision;
    if (revision !== expected && revision !== next.revision) return false;
    this.#items.set(next.arn, new StoredRecord(next));
    return true;
  }

  async remove(arn: string, expected: string): Promise<boolean> {
    if (this.#items.get(arn)?.written.revision === expected) this.#items.delete(arn);
    return !this.#items.has(arn);
  }

  async list({ lane, from, to, backwards }: IndexRange, limit: number): Promise<IndexPage> {
    const entries: { arn: string; position: string }[] = [];
    for (const { written } of this.#items.values()) {
      const { arn, lane: itsLane, position } = written;
      if (itsLane === lane && position !== undefined && position >= from && position <= to)
        entries.push({ arn, position });
    }
    entries.sort((a, b) => (a.position < b.position === !backwards ? -1 : 1));
    return { entries: entries.slice(0, limit), more: entries.length >= limit };
  }
}
