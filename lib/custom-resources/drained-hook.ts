// The termination hook of a group that is being drained. Once a group is replaced, the reconciler serves only the new one.
import pLimit from 'p-limit';
import type { Runtime } from '../core/clock.ts';
import { messageOf } from '../core/errors.ts';
import { HOOK } from '../core/names.ts';
import type { Log, Store } from '../core/ports.ts';
import { SHORTEST_HOOK_TIMEOUT_MS } from '../core/timing.ts';
import type { Groups } from './groups.ts';
import { claimWaiters, type Member } from './leavers.ts';

type Services = Runtime & { readonly store: Store; readonly groups: Groups; readonly log: Log };

const EXTEND_AFTER_MS = SHORTEST_HOOK_TIMEOUT_MS / 3;
/** Auto Scaling's rate limit is shared by the whole account. */
const CALLS_AT_ONCE = 4;

export class DrainedHook {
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
  async extend(waiting: readonly Member[]): Promise<void> {
    const { clock, groups } = this.#services;
    const due = waiting.filter(({ id }) => clock.now() - (this.#extendedAt.get(id) ?? -Infinity) >= EXTEND_AFTER_MS);
    await pLimit(CALLS_AT_ONCE).map(due, async ({ id }) => {
      if (clock.now() >= this.#stopAt) return;
      if (await this.#attempt(id, groups.extendHook(this.#group, HOOK, id))) this.#extendedAt.set(id, clock.now());
    });
  }

  /** Lets each waiting instance go that has no work left, under a claim (rule 1). */
  async complete(members: readonly Member[]): Promise<void> {
    const { clock, groups } = this.#services;
    for (const { id, retained } of members) if (retained) this.#wereRetained.add(id);
    const waiting = members.filter(({ state }) => state === 'waiting');
    for await (const { id } of claimWaiters(this.#group, waiting, this.#services)) {
      for (const name of await this.#hooksOf(id)) await this.#attempt(id, groups.completeHook(this.#group, name, id));
      if (clock.now() >= this.#stopAt) return;
    }
  }

  /** Terminating a retained instance runs every hook again, and one of the user's might retain it each time. */
  async #hooksOf(id: string): Promise<string[]> {
    if (!this.#wereRetained.has(id)) return [HOOK];
    const hooks = await this.#services.groups.terminationHooks(this.#group).catch(() => [{ name: HOOK }]);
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
