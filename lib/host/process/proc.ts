// What the operating system knows of processes. Where there is no /proc, as on macOS, only signals tell anything.
// A function here throws when it could not look, for want of file descriptors say. That is never proof of an absence.
import { existsSync, readdirSync, readFileSync, readlinkSync, statSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import type { ProcessName } from '../../fence/record.ts';

export interface ProcessStatus extends ProcessName {
  /** The first 15 characters of its program's name. */
  readonly name: string;
  readonly parent: number;
  readonly group: number;
  readonly session: number;
  readonly startTicks: number;
  /** The process has ended, and only waits for a parent that may never collect it. */
  readonly zombie: boolean;
  /** The entry is one of a process's further threads, which have pids too. */
  readonly thread: boolean;
  /** The ids of holds and runs that it has inherited, as text to search. Only a scan reads them. */
  readonly marks?: string;
}

export const UNKNOWN = 'unknown';
/**
 * A command inherits a file here that is named after its run. Unlike a variable, it survives `env -i` and a new process
 * title. Shell scripts use the descriptors below 10, and Node keeps those below 17 from its children.
 */
export const MARK_DESCRIPTOR = 23;

/** These errors mean that the process has ended or is another user's, which no later try would change. */
const GONE_OR_PRIVATE = ['ENOENT', 'ESRCH', 'EACCES', 'EPERM'];

function ifVisible<Value>(read: () => Value): Value | undefined {
  try {
    return read();
  } catch (error) {
    if (GONE_OR_PRIVATE.includes((error as NodeJS.ErrnoException).code ?? '')) return undefined;
    throw error;
  }
}

export const readProc = (path: string): string | undefined => ifVisible(() => readFileSync(`/proc/${path}`, 'latin1'));
export const procLink = (path: string): string | undefined => ifVisible(() => readlinkSync(`/proc/${path}`));

/** The size of a plain file. It returns nothing for anything else, such as a pipe, which a read would empty. */
export function procFileSize(path: string): number | undefined {
  const stats = ifVisible(() => statSync(`/proc/${path}`));
  return stats?.isFile() ? stats.size : undefined;
}

export const bootId = (): string => readProc('sys/kernel/random/boot_id')?.trim() ?? UNKNOWN;
export const pidNamespace = (): string => procLink('self/ns/pid') ?? UNKNOWN;

/** Whether /proc is there, and numbers processes as this one does. After `unshare --pid` alone, it does not. */
export const isProcUsable = (): boolean => procLink('self') === String(process.pid);

export function readStatus(pid: number): ProcessStatus | undefined {
  const stat = readProc(`${pid}/stat`);
  if (!stat) return undefined;
  // The program's name comes first, and may itself contain spaces and brackets.
  const nameEnd = stat.lastIndexOf(')');
  const fields = stat.slice(nameEnd + 2).split(' ');
  return {
    pid,
    name: stat.slice(stat.indexOf('(') + 1, nameEnd),
    parent: Number(fields[1]),
    group: Number(fields[2]),
    session: Number(fields[3]),
    startTicks: Number(fields[19]),
    // A main thread that has ended shows as a zombie while the other threads run on.
    zombie: /[ZX]/.test(fields[0] ?? '') && Number(fields[17]) <= 1,
    thread: fields[35] === '-1',
  };
}

/** A process that cannot be inspected is named by its pid alone, so that any process with that pid counts as it. */
export function nameOf(pid: number): ProcessName {
  try {
    const status = readStatus(pid);
    return status ? { pid, startTicks: status.startTicks } : { pid };
  } catch {
    return { pid };
  }
}

export const isSame = (name: ProcessName, status: ProcessName): boolean =>
  name.pid === status.pid && (name.startTicks === undefined || name.startTicks === status.startTicks);

/** Sends a signal, or with 0 only asks. A negative target is a process group. */
export function signal(target: number, name: NodeJS.Signals | 0): 'sent' | 'absent' | 'forbidden' {
  try {
    process.kill(target, name);
    return 'sent';
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ESRCH' ? 'absent' : 'forbidden';
  }
}

/** A process that exists but cannot be inspected counts as running. */
export function isRunning(name: ProcessName): boolean {
  if (signal(name.pid, 0) === 'absent') return false;
  try {
    const status = readStatus(name.pid);
    return !status || (!status.zombie && isSame(name, status));
  } catch {
    return true;
  }
}

/** The processes that a scan can leave out, since they are too old to have been started by the work in question. */
export interface ScanLimit {
  readonly startTicks?: number;
  /** The first process of the work, if it is so recent that the pids cannot have gone full circle since. */
  readonly recentPid?: number;
}

/** Beyond this many pids, listing the processes that exist is the cheaper way. */
const MOST_PROBED = 1000;
const MOST_LISTINGS = 50;

/** Linux hands out pids in rising order, so what started after the recent ones lies between them and the last. */
function listPids(recentPids: readonly number[]): number[] {
  const first = Math.min(...recentPids);
  const last = first > 0 ? Number(readProc('sys/kernel/ns_last_pid') ?? 0) : 0;
  if (first > 0 && Math.max(...recentPids) <= last && last - first <= MOST_PROBED) {
    return Array.from({ length: last - first + 1 }, (_, index) => first + index);
  }
  return readdirSync('/proc').map(Number).filter(Boolean);
}

function readMarks(pid: number): string {
  const variables = readProc(`${pid}/environ`)?.split('\0') ?? [];
  const path = `${pid}/fd/${MARK_DESCRIPTOR}`;
  const file = (existsSync(`/proc/${path}`) && procLink(path)) || '';
  return [...variables, file].filter((text) => text.includes('idlefence-')).join('\0');
}

/**
 * Lists the machine's processes. One that forks and ends in mid-scan would hide its child, so whenever a listed process
 * turns out to have ended, the processes that are new since that listing are read too.
 */
export function scan(limits: readonly ScanLimit[] = [{}]): ProcessStatus[] {
  if (process.platform !== 'linux') return [];
  if (!isProcUsable()) throw new Error("/proc is not mounted, or shows another pid namespace's processes");
  const oldest = Math.min(...limits.map(({ startTicks = 0 }) => startTicks));
  const read = new Set<number>();
  const found: ProcessStatus[] = [];
  for (let listings = 1; listings <= MOST_LISTINGS; listings++) {
    let complete = true;
    for (const pid of listPids(limits.map(({ recentPid = 0 }) => recentPid)).filter((each) => !read.has(each))) {
      read.add(pid);
      const status = existsSync(`/proc/${pid}`) ? readStatus(pid) : undefined;
      if (status?.thread) continue;
      const marks = status && !status.zombie && status.startTicks >= oldest ? readMarks(pid) : undefined;
      if (status) found.push({ ...status, marks });
      // A process that ended just after its status was read shows no marks.
      if (!status || status.zombie || (marks === '' && !isRunning(status))) complete = false;
    }
    if (complete) return found;
  }
  throw new Error('processes start and end faster than they can be listed');
}

let pending: { readonly limits: ScanLimit[]; readonly processes: Promise<ProcessStatus[]> } | undefined;

/** Makes a scan that begins after this call. Jobs that end together share one, which keeps the cost linear. */
export function nextScan(limit: ScanLimit = {}): Promise<ProcessStatus[]> {
  const limits = pending?.limits ?? [];
  limits.push(limit);
  pending ??= {
    limits,
    processes: setImmediate().then(() => {
      pending = undefined;
      return scan(limits);
    }),
  };
  return pending.processes;
}
