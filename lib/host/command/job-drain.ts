import type { Notice } from '../../core/notice.ts';
import { MINUTE, SECOND } from '../../core/timing.ts';
import type { CommandExit, ProcessTree, TreeServices } from '../process/tree.ts';
import { TreeSignal } from '../process/tree-signal.ts';

/** A script that exits this soon after the signal has exited because of it, and may not have waited for its program. */
const EARLY_EXIT_MS = 10 * SECOND;
/**
 * The wait for what such a script leaves has a limit, since that may be a helper which catches the signal and never
 * ends.
 */
const LONGEST_CHECKPOINT_MS = 15 * MINUTE;

/** Sends `--drain-signal` to one job, and waits for the checkpoint that the signal starts. */
export class JobDrain {
  /** Resolves once the command has exited, and any program that it left in mid-checkpoint has too. */
  readonly over: Promise<void>;
  readonly #tree: ProcessTree;
  readonly #signal: NodeJS.Signals;
  readonly #services: TreeServices;
  readonly #sent: { readonly signal: TreeSignal; readonly at: number }[] = [];

  constructor(tree: ProcessTree, signal: NodeJS.Signals, services: TreeServices, stop: AbortSignal) {
    this.#tree = tree;
    this.#signal = signal;
    this.#services = services;
    this.over = tree.exited.then((exit) => this.#outlastWrapper(exit, stop));
  }

  /** The program that had the signal was not the command itself, so status 0 does not show that the job is done. */
  get wentPastWrapper(): boolean {
    return this.#sent.some(({ signal }) => signal.wentPastWrapper);
  }

  /**
   * Sends the signal for the first notice. A second signal can kill a job in mid-checkpoint, so only a deadline gets
   * one.
   */
  notify({ deadline }: Notice): void {
    if (this.#tree.exitSignal.aborted || (this.#sent.length > 0 && !deadline)) return;
    const signal = new TreeSignal(this.#tree, this.#signal, 'job', this.#services);
    this.#sent.push({ signal, at: this.#services.clock.monotonic() });
    void signal.deliver();
  }

  async #outlastWrapper(exit: CommandExit, stop: AbortSignal): Promise<void> {
    const { clock } = this.#services;
    const latest = this.#sent.at(-1);
    if (!latest) return;
    const leftEarly = latest.signal.wentToScript && clock.monotonic() - latest.at <= EARLY_EXIT_MS;
    if (!leftEarly && exit.signal !== this.#signal) return;
    const overdue = new AbortController();
    const cancel = clock.after(LONGEST_CHECKPOINT_MS, () => overdue.abort());
    await latest.signal.outlast(AbortSignal.any([stop, overdue.signal])).finally(cancel);
  }
}
