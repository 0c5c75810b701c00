import type { Clock } from '../../core/clock.ts';
import type { Fleet } from './fleet.ts';
import { type MutableInstance, totalCapacity } from './instance.ts';
import type { RefreshPreferences, Timings } from './options.ts';
import { type ReplacementTerms, warmAt } from './replacement.ts';

/** A live view of an instance refresh. */
export interface RefreshStatus {
  readonly status: 'InProgress' | 'Successful' | 'Failed' | 'Cancelled';
  readonly statusReason?: string;
  readonly startedAt: number;
  readonly endedAt?: number;
}

export class Refresh implements RefreshStatus {
  status: RefreshStatus['status'] = 'InProgress';
  statusReason: string | undefined;
  endedAt: number | undefined;
  readonly startedAt: number;
  readonly #fleet: Fleet;
  readonly #clock: Clock;
  readonly #timings: Timings;
  readonly #preferences: RefreshPreferences;
  readonly #countsWaiting: boolean;
  #progressAt: number;
  #wasWaiting = false;
  #left = Number.POSITIVE_INFINITY;

  constructor(fleet: Fleet, clock: Clock, timings: Timings, preferences: RefreshPreferences, countsWaiting = true) {
    this.#countsWaiting = countsWaiting;
    this.#fleet = fleet;
    this.#clock = clock;
    this.#timings = timings;
    this.#preferences = preferences;
    this.startedAt = clock.now();
    this.#progressAt = this.startedAt;
    fleet.version = ++fleet.latestVersion;
  }

  get failsAt(): number {
    const { refreshStallMs, longestRefreshMs } = this.#timings;
    const stallMs = this.#wasWaiting && !this.#countsWaiting ? Number.POSITIVE_INFINITY : refreshStallMs;
    return Math.min(this.#progressAt + stallMs, this.startedAt + longestRefreshMs);
  }

  replacement(): ReplacementTerms {
    return {
      cause: 'INSTANCE_REFRESH',
      range: this.#preferences,
      outdated: this.#remaining().filter(({ state }) => state === 'InService'),
      overridesProtection: this.#preferences.scaleInProtectedInstances === 'Refresh',
      waiting: this.#terminating().length > 0,
    };
  }

  /** Notes progress, and ends the refresh if it is done or out of time. */
  review(): void {
    if (this.status !== 'InProgress') return;
    const now = this.#clock.now();
    if (this.#preferences.standbyInstances === 'Terminate') {
      const onStandby = this.#remaining().filter(({ state }) => state === 'Standby');
      for (const member of onStandby) this.#fleet.terminate(member, 'INSTANCE_REFRESH');
    }
    const left = this.#remaining().length;
    const waiting = this.#terminating().length > 0;
    if (left < this.#left || (this.#wasWaiting && !this.#countsWaiting)) this.#progressAt = now;
    this.#left = left;
    this.#wasWaiting = waiting;

    const warm = this.#fleet.inState('InService').filter((member) => warmAt(member, this.#preferences) <= now);
    if (left === 0 && !waiting && totalCapacity(warm) >= this.#fleet.desired) this.end('Successful');
    else if (now >= this.failsAt) this.end('Failed', `Out of time, with ${left} left to replace.`);
  }

  end(status: Exclude<RefreshStatus['status'], 'InProgress'>, reason?: string): void {
    this.status = status;
    this.statusReason = reason;
    this.endedAt = this.#clock.now();
  }

  /** AWS says "Waiting for terminating instances before continuing". It does not wait for a retained one. */
  #terminating(): MutableInstance[] {
    return this.#fleet.inState('Terminating:Wait', 'Terminating');
  }

  #remaining(): MutableInstance[] {
    const { scaleInProtectedInstances, standbyInstances } = this.#preferences;
    const isIgnored = ({ state, protectedFromScaleIn }: MutableInstance): boolean =>
      state === 'Standby'
        ? standbyInstances === 'Ignore'
        : protectedFromScaleIn && scaleInProtectedInstances === 'Ignore';
    return this.#fleet
      .inState('Pending', 'InService', 'Standby')
      .filter((member) => member.version < this.#fleet.version && !isIgnored(member));
  }
}
