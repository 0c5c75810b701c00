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

/** About those of the real adapters. A long poll has its wait on top. */
const TIMEOUTS_MS: Record<Service, number> = {
  DynamoDB: 2 * SECOND,
  SQS: 5 * SECOND,
  metadata: 4 * SECOND,
  'Auto Scaling': 10 * SECOND,
};
/** Longer than a scale-in's lease, so that a write can land after everything that it was about. */
const LATEST_MS = 5 * MINUTE;
/** The guarantee assumes that Auto Scaling acts within the lease. The reconciler may use the other half of it. */
const LATEST_FOR_AUTO_SCALING_MS = SHORT_LEASE_MS / 2;

// Made once: stack traces would be a good part of a trial's time.
const TIMED_OUT = new ServiceError('unavailable', 'No reply in time');
const THROTTLED = new ServiceError('unavailable', 'Rate exceeded');
const RESET = new ServiceError('unavailable', 'Connection reset');
export const DENIED = new ServiceError('denied', 'Access denied');

type Fate = Fault<'call' | 'poll'> | 'denied' | undefined;

/** Carries calls. A request that has left takes effect whatever becomes of its sender. */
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

  /** @param onFault hears of each call that does not simply go through, except for a single denial, which excuses nothing. */
  wire(caller: Process, service: Service, from?: string, onFault?: (args: readonly unknown[]) => void): Wire {
    // Only an instance's own credentials fail in passing, and metadata needs none.
    const mayBeDenied = from !== undefined && service !== 'metadata';
    const justDenied = new Set<string>();
    return (send, method, args) => {
      let fate = this.#fateOf(service, from, method);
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

  #fateOf(service: Service, from: string | undefined, method: string): Fate {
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
        // What is still on its way when the faults stop lands then, or they would not have stopped.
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
