import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { loopbackEnvironment } from '../../lib/local/environment.ts';
import { ROOT } from '../support/processes.ts';

/** A broken rule must be caught within this many seeds. */
export const MAX_SEEDS = 300;

/**
 * Runs seeds with the named break applied, and returns the first violation and its seed. There is no `breach` if no
 * seed had one.
 * @param breaches the kinds of violation that count, or all kinds if there are none
 */
export async function firstViolation(name, breaches = []) {
  const args = [`${ROOT}/test/faults/with-break.ts`, name, String(MAX_SEEDS), ...breaches];
  const { stdout } = await promisify(execFile)(process.execPath, args, { env: loopbackEnvironment() });
  return JSON.parse(stdout);
}
