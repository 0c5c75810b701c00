import { dirname } from 'node:path';
import * as v from 'valibot';
import { SettingError } from '../../core/errors.ts';
import { LOCAL_TABLE, loopbackEnvironment } from '../../local/environment.ts';
import { readEvent } from '../../local/event-file.ts';
import { DEFAULT_FOLDER, runningFleetIn } from '../../local/fleet-folder.ts';
import type { Invocation } from '../../local/lambda.ts';
import { LocalLambda } from '../../local/lambda.ts';
import { readFlag } from '../input.ts';
import { print, tell } from '../output.ts';

export interface InvokeFlags {
  readonly table?: string;
  readonly account?: string;
  readonly bundle?: string;
  readonly json?: boolean;
}

/** A local fleet wins over exported variables, so that a forgotten export claims no real instance. */
function environmentFor(eventPath: string, flags: InvokeFlags): NodeJS.ProcessEnv {
  for (const folder of flags.table === undefined ? [dirname(eventPath), DEFAULT_FOLDER] : []) {
    const fleet = runningFleetIn(folder);
    if (!fleet) continue;
    tell(`Using the local fleet in ${folder}.`);
    const { IDLEFENCE_POLICY } = process.env;
    return { ...loopbackEnvironment({ dynamodb: fleet.dynamodb }), IDLEFENCE_TABLE: LOCAL_TABLE, IDLEFENCE_POLICY };
  }
  const table = flags.table ?? process.env.IDLEFENCE_TABLE;
  if (table) tell(`Using the table ${table}. The instances in the answer are really claimed.`);
  else tell('No local fleet is running here. Start one with `idlefence local`, or name a table.');
  return { ...process.env, IDLEFENCE_TABLE: table };
}

/** The policy answers with an empty list after a fault, so its answer alone does not show that something is wrong. */
function throwIfFaulty({ error, summary }: Invocation): void {
  if (error !== undefined) throw new Error(`The function failed. ${error}`);
  if (!summary?.fault) return;
  const { reason, detail } = summary.fault;
  const Fault = reason === 'malformed-event' || reason === 'bad-setting' ? SettingError : Error;
  throw new Fault(`The call reported ${reason}. ${detail}`);
}

export async function invoke(eventPath: string, flags: InvokeFlags): Promise<void> {
  const twelveDigits = v.pipe(v.string(), v.regex(/^\d{12}$/, 'must be 12 digits'));
  const accountId = flags.account === undefined ? undefined : readFlag('--account', flags.account, twelveDigits);
  const event = await readEvent(eventPath);

  const lambda = new LocalLambda({ env: environmentFor(eventPath, flags), bundle: flags.bundle, accountId });
  const invocation = await lambda.invoke(event).finally(() => lambda.stop());
  const { logs, ...result } = invocation;
  for (const line of logs) tell(line);
  if (flags.json || result.error === undefined) print(flags.json, result, JSON.stringify(result.answer));
  throwIfFaulty(invocation);
}
