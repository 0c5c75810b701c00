import { MINUTE, SECOND } from '../../lib/core/timing.ts';
import type { Instance } from '../../lib/sim/auto-scaling.ts';
import type { World } from './world.ts';

const LATEST_FAULT_MS = 4 * MINUTE;

/**
 * The target lifecycle state as one instance's metadata shows it, which is sometimes a 404. It is kept through a stay
 * in the warm pool.
 */
export class PublishedState {
  /** The machine has started, and its first state has yet to appear. */
  pending = false;
  readonly #instance: Instance;
  /** The state that went missing. The next change of state is published again. */
  #forgotten: string | undefined;
  #everToldToLeave = false;

  constructor(instance: Instance) {
    this.#instance = instance;
  }

  /** Call this when the machine is switched on. */
  start(world: World): void {
    this.#forgotten = undefined;
    const fault = world.draw('publication');
    if (!fault) return;
    const afterMs = world.dice.scale(SECOND, LATEST_FAULT_MS);
    this.pending = fault === 'state-late';
    world.repairAfter(afterMs, () => {
      this.pending = false;
      if (fault === 'state-forgotten') this.#forget();
    });
  }

  read(): string | undefined {
    const { targetState } = this.#instance;
    if (targetState !== this.#forgotten) this.#forgotten = undefined;
    if (this.pending || this.#forgotten) return undefined;
    this.#everToldToLeave ||= targetState !== 'InService';
    return targetState;
  }

  /**
   * The machine has moved to another host. The end of the faults does not repair this. A return to service is never
   * forgotten, because a worker that missed it would rightly stay out of service for good.
   */
  #forget(): void {
    const { targetState } = this.#instance;
    if (targetState !== 'InService' || !this.#everToldToLeave) this.#forgotten = targetState;
  }
}
