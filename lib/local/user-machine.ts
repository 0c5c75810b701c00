// A local instance that runs the user's own worker.
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { systemRuntime } from '../aws/runtime.ts';
import { sleep } from '../core/clock.ts';
import { SECOND } from '../core/timing.ts';
import { findMembers } from '../host/process/lineage.ts';
import { scan, signal } from '../host/process/proc.ts';
import { describeExit } from '../host/process/tree.ts';
import type { Endpoints } from './environment.ts';
import { LocalMachine, spawnWorker } from './machine.ts';
import type { InstanceFacts } from './servers/metadata-server.ts';

/** As in the systemd unit that the construct installs. */
const RESTART_MS = 10 * SECOND;

export interface UserWorker {
  /** The whole worker, with its arguments. */
  readonly words: readonly string[];
  /** Gets each line that the worker or a job prints. */
  onLine(id: string, line: string): void;
  /** The worker has ended by itself. `how` continues a sentence, as in "exited with 1". */
  onExit(id: string, how: string): void;
}

export class UserMachine extends LocalMachine {
  readonly #worker: UserWorker;
  /** Every process on the instance inherits this, which is how a job that leads its own process group is found. */
  readonly #mark = `idlefence-local-${systemRuntime.random.id()}`;

  constructor(
    facts: InstanceFacts,
    endpoints: Endpoints,
    settings: Readonly<Record<string, string>>,
    worker: UserWorker,
  ) {
    super(facts, endpoints, settings);
    this.#worker = worker;
  }

  protected override async runWorker(env: NodeJS.ProcessEnv): Promise<void> {
    const { signal: off } = this.power;
    while (!off.aborted) {
      await this.#runOnce({ ...env, IDLEFENCE_LOCAL_MACHINE: this.#mark });
      await sleep(systemRuntime.clock, RESTART_MS, off);
    }
  }

  async #runOnce(env: NodeJS.ProcessEnv): Promise<void> {
    const { id } = this.facts;
    const { signal: off } = this.power;
    const child = spawnWorker(this.#worker.words, env);
    const streams = [child.stdout, child.stderr] as Readable[];
    for (const stream of streams) createInterface(stream).on('line', (line) => this.#worker.onLine(id, line));
    const closed = new Promise((resolve) => child.on('close', resolve));
    const killAll = (): void => this.#killAll(child.pid);
    off.addEventListener('abort', killAll);
    const [code, endedBy] = await once(child, 'exit').finally(() => off.removeEventListener('abort', killAll));
    // systemd too ends what a worker leaves behind.
    killAll();
    // A process that has shed its mark may keep the output open for ever.
    const cancel = systemRuntime.clock.after(SECOND, () => {
      for (const stream of child.stdio) stream?.destroy();
    });
    await closed.finally(cancel);
    if (!off.aborted) this.#worker.onExit(id, describeExit({ code, signal: endedBy }));
  }

  #killAll(workerPid: number | undefined): void {
    // The scan comes first, since a job that has cleared its environment is known only by its parent.
    const { members } = findMembers(scan(), { mark: this.#mark, leaders: [] });
    if (workerPid !== undefined) signal(-workerPid, 'SIGKILL');
    for (const { pid, group } of members) signal(pid === group ? -pid : pid, 'SIGKILL');
  }
}
