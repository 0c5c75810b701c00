// How the Lambdas and the operator's commands read and change records. A worker writes its own through record-writer.ts.
import pLimit from 'p-limit';
import { inBatches } from '../core/batches.ts';
import type { Runtime } from '../core/clock.ts';
import { isTransient, ServiceError } from '../core/errors.ts';
import { type Backoff, pauseAfter, retry } from '../core/retry.ts';
import { SECOND } from '../core/timing.ts';
import type { IndexRange } from './index-keys.ts';
import { type IndexPage, READ_BATCH, type Store } from './ports.ts';
import { type InstanceRecord, isInstanceKey, type Reading } from './record.ts';
import { seal } from './transitions.ts';

export interface TableServices extends Runtime {
  readonly store: Store;
}

export interface TableOptions {
  /** Throttling and outages are retried until this aborts, and nothing is sent after that. @default no retries */
  readonly retryUntil?: AbortSignal;
  /** An update fails once this many other writes in a row have come first. @default 20 */
  readonly mostConflicts?: number;
}

/** Builds the record to store from the one that was read, or declines by returning nothing. */
export type RecordChange = (record: InstanceRecord) => InstanceRecord | undefined;

/** Like `RecordChange`, for an item that may be absent or unreadable. */
export type ItemChange = (reading: Reading) => InstanceRecord | undefined;

/** These two leave most of the table's capacity to the workers. */
export const WRITES_AT_ONCE = 25;
const READS_AT_ONCE = 4;

const BACKOFF: Backoff = { firstMs: 20, longestMs: 200 };
/** Keys that DynamoDB skips this many times are left unread, so that they do not hold up the others. */
const UNPROCESSED_TRIES = 5;
const UNPROCESSED: Reading = { kind: 'unprocessed' };
/** How long an operator's command waits for a throttled or unreachable table. */
const COMMAND_RETRY_MS = 20 * SECOND;

/** The table, for the length of one piece of work such as a policy call or a step of the reconciler. */
export class Table {
  /** The latest error that was retried. It explains why the work ran out of time. */
  lastFault: unknown;
  readonly services: TableServices;
  readonly #signal: AbortSignal | undefined;
  readonly #mostConflicts: number;

  constructor(services: TableServices, { retryUntil, mostConflicts = 20 }: TableOptions = {}) {
    this.services = services;
    this.#signal = retryUntil;
    this.#mostConflicts = mostConflicts;
  }

  /** Reads distinct keys consistently, all at once. For a whole fleet, use `readAll`. */
  async read(keys: readonly string[]): Promise<Map<string, Reading>> {
    const readings = new Map<string, Reading>();
    await Promise.all(inBatches(keys, READ_BATCH).map((batch) => this.#readInto(readings, batch, 1)));
    return readings;
  }

  async readOne(key: string): Promise<Reading> {
    return (await this.read([key])).get(key) ?? UNPROCESSED;
  }

  /** Reads a page of the index, which may be stale (rule 6). */
  list(range: IndexRange, limit: number): Promise<IndexPage> {
    return this.#send((store) => store.list(range, limit, this.#signal));
  }

  /**
   * Changes a record that has been read, or stores a placeholder. If another write comes first, `change` is asked again
   * about the record as it is then. A record that has gone or become unreadable meanwhile is left alone.
   * @param onReread hears of each new reading, before `change` does
   * @returns the stored record, or nothing if the change was declined
   */
  update(
    read: InstanceRecord,
    change: RecordChange,
    onReread?: (reading: Reading) => void,
  ): Promise<InstanceRecord | undefined> {
    const first: Reading = { kind: 'found', record: read };
    return this.updateItem(read.arn, first, (reading) => {
      if (reading !== first) onReread?.(reading);
      return reading.kind === 'found' ? change(reading.record) : undefined;
    });
  }

  /**
   * The one read, change and swap. It also serves a group's item and a job's marker, which only get a new revision:
   * they are no instances, so they stay out of the index and keep their own expiry.
   * @returns the stored item, or nothing if the change was declined
   */
  async updateItem(key: string, first: Reading, change: ItemChange): Promise<InstanceRecord | undefined> {
    const { clock, random } = this.services;
    let reading = first;
    for (let conflicts = 1; ; conflicts++) {
      const changed = change(reading);
      if (!changed) return undefined;
      const revision = random.id();
      const next = isInstanceKey(key) ? seal(changed, revision, clock.now()) : { ...changed, revision };
      // A placeholder that has not been stored yet has an empty revision.
      const expected = (reading.kind === 'found' && reading.record.revision) || undefined;
      // A retry repeats the very same write, which succeeds on meeting its own revision if only the reply was lost.
      if (await this.#send((store) => store.swap(next, expected, this.#signal))) return next;
      if (conflicts >= this.#mostConflicts) {
        throw new ServiceError('unavailable', `The item ${key} changed under ${conflicts} writes in a row.`);
      }
      reading = await this.readOne(key);
    }
  }

  /** Rule 4: call this only on evidence that the instance was terminated. A record that has changed since stays. */
  remove({ arn, revision }: InstanceRecord): Promise<boolean> {
    return this.#send((store) => store.remove(arn, revision, this.#signal));
  }

  async #readInto(readings: Map<string, Reading>, keys: readonly string[], tries: number): Promise<void> {
    const batch = await this.#send((store) => store.get(keys, this.#signal));
    for (const [index, key] of keys.entries()) readings.set(key, batch[index] ?? UNPROCESSED);
    const skipped = keys.filter((key) => readings.get(key)?.kind === 'unprocessed');
    if (skipped.length === 0) return;
    const stalled = skipped.length === keys.length;
    if (stalled && tries >= UNPROCESSED_TRIES) return;
    if (stalled) await pauseAfter(this.services, tries, { backoff: BACKOFF, signal: this.#signal });
    await this.#readInto(readings, skipped, stalled ? tries + 1 : tries);
  }

  async #send<Result>(request: (store: Store) => Promise<Result>): Promise<Result> {
    const signal = this.#signal;
    signal?.throwIfAborted();
    const retryIf = (error: unknown): boolean => {
      if (!signal || signal.aborted || !isTransient(error)) return false;
      this.lastFault = error;
      return true;
    };
    return retry(this.services, { retryIf, backoff: BACKOFF, signal }, () => request(this.services.store));
  }
}

/** Gives `work` a table that retries for 20 s, and then fails with the error that lasted so long. */
export async function withTable<Result>(
  services: TableServices,
  work: (table: Table) => Promise<Result>,
  signal?: AbortSignal,
): Promise<Result> {
  const timeUp = new AbortController();
  const cancel = services.clock.after(COMMAND_RETRY_MS, () => timeUp.abort());
  const table = new Table(services, { retryUntil: signal ? AbortSignal.any([timeUp.signal, signal]) : timeUp.signal });
  try {
    return await work(table);
  } catch (error) {
    throw timeUp.signal.aborted ? (table.lastFault ?? error) : error;
  } finally {
    cancel();
  }
}

export interface TimedReading {
  readonly reading: Reading;
  /** When the read began. A large fleet takes a while to read, so judge each heartbeat by this time. */
  readonly at: number;
}

/** Reads any number of items, a few batches at a time. It fails if `signal` aborts before it has read them all. */
export async function readAll(
  services: TableServices,
  keys: readonly string[],
  signal?: AbortSignal,
): Promise<Map<string, TimedReading>> {
  const timed = new Map<string, TimedReading>();
  const limit = pLimit(READS_AT_ONCE);
  await limit.map(inBatches(keys, READ_BATCH), async (batch) => {
    const at = services.clock.now();
    try {
      const readings = await withTable(services, (table) => table.read(batch), signal);
      for (const [key, reading] of readings) timed.set(key, { reading, at });
    } catch (error) {
      limit.clearQueue();
      throw error;
    }
  });
  return timed;
}

/** Fails, as an outage would, if DynamoDB has left the item unread. */
export function requireProcessed(key: string, { kind }: Reading): void {
  if (kind === 'unprocessed') throw new ServiceError('unavailable', `DynamoDB did not get to the item ${key}.`);
}

/** Changes any number of items, and resolves with the keys of those that it has changed. It fails if it cannot read one. */
export async function updateAll(
  services: TableServices,
  keys: readonly string[],
  change: (key: string, reading: Reading) => InstanceRecord | undefined,
): Promise<Set<string>> {
  const changed = new Set<string>();
  // Each batch is read just before it is written, or heartbeats would overtake what has been read.
  for (const batch of inBatches(keys, READ_BATCH)) {
    await pLimit(WRITES_AT_ONCE).map(await readAll(services, batch), async ([key, { reading: first }]) => {
      const changeItem: ItemChange = (reading) => {
        requireProcessed(key, reading);
        return change(key, reading);
      };
      if (await withTable(services, (table) => table.updateItem(key, first, changeItem))) changed.add(key);
    });
  }
  return changed;
}
