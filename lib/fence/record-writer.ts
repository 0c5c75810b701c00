import { backoffMs, type Runtime, sleep } from '../core/clock.ts';
import { mayPass, ServiceError } from '../core/errors.ts';
import type { Store } from '../core/ports.ts';
import { readOne } from '../worker/read-one.ts';
import type { InstanceRecord } from './record.ts';
import { seal } from './transitions.ts';

const MOST_CONFLICTS = 30;
const MOST_FAILURES = 3;

/** Builds the next record from the stored one. It is called at the moment of each attempt. */
export type Change = (stored: InstanceRecord | undefined) => InstanceRecord;

export interface WriterServices extends Runtime {
  readonly store: Store;
  /** Hears of a record that someone else may have written, before a change is built on it. */
  readonly onRead?: (stored: InstanceRecord) => void;
}

/** Stores changes to one record by compare-and-swap. Its caller makes one `write` at a time (rule 3). */
export class RecordWriter {
  readonly #arn: string;
  readonly #services: WriterServices;
  /** What our last write stored. Usually still current, which saves a read. */
  #written: InstanceRecord | undefined;

  constructor(arn: string, services: WriterServices) {
    this.#arn = arn;
    this.#services = services;
  }

  /** Resolves with the record as stored. If it rejects, any of its attempts may still land. */
  async write(change: Change): Promise<InstanceRecord> {
    const { clock, random } = this.#services;
    let conflicts = 0;
    let failures = 0;
    while (conflicts < MOST_CONFLICTS) {
      try {
        const written = await this.#attempt(change);
        if (written) return written;
        // The first conflict only shows that our copy was old. More mean that others are writing now.
        if (++conflicts > 1) await sleep(clock, random.fraction() * backoffMs(random, conflicts, 5, 500));
      } catch (error) {
        if (!mayPass(error) || ++failures >= MOST_FAILURES) throw error;
        await sleep(clock, backoffMs(random, failures, 50, 500));
      }
    }
    throw new ServiceError(
      'unavailable',
      `The record of ${this.#arn} changed under ${MOST_CONFLICTS} writes in a row.`,
    );
  }

  async #attempt(change: Change): Promise<InstanceRecord | undefined> {
    const { clock, random, store } = this.#services;
    const stored = this.#written ?? (await this.#read());
    this.#written = undefined;
    const next = seal(change(stored), random.id(), clock.now());
    if (await store.swap(next, stored?.revision)) this.#written = next;
    return this.#written;
  }

  async #read(): Promise<InstanceRecord | undefined> {
    const stored = await readOne(this.#services.store, this.#arn, 'The record of');
    if (stored) this.#services.onRead?.(stored);
    return stored;
  }
}
