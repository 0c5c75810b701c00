import { on } from 'node:events';
import { availableParallelism } from 'node:os';
import { Worker } from 'node:worker_threads';
import { sort, sum } from 'd3-array';
import type { Task, TrialReport } from '../../compare/comparison.ts';
import { messageOf, SettingError } from '../../core/errors.ts';
import { BUILT } from '../../local/built-files.ts';
import type { ThreadMessage } from './thread.ts';

const MOST_THREADS = 16;

/** Roughly. The shipped worker's heartbeats take several times as long to simulate as all that a peer does. */
const effortOf = ({ strategy, scenario }: Task): number =>
  (!strategy.startsWith('idlefence') ? 1 : scenario.scaling ? 30 : 7) * (scenario.warmUpMs + scenario.durationMs);

/** The reports, in the order of the tasks. They do not depend on the number of threads. */
export async function runOnThreads(
  tasks: readonly Task[],
  rulesPath: string | undefined,
  onProgress: (share: number) => void,
): Promise<TrialReport[]> {
  const reports = new Array<TrialReport>(tasks.length);
  const allEffort = sum(tasks, effortOf);
  let effort = 0;
  // The longest first, so that no thread is left alone with one at the end.
  const waiting = sort(tasks.entries(), ([, task]) => effortOf(task));

  async function keepBusy(thread: Worker): Promise<void> {
    for (let next = waiting.pop(); next; next = waiting.pop()) {
      const [index, task] = next;
      let share = 0;
      thread.postMessage(task);
      for await (const [message] of on(thread, 'message') as AsyncIterable<[ThreadMessage]>) {
        if (typeof message !== 'number') {
          reports[index] = message;
          break;
        }
        effort += (message - share) * effortOf(task);
        share = message;
        onProgress(effort / allEffort);
      }
    }
  }

  const length = Math.min(availableParallelism(), tasks.length, MOST_THREADS);
  const threads = Array.from({ length }, () => new Worker(BUILT.simulateThread, { workerData: rulesPath }));
  try {
    await Promise.all(threads.map(keepBusy));
  } catch (cause) {
    // An error loses its class on the way out of a thread.
    throw (cause as Error).name === 'SettingError' ? new SettingError(messageOf(cause), { cause }) : cause;
  } finally {
    await Promise.all(threads.map((thread) => thread.on('error', () => {}).terminate()));
  }
  return reports;
}
