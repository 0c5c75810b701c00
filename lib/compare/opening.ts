// Until the group is first asked to change, each job goes to an instance that was drawn for it beforehand. Left to the
// queue, a millisecond's difference would deal the strategies different hands.
import TinyQueue from 'tinyqueue';
import type { Random, Runtime } from '../core/clock.ts';
import type { Message, Queue } from '../core/ports.ts';
import { HOUR } from '../core/timing.ts';
import { MemoryQueue } from '../sim/memory-queue.ts';
import type { Arrival } from './scenario.ts';
import { startsOn } from './workload.ts';

export interface Placement {
  readonly at: number;
  /** Its position in the first fleet. */
  readonly instance: number;
}

/** Deals the jobs that start before `until` as the queue would: each to any instance with a free slot. */
export function deal(
  arrivals: readonly Arrival[],
  { instances, slots, until }: { readonly instances: number; readonly slots: number; readonly until: number },
  random: Random,
): Placement[] {
  const free = new Array<number>(instances).fill(slots);
  const polling = [...free.keys()];
  const ends = new TinyQueue<Placement>([], (a, b) => a.at - b.at);
  const starts = startsOn(instances * slots, arrivals).filter((at) => at < until);
  return starts.map((at, index) => {
    for (let end = ends.peek(); end && end.at <= at; end = ends.peek()) {
      ends.pop();
      if ((free[end.instance] as number)++ === 0) polling.push(end.instance);
    }
    const lot = Math.floor(random.fraction() * polling.length);
    const instance = polling[lot] as number;
    if (--(free[instance] as number) === 0) polling.splice(lot, 1);
    ends.push({ at: at + (arrivals[index] as Arrival).lengthMs, instance });
    return { at, instance };
  });
}

/** One instance's view of the queue: its own jobs during the opening, and the shared queue from then on. */
export class OpeningQueue implements Queue {
  readonly own: MemoryQueue;
  readonly #shared: MemoryQueue;
  readonly #runtime: Runtime;
  readonly #until: number;
  readonly #dealt = new WeakSet<Message>();

  constructor(runtime: Runtime, shared: MemoryQueue, until: number) {
    this.own = new MemoryQueue(runtime);
    this.#shared = shared;
    this.#runtime = runtime;
    this.#until = until;
    runtime.clock.after(until - runtime.clock.monotonic(), () => void this.#passOn());
  }

  describe(): ReturnType<Queue['describe']> {
    return this.#shared.describe();
  }

  /** A poll that spans the end of the opening goes on, so that the fleet's polls do not fall into step. */
  async receive(request: Parameters<Queue['receive']>[0]): Promise<Message[]> {
    const leftMs = this.#until - this.#runtime.clock.monotonic();
    if (leftMs <= 0) return this.#shared.receive(request);
    const messages = await this.own.receive({ ...request, waitMs: Math.min(request.waitMs, leftMs) });
    for (const message of messages) this.#dealt.add(message);
    if (messages.length > 0 || request.waitMs <= leftMs) return messages;
    return this.#shared.receive({ ...request, waitMs: request.waitMs - leftMs });
  }

  hide(message: Message, forMs: number): ReturnType<Queue['hide']> {
    return this.#homeOf(message).hide(message, forMs);
  }

  delete(message: Message): Promise<void> {
    return this.#homeOf(message).delete(message);
  }

  resend(message: Message, delayMs: number): Promise<void> {
    return this.#shared.resend(message, delayMs);
  }

  #homeOf(message: Message): MemoryQueue {
    return this.#dealt.has(message) ? this.own : this.#shared;
  }

  /** A dealt job that comes back, because it was killed, is anyone's. */
  async #passOn(): Promise<void> {
    while (this.own.size > 0) {
      for (const message of await this.own.receive({ max: 1, waitMs: HOUR, visibilityMs: HOUR })) {
        this.#shared.send(message.job);
        await this.own.delete(message);
      }
    }
  }
}
