// Rule 4: another process's hold is removed only on proof that its work has ended.
import { isDeepStrictEqual } from 'node:util';
import { backoffMs, type Random, type Runtime } from '../core/clock.ts';
import { messageOf } from '../core/errors.ts';
import { queuesIn } from '../core/names.ts';
import type { Log } from '../core/ports.ts';
import { MINUTE, SECOND } from '../core/timing.ts';
import type { Host } from './ports.ts';
import type { Hold, InstanceRecord } from './record.ts';
import { withoutHold } from './transitions.ts';

export interface RecoveryServices extends Runtime {
  readonly host: Host;
  readonly log: Log;
  /** The user's `cleanup` command. It ends whatever the runs with this prefix have left behind, or rejects. */
  readonly cleanUp?: (runPrefix: string) => Promise<void>;
}

/** What is known so far about one hold of another process. */
interface Inquiry {
  /** The hold as it was when it was proved gone. */
  proved?: Hold;
  reported?: boolean;
  cleaning?: boolean;
  failures: number;
  retryAt: number;
}

/** The key of a hold that the agent keeps for a client is this prefix and the client's id. */
export const CLIENT_HOLD_PREFIX = 'guest-';

/** Every run of a job under this hold has an id that starts with the returned text. */
export const runPrefixFor = (holdId: string): string => `idlefence-${holdId}`;

/** Clients choose their ids, so one id can be the beginning of another. A final dash keeps a clean-up off the other's runs. */
const cleanUpPrefix = (holdId: string): string =>
  runPrefixFor(holdId) + (holdId.startsWith(CLIENT_HOLD_PREFIX) ? '-' : '');

/**
 * Picks a new process's hold id. In protection mode every process has the same id, because there is no record from
 * which a restarted worker could learn the id that marks its predecessor's jobs.
 */
export const holdIdFor = ({ table }: { readonly table?: string }, random: Random): string =>
  table === undefined ? 'protection' : random.id();

/** Finds other processes' holds that are provably gone, and reports those that are only silent. */
export class Recovery {
  readonly #services: RecoveryServices;
  readonly #queues: readonly string[];
  readonly #inquiries = new Map<string, Inquiry>();

  constructor(services: RecoveryServices, source: string) {
    this.#services = services;
    this.#queues = queuesIn(source);
  }

  /** Resolves with whether there is a hold to remove. */
  async examine(holds: Readonly<Record<string, Hold>>): Promise<boolean> {
    for (const holdId of this.#inquiries.keys()) if (!holds[holdId]) this.#inquiries.delete(holdId);
    const proofs = await Promise.all(Object.entries(holds).map(([holdId, hold]) => this.#examine(holdId, hold)));
    return proofs.includes(true);
  }

  /**
   * Removes the holds that are proved gone. One that has changed since its proof stays, because its owner's last write
   * may name another process group.
   */
  apply(record: InstanceRecord): InstanceRecord {
    let next = record;
    for (const [holdId, { proved }] of this.#inquiries) {
      if (proved && isDeepStrictEqual(proved, next.holds[holdId])) next = withoutHold(next, holdId);
    }
    return next;
  }

  async #examine(holdId: string, hold: Hold): Promise<boolean> {
    const { clock, host, log, random } = this.#services;
    const inquiry = this.#inquiries.get(holdId) ?? { failures: 0, retryAt: Number.NEGATIVE_INFINITY };
    this.#inquiries.set(holdId, inquiry);
    if (inquiry.cleaning || clock.monotonic() < inquiry.retryAt) return false;
    // The write that removes it has yet to land. The user's clean-up has run, and need not run again.
    if (isDeepStrictEqual(inquiry.proved, hold)) return true;

    const finding = host.examine(holdId, hold);
    // This worker's clean-up command may know nothing of the jobs of a queue that it does not serve.
    const servesAll = queuesIn(hold.source).every((queue) => this.#queues.includes(queue));
    const cleanUp = servesAll ? this.#services.cleanUp : undefined;
    const gone = finding === 'rebooted' || (finding === 'ended' && (cleanUp || !hold.needsCleanup));
    if (!gone) {
      if (inquiry.reported || clock.now() < hold.silentAt) return false;
      inquiry.reported = true;
      const message = `A silent worker's hold stays, because ${WHY_IT_STAYS[finding]}.`;
      log({ level: 'warn', event: 'orphaned-hold', message, holdId, pid: hold.pid, source: hold.source });
      return false;
    }

    inquiry.cleaning = true;
    try {
      await cleanUp?.(cleanUpPrefix(holdId));
      inquiry.proved = hold;
      log({ level: 'info', event: 'hold-cleared', message: 'Clearing the hold of a worker that is gone.', holdId });
      return true;
    } catch (error) {
      inquiry.retryAt = clock.monotonic() + backoffMs(random, ++inquiry.failures, SECOND, 5 * MINUTE);
      log({ level: 'error', event: 'cleanup-failed', message: `The hold stays: ${messageOf(error)}`, holdId });
      return false;
    } finally {
      inquiry.cleaning = false;
    }
  }
}

const WHY_IT_STAYS = {
  running: 'its process is still running',
  'left-running': 'a process or a container that its work may have started is still running',
  ended: 'no worker of all its queues has run a clean-up command',
  'out-of-sight':
    "its processes cannot be seen: they are in another pid namespace or another user's, or /proc could not be read",
} as const;
