import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, constants, openSync } from 'node:fs';
import type { Runtime } from '../../core/clock.ts';
import { ECHO_MS } from '../signals.ts';

/** What a terminal's keys send to a whole process group. */
export const INTERRUPTS: readonly NodeJS.Signals[] = ['SIGINT', 'SIGQUIT'];
/** This script ignores every signal but the one in `$0`, on which it exits with status 9. It ends when its stdin does. */
const PROBE_SCRIPT = 'trap "" INT QUIT HUP TERM USR1 USR2; trap "exit 9" "$0"; read -r _; exit 0';

/** Whether this process has a terminal, on which a command could ask for a password. */
export function hasTerminal(): boolean {
  try {
    closeSync(openSync('/dev/tty', constants.O_RDONLY | constants.O_NONBLOCK));
    return true;
  } catch {
    return false;
  }
}

/**
 * Starts an idle shell in this process group. The returned function ends the shell, and says whether it had the signal.
 */
function startSignalProbe(signal: NodeJS.Signals): () => Promise<boolean> {
  let shell: ChildProcess | undefined;
  let ended = false;
  async function watch(): Promise<boolean> {
    shell = spawn('/bin/sh', ['-c', PROBE_SCRIPT, signal.slice('SIG'.length)], {
      stdio: ['pipe', 'ignore', 'ignore'],
      env: {},
    });
    const [code, endedBy] = await once(shell, 'exit');
    if (code === 9 || endedBy === signal) return true;
    // The other interrupt came before its traps were set.
    return !ended && INTERRUPTS.includes(endedBy) && watch();
  }
  // If the probe cannot start, every interrupt is passed on. The command is running by now, so nothing may be thrown.
  const interrupted = watch().catch(() => false);
  return () => {
    ended = true;
    shell?.stdin?.destroy();
    return interrupted;
  };
}

/**
 * Tells Ctrl-C from `kill -INT`. A command that shares a terminal with this process gets a Ctrl-C by itself, and must
 * not get it twice. Node does not say who sent a signal, so an idle shell in this group shows whether all of it had
 * one.
 */
export class TerminalKeys {
  readonly #clock: Runtime['clock'];
  readonly #lastAt = new Map<NodeJS.Signals, Promise<number>>();
  readonly #probes = new Map(INTERRUPTS.map((signal) => [signal, startSignalProbe(signal)]));

  constructor(clock: Runtime['clock']) {
    this.#clock = clock;
  }

  /** Whether the interrupt that this process has just had went to its whole group. */
  async reachedAll(signal: NodeJS.Signals): Promise<boolean> {
    const now = this.#clock.monotonic();
    const earlier = this.#lastAt.get(signal) ?? Number.NEGATIVE_INFINITY;
    const lastAt = Promise.resolve(this.#probes.get(signal)?.()).then((interrupted) => (interrupted ? now : earlier));
    this.#probes.set(signal, startSignalProbe(signal));
    this.#lastAt.set(signal, lastAt);
    return now - (await lastAt) < ECHO_MS;
  }

  close(): void {
    for (const end of this.#probes.values()) void end();
  }
}
