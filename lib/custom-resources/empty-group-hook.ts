// Serves the termination hook of a group that is being emptied. The reconciler cannot: once a group has been
// replaced, it serves only the new one.

import pLimit from 'p-limit';
import { messageOf } from '../core/errors.ts';
import { type GroupInstance, isRetained, isWaiting } from '../core/group.ts';
import { HOOK } from '../core/names.ts';
import { SHORTEST_HOOK_TIMEOUT_MS } from '../core/timing.ts';
import { type AutoScaling, CALLS_AT_ONCE } from '../fleet/auto-scaling.ts';
import { claimFree, type RecordServices } from './empty-group-records.ts';

type Services = RecordServices & { readonly autoScaling: AutoScaling };

const EXTEND_AFTER_MS = SHORTEST_HOOK_TIMEOUT_MS / 3;

export class EmptyingHook {
  readonly #group: string;
  readonly #services: Services;
  readonly #stopAt: number;
  readonly #extendedAt = new Map<string, number>();
  readonly #wereRetained = new Set<string>();

  /** No call is started after `stopAt`. */
  constructor(group: string, services: Services, stopAt: number) {
    this.#group = group;
    this.#services = services;
    this.#stopAt = stopAt;
  }

  /** Keeps the instances waiting. It reads no record, so that jobs also survive an outage of the table. */
  async extend(waiting: readonly GroupInstance[]): Promise<void> {
    const { clock, autoScaling } = this.#services;
    const due = waiting.filter(({ id }) => clock.now() - (this.#extendedAt.get(id) ?? -Infinity) >= EXTEND_AFTER_MS);
    await pLimit(CALLS_AT_ONCE).map(due, async ({ id }) => {
      if (clock.now() >= this.#stopAt) return;
      if (await this.#attempt(id, autoScaling.extendHook(this.#group, HOOK, id))) this.#extendedAt.set(id, clock.now());
    });
  }

  /** Lets each waiting instance go that has no work left, under a claim (rule 1). */
  async complete(instances: readonly GroupInstance[]): Promise<void> {
    const { clock, autoScaling } = this.#services;
    for (const { id } of instances.filter(isRetained)) this.#wereRetained.add(id);
    const terms = { group: this.#group, cause: 'TERMINATION_HOOK', takesUnknown: true } as const;
    for await (const claimed of claimFree(instances.filter(isWaiting), terms, this.#services)) {
      for (const name of await this.#hooksToComplete(claimed.instanceId)) {
        await this.#attempt(claimed.instanceId, autoScaling.completeHook(this.#group, name, claimed));
      }
      if (clock.now() >= this.#stopAt) return;
    }
  }

  /** Terminating a retained instance runs every hook again, and one of the user's might retain it each time. */
  async #hooksToComplete(id: string): Promise<string[]> {
    if (!this.#wereRetained.has(id)) return [HOOK];
    const hooks = await this.#services.autoScaling.terminationHooks(this.#group).catch(() => [{ name: HOOK }]);
    return hooks.map(({ name }) => name);
  }

  /** A call that fails is left to the next round. */
  #attempt(instanceId: string, request: Promise<boolean>): Promise<boolean> {
    return request.catch((error: unknown) => {
      this.#services.log({ level: 'warn', event: 'hook-call-failed', message: messageOf(error), instanceId });
      return false;
    });
  }
}
