import { once } from 'node:events';
import { closeSync } from 'node:fs';
import type { JobPipes } from './job-pipes.ts';
import { unlinkedFile } from './temp-files.ts';
import { type Exit, type Launch, ProcessTree, type TreeServices } from './tree.ts';

export type PipedServices = TreeServices & { readonly pipes: JobPipes };

export interface PipedLaunch extends Pick<Launch, 'words' | 'env' | 'mark'> {
  /** What it reads on stdin. */
  readonly input: string;
  /** The time from SIGTERM to SIGKILL. */
  readonly graceMs: number;
  readonly stop: AbortSignal;
  /** How long a stalled log may hold it up. */
  readonly stallMs?: number;
  /** Called once it has started. What the command leaves running is not stopped before the promise has settled. */
  onStart?(tree: ProcessTree): Promise<void>;
}

/**
 * Runs a job's command, or a script of the operator's, with its input in a file and its output through the worker.
 * Resolves only when all that it started has ended too, and rejects only if it has not started.
 */
export async function runPiped(launch: PipedLaunch, services: PipedServices): Promise<Exit> {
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
