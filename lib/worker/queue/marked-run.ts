import { messageOf } from '../../core/errors.ts';
import { Outage } from '../../core/outage.ts';
import type { Job, Log } from '../../core/ports.ts';
import { forUpTo, retry } from '../../core/retry.ts';
import { MINUTE } from '../../core/timing.ts';
import { changeMarker, type MarkerChange, markerKey } from '../../fence/job-marker.ts';
import type { JobMarker } from '../../fence/record.ts';
import type { TableServices } from '../../fence/table.ts';

const RENEW_EVERY_MS = MINUTE;
/** A finished job whose marker still says that it runs will be run again, so its end is worth a long wait. */
const RETRY_END_MS = { done: 15 * MINUTE, otherwise: MINUTE };

/** One run's side of its job's marker. It renews the marker until the run ends, or another worker takes the job. */
export class MarkedRun {
  /** Called when another worker has taken this run for dead, and has started the job again. */
  onTaken: (() => void) | undefined;
  readonly #services: TableServices & { readonly log: Log };
  readonly #jobId: string;
  readonly #key: string;
  readonly #outage: Outage;
  #marker: JobMarker;
  #taken = false;
  #ended = false;
  #writing: Promise<unknown> = Promise.resolve();
  #cancelRenewal: (() => void) | undefined;

  /** @param marker as it has just been stored for this run */
  constructor(services: TableServices & { readonly log: Log }, job: Job, marker: JobMarker) {
    this.#services = services;
    this.#jobId = job.id;
    this.#key = markerKey(job);
    this.#marker = marker;
    this.#outage = new Outage('DynamoDB', services);
    this.#renewIn(RENEW_EVERY_MS);
  }

  get taken(): boolean {
    return this.#taken;
  }

  get generation(): number {
    return this.#marker.generation;
  }

  /** Records that a continuation has been sent, which outdates all earlier messages of the job. */
  async sent(generation: number): Promise<void> {
    this.#marker = { ...this.#marker, generation };
    if (!this.#ended) return this.#renew();
    await this.#write((stored) => (stored?.runId === this.#marker.runId ? { ...stored, generation } : undefined));
  }

  async end(outcome: Pick<JobMarker, 'state'> & Partial<JobMarker>): Promise<void> {
    if (this.#ended) return;
    this.#ended = true;
    this.#cancelRenewal?.();
    const { state } = outcome;
    const change: MarkerChange = (stored = this.#marker) => {
      if (stored.runId === this.#marker.runId) return { ...this.#marker, ...outcome };
      return state === 'done' && stored.state !== 'running' ? { ...stored, state } : undefined;
    };
    const limitMs = RETRY_END_MS[state === 'done' ? 'done' : 'otherwise'];
    try {
      await retry(this.#services, forUpTo(this.#services.clock, { outageMs: limitMs, refusalMs: limitMs }), () =>
        this.#write(change),
      );
    } catch (error) {
      const message = `The job's end could not be recorded, so it will be delivered again: ${messageOf(error)}`;
      this.#services.log({ level: 'warn', event: 'settle-failed', message, jobId: this.#jobId });
    }
  }

  #renewIn(delayMs: number): void {
    this.#cancelRenewal?.();
    if (!this.#ended && !this.#taken) this.#cancelRenewal = this.#services.clock.after(delayMs, () => this.#renew());
  }

  async #renew(): Promise<void> {
    try {
      await this.#write((stored = this.#marker) => {
        this.#taken = stored.runId !== this.#marker.runId;
        return this.#taken || this.#ended ? undefined : this.#marker;
      });
      this.#outage.succeeded();
    } catch (error) {
      this.#outage.failed(error);
    }
    if (this.#taken) this.onTaken?.();
    this.#renewIn(this.#outage.ongoing ? this.#outage.retryInMs : RENEW_EVERY_MS);
  }

  /** Makes one write at a time, so that a renewal cannot overtake the end. */
  #write(change: MarkerChange): Promise<void> {
    const written = this.#writing.then(() => changeMarker(this.#services, this.#key, change));
    this.#writing = written.catch(() => {});
    return written;
  }
}
