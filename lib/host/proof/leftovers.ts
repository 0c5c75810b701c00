import type { Hold } from '../../fence/record.ts';
import { runPrefixFor } from '../../fence/recovery.ts';
import {
  type Container,
  containersIn,
  describeContainers,
  isNamedAfter,
  mayBelongTo,
  SuspectContainers,
} from '../process/containers.ts';
import { findMembers, orphansIn, withDescendants } from '../process/lineage.ts';
import { isRunning, isSame, type ProcessStatus, scan } from '../process/proc.ts';

interface MachineScan {
  readonly processes: readonly ProcessStatus[];
  readonly containers: readonly Container[];
  /** The id of the container that this process is in. It can see that one only with `--pid=host`. */
  readonly ownContainer: string | undefined;
}

/** What earlier scans have found of one hold's work. */
interface Traces {
  readonly known: readonly ProcessStatus[];
  readonly suspects: SuspectContainers;
}

/** This is several times as many holds as a record takes. Beyond it, what is remembered of all holds is dropped. */
const MOST_REMEMBERED = 2000;

function hasThisProcess(container: Container, processes: readonly ProcessStatus[]): boolean {
  const first = processes.filter((status) => isSame(container, status));
  return withDescendants(first, processes).some(({ pid }) => pid === process.pid);
}

/** Finds what the dead owners of holds have left running. */
export class Leftovers {
  readonly #traces = new Map<string, Traces>();
  #scan: MachineScan | undefined;

  /** Whether any process or container of the hold's work is still running. It throws if /proc could not be read. */
  exist(holdId: string, hold: Hold): boolean {
    // A client of the agent may use an id again.
    const key = `${holdId} ${hold.pid} ${hold.startTicks}`;
    const traces = this.#traces.get(key) ?? { known: [], suspects: new SuspectContainers() };
    if (traces.known.some(isRunning)) return true;
    const { processes, containers, ownContainer } = this.#sharedScan();
    // The owner was still alive during the shared scan, so that scan cannot show everything that it started.
    if (processes.some((status) => !status.zombie && isSame(hold, status))) return true;

    const mark = runPrefixFor(holdId);
    const known = findMembers(processes, { mark, leaders: hold.processGroups, startTicks: hold.startTicks }).members;
    const running = known.length > 0 || orphansIn(processes, hold.ownGroup, hold).length > 0;
    const younger = containers.filter(({ startTicks = 0 }) => startTicks >= (hold.startTicks ?? 0));
    // The container of a worker that replaces a crashed one is always younger than the hold, and would keep it for ever.
    const isOfThatWork = process.env.IDLEFENCE_RUN_ID?.startsWith(mark);
    const others = younger.filter(({ id }) => id !== ownContainer || isOfThatWork);
    const suspects = traces.suspects.among(others, running);
    if (this.#traces.size > MOST_REMEMBERED) this.#traces.clear();
    this.#traces.set(key, { ...traces, known });
    // A clean-up command ends the hold's containers.
    if (running || hold.needsCleanup) return running;

    // A container counts as the work's until its engine has described it. A later call will see the engine's answer.
    void describeContainers(younger);
    return younger.some(
      (container) =>
        isNamedAfter(container, mark) || (suspects.includes(container) && mayBelongTo(container, mark, false)),
    );
  }

  /** One pass over /proc serves all the holds that are checked together. */
  #sharedScan(): MachineScan {
    if (!this.#scan) {
      const processes = scan();
      const containers = containersIn(processes);
      this.#scan = {
        processes,
        containers,
        ownContainer: containers.find((one) => hasThisProcess(one, processes))?.id,
      };
      queueMicrotask(() => {
        this.#scan = undefined;
      });
    }
    return this.#scan;
  }
}
