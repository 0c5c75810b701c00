// Gets a signal past wrappers to the program that does the work, once, and keeps it from that program's children.
import { sleep } from '../../core/clock.ts';
import { SECOND } from '../../core/timing.ts';
import { withDescendants } from './lineage.ts';
import { isSame, type ProcessStatus, signal as send } from './proc.ts';
import { handles, ignores, isLauncher, isShell, readsFrom, trapOf } from './signal-habits.ts';
import type { ProcessTree, TreeServices } from './tree.ts';

type Processes = readonly ProcessStatus[];

/**
 * Why the signal is sent. A `job` ends by itself in any case, and a `service` only if it is made to. For `end`, no script
 * may go on to its next step. A `hint`, such as to reload, asks nothing to end.
 */
export type Purpose = 'job' | 'service' | 'end' | 'hint';

/** How long a service's script may go on after its program has exited, before it gets the signal too. */
const LAST_STEPS_MS = 10 * SECOND;

const isAmong = (processes: Processes, status: ProcessStatus): boolean =>
  processes.some((other) => isSame(other, status));

const childrenOf = ({ pid }: ProcessStatus, members: Processes): Processes =>
  members.filter(({ parent }) => parent === pid);

function outermost(processes: Processes): Processes {
  const pids = new Set(processes.map(({ pid }) => pid));
  return processes.filter(({ parent }) => !pids.has(parent));
}

/** One signal on its way through a command's processes. */
export class TreeSignal {
  /** A program behind a wrapper had the signal, so the command's exit status may not be that program's. */
  wentPastWrapper = false;
  /** A script's trap had the signal, and may exit without waiting for its program. */
  wentToScript = false;
  readonly #tree: ProcessTree;
  readonly #signal: NodeJS.Signals;
  readonly #purpose: Purpose;
  readonly #services: TreeServices;
  readonly #told: ProcessStatus[] = [];
  #passedOnByScript = false;
  /** The wrappers around the told. They would die of the signal, and their programs' exit status with them. */
  readonly #spared: ProcessStatus[] = [];

  constructor(tree: ProcessTree, signal: NodeJS.Signals, purpose: Purpose, services: TreeServices) {
    this.#tree = tree;
    this.#signal = signal;
    this.#purpose = purpose;
    this.#services = services;
  }

  /** Sends the signal, and then follows the wrappers that it has spared, since they may start more. It never rejects. */
  async deliver(exited: AbortSignal): Promise<void> {
    const { clock } = this.#services;
    while (!this.#tryTo(this.#send, await this.#tree.members())) await sleep(clock, SECOND / 4);
    if (this.#spared.length === 0 || this.#purpose === 'hint') return;
    let lastAtWork = clock.monotonic();
    for await (const members of this.#tree.watch(exited)) {
      if (members.some((status) => isAmong(this.#told, status))) lastAtWork = clock.monotonic();
      else if (this.#purpose === 'job' || clock.monotonic() - lastAtWork < LAST_STEPS_MS) {
        this.#tryTo(this.#sendToNextStep, members);
      } else this.#tryTo(this.#send, members);
    }
  }

  /** For after the command has exited: signals what it has left behind, and waits for all that has had the signal. */
  async outlast(until: AbortSignal): Promise<void> {
    this.wentPastWrapper ||= this.#passedOnByScript;
    const isAtWork = (status: ProcessStatus): boolean => isAmong(this.#told, status);
    for await (const members of this.#tree.watch(until)) {
      if (members.some((status) => isAtWork(status) || isAmong(this.#spared, status))) continue;
      if (this.#tryTo(this.#send, members) && !members.some(isAtWork)) return;
    }
  }

  /** Says whether /proc could be read. Whoever had the signal before a failure is remembered, and gets no second. */
  #tryTo(step: (members: Processes) => void, members: Processes): boolean {
    const told = members.filter((status) => isAmong(this.#told, status));
    const informed = new Set(withDescendants(told, members));
    try {
      step.call(
        this,
        members.filter((status) => !informed.has(status)),
      );
      return true;
    } catch {
      return false;
    }
  }

  #send(members: Processes): void {
    const handlers = this.#handlersAmong(outermost(members), members);
    // With no handler anywhere, dying of the signal is how the command obeys it.
    if (handlers.length === 0)
      for (const status of this.#pastLaunchers(outermost(members), members)) this.#tell(status);
    else this.#sendTo(handlers, members, this.#purpose === 'end');
  }

  /** A script that starts the same program again is a loop, which would never end. */
  #sendToNextStep(members: Processes): void {
    const handlers = this.#handlersAmong(outermost(members), members);
    const isLoop = handlers.some(({ name, parent }) =>
      this.#told.some((one) => one.name === name && one.parent === parent),
    );
    this.#sendTo(handlers, members, isLoop);
  }

  #sendTo(handlers: Processes, members: Processes, endsWrappers: boolean): void {
    const byPid = new Map(members.map((status) => [status.pid, status]));
    const wrappers = new Set(handlers.flatMap(({ parent }) => byPid.get(parent) ?? []));
    for (const { parent } of wrappers) if (byPid.has(parent)) wrappers.add(byPid.get(parent) as ProcessStatus);
    for (const wrapper of wrappers) {
      // A launcher would take its program with it.
      if (endsWrappers && !isLauncher(wrapper)) this.#tell(wrapper);
      else this.#spared.push(wrapper);
    }
    // A logger at the end of a pipeline must outlive the program that writes to it.
    for (const handler of handlers.filter((reader) => !handlers.some((writer) => readsFrom(reader, writer)))) {
      this.wentPastWrapper ||= handler.pid !== this.#tree.leader.pid;
      if (isShell(handler)) this.#tellScript(handler, members);
      else this.#tell(handler);
    }
  }

  /** The outermost processes, from these down, that handle the signal. */
  #handlersAmong(processes: Processes, members: Processes): Processes {
    return processes.flatMap((status) =>
      handles(status, this.#signal) || this.#isOnlyWayIn(status, members)
        ? [status]
        : this.#handlersAmong(childrenOf(status, members), members),
    );
  }

  /** Only `sudo` itself can pass a signal to what it runs as another user. */
  #isOnlyWayIn(status: ProcessStatus, members: Processes): boolean {
    return isLauncher(status) && childrenOf(status, members).some(({ pid }) => send(pid, 0) === 'forbidden');
  }

  #pastLaunchers(processes: Processes, members: Processes): Processes {
    return processes.flatMap((status) => {
      const children = childrenOf(status, members);
      return isLauncher(status) && children.length > 0 ? this.#pastLaunchers(children, members) : [status];
    });
  }

  #tell(status: ProcessStatus): void {
    if (ignores(status, this.#signal) || send(status.pid, this.#signal) !== 'sent') return;
    this.#told.push(status);
  }

  /** A script's trap decides how its programs are stopped. They get the signal from us only if it cannot or does not. */
  #tellScript(script: ProcessStatus, members: Processes): void {
    const programs = this.#handlersAmong(childrenOf(script, members), members);
    const trap = trapOf(script);
    this.wentToScript = true;
    this.#tell(script);
    if (trap === 'passes-it-on') {
      this.#told.push(...programs);
      this.#passedOnByScript ||= programs.length > 0;
    } else if (trap === 'waits-for-program' && this.#purpose === 'service') {
      this.#sendTo(programs, [], false);
    } else if (programs[0] && this.#purpose !== 'hint') {
      const message =
        `The script ${script.name} traps ${this.#signal}, so ${programs[0].name} gets it only if the script exits first. ` +
        'If it should get it at once, start it with exec.';
      this.#services.log({ level: 'info', event: 'signal-trapped', message });
    }
  }
}
