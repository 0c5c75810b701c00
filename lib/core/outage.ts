import { backoffMs, type Runtime, sleep } from './clock.ts';
import { messageOf } from './errors.ts';
import type { Log } from './ports.ts';
import { MINUTE, SECOND } from './timing.ts';

/** Counts one service's failures in a row. It logs their start, their end, and once a minute in between. */
export class Outage {
  readonly #service: string;
  readonly #runtime: Runtime;
  readonly #log: Log;
  #failures = 0;
  #loggedAt = Number.NEGATIVE_INFINITY;

  constructor(service: string, services: Runtime & { readonly log: Log }) {
    this.#service = service;
    this.#runtime = services;
    this.#log = services.log;
  }

  get ongoing(): boolean {
    return this.#failures > 0;
  }

  get retryInMs(): number {
    return backoffMs(this.#runtime.random, this.#failures, 100, 10 * SECOND);
  }

  failed(error: unknown): void {
    const now = this.#runtime.clock.monotonic();
    this.#failures += 1;
    if (this.#failures > 1 && now - this.#loggedAt < MINUTE) return;
    this.#loggedAt = now;
    this.#log({ level: 'warn', event: 'service-failing', message: messageOf(error), service: this.#service });
  }

  succeeded(): void {
    if (!this.ongoing) return;
    this.#failures = 0;
    this.#log({ level: 'info', event: 'service-back', message: 'Calls succeed again.', service: this.#service });
  }

  wait(signal?: AbortSignal): Promise<void> {
    return sleep(this.#runtime.clock, this.retryInMs, signal);
  }
}
