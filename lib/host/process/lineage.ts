// Which processes a command has started. `run`, `hold` and the proof that a dead hold's work has ended all ask here.

import { SECOND } from '../../core/timing.ts';
import type { ProcessName } from '../../fence/record.ts';
import { isRunning, isSame, type ProcessStatus, signal } from './proc.ts';

/** A hold names a command that has run for this long. A shorter one costs no write, and is found by its marks. */
export const NAME_COMMAND_AFTER_MS = SECOND;

/** What a process inherits from the work that started it. Any one of these gives it away. */
export interface Lineage {
  /** The id in its environment and in the name of its inherited file. */
  readonly mark: string;
  /** The commands themselves, each of which leads a session unless it shares a terminal. */
  readonly leaders: readonly ProcessName[];
  /** When the work began. No older process is a part of it. */
  readonly startTicks?: number;
  /** The processes that an earlier look found, which may since have lost the parent that they were found by. */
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

/** Stands for a leader, or by a negative pid for its group, that takes signals although /proc does not show it. */
function hiddenMembers(processes: readonly ProcessStatus[], leader: ProcessName): ProcessStatus[] {
  if (processes.some(({ pid, group }) => pid === leader.pid || group === leader.pid)) return [];
  const pid = isRunning(leader) ? leader.pid : -leader.pid;
  if (signal(pid, 0) === 'absent') return [];
  const ids = { pid, parent: 0, group: leader.pid, session: leader.pid, startTicks: 0 };
  return [{ ...ids, name: 'unknown', zombie: false, thread: false }];
}

/** The running processes, out of a scan, that the work has started. */
export function membersOf(processes: readonly ProcessStatus[], lineage: Lineage): ProcessStatus[] {
  const { mark, startTicks = 0, known = [] } = lineage;
  // A pid is not reused while a session goes by it, so a newer process with that pid shows that the session has ended.
  const leaders = lineage.leaders.filter(
    (leader) => !processes.some((status) => status.pid === leader.pid && !isSame(leader, status)),
  );
  const sessions = new Set(leaders.map(({ pid }) => pid));
  const knownByPid = new Map([...known, ...leaders].map((name) => [name.pid, name]));
  const belongs = (status: ProcessStatus): boolean => {
    const earlier = knownByPid.get(status.pid);
    return sessions.has(status.session) || status.marks?.includes(mark) || Boolean(earlier && isSame(earlier, status));
  };
  const candidates = processes.filter(
    (status) => !status.zombie && status.startTicks >= startTicks && status.pid !== process.pid,
  );
  const hidden = leaders.flatMap((leader) => hiddenMembers(processes, leader));
  return [...withDescendants(candidates.filter(belongs), candidates), ...hidden];
}

/**
 * What a dead process may have left in its own group. This is a guess, for work whose children nothing has marked: the
 * group can be its supervisor's too, and so hold orphans of other programs.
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
