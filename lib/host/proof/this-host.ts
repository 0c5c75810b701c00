// What this machine can prove about the processes behind a hold (rule 4).
import { SettingError } from '../../core/errors.ts';
import { SECOND } from '../../core/timing.ts';
import type { Host } from '../../fence/ports.ts';
import type { Hold, ProcessName } from '../../fence/record.ts';
import { runPrefixFor } from '../../fence/recovery.ts';
import { bootId, isProcUsable, isRunning, nameOf, pidNamespace, readStatus, UNKNOWN } from '../process/proc.ts';
import { Leftovers } from './leftovers.ts';

function isAncestor({ pid, startTicks }: ProcessName): boolean {
  try {
    let ancestor = readStatus(process.ppid);
    while (ancestor && ancestor.pid !== pid) ancestor = readStatus(ancestor.parent);
    return ancestor !== undefined && ancestor.startTicks === startTicks;
  } catch {
    // The hold then counts as other work, which is waited for. The next write asks again.
    return false;
  }
}

/**
 * Whoever starts a job's command must keep it in `processGroups` until all of its processes have ended.
 * @param jobsShareGroup jobs run in this process, so what they start is in this process's own group
 */
export function thisHost(processGroups: ReadonlySet<ProcessName>, jobsShareGroup: boolean): Host {
  if (process.platform === 'linux' && !isProcUsable()) {
    throw new SettingError("The jobs' processes cannot be seen. Mount /proc for this pid namespace.");
  }
  const self = {
    boot: bootId(),
    pidNamespace: pidNamespace(),
    ...nameOf(process.pid),
    uid: process.geteuid?.(),
    ownGroup: jobsShareGroup ? readStatus(process.pid)?.group || undefined : undefined,
  };
  const leftovers = new Leftovers();
  return {
    describe: () => ({ ...self, processGroups: [...processGroups] }),

    examine(holdId: string, hold: Hold) {
      if (hold.boot !== self.boot) return [hold.boot, self.boot].includes(UNKNOWN) ? 'out-of-sight' : 'rebooted';
      if (hold.pidNamespace !== self.pidNamespace) return 'out-of-sight';
      if (isRunning(hold)) return 'running';
      // Only root can read the marks of another user's processes.
      if (self.uid !== 0 && hold.uid !== undefined && hold.uid !== self.uid) return 'out-of-sight';
      try {
        return leftovers.exist(holdId, hold) ? 'left-running' : 'ended';
      } catch {
        // Rule 4: failing to look is not proof.
        return 'out-of-sight';
      }
    },

    isParentHold(holdId, hold, now) {
      if (process.env.IDLEFENCE_RUN_ID?.startsWith(`${runPrefixFor(holdId)}-`)) return true;
      if (hold.pidNamespace !== self.pidNamespace) return false;
      // Work that began after this process did cannot have started it.
      const { jobs, starts } = hold.outlook ?? {};
      const bornAt = now - process.uptime() * SECOND;
      if (starts && starts.length === jobs && starts.every((start) => start > bornAt)) return false;
      return isAncestor(hold);
    },
  };
}
