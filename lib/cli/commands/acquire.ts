import { systemRuntime } from '../../aws/runtime.ts';
import { SettingError } from '../../core/errors.ts';
import { readSetting } from '../../core/settings.ts';
import { DEFAULT_SOCKET } from '../../core/settings-table.ts';
import { acquireHold, type HookOutcome, type HookServices, releaseHold } from '../../host/agent/hook-holds.ts';
import { print, tell } from '../output.ts';

export interface ReleaseFlags {
  readonly socket?: string;
  readonly json?: boolean;
}

export interface AcquireFlags extends ReleaseFlags {
  readonly pid: string;
  readonly name?: string;
  readonly despiteCordon?: boolean;
}

/** Prints nothing when all goes well, since a hook's output is a part of the job's log. */
async function run(
  id: string,
  flags: ReleaseFlags,
  call: (services: HookServices) => Promise<HookOutcome>,
): Promise<void> {
  // An id of dots alone would be a step in the request's path.
  if (!/^(?!\.+$)[\w.-]{1,64}$/.test(id)) {
    throw new SettingError(`The id ${JSON.stringify(id)} must have 1 to 64 letters, digits and . _ -`);
  }
  const socket = readSetting('socket', flags.socket, process.env) ?? DEFAULT_SOCKET;
  const { exitStatus, state, message } = await call({ socket, clock: systemRuntime.clock });
  if (flags.json) print(true, { id, ok: exitStatus === 0, state, message }, '');
  else if (message) tell(`idlefence: ${message}`);
  process.exitCode = exitStatus;
}

export function acquire(id: string, flags: AcquireFlags): Promise<void> {
  if (!/^[1-9]\d{0,8}$/.test(flags.pid)) {
    throw new SettingError(`--pid must be the id of a process, such as "$PPID", not ${JSON.stringify(flags.pid)}.`);
  }
  const job = { pid: Number(flags.pid), name: (flags.name || id).slice(0, 80), despiteCordon: flags.despiteCordon };
  return run(id, flags, (services) => acquireHold(id, job, services));
}

export const release = (id: string, flags: ReleaseFlags): Promise<void> =>
  run(id, flags, (services) => releaseHold(id, services));
