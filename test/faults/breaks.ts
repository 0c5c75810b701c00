import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { loopbackEnvironment } from '../../lib/local/environment.ts';
import { ROOT } from '../support/processes.ts';

/** A broken rule must be caught within this many seeds. */
export const MOST_SEEDS = 300;

/** The first violation with the named break made, and its seed. There is no `breach` if no seed had one. */
export async function firstViolation(name) {
  const args = [`${ROOT}/test/faults/with-break.ts`, name, String(MOST_SEEDS)];
  const { stdout } = await promisify(execFile)(process.execPath, args, { env: loopbackEnvironment() });
  return JSON.parse(stdout);
}
