import pLimit from 'p-limit';
import type { Runtime } from '../core/clock.ts';
import { READ_BATCH, type Store } from '../core/ports.ts';
import { SECOND } from '../core/timing.ts';
import type { Reading } from '../fence/record.ts';
import { Records } from '../policy/records.ts';

export interface TimedReading {
  readonly reading: Reading;
  /** A large fleet takes a while to read, so each heartbeat is judged by the time of its own read. */
  readonly at: number;
}

/** Few enough to leave the table's capacity to the workers. */
const READS_AT_ONCE = 4;
const PATIENCE_MS = 20 * SECOND;

/** Rides out throttling, and fails with the fault that outlasts its patience. */
export async function patiently<Result>(
  store: Store,
  runtime: Runtime,
  work: (records: Records) => Promise<Result>,
  signal?: AbortSignal,
): Promise<Result> {
  const over = new AbortController();
  const cancel = runtime.clock.after(PATIENCE_MS, () => over.abort());
  const records = new Records(store, runtime, signal ? AbortSignal.any([over.signal, signal]) : over.signal);
  try {
    return await work(records);
  } catch (error) {
    throw over.signal.aborted ? (records.lastFault ?? error) : error;
  } finally {
    cancel();
  }
}

/** Reads any number of records, by key. It fails if `signal` aborts before it has read them all. */
export async function readAll(
  arns: readonly string[],
  store: Store,
  runtime: Runtime,
  signal?: AbortSignal,
): Promise<Map<string, TimedReading>> {
  const sightings = new Map<string, TimedReading>();
  const limit = pLimit(READS_AT_ONCE);

  async function readBatch(start: number): Promise<void> {
    const at = runtime.clock.now();
    try {
      const readings = await patiently(
        store,
        runtime,
        (records) => records.read(arns.slice(start, start + READ_BATCH)),
        signal,
      );
      for (const [arn, reading] of readings) sightings.set(arn, { reading, at });
    } catch (error) {
      limit.clearQueue();
      throw error;
    }
  }

  const starts = Array.from({ length: Math.ceil(arns.length / READ_BATCH) }, (_, index) => index * READ_BATCH);
  await limit.map(starts, readBatch);
  return sightings;
}
