import { type Runtime, sleep } from '../core/clock.ts';
import type { Queue, QueueFacts } from '../core/ports.ts';
import { SECOND } from '../core/timing.ts';
import { switchableClock } from '../sim/auto-scaling/timers.ts';
import type { Instance } from '../sim/auto-scaling.ts';
import type { SimulatedRun } from '../sim/machine.ts';
import { Delivery, momentOn } from '../worker/queue/delivery.ts';
import type { StrategyContext } from './strategy.ts';

export interface WorkerHooks {
  /**
   * Reports that the instance is busy, before a job starts, or that it is idle. It rejects if the report is refused.
   */
  announce?(busy: boolean): Promise<unknown>;
  /** Called when the worker has stopped taking jobs and its last job has ended. */
  onDrained?(): void;
}

const POLL_MS = 20 * SECOND;
const RECEIVE_BATCH = 10;

/**
 * The SQS consumer of the strategies other than idlefence. It polls and renews as the shipped worker does, but takes no
 * hold.
 */
export class PlainWorker {
  readonly running = new Set<SimulatedRun>();
  readonly runtime: Runtime;
  readonly #clock: ReturnType<typeof switchableClock>;
  readonly #instance: Instance;
  readonly #queue: Queue;
  readonly #context: StrategyContext;
  readonly #hooks: WorkerHooks;
  #facts: QueueFacts | undefined;
  #taken = 0;
  #polling = false;
  #draining = false;
  #on = true;
  #announced = Promise.resolve(false);

  constructor(instance: Instance, queue: Queue, context: StrategyContext, hooks: WorkerHooks = {}) {
    this.#clock = switchableClock(context.runtime.clock);
    this.runtime = { ...context.runtime, clock: this.#clock };
    this.#instance = instance;
    this.#queue = queue;
    this.#context = context;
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
    while (this.#on && !this.#draining && this.#taken < this.#context.slots) {
      const max = Math.min(RECEIVE_BATCH, this.#context.slots - this.#taken);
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
    // The worker polls for the next job while this message is being deleted or returned.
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
    this.#context.runs.push(run);
    this.running.add(run);
    await sleep(this.#clock, Number.parseInt(job.body, 10));
    this.running.delete(run);
    run.end = { how: 'finished', at: this.#clock.now() };
  }

  /**
   * Reports a change between busy and idle, one call at a time so that "idle" never overtakes "busy". Resolves with
   * whether the instance is now known to be busy.
   */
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
