// Finds the processes that a command has started, for `run`, for `hold`, and for the proof that a hold's work has
// ended.

import { SECOND } from '../../core/timing.ts';
import type { ProcessName } from '../../fence/record.ts';
import { isRunning, isSame, type ProcessStatus, signal } from './proc.ts';

/** A hold names a command that has run for this long. A shorter one costs no write, and is found by its marks. */
export const NAME_COMMAND_AFTER_MS = SECOND;

/** What a process inherits from the work that started it. Any one of these shows that it belongs to the work. */
export interface Lineage {
  /** The id that a process has in its environment, and in the name of an inherited file. */
  readonly mark: string;
  /** The commands themselves, each of which leads a session unless it shares a terminal. */
  readonly leaders: readonly ProcessName[];
  /** When the work began. No older process is a part of it. */
  readonly startTicks?: number;
  /** The processes that an earlier scan found. They may since have lost the parent that they were found by. */
  readonly known?: readonly ProcessName[];
}

/** `processes`, with all their descendants among `candidates`. */
export function withDescendants(
  processes: readonly ProcessStatus[],
  candidates: readonly ProcessStatus[],
): ProcessStatus[] {
  if (processes.length === 0) return [];
  const children = Map.groupBy(candidates, ({ parent }) => parent);
  const found = new Set(processes);
  for (const { pid } of found) for (const child of children.get(pid) ?? []) found.add(child);
  return [...found];
}

/**
 * Makes up an entry for a leader that takes signals although /proc does not show it. If only its group is left, the
 * entry has a negative pid.
 */
function hiddenMembers(processes: readonly ProcessStatus[], leader: ProcessName): ProcessStatus[] {
  if (processes.some(({ pid, group }) => pid === leader.pid || group === leader.pid)) return [];
  const pid = isRunning(leader) ? leader.pid : -leader.pid;
  if (signal(pid, 0) === 'absent') return [];
  const ids = { pid, parent: 0, group: leader.pid, session: leader.pid, startTicks: 0 };
  return [{ ...ids, name: 'unknown', zombie: false, thread: false }];
}

export interface Membership {
  readonly members: readonly ProcessStatus[];
  /** A member was found only through `known`. It has shed every mark, so no other process could tell that it is a member. */
  readonly hasUnmarked: boolean;
}

/** Finds the running processes in a scan that the work has started. */
export function findMembers(processes: readonly ProcessStatus[], lineage: Lineage): Membership {
  const { mark, startTicks = 0, known = [] } = lineage;
  // A pid is not reused while a session goes by it, so a newer process with that pid shows that the session has ended.
  const leaders = lineage.leaders.filter(
    (leader) => !processes.some((status) => status.pid === leader.pid && !isSame(leader, status)),
  );
  const sessions = new Set(leaders.map(({ pid }) => pid));
  const isMarked = (status: ProcessStatus): boolean =>
    sessions.has(status.session) || status.marks?.includes(mark) || leaders.some((leader) => isSame(leader, status));
  const knownByPid = new Map(known.map((name) => [name.pid, name]));
  const wasKnown = (status: ProcessStatus): boolean => {
    const earlier = knownByPid.get(status.pid);
    return earlier !== undefined && isSame(earlier, status);
  };
  const candidates = processes.filter(
    (status) => !status.zombie && status.startTicks >= startTicks && status.pid !== process.pid,
  );
  const hidden = leaders.flatMap((leader) => hiddenMembers(processes, leader));
  const marked = withDescendants(candidates.filter(isMarked), candidates);
  const all = withDescendants([...marked, ...candidates.filter(wasKnown)], candidates);
  return { members: [...all, ...hidden], hasUnmarked: all.length > marked.length };
}

/**
 * Finds what a dead process may have left in its own process group. This is a guess, for work whose children carry no
 * mark: the group can be its supervisor's too, and so contain orphans of other programs.
 */
export function orphansIn(
  processes: readonly ProcessStatus[],
  group: number | undefined,
  { startTicks = 0 }: ProcessName,
): ProcessStatus[] {
  const members = processes.filter((status) => status.group === group && !status.zombie);
  const pids = new Set(members.map(({ pid }) => pid));
  const isOrphan = ({ pid, parent }: ProcessStatus): boolean =>
    ![group, process.pid, process.ppid].includes(pid) && (parent === 1 || !pids.has(parent));
  return members.filter((status) => status.startTicks >= startTicks && isOrphan(status));
}
