// The bundles give the AWS SDK this in place of node:fs/promises. See scripts/bundling.ts.
import { readFileSync } from 'node:fs';

/** The SDK reads small config and token files to refresh credentials. That must not wait for one of libuv's threads. */
export async function readFile(...file: Parameters<typeof readFileSync>): Promise<string | Buffer> {
  return readFileSync(...file);
}

export default { readFile };
