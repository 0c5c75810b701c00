// What protection mode needs of the machine. Scale-in protection is one flag for the whole instance, and cannot say
// whose it is. So only one process may use it, and that process must find an earlier one's jobs with no record.
import { once } from 'node:events';
import { createServer } from 'node:net';
import { SettingError } from '../../core/errors.ts';
import { describeSetting } from '../../core/settings.ts';
import { containerName, containersIn, describeContainers, isNamedAfter } from '../process/containers.ts';
import { findMembers } from '../process/lineage.ts';
import { type ProcessStatus, scan } from '../process/proc.ts';

/**
 * Rejects if another process protects this instance. The lock is a name in Linux's abstract socket space, which the
 * kernel frees when this process ends, however it ends.
 */
export async function beAlone(instanceId: string): Promise<void> {
  const lock = createServer((connection) => connection.destroy()).unref();
  try {
    await once(lock.listen(`\0idlefence-protection-${instanceId}`), 'listening');
  } catch (cause) {
    const taken = (cause as NodeJS.ErrnoException).code === 'EADDRINUSE';
    const problem = taken
      ? 'Another process protects this instance, and this one would lift its protection'
      : 'It needs Linux';
    const message = `The setting ${describeSetting('mode')} is "protection". ${problem}. Use a table for several.`;
    throw new SettingError(message, { cause });
  }
}

/**
 * Returns a check that rejects while anything is left of an earlier worker's jobs. It runs before any job starts, so
 * every marked process, and every container that is named after a run, is an earlier worker's.
 */
export function leftoverCheck(runPrefix: string, cleanUp?: (runPrefix: string) => Promise<void>): () => Promise<void> {
  let known: readonly ProcessStatus[] = [];
  return async () => {
    const processes = scan();
    known = findMembers(processes, { mark: runPrefix, leaders: [], known }).members;
    if (known[0]) throw new Error(`process ${known[0].pid}, from an earlier worker's job, is still running.`);
    if (cleanUp) return cleanUp(runPrefix);
    const containers = containersIn(processes);
    await describeContainers(containers);
    const left = containers.find((container) => isNamedAfter(container, runPrefix));
    if (left) throw new Error(`the container ${containerName(left)}, from an earlier worker's job, is still running.`);
  };
}
