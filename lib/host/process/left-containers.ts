import { HOUR, MINUTE, SECOND } from '../../core/timing.ts';
import type { HoldKeeper } from '../../fence/hold-keeper.ts';
import type { Run } from '../../worker/job-stats.ts';
import { type Container, containerName, containersLeftBy } from './containers.ts';
import { isRunning, isSame } from './proc.ts';
import type { TreeServices } from './tree.ts';

/** By then it is unlikely to be the container of a job in another slot, which would be counted twice. */
const COUNTS_AS_JOB_AFTER_MS = HOUR;

interface Left extends Container {
  readonly leftAt: number;
  /** Set once it counts as a running job, whose age raises an alarm if it never ends. */
  run?: Run;
}

/** Keeps the worker's hold, though no slot, for the containers that its finished jobs may have left running. */
export class LeftContainers {
  readonly #guard: Pick<HoldKeeper, 'pin' | 'activity'>;
  readonly #services: TreeServices;
  #containers: readonly Left[] = [];
  #unpin: (() => void) | undefined;
  #cancelCheck: (() => void) | undefined;
  #warnedAt = Number.NEGATIVE_INFINITY;

  constructor(guard: Pick<HoldKeeper, 'pin' | 'activity'>, services: TreeServices) {
    this.#guard = guard;
    this.#services = services;
  }

  /** @param candidates the containers that started while the run did, and are still running at its end */
  async add(candidates: readonly Container[], runId: string, succeeded: boolean): Promise<void> {
    const left = await containersLeftBy(candidates, runId, succeeded);
    const added = left.filter((container) => !this.#containers.some((known) => isSame(known, container)));
    const { clock, log } = this.#services;
    // An unnamed container may be that of a job in another slot, which would make this a line for each job.
    if (added.length > 0 && clock.monotonic() - this.#warnedAt >= MINUTE) {
      this.#warnedAt = clock.monotonic();
      const containers = added.map(containerName);
      const message = `The hold stays for containers that a job may have left running: ${containers.join(', ')}.`;
      log({ level: 'warn', event: 'left-running', message, containers });
    }
    this.#containers = [
      ...this.#containers,
      ...added.map((container) => ({ ...container, leftAt: clock.monotonic() })),
    ];
    this.#check();
  }

  /** A hold that is still needed stays in the record, for the next worker to prove gone. */
  close(): void {
    this.#cancelCheck?.();
  }

  #check(): void {
    this.#cancelCheck?.();
    const running = this.#containers.filter(isRunning);
    for (const left of this.#containers) {
      if (!running.includes(left)) left.run?.end(false);
      else if (this.#services.clock.monotonic() - left.leftAt >= COUNTS_AS_JOB_AFTER_MS) {
        left.run ??= this.#guard.activity.begin(containerName(left));
      }
    }
    this.#containers = running;
    if (this.#containers.length > 0) {
      this.#unpin ??= this.#guard.pin();
      this.#cancelCheck = this.#services.clock.after(SECOND, () => this.#check());
    } else {
      this.#unpin?.();
      this.#unpin = undefined;
    }
  }
}
