import { closeSync } from 'node:fs';
import { sleep } from '../../core/clock.ts';
import { SECOND } from '../../core/timing.ts';
import type { ProcessName } from '../../fence/record.ts';
import { containerName, containersLeftBy, SuspectContainers } from '../process/containers.ts';
import { isRunning, readStatus } from '../process/proc.ts';
import { startFailure } from '../process/start-failure.ts';
import { unlinkedFile } from '../process/temp-files.ts';
import { ProcessTree, statusAfterSignal, type TreeServices } from '../process/tree.ts';
import { type SignalPurpose, TreeSignal } from '../process/tree-signal.ts';
import { hasTerminal, INTERRUPTS, TerminalKeys } from './terminal-keys.ts';

export const ENDING_SIGNALS: readonly NodeJS.Signals[] = ['SIGTERM', ...INTERRUPTS];
/** A helper such as `tee` ends a moment after the command does. */
const SETTLING_MS = SECOND / 4;

export interface HeldRunOptions extends TreeServices {
  /** For a service: what tells it to finish its work and exit. */
  readonly stopSignal?: NodeJS.Signals;
  /** The agent has a clean-up command, so containers are that command's concern. */
  readonly agentCleansUp: boolean;
  /** The service's jobs take holds of their own. */
  readonly runner?: boolean;
}

export interface Leftover extends ProcessName {
  readonly kind: 'process' | 'container';
  readonly name: string;
}

/** One run of the command of `idlefence hold`, on this process's own streams: its signals, and what it leaves running. */
export class HeldRun {
  /** The command is a service, and has been told to finish. */
  drained = false;
  readonly #tree: ProcessTree;
  readonly #mark: string;
  readonly #options: HeldRunOptions;
  readonly #keys: TerminalKeys | undefined;
  /** A person has interrupted the wait for what the command left running. */
  readonly #interrupted = new AbortController();
  /** Resolves when the programs that had the latest signal to end have ended. */
  #ending: Promise<void> | undefined;
  readonly #suspects = new SuspectContainers();

  static async start(words: readonly string[], mark: string, options: HeldRunOptions): Promise<HeldRun> {
    // With no folder to write to, the command must still run. Its session and its environment mark it too.
    const markFile = await unlinkedFile(mark, '').catch(() => undefined);
    const sharesTerminal = hasTerminal();
    try {
      const env = { ...process.env, IDLEFENCE_RUN_ID: mark };
      const tree = await ProcessTree.start({ words, env, mark, markFile, streams: [0, 1, 2], sharesTerminal }, options);
      return new HeldRun(tree, mark, sharesTerminal, options);
    } catch (cause) {
      throw startFailure(cause);
    } finally {
      if (markFile !== undefined) closeSync(markFile);
    }
  }

  private constructor(tree: ProcessTree, mark: string, sharesTerminal: boolean, options: HeldRunOptions) {
    this.#tree = tree;
    this.#mark = mark;
    this.#options = options;
    this.#keys = sharesTerminal ? new TerminalKeys(options.clock) : undefined;
  }

  get leader(): ProcessName {
    return this.#tree.leader;
  }

  get hasUnmarkedLeftovers(): boolean {
    return this.#tree.hasUnmarkedMembers;
  }

  /** Tells a service to finish its work and exit. It is told once, since many take a second signal for "stop at once". */
  drain(reason: string, why: string): void {
    const { log, stopSignal, runner } = this.#options;
    if (this.drained || !stopSignal) return;
    this.drained = true;
    log({ level: 'info', event: 'stopping-service', message: `Sending ${stopSignal}: ${reason}.`, why });
    this.#end(stopSignal, runner ? 'runner' : 'service');
  }

  /** Passes on a signal that this process has had. */
  async passOn(signal: NodeJS.Signals): Promise<void> {
    const { stopSignal } = this.#options;
    if (signal === 'SIGTERM' && stopSignal) return this.drain('idlefence was told to stop', 'shutdown');
    if (!ENDING_SIGNALS.includes(signal)) return new TreeSignal(this.#tree, signal, 'hint', this.#options).deliver();
    if (INTERRUPTS.includes(signal)) {
      if (this.#tree.exitSignal.aborted) return this.#interrupted.abort();
      // Many commands take a second interrupt for "stop at once", so one that has reached the command is not repeated.
      if ((await this.#keys?.reachedAll(signal)) && this.#sharesGroup()) return;
    }
    this.#end(signal, 'end');
  }

  /** Resolves with the command's status once it has exited, and so have the programs that were told to end. */
  async finished(): Promise<number> {
    const { code, signal } = await this.#tree.exited;
    await this.#ending;
    return code ?? statusAfterSignal(signal as NodeJS.Signals);
  }

  /** Lists what the command has left running. */
  async leftovers(): Promise<Leftover[]> {
    const { clock, agentCleansUp, runner } = this.#options;
    const succeeded = (await this.#tree.exited).code === 0;
    const settledAt = clock.monotonic() + SETTLING_MS;
    let processes: Leftover[] = [];
    for await (const members of this.#tree.watch()) {
      if (clock.monotonic() < settledAt) continue;
      processes = members.map((member) => ({ ...member, kind: 'process' }));
      break;
    }
    const suspects = this.#suspects.among(this.#tree.containers, processes.length > 0);
    // A runner that exits well has finished its jobs, so a container that one of them forgot must not keep the instance.
    const containers =
      (agentCleansUp || runner) && succeeded ? [] : await containersLeftBy(suspects, this.#mark, succeeded);
    return [
      ...processes,
      ...containers.map((one): Leftover => ({ ...one, kind: 'container', name: containerName(one) })),
    ];
  }

  /** Waits for all that the command has left running. Says whether that has ended, or the wait was interrupted. */
  async outlast(leftovers: readonly Leftover[]): Promise<boolean> {
    const { signal } = this.#interrupted;
    for (let left = leftovers; left.length > 0; left = await this.leftovers()) {
      while (left.every(isRunning) && !signal.aborted) await sleep(this.#options.clock, SETTLING_MS, signal);
      if (signal.aborted) return false;
    }
    return true;
  }

  close(): void {
    this.#keys?.close();
  }

  #end(name: NodeJS.Signals, purpose: SignalPurpose): void {
    const signal = new TreeSignal(this.#tree, name, purpose, this.#options);
    const delivered = signal.deliver();
    this.#ending = Promise.all([this.#tree.exited, delivered]).then(() => signal.outlast(this.#interrupted.signal));
  }

  #sharesGroup(): boolean {
    try {
      return readStatus(this.leader.pid)?.group === readStatus(process.pid)?.group || this.#tree.exitSignal.aborted;
    } catch {
      return true;
    }
  }
}
