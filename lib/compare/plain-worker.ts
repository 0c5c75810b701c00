import { type Runtime, sleep } from '../core/clock.ts';
import type { Queue, QueueFacts } from '../core/ports.ts';
import { SECOND } from '../core/timing.ts';
import { switchableClock } from '../sim/auto-scaling/timers.ts';
import type { Instance } from '../sim/auto-scaling.ts';
import type { SimulatedRun } from '../sim/machine.ts';
import { Delivery, momentOn } from '../worker/queue/delivery.ts';
import type { StrategyContext } from './strategy.ts';

export interface WorkerHooks {
  /** Tells the outside that the instance is busy, before a job starts, or idle. It rejects if that is refused. */
  announce?(busy: boolean): Promise<unknown>;
  /** It has stopped taking jobs, and the last one has ended. */
  onDrained?(): void;
}

const POLL_MS = 20 * SECOND;
const RECEIVE_BATCH = 10;

/** The peers' SQS consumer. It polls and renews as the shipped worker does, and has no fence. */
export class PlainWorker {
  readonly running = new Set<SimulatedRun>();
  readonly runtime: Runtime;
  readonly #clock: ReturnType<typeof switchableClock>;
  readonly #instance: Instance;
  readonly #queue: Queue;
  readonly #stage: StrategyContext;
  readonly #hooks: WorkerHooks;
  #facts: QueueFacts | undefined;
  #taken = 0;
  #polling = false;
  #draining = false;
  #on = true;
  #announced = Promise.resolve(false);

  constructor(instance: Instance, queue: Queue, stage: StrategyContext, hooks: WorkerHooks = {}) {
    this.#clock = switchableClock(stage.runtime.clock);
    this.runtime = { ...stage.runtime, clock: this.#clock };
    this.#instance = instance;
    this.#queue = queue;
    this.#stage = stage;
    this.#hooks = hooks;
    void this.#poll();
  }

  drain(): void {
    this.#draining = true;
    if (this.#taken === 0) this.#hooks.onDrained?.();
  }

  resume(): void {
    this.#draining = false;
    void this.#poll();
  }

  switchOff(): void {
    this.#on = false;
    this.#clock.stop();
    for (const run of this.running) run.end = { how: 'killed', at: this.#clock.now() };
  }

  async #poll(): Promise<void> {
    if (this.#polling) return;
    this.#polling = true;
    this.#facts ??= await this.#queue.describe();
    const { visibilityMs } = this.#facts;
    const services = { ...this.runtime, queue: this.#queue, log() {} };
    while (this.#on && !this.#draining && this.#taken < this.#stage.slots) {
      const max = Math.min(RECEIVE_BATCH, this.#stage.slots - this.#taken);
      const receive = { askedAt: momentOn(this.#clock), visibilityMs, facts: this.#facts };
      const messages = await this.#queue.receive({ max, waitMs: POLL_MS, visibilityMs });
      if (this.#on) for (const message of messages) void this.#process(new Delivery(message, receive, services));
    }
    this.#polling = false;
  }

  async #process(delivery: Delivery): Promise<void> {
    if (this.#draining) return delivery.giveBack(0);
    this.#taken += 1;
    const admitted = await this.#announce();
    if (!this.#on) return;
    if (admitted) await this.#run(delivery);
    // The slot is filled again while the message is settled.
    const settled = admitted ? delivery.delete() : delivery.giveBack(0);
    this.#taken -= 1;
    void this.#poll();
    await settled;
    if (!this.#on) return;
    void this.#announce();
    if (this.#draining && this.#taken === 0) this.#hooks.onDrained?.();
  }

  async #run({ job }: Delivery): Promise<void> {
    const run: SimulatedRun = { job, instanceId: this.#instance.id, startedAt: this.#clock.now() };
    this.#stage.runs.push(run);
    this.running.add(run);
    await sleep(this.#clock, Number.parseInt(job.body, 10));
    this.running.delete(run);
    run.end = { how: 'finished', at: this.#clock.now() };
  }

  /** One call at a time and only for a change, so that no "idle" overtakes a "busy". Resolves with what is known. */
  #announce(): Promise<boolean> {
    this.#announced = this.#announced.then(async (was) => {
      const busy = this.#taken > 0;
      if (busy === was || !this.#hooks.announce) return busy;
      return this.#hooks.announce(busy).then(
        () => busy,
        () => false,
      );
    });
    return this.#announced;
  }
}
