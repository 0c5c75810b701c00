import type { SpotNotices } from '../../lib/core/ports.ts';
import { HOUR, SECOND } from '../../lib/core/timing.ts';
import type { Host } from '../../lib/fence/ports.ts';
import type { Instance } from '../../lib/sim/auto-scaling.ts';
import type { RunningJob } from './jobs.ts';
import type { PublishedState } from './published-state.ts';
import type { TrialServices } from './trial-services.ts';
import { Worker } from './worker.ts';

const LARGEST_SKEW_MS = 30 * 24 * HOUR;

/** A machine: its clock, its boots, and a supervisor that restarts its workers. */
export class FaultyMachine {
  readonly instance: Instance;
  readonly published: PublishedState;
  skewMs = 0;
  /**
   * The furthest that the clock has been ahead. That makes a new instance look old to its workers, and a Spot
   * interruption near.
   */
  mostAheadMs = 0;
  /** Every job fails at once, as when a program is missing. */
  broken = false;
  /** The supervisor starts no worker until the next boot. */
  dead: boolean;
  spot: SpotNotices = {};
  readonly #services: TrialServices;
  /** The workers of this boot, ended ones included. */
  #workers: Worker[] = [];
  /** The boot's id, which is absent while the machine is down. */
  #boot: string | undefined;
  #off = false;
  #pids = 0;

  constructor(services: TrialServices, instance: Instance, published: PublishedState, { dead = false } = {}) {
    this.dead = dead;
    this.published = published;
    this.#services = services;
    this.instance = instance;
    services.terminationChecker.truth(instance.id).heardAt = services.world.now;
    if (services.world.draw('boot')) this.jumpClock();
    this.#start();
  }

  get workers(): Worker[] {
    return this.#workers.filter(({ process }) => process.endedAt === undefined);
  }

  /** The running jobs, including commands that have outlived their worker. */
  get jobs(): RunningJob[] {
    return this.#workers.flatMap(({ jobs }) => [...jobs.running]);
  }

  /** Whether a worker has died where no other can prove it, so that its hold would stay until a reboot. */
  get hasDeathOutOfSight(): boolean {
    return (
      this.#services.world.plan.jobsRunAs === 'handlers-in-containers' && this.#workers.length > this.workers.length
    );
  }

  /** Sets the wall clock wrong, by anything from a second to a month, until it is put right. */
  jumpClock(): void {
    const { world } = this.#services;
    this.skewMs = Math.round(world.dice.pick([-1, 1]) * world.dice.scale(SECOND, LARGEST_SKEW_MS));
    this.mostAheadMs = Math.max(this.mostAheadMs, this.skewMs);
    world.note?.(`${this.instance.id} has a clock that is off by ${this.skewMs} ms`);
    world.repairAfter(world.dice.scale(SECOND, HOUR / 6), () => {
      this.skewMs = 0;
    });
  }

  /** The worker's process ends, and the supervisor starts another after a while. */
  restart(worker: Worker): void {
    const boot = this.#boot;
    if (worker.process.endedAt !== undefined) return;
    this.#services.world.count('killed-by-a-crash', worker.end(false));
    this.#soon(() => boot === this.#boot && this.#startWorker(worker.place.boot));
  }

  /** Crashes the workers, which stay down until a reboot. */
  die(): void {
    this.dead = true;
    for (const worker of this.workers) this.restart(worker);
  }

  reboot(): void {
    if (!this.#boot) return;
    this.#services.world.count('killed-by-a-crash', this.jobs.length);
    this.#halt();
    this.dead = false;
    this.#soon(() => this.#off || this.#start());
  }

  switchOff(): void {
    this.#off = true;
    this.#halt();
  }

  /** Returns what a worker could prove about another's hold. The answer is never wrong, but may be `out-of-sight`. */
  examine(asker: Worker, holdId: string): ReturnType<Host['examine']> {
    const owner = this.#workers.find((worker) => worker.holdId === holdId);
    if (!owner) return 'rebooted';
    if (owner.place.pidNamespace !== asker.place.pidNamespace) return 'out-of-sight';
    return owner.process.endedAt === undefined || owner.jobs.running.size > 0 ? 'running' : 'ended';
  }

  #soon(action: () => void): void {
    const { world } = this.#services;
    if (world.faultsOn) world.repairAfter(world.dice.scale(100, 150 * SECOND), action);
    else world.clock.after(SECOND, action);
  }

  #halt(): void {
    for (const worker of this.#workers) worker.end(true);
    this.#workers = [];
    this.#boot = undefined;
  }

  #start(): void {
    const { world } = this.#services;
    this.#boot = world.random.id();
    for (let count = 0; count < world.plan.workersEach; count++) this.#startWorker(this.#boot);
  }

  #startWorker(boot: string): void {
    if (this.dead) return;
    const pid = ++this.#pids;
    const pidNamespace = this.#services.world.plan.jobsRunAs === 'handlers-in-containers' ? `container-${pid}` : 'host';
    const worker = new Worker(this.#services, this, { boot, pidNamespace, pid, processGroups: [] });
    this.#workers.push(worker);
    void worker.run().then(() => {
      if (worker.jobs.running.size > 0)
        this.#services.world.violate('job-killed', `${worker.process.name} exits in mid-job.`);
      this.restart(worker);
    });
  }
}
