import { instanceIdOf } from '../../lib/core/names.ts';
import { SECOND } from '../../lib/core/timing.ts';
import type { IndexRange } from '../../lib/fence/index-keys.ts';
import type { IndexPage, Store } from '../../lib/fence/ports.ts';
import type { InstanceRecord, Reading } from '../../lib/fence/record.ts';
import { MemoryStore } from '../../lib/sim/memory-store.ts';
import type { World } from './world.ts';

interface Change {
  readonly at: number;
  readonly arn: string;
  /** Absent for a removal. */
  readonly record?: InstanceRecord;
}

const INDEX_LAG_MS = 300;

/** The table in memory, with DynamoDB's rough edges: an index that lags, keys left unprocessed, and expiry. */
export class Table implements Store {
  readonly #world: World;
  readonly #onExpiry: (instanceId: string) => void;
  readonly #items = new MemoryStore();
  readonly #index = new MemoryStore();
  readonly #indexed = new Map<string, string>();
  readonly #unindexed: Change[] = [];
  #stalls = 0;

  constructor(world: World, onExpiry: (instanceId: string) => void) {
    this.#world = world;
    this.#onExpiry = onExpiry;
  }

  stallIndex(forMs: number): void {
    this.#catchUp();
    this.#stalls += 1;
    this.#world.repairAfter(forMs, () => this.#stalls--);
  }

  /** The stored record, as `idlefence status` would show it to an operator. No checker reads it. */
  peek(arn: string): InstanceRecord | undefined {
    return this.#items.peek(arn);
  }

  async get(arns: readonly string[]): Promise<Reading[]> {
    const readings = await this.#items.get(arns);
    if (!this.#world.draw('read')) return readings;
    return readings.map((reading) => (this.#world.dice.chance(0.5) ? { kind: 'unprocessed' } : reading));
  }

  async swap(next: InstanceRecord, expected: string | undefined): Promise<boolean> {
    const { clock, dice, note, now } = this.#world;
    const { arn, revision, expiresAt = Number.POSITIVE_INFINITY, holds, claim, cordon, passedOver } = next;
    if (!(await this.#items.swap(next, expected))) return false;
    note?.(`${instanceIdOf(arn)} record ${JSON.stringify({ holds: Object.keys(holds), claim, cordon, passedOver })}`);
    this.#unindexed.push({ at: now, arn, record: next });
    // No trial lasts as long as a record's TTL, so only a writer whose clock is far behind leads here.
    if (expiresAt * SECOND < clock.now()) clock.after(dice.scale(10, 30 * SECOND), () => this.#expire(arn, revision));
    return true;
  }

  async remove(arn: string, expected: string): Promise<boolean> {
    const gone = await this.#items.remove(arn, expected);
    if (gone) this.#unindexed.push({ at: this.#world.now, arn });
    return gone;
  }

  list(range: IndexRange, limit: number): Promise<IndexPage> {
    this.#catchUp();
    return this.#index.list(range, limit);
  }

  async #expire(arn: string, revision: string): Promise<void> {
    if (!this.#items.peek(arn) || !(await this.remove(arn, revision))) return;
    this.#world.count('record-expired');
    this.#onExpiry(instanceIdOf(arn));
  }

  #catchUp(): void {
    if (this.#stalls > 0) return;
    const due = this.#unindexed.findLastIndex(({ at }) => at <= this.#world.now - INDEX_LAG_MS) + 1;
    const latest = new Map(this.#unindexed.splice(0, due).map(({ arn, record }) => [arn, record]));
    for (const [arn, record] of latest) {
      const before = this.#indexed.get(arn);
      void (record ? this.#index.swap(record, before) : this.#index.remove(arn, before ?? ''));
      if (record) this.#indexed.set(arn, record.revision);
      else this.#indexed.delete(arn);
    }
  }
}
