// During the warm-up, which here lasts until the group is first asked to change, each job goes to an instance that was
// drawn for it beforehand. Every strategy then starts from the same fleet. With a shared queue, a millisecond's
// difference in polling would put the jobs on different instances.
import TinyQueue from 'tinyqueue';
import type { Random, Runtime } from '../core/clock.ts';
import type { Message, Queue } from '../core/ports.ts';
import { HOUR } from '../core/timing.ts';
import { MemoryQueue } from '../sim/memory-queue.ts';
import type { Arrival } from './scenario.ts';
import { startTimes } from './workload.ts';

export interface Placement {
  readonly at: number;
  /** The instance's index in the initial fleet. */
  readonly instance: number;
}

/** Places each job that starts before `until` as the queue would: on a random instance with a free slot. */
export function placeJobs(
  arrivals: readonly Arrival[],
  { instances, slots, until }: { readonly instances: number; readonly slots: number; readonly until: number },
  random: Random,
): Placement[] {
  const free = new Array<number>(instances).fill(slots);
  const polling = [...free.keys()];
  const ends = new TinyQueue<Placement>([], (a, b) => a.at - b.at);
  const starts = startTimes(instances * slots, arrivals).filter((at) => at < until);
  return starts.map((at, index) => {
    for (let end = ends.peek(); end && end.at <= at; end = ends.peek()) {
      ends.pop();
      if ((free[end.instance] as number)++ === 0) polling.push(end.instance);
    }
    const drawn = Math.floor(random.fraction() * polling.length);
    const instance = polling[drawn] as number;
    if (--(free[instance] as number) === 0) polling.splice(drawn, 1);
    ends.push({ at: at + (arrivals[index] as Arrival).lengthMs, instance });
    return { at, instance };
  });
}

/** One instance's view of the queue: the jobs placed on it during the warm-up, and the shared queue from then on. */
export class WarmUpQueue implements Queue {
  readonly own: MemoryQueue;
  readonly #shared: MemoryQueue;
  readonly #runtime: Runtime;
  readonly #until: number;
  readonly #placed = new WeakSet<Message>();

  constructor(runtime: Runtime, shared: MemoryQueue, until: number) {
    this.own = new MemoryQueue(runtime);
    this.#shared = shared;
    this.#runtime = runtime;
    this.#until = until;
    runtime.clock.after(until - runtime.clock.monotonic(), () => void this.#moveToShared());
  }

  describe(): ReturnType<Queue['describe']> {
    return this.#shared.describe();
  }

  /**
   * A poll that outlasts the warm-up continues on the shared queue, so that the fleet's polls do not fall into step.
   */
  async receive(request: Parameters<Queue['receive']>[0]): Promise<Message[]> {
    const leftMs = this.#until - this.#runtime.clock.monotonic();
    if (leftMs <= 0) return this.#shared.receive(request);
    const messages = await this.own.receive({ ...request, waitMs: Math.min(request.waitMs, leftMs) });
    for (const message of messages) this.#placed.add(message);
    if (messages.length > 0 || request.waitMs <= leftMs) return messages;
    return this.#shared.receive({ ...request, waitMs: request.waitMs - leftMs });
  }

  hide(message: Message, forMs: number): ReturnType<Queue['hide']> {
    return this.#queueHolding(message).hide(message, forMs);
  }

  delete(message: Message): Promise<void> {
    return this.#queueHolding(message).delete(message);
  }

  resend(message: Message, delayMs: number): Promise<void> {
    return this.#shared.resend(message, delayMs);
  }

  #queueHolding(message: Message): MemoryQueue {
    return this.#placed.has(message) ? this.own : this.#shared;
  }

  /** Moves a placed job to the shared queue when it becomes visible again because it was killed. */
  async #moveToShared(): Promise<void> {
    while (this.own.size > 0) {
      for (const message of await this.own.receive({ max: 1, waitMs: HOUR, visibilityMs: HOUR })) {
        this.#shared.send(message.job);
        await this.own.delete(message);
      }
    }
  }
}
