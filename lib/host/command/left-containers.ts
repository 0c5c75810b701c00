import { HOUR, MINUTE, SECOND } from '../../core/timing.ts';
import type { HoldKeeper } from '../../fence/hold-keeper.ts';
import type { JobStats, TrackedJob } from '../../worker/job-stats.ts';
import { type Container, containerName, containersLeftBy } from '../process/containers.ts';
import { isRunning, isSame } from '../process/proc.ts';
import type { TreeServices } from '../process/tree.ts';

/**
 * A container counts as a job after this long. A younger one may belong to a job in another slot, which is counted
 * already.
 */
const COUNTS_AS_JOB_AFTER_MS = HOUR;

interface LeftContainer extends Container {
  readonly leftAt: number;
  /** Set once the container counts as a running job, whose age raises an alarm if it never ends. */
  run?: TrackedJob;
}

interface WorkerParts {
  readonly keeper: Pick<HoldKeeper, 'pin'>;
  readonly stats: JobStats;
}

/** Keeps the worker's hold, though no slot, for the containers that its finished jobs may have left running. */
export class LeftContainers {
  readonly #worker: WorkerParts;
  readonly #services: TreeServices;
  #containers: readonly LeftContainer[] = [];
  #unpin: (() => void) | undefined;
  #cancelCheck: (() => void) | undefined;
  #warnedAt = Number.NEGATIVE_INFINITY;

  constructor(worker: WorkerParts, services: TreeServices) {
    this.#worker = worker;
    this.#services = services;
  }

  /** @param candidates the containers that started while the run did, and are still running at its end */
  async add(candidates: readonly Container[], runId: string, succeeded: boolean): Promise<void> {
    const left = await containersLeftBy(candidates, runId, succeeded);
    const added = left.filter((container) => !this.#containers.some((known) => isSame(known, container)));
    const { clock, log } = this.#services;
    // The warning comes once a minute at most. An unnamed container may belong to a job in another slot, so each job
    // could raise it.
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

  /** Stops checking. A hold that is still needed stays in the record, for the next worker to prove gone. */
  close(): void {
    this.#cancelCheck?.();
  }

  #check(): void {
    this.#cancelCheck?.();
    const running = this.#containers.filter(isRunning);
    for (const left of this.#containers) {
      if (!running.includes(left)) left.run?.end(false);
      else if (this.#services.clock.monotonic() - left.leftAt >= COUNTS_AS_JOB_AFTER_MS) {
        left.run ??= this.#worker.stats.begin(containerName(left));
      }
    }
    this.#containers = running;
    if (this.#containers.length > 0) {
      this.#unpin ??= this.#worker.keeper.pin();
      this.#cancelCheck = this.#services.clock.after(SECOND, () => this.#check());
    } else {
      this.#unpin?.();
      this.#unpin = undefined;
    }
  }
}
