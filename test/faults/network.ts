import { ServiceError } from '../../lib/core/errors.ts';
import { MINUTE, SECOND, SHORT_LEASE_MS } from '../../lib/core/timing.ts';
import type { Wire } from '../../lib/sim/wire.ts';
import type { Fault } from './names.ts';
import type { Process } from './process.ts';
import type { World } from './world.ts';

export const SERVICES = ['DynamoDB', 'SQS', 'metadata', 'Auto Scaling'] as const;
export type Service = (typeof SERVICES)[number];

export interface Outage {
  readonly service: Service;
  /** An instance's id. Without one, nobody reaches the service. */
  readonly from?: string;
  /** `denied` is a permission taken away. */
  readonly fate: 'throttled' | 'request-lost' | 'reply-lost' | 'denied';
}

/** These timeouts are close to those of the real adapters. A long poll has its wait on top. */
const TIMEOUTS_MS: Record<Service, number> = {
  DynamoDB: 2 * SECOND,
  SQS: 5 * SECOND,
  metadata: 4 * SECOND,
  'Auto Scaling': 10 * SECOND,
};
/**
 * A late request can take longer than a scale-in's lease, so that a write can land after the claim that it concerned
 * has gone.
 */
const LATEST_MS = 5 * MINUTE;
/** The guarantee assumes that Auto Scaling acts within the lease. The reconciler may use the other half of it. */
const LATEST_FOR_AUTO_SCALING_MS = SHORT_LEASE_MS / 2;

// The errors are made once, because their stack traces would take a good part of a trial's time.
const TIMED_OUT = new ServiceError('unavailable', 'No reply in time');
const THROTTLED = new ServiceError('unavailable', 'Rate exceeded');
const RESET = new ServiceError('unavailable', 'Connection reset');
export const DENIED = new ServiceError('denied', 'Access denied');

type Fate = Fault<'call' | 'poll'> | 'denied' | undefined;

/**
 * Carries calls to the services, and loses, delays or repeats some. A request that has left takes effect even if its
 * sender ends.
 */
export class Network {
  readonly #world: World;
  readonly #outages = new Set<Outage>();

  constructor(world: World) {
    this.#world = world;
  }

  cut(outage: Outage, forMs: number): void {
    this.#world.note?.(`${JSON.stringify(outage)} for ${Math.round(forMs)} ms`);
    this.#outages.add(outage);
    this.#world.repairAfter(forMs, () => this.#outages.delete(outage));
  }

  /** @param onFault is called for each call that meets a fault, except for a single denial, which excuses nothing. */
  wire(caller: Process, service: Service, from?: string, onFault?: (args: readonly unknown[]) => void): Wire {
    // Only an instance's own credentials fail in passing, and metadata needs none.
    const mayBeDenied = from !== undefined && service !== 'metadata';
    const justDenied = new Set<string>();
    return (send, method, args) => {
      let fate = this.#drawFate(service, from, method);
      if (!fate && service === 'metadata') return send();
      if (fate) onFault?.(args);
      if (!justDenied.delete(method) && !fate && mayBeDenied && this.#world.draw('authorization')) {
        justDenied.add(method);
        fate = 'denied';
      }
      if (fate) this.#world.note?.(`${caller.name} ${service}.${method}: ${fate}`);
      const waitMs = method === 'receive' ? (args[0] as { waitMs: number }).waitMs : 0;
      const latestMs = service === 'Auto Scaling' ? LATEST_FOR_AUTO_SCALING_MS : LATEST_MS;
      return this.#carry(caller, send, fate, [TIMEOUTS_MS[service] + waitMs, latestMs]);
    };
  }

  #drawFate(service: Service, from: string | undefined, method: string): Fate {
    for (const outage of this.#outages) {
      if (outage.service === service && (outage.from ?? from) === from) return outage.fate;
    }
    return this.#world.draw('call') ?? (method === 'receive' ? this.#world.draw('poll') : undefined);
  }

  #carry(
    caller: Process,
    send: () => Promise<unknown>,
    fate: Fate,
    [timeoutMs, latestMs]: readonly [number, number],
  ): Promise<unknown> {
    const { clock, dice } = this.#world;
    return new Promise((resolve, reject) => {
      const hopMs = dice.between(1, 12);
      const failAfter = (delayMs: number, error: Error): unknown => caller.clock.after(delayMs, () => reject(error));
      const land = (heard: (settle: () => void) => void) => (): unknown =>
        send().then(
          (result) => heard(() => resolve(result)),
          (error: unknown) => heard(() => reject(error)),
        );
      const atOnce = (settle: () => void): void => caller.tell(settle);
      if (!fate) return void clock.after(hopMs, land(atOnce));
      if (fate === 'throttled' || fate === 'denied')
        return void failAfter(hopMs, fate === 'denied' ? DENIED : THROTTLED);

      const lateMs = dice.scale(20, dice.chance(0.5) ? timeoutMs : latestMs);
      const unheard = (): void => {};
      failAfter(timeoutMs, TIMED_OUT);
      switch (fate) {
        // A late request lands at the latest when the faults stop, so that none disturbs the check of progress.
        case 'request-late':
          return void this.#world.repairAfter(lateMs, land(atOnce));
        case 'request-duplicated':
          clock.after(hopMs, land(atOnce));
          return void this.#world.repairAfter(lateMs, land(unheard));
        case 'reply-lost':
          return void clock.after(hopMs, land(unheard));
        case 'reply-late':
          return void clock.after(
            hopMs,
            land((settle) => caller.clock.after(lateMs, settle)),
          );
        // The service answers twice, and the caller hears the second answer.
        case 'reply-duplicated':
          clock.after(hopMs, land(unheard));
          return void clock.after(hopMs + dice.scale(1, SECOND), land(atOnce));
        case 'poll-abandoned':
          failAfter(dice.scale(hopMs, timeoutMs), RESET);
          return void clock.after(hopMs, land(unheard));
      }
    });
  }
}
