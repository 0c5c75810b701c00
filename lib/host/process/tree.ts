import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';
import { type Runtime, sleep } from '../../core/clock.ts';
import { messageOf } from '../../core/errors.ts';
import type { Log } from '../../core/ports.ts';
import { retry } from '../../core/retry.ts';
import { SECOND } from '../../core/timing.ts';
import type { ProcessName } from '../../fence/record.ts';
import { type Container, containersIn } from './containers.ts';
import { findMembers, type Lineage, type Membership } from './lineage.ts';
import { MARK_DESCRIPTOR, nameOf, nextScan, type ProcessStatus, signal } from './proc.ts';

export type TreeServices = Runtime & { readonly log: Log };

export interface CommandLaunch {
  readonly words: readonly string[];
  readonly env: NodeJS.ProcessEnv;
  /** A text in `env` that only this command has. */
  readonly mark: string;
  /** The descriptor of a file that is named after `mark`. */
  readonly markFile: number | undefined;
  /** The descriptors of its stdin, stdout and stderr. */
  readonly streams: readonly number[];
  /** The command stays in this process's session, since only there can it use the terminal. */
  readonly sharesTerminal?: boolean;
}

export interface CommandExit {
  readonly code: number | null;
  readonly signal: NodeJS.Signals | null;
}

const PROC_BACKOFF = { firstMs: SECOND / 4, longestMs: SECOND / 4 };

/** The exit status by which a shell reports that a signal has ended a command. */
export const statusAfterSignal = (name: NodeJS.Signals): number => 128 + constants.signals[name];

export function describeExit({ code, signal: name }: CommandExit): string {
  return name ? `was ended by ${name}` : `exited with status ${code}`;
}

/** A running command, with every process that it starts. */
export class ProcessTree {
  readonly leader: ProcessName;
  /** Resolves when the command itself has exited. What it started may run on. */
  readonly exited: Promise<CommandExit>;
  /** Aborted as soon as the command itself has exited. */
  readonly exitSignal: AbortSignal;
  /** The containers that have started since the command did, as of the last scan. Any of them may be its own. */
  containers: readonly Container[] = [];
  readonly #services: TreeServices;
  readonly #lineage: Lineage;
  readonly #startedAt: number;
  #found: Membership = { members: [], hasUnmarked: false };

  /** Rejects only if the command has not started. */
  static async start(launch: CommandLaunch, services: TreeServices): Promise<ProcessTree> {
    const { words, env, streams, markFile = 'ignore' } = launch;
    const stdio = [...streams, ...Array(MARK_DESCRIPTOR - streams.length).fill('ignore'), markFile];
    const startedAt = services.clock.monotonic();
    const child = spawn(words[0] ?? '', words.slice(1), { env, stdio, detached: !launch.sharesTerminal });
    const exited = once(child, 'exit').then(([code, name]): CommandExit => ({ code, signal: name }));
    // Without a pid the spawn has failed, and `exited` rejects with the cause.
    if (child.pid === undefined) await exited;
    return new ProcessTree(launch.mark, { leader: nameOf(child.pid as number), exited, startedAt }, services);
  }

  private constructor(
    mark: string,
    { leader, exited, startedAt }: { leader: ProcessName; exited: Promise<CommandExit>; startedAt: number },
    services: TreeServices,
  ) {
    this.leader = leader;
    this.exited = exited;
    const controller = new AbortController();
    this.exitSignal = controller.signal;
    void exited.then(() => controller.abort());
    this.#startedAt = startedAt;
    this.#services = services;
    this.#lineage = { mark, leaders: [leader], startTicks: leader.startTicks };
  }

  /**
   * The last scan found a process that has shed every mark, so that no other process could tell that it is this
   * command's.
   */
  get hasUnmarkedMembers(): boolean {
    return this.#found.hasUnmarked;
  }

  /** The processes that are running now. If they cannot be read, it tries until they can. */
  members(): Promise<readonly ProcessStatus[]> {
    const { clock, log } = this.#services;
    const { pid, startTicks } = this.leader;
    function retryIf(error: unknown, failures: number): boolean {
      const message = `The hold stays until the command's processes can be read: ${messageOf(error)}`;
      if (failures === 1) log({ level: 'warn', event: 'processes-unreadable', message });
      return true;
    }
    return retry(this.#services, { retryIf, backoff: PROC_BACKOFF }, async () => {
      const recentPid = clock.monotonic() - this.#startedAt < SECOND ? pid : undefined;
      const processes = await nextScan({ startTicks, recentPid });
      const found = findMembers(processes, { ...this.#lineage, known: this.#found.members });
      this.containers = containersIn(processes, startTicks);
      this.#found = found;
      return found.members;
    });
  }

  /** Gives the running processes again and again, ever less often, until none is left or `until` is aborted. */
  async *watch(until?: AbortSignal): AsyncIterable<readonly ProcessStatus[]> {
    for (let pauseMs = 5; !until?.aborted; pauseMs = Math.min(2 * pauseMs, SECOND / 2)) {
      const members = await this.members();
      if (members.length === 0) return;
      yield members;
      await sleep(this.#services.clock, pauseMs, until);
    }
  }

  /** Sends SIGTERM to every process, and SIGKILL after `graceMs`. Resolves when the last has ended. */
  async stop(graceMs: number): Promise<void> {
    const { clock, log } = this.#services;
    const killAt = clock.monotonic() + graceMs;
    const asked = new Set<number>();
    for await (const members of this.watch()) {
      for (const target of new Set(members.map(({ pid, group }) => (group === this.leader.pid ? -group : pid)))) {
        if (!asked.has(target) && signal(target, 'SIGTERM') === 'forbidden') {
          const message = "A job left a process of another user. The job's slot and the hold stay until it ends.";
          log({ level: 'warn', event: 'cannot-stop', message, pid: Math.abs(target) });
        }
        asked.add(target);
        if (clock.monotonic() >= killAt) signal(target, 'SIGKILL');
      }
    }
  }
}
