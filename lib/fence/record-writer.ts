// The worker's way to write its record. Unlike `Table`, it never repeats a write: a retry is built anew (rule 3).
import { backoffMs, sleep } from '../core/clock.ts';
import { ServiceError } from '../core/errors.ts';
import { A_FEW_TIMES, type RetryOptions, retry } from '../core/retry.ts';
import { withNamesThatFit } from './job-names.ts';
import type { InstanceRecord, Reading } from './record.ts';
import type { TableServices } from './table.ts';
import { seal } from './transitions.ts';

const MOST_CONFLICTS = 30;

/** Builds the next record from the stored one. It is called at the moment of each attempt. */
type BuildRecord = (stored: InstanceRecord | undefined) => InstanceRecord;

/**
 * Returns the item that a worker is about to change, or nothing if there is none. It throws if that is not known.
 * @param subject how an error names the item
 */
export function requireReadable(reading: Reading | undefined, subject: string): InstanceRecord | undefined {
  if (reading?.kind === 'found') return reading.record;
  if (reading?.kind === 'absent') return undefined;
  if (reading?.kind !== 'unreadable') throw new ServiceError('unavailable', 'DynamoDB left the read unprocessed.');
  // The item may carry a hold, a claim or a running job that we cannot see, so it is never overwritten.
  throw new ServiceError('invalid', `${subject} is not one that this release reads (${reading.problem}).`);
}

/** Stores changes to one record by compare-and-swap. Its caller makes one `write` at a time (rule 3). */
export class RecordWriter {
  readonly #arn: string;
  readonly #services: TableServices;
  readonly #onRead: (stored: InstanceRecord) => void;
  /** What our last write stored. It is usually still current, which saves a read. */
  #written: InstanceRecord | undefined;

  /** @param onRead gets a record that someone else may have written, before a change is built on it */
  constructor(arn: string, services: TableServices, onRead: (stored: InstanceRecord) => void) {
    this.#arn = arn;
    this.#services = services;
    this.#onRead = onRead;
  }

  /**
   * Resolves with the record as stored. If it rejects, any of its attempts may still land.
   * @param holdId the writer's own hold, whose jobs are named as far as there is room
   */
  write(build: BuildRecord, holdId: string): Promise<InstanceRecord> {
    const { clock, random } = this.#services;
    let conflicts = 0;
    const options: RetryOptions = {
      retryIf: (error, failures) => conflicts < MOST_CONFLICTS && A_FEW_TIMES.retryIf(error, failures),
      backoff: { firstMs: 50, longestMs: 500 },
    };
    return retry(this.#services, options, async () => {
      while (conflicts < MOST_CONFLICTS) {
        const written = await this.#attempt(build, holdId);
        if (written) return written;
        // The first conflict only shows that our copy was old. More mean that others are writing now.
        if (++conflicts > 1) await sleep(clock, random.fraction() * backoffMs(random, conflicts, 5, 500));
      }
      throw new ServiceError('unavailable', `The record of ${this.#arn} changed under ${conflicts} writes in a row.`);
    });
  }

  async #attempt(build: BuildRecord, holdId: string): Promise<InstanceRecord | undefined> {
    const { clock, random, store } = this.#services;
    const stored = this.#written ?? (await this.#read());
    this.#written = undefined;
    const next = withNamesThatFit(seal(build(stored), random.id(), clock.now()), holdId);
    if (await store.swap(next, stored?.revision)) this.#written = next;
    return this.#written;
  }

  async #read(): Promise<InstanceRecord | undefined> {
    const [reading] = await this.#services.store.get([this.#arn]);
    const stored = requireReadable(reading, `The record of ${this.#arn}`);
    if (stored) this.#onRead(stored);
    return stored;
  }
}
