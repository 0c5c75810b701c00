// Simulates how long a request to AWS takes and what it costs. This is the same for every strategy but the oracle.
import type { Runtime } from '../core/clock.ts';
import type { Queue } from '../core/ports.ts';

/** Estimated round trips within a region. Each call takes between 0.5 and 1.5 times its figure. */
const ROUND_TRIP_MS = { dynamodb: 8, sqs: 20, lambda: 30, autoScaling: 120 } as const;
export type Service = keyof typeof ROUND_TRIP_MS;

/** On-demand list prices in us-east-1, in dollars for a million. Auto Scaling's API is free. */
export const PRICES = {
  write: 0.625,
  read: 0.125,
  sqs: 0.4,
  lambda: 0.2,
  /** A second of a function with 1 GB. */
  lambdaSecond: 16.67,
  /** An hour of a custom metric. */
  metricHour: 411,
} as const;

export interface Usage {
  readonly calls: Record<Service, number>;
  dollars: number;
}

export const noUsage = (): Usage => ({ calls: { dynamodb: 0, sqs: 0, lambda: 0, autoScaling: 0 }, dollars: 0 });

export class Network {
  usage: Usage = noUsage();
  readonly #runtime: Runtime;
  readonly #instant: boolean;

  constructor(runtime: Runtime, instant: boolean) {
    this.#runtime = runtime;
    this.#instant = instant;
  }

  charge(item: keyof typeof PRICES, units = 1): void {
    this.usage.dollars += (units * PRICES[item]) / 1e6;
  }

  /** Delays both the request and the reply. The call takes effect between the two, so that calls can race. */
  call<Result>(service: Service, send: () => Promise<Result>): Promise<Result> {
    this.usage.calls[service] += 1;
    if (service === 'sqs' || service === 'lambda') this.charge(service);
    if (this.#instant) return send();
    const { clock, random } = this.#runtime;
    const oneWayMs = Math.round((ROUND_TRIP_MS[service] * (0.5 + random.fraction())) / 2);
    return new Promise((resolve, reject) => {
      clock.after(oneWayMs, () => {
        send().then(
          (result) => clock.after(oneWayMs, () => resolve(result)),
          (error: unknown) => clock.after(oneWayMs, () => reject(error)),
        );
      });
    });
  }

  wrapQueue(queue: Queue): Queue {
    return {
      describe: () => this.call('sqs', () => queue.describe()),
      receive: (request) => this.call('sqs', () => queue.receive(request)),
      hide: (message, forMs) => this.call('sqs', () => queue.hide(message, forMs)),
      delete: (message) => this.call('sqs', () => queue.delete(message)),
      resend: (message, delayMs) => this.call('sqs', () => queue.resend(message, delayMs)),
    };
  }
}
