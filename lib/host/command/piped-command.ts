import { once } from 'node:events';
import { closeSync } from 'node:fs';
import type { JobPipes } from '../output/job-pipes.ts';
import { unlinkedFile } from '../process/temp-files.ts';
import { type CommandExit, type CommandLaunch, ProcessTree, type TreeServices } from '../process/tree.ts';

export type PipedServices = TreeServices & { readonly pipes: JobPipes };

export interface PipedLaunch extends Pick<CommandLaunch, 'words' | 'env' | 'mark'> {
  /** What the command reads on stdin. */
  readonly input: string;
  /** The time from SIGTERM to SIGKILL. */
  readonly graceMs: number;
  readonly stop: AbortSignal;
  /** How long a stalled log may hold the command up. */
  readonly stallMs?: number;
  /**
   * Called once the command has started. What the command leaves running is not stopped before the promise has settled.
   */
  onStart?(tree: ProcessTree): Promise<void>;
}

/**
 * Runs a job's command, or a script of the operator's, with its input in a file and its output through the worker.
 * Resolves only when all that it started has ended too, and rejects only if it has not started.
 */
export async function runPiped(launch: PipedLaunch, services: PipedServices): Promise<CommandExit> {
  const { mark, input, graceMs, stop, stallMs } = launch;
  const { descriptors, giveBack } = await services.pipes.lend(stallMs);
  try {
    const file = await unlinkedFile(mark, input);
    const start = async (): Promise<ProcessTree> => {
      stop.throwIfAborted();
      return ProcessTree.start({ ...launch, markFile: file, streams: [file, ...descriptors] }, services);
    };
    const tree = await start().finally(() => closeSync(file));
    await Promise.race([Promise.all([tree.exited, launch.onStart?.(tree)]), stop.aborted || once(stop, 'abort')]);
    await tree.stop(graceMs);
    return await tree.exited;
  } finally {
    giveBack();
  }
}
