import { closeSync, fchmodSync, openSync, unlinkSync, writeSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** Memory that Linux offers as a folder, in containers too. */
const SHARED_MEMORY = '/dev/shm';

/** Makes something in the temporary folder, or in memory if that is full, missing or read-only: jobs must still run. */
export async function inTempFolder<Made>(make: (folder: string) => Made | Promise<Made>): Promise<Made> {
  try {
    return await make(tmpdir());
  } catch (error) {
    return (async () => make(SHARED_MEMORY))().catch(() => Promise.reject(error));
  }
}

/**
 * Opens a file that no folder lists, so that only a process that inherits it can read it. It lasts for as long as one of
 * them has it open, and they can open it again as `/dev/stdin`.
 */
export function unlinkedFile(name: string, content: string): Promise<number> {
  return inTempFolder((folder) => {
    const path = join(folder, name);
    const descriptor = openSync(path, 'wx+', 0o600);
    try {
      unlinkSync(path);
      // A job that switches to another user can still open it.
      fchmodSync(descriptor, 0o444);
      const bytes = Buffer.from(content);
      // Writing at a position leaves the descriptor at the start, and a filling disk may take only a part.
      for (let done = 0; done < bytes.length; ) done += writeSync(descriptor, bytes, done, undefined, done);
      return descriptor;
    } catch (error) {
      closeSync(descriptor);
      throw error;
    }
  });
}
