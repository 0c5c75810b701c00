// Reads and checks what the user types: flags that have no IDLEFENCE_* variable, instance ids, and a yes or no.
import * as v from 'valibot';
import { durationSchema } from '../core/duration.ts';
import { SettingError } from '../core/errors.ts';

export const STOP_SIGNALS: readonly NodeJS.Signals[] = ['SIGINT', 'SIGTERM', 'SIGHUP'];
export const MOST_INSTANCES = 30_000;

export function readFlag<Value>(flag: string, text: string, schema: v.GenericSchema<string, Value>): Value {
  const result = v.safeParse(schema, text, { abortPipeEarly: true });
  if (result.success) return result.output;
  throw new SettingError(`${flag} ${result.issues[0].message}, but is ${JSON.stringify(text.slice(0, 200))}.`);
}

export function readCount(flag: string, text: string, least: number, most: number): number {
  const problem = `must be a whole number from ${least} to ${most}`;
  const number = v.pipe(v.string(), v.digits(problem), v.transform(Number));
  return readFlag(flag, text, v.pipe(number, v.minValue(least, problem), v.maxValue(most, problem)));
}

/** Without `--timeout`, a command waits for ever. */
export function readTimeout(text: string | undefined): number {
  return text === undefined ? Number.POSITIVE_INFINITY : readFlag('--timeout', text, durationSchema('1s', '14d'));
}

const instanceId = v.pipe(v.string(), v.regex(/^i-[\w-]{1,62}$/, 'must look like i-0a29710ba58d36bab'));

export function checkInstanceIds(ids: readonly string[]): void {
  if (ids.length > MOST_INSTANCES) throw new SettingError(`Give ${MOST_INSTANCES} instances at most.`);
  for (const id of ids) readFlag('An instance id', id, instanceId);
}

/** Asks whether to go on. Ctrl-C counts as no. */
export async function askToConfirm(): Promise<boolean> {
  if (!process.stdin.isTTY) throw new SettingError('Nothing was changed: there is no terminal to ask on. Give --yes.');
  const { default: confirm } = await import('@inquirer/confirm');
  try {
    return await confirm({ message: 'Make this change?', default: false }, { output: process.stderr });
  } catch (error) {
    if (error instanceof Error && error.name === 'ExitPromptError') return false;
    throw error;
  }
}
