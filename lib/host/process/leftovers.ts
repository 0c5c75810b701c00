import type { Hold } from '../../fence/record.ts';
import { runPrefixFor } from '../../fence/recovery.ts';
import { type Container, containersIn, describeContainers, isNamedAfter, mayBelongTo } from './containers.ts';
import { membersOf, orphansIn } from './lineage.ts';
import { isRunning, isSame, type ProcessStatus, scan } from './proc.ts';

interface Look {
  readonly processes: readonly ProcessStatus[];
  readonly containers: readonly Container[];
}

/** What earlier looks found of one hold's work. */
interface Traces {
  readonly known: readonly ProcessStatus[];
  /** The containers that were running when its last process was first found gone. It cannot have started a later one. */
  readonly suspects?: readonly Container[];
}

/** Several times the holds that a record takes. Forgetting them all costs a scan, and no more. */
const MOST_REMEMBERED = 2000;

/** Finds what the dead owners of holds have left running. */
export class Leftovers {
  readonly #traces = new Map<string, Traces>();
  #look: Look | undefined;

  /** Throws if it could not look. */
  exist(holdId: string, hold: Hold): boolean {
    // A client of the agent may use an id again.
    const key = `${holdId} ${hold.pid} ${hold.startTicks}`;
    const traces = this.#traces.get(key) ?? { known: [] };
    if (traces.known.some(isRunning)) return true;
    const { processes, containers } = this.#sharedLook();
    // The owner has died since that look, which so cannot show all that it started.
    if (processes.some((status) => !status.zombie && isSame(hold, status))) return true;

    const mark = runPrefixFor(holdId);
    const known = membersOf(processes, { mark, leaders: hold.processGroups, startTicks: hold.startTicks });
    const running = known.length > 0 || orphansIn(processes, hold.ownGroup, hold).length > 0;
    const younger = containers.filter(({ startTicks = 0 }) => startTicks >= (hold.startTicks ?? 0));
    const suspects = running ? undefined : (traces.suspects ?? younger);
    if (this.#traces.size > MOST_REMEMBERED) this.#traces.clear();
    this.#traces.set(key, { known, suspects });
    // A clean-up command ends the hold's containers.
    if (running || hold.needsCleanup) return running;

    // Until its engine has answered, which a later look will see, a container counts.
    void describeContainers(younger);
    return younger.some(
      (container) =>
        isNamedAfter(container, mark) ||
        (suspects?.some((suspect) => isSame(suspect, container)) && mayBelongTo(container, mark, false)),
    );
  }

  /** One pass over /proc serves all the holds that are checked together. */
  #sharedLook(): Look {
    if (!this.#look) {
      const processes = scan();
      this.#look = { processes, containers: containersIn(processes) };
      queueMicrotask(() => {
        this.#look = undefined;
      });
    }
    return this.#look;
  }
}
