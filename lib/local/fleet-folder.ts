// The files of a running `idlefence local`, by which other commands find it from another terminal.
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmdirSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import * as v from 'valibot';
import { messageOf, SettingError } from '../core/errors.ts';
import type { Cause } from '../core/names.ts';
import { isRunning, nameOf } from '../host/process/proc.ts';

export const DEFAULT_FOLDER = '.idlefence';

export const EVENT_FILES = {
  SCALE_IN: 'event.json',
  INSTANCE_REFRESH: 'instance-refresh.json',
  MAX_INSTANCE_LIFETIME: 'max-instance-lifetime.json',
  REBALANCE: 'rebalance.json',
} as const satisfies Record<Cause, string>;

export const FILES = {
  state: 'fleet.json',
  worker: 'worker.env',
  spareEvent: 'spare.json',
  samVariables: 'sam-env.json',
  ...EVENT_FILES,
} as const;

// The state file may name only loopback ports, so that a file from elsewhere cannot point a command at another host.
const loopback = v.pipe(v.string(), v.regex(/^http:\/\/127\.0\.0\.1:\d{1,5}(\/[\w/-]+)?$/));
const stateSchema = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({
    pid: v.pipe(v.number(), v.integer(), v.minValue(1)),
    startTicks: v.optional(v.number()),
    dynamodb: loopback,
    sqs: v.optional(loopback),
    autoScaling: v.optional(loopback),
    lambda: v.optional(loopback),
    controls: v.optional(loopback),
    queueUrl: v.optional(loopback),
    aliasArn: v.optional(v.string()),
  }),
);

type FleetState = v.InferOutput<typeof stateSchema>;

function readState(folder: string): FleetState | undefined {
  const path = join(folder, FILES.state);
  const result = v.safeParse(stateSchema, existsSync(path) ? readFileSync(path, 'utf8') : undefined);
  return result.success ? result.output : undefined;
}

/** Returns the fleet whose files are in this folder, unless it was killed and left them behind. */
export function runningFleetIn(folder: string): FleetState | undefined {
  const state = readState(folder);
  return state && isRunning(state) ? state : undefined;
}

export interface FleetFolder {
  readonly stateFile: string;
  /** Returns the file's path. */
  write(name: string, text: string): string;
  /** Replaces a file that `write` has made. A reader sees the old text or the new. */
  rewrite(name: string, text: string): void;
  /** Removes the fleet's files, and the folder if it was made for them and holds nothing else. */
  remove(): void;
}

/**
 * Writes a new fleet's state file. It replaces the files of a dead fleet, but never those of a running fleet or the
 * user's own.
 */
export function takeFolder(folder: string, addresses: Omit<FleetState, 'pid' | 'startTicks'>): FleetFolder {
  const paths = Object.values(FILES).map((name) => join(folder, name));
  const advice = 'or choose another folder with --dir.';
  const running = runningFleetIn(folder);
  if (running)
    throw new SettingError(`A fleet is running in ${folder} already (process ${running.pid}). Stop it, ${advice}`);
  const foreign = !readState(folder) && paths.find((path) => existsSync(path));
  if (foreign) throw new SettingError(`${foreign} is in the way. Move it, ${advice}`);

  function clear(): void {
    for (const path of paths.toReversed()) rmSync(path, { force: true });
  }
  function write(name: string, text: string): string {
    const path = join(folder, name);
    writeFileSync(path, `${text}\n`, { flag: 'wx' });
    return path;
  }
  const made = !existsSync(folder);
  try {
    mkdirSync(folder, { recursive: true });
    if (readState(folder)) clear();
    write(FILES.state, JSON.stringify({ ...nameOf(process.pid), ...addresses } satisfies FleetState));
  } catch (cause) {
    throw new SettingError(`Cannot write in ${folder}: ${messageOf(cause)}. Mend that, ${advice}`, { cause });
  }
  return {
    stateFile: join(folder, FILES.state),
    write,
    rewrite: (name, text) => renameSync(write(`${name}.${process.pid}`, text), join(folder, name)),
    remove() {
      clear();
      if (made && existsSync(folder) && readdirSync(folder).length === 0) rmdirSync(folder);
    },
  };
}
