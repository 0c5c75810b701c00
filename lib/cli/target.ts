// How every operator's command finds its group, its table and the clients for them.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { autoScaling } from '../aws/auto-scaling.ts';
import { dynamoStore } from '../aws/dynamo-store.ts';
import { systemRuntime } from '../aws/runtime.ts';
import type { Runtime } from '../core/clock.ts';
import { SettingError } from '../core/errors.ts';
import { readSetting, requireSetting } from '../core/settings.ts';
import { SECOND } from '../core/timing.ts';
import type { Store } from '../fence/ports.ts';
import type { AutoScaling } from '../fleet/auto-scaling.ts';
import { confineToLoopback, LOCAL_GROUP, LOCAL_TABLE } from '../local/environment.ts';
import { DEFAULT_FOLDER, FILES, runningFleetIn } from '../local/fleet-folder.ts';
import { tell } from './output.ts';
import type { TargetOptions } from './program/flags.ts';

export interface Target extends Runtime {
  /** The group's name. */
  readonly group: string;
  readonly table: string;
  readonly store: Store;
  readonly autoScaling: AutoScaling;
  /** Whether this is the fleet of `idlefence local`. */
  readonly local: boolean;
}

const REQUEST_TIMEOUT_MS = 10 * SECOND;

/**
 * Points this process's settings and clients at a running `idlefence local`, unless a flag names something else.
 * The local fleet wins over exported variables, so that a forgotten export touches no real instance.
 */
export function preferLocalFleet({ group, table, dir }: TargetOptions): boolean {
  if (dir === undefined && group !== LOCAL_GROUP && (group ?? table) !== undefined) return false;
  const folder = dir ?? DEFAULT_FOLDER;
  const fleet = runningFleetIn(folder);
  if (!fleet && dir !== undefined) {
    throw new SettingError(`No local fleet is running in ${dir}. Start one with \`idlefence local\`, or check --dir.`);
  }
  // A user whose local fleet has died unnoticed still means that fleet, and not the real group in their environment.
  if (!fleet && existsSync(join(folder, FILES.state))) {
    throw new SettingError(
      `The local fleet in ${folder} has died. Start it again with \`idlefence local\`. For a real group, give --group and --table, or remove that folder.`,
    );
  }
  if (!fleet) return false;
  tell(`Using the local fleet in ${folder}.`);
  const { IDLEFENCE_POLICY = '' } = process.env;
  confineToLoopback(fleet);
  Object.assign(process.env, {
    IDLEFENCE_POLICY,
    IDLEFENCE_GROUP: LOCAL_GROUP,
    IDLEFENCE_TABLE: LOCAL_TABLE,
    IDLEFENCE_ALIAS_ARN: fleet.aliasArn ?? '',
    IDLEFENCE_QUEUE_URL: fleet.queueUrl ?? '',
  });
  return true;
}

/** Makes the clients for a command. Call it before reading any other setting, since it may change the environment. */
export async function connectToGroup(options: TargetOptions): Promise<Target> {
  const local = preferLocalFleet(options);
  const group = requireSetting('group', options.group, process.env);
  const table = readSetting('table', options.table, process.env);
  const store = dynamoStore({ table, timeoutMs: REQUEST_TIMEOUT_MS });
  return { ...systemRuntime, group, table, store, autoScaling: autoScaling(), local };
}
