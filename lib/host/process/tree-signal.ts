// Gets a signal past wrappers to the program that does the work, once, and keeps it from that program's children.
import { sleep } from '../../core/clock.ts';
import { SECOND } from '../../core/timing.ts';
import { withDescendants } from './lineage.ts';
import { isSame, type ProcessStatus, signal as send } from './proc.ts';
import { classifyTrap, handles, ignores, isLauncher, isShell, readsFrom } from './signal-handling.ts';
import type { ProcessTree, TreeServices } from './tree.ts';

type Processes = readonly ProcessStatus[];

/**
 * Why the signal is sent. A `job` is asked to checkpoint, and would end by itself in any case. A `service` ends only if
 * it is made to. With `end`, no script may go on to its next step. A `hint`, such as to reload, asks nothing to end.
 * A `runner` is a service whose jobs may be using daemons of their own, which are spared until it has exited.
 */
export type SignalPurpose = 'job' | 'service' | 'runner' | 'end' | 'hint';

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
  readonly #purpose: SignalPurpose;
  readonly #services: TreeServices;
  readonly #signalled: ProcessStatus[] = [];
  #passedOnByScript = false;
  /**
   * The wrappers around the signalled processes get no signal. They would die of it, and lose their programs' exit
   * status.
   */
  readonly #spared: ProcessStatus[] = [];

  constructor(tree: ProcessTree, signal: NodeJS.Signals, purpose: SignalPurpose, services: TreeServices) {
    this.#tree = tree;
    this.#signal = signal;
    this.#purpose = purpose;
    this.#services = services;
  }

  /** Sends the signal, and then follows the wrappers that it has spared, since they may start more. It never rejects. */
  async deliver(): Promise<void> {
    const { clock } = this.#services;
    while (!this.#tryTo(this.#send, await this.#tree.members())) await sleep(clock, SECOND / 4);
    if (this.#spared.length === 0 || this.#purpose === 'hint') return;
    let lastAtWork = clock.monotonic();
    for await (const members of this.#tree.watch(this.#tree.exitSignal)) {
      if (members.some((status) => isAmong(this.#signalled, status))) lastAtWork = clock.monotonic();
      else if (this.#purpose === 'job' || clock.monotonic() - lastAtWork < LAST_STEPS_MS) {
        this.#tryTo(this.#sendToNextStep, members);
      } else this.#tryTo(this.#send, members);
    }
  }

  /**
   * Call this after the command has exited. It signals what the command left behind, and waits for every signalled
   * process.
   */
  async outlast(until: AbortSignal): Promise<void> {
    this.wentPastWrapper ||= this.#passedOnByScript;
    const isAtWork = (status: ProcessStatus): boolean => isAmong(this.#signalled, status);
    for await (const members of this.#tree.watch(until)) {
      if (members.some((status) => isAtWork(status) || isAmong(this.#spared, status))) continue;
      if (this.#tryTo(this.#send, members) && !members.some(isAtWork)) return;
    }
  }

  /**
   * Runs `step` on the members that have not had the signal, themselves or through an ancestor. Returns false if /proc
   * could not be read. Whoever had the signal before such a failure is remembered, and gets no second one.
   */
  #tryTo(step: (members: Processes) => void, members: Processes): boolean {
    const signalled = members.filter((status) => isAmong(this.#signalled, status));
    const informed = new Set(withDescendants(signalled, members));
    const leader = members.filter((status) => isSame(this.#tree.leader, status));
    const inReach =
      this.#purpose === 'runner' && !this.#tree.exitSignal.aborted ? withDescendants(leader, members) : members;
    try {
      step.call(
        this,
        inReach.filter((status) => !informed.has(status)),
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
      for (const status of this.#pastLaunchers(outermost(members), members)) this.#signalProcess(status);
    else this.#sendTo(handlers, members, this.#purpose === 'end');
  }

  /**
   * Signals the program that a script has gone on to. If it is the same program again, the script is a loop that would
   * never end, so the script gets the signal too.
   */
  #sendToNextStep(members: Processes): void {
    const handlers = this.#handlersAmong(outermost(members), members);
    const isLoop = handlers.some(({ name, parent }) =>
      this.#signalled.some((one) => one.name === name && one.parent === parent),
    );
    this.#sendTo(handlers, members, isLoop);
  }

  #sendTo(handlers: Processes, members: Processes, endsWrappers: boolean): void {
    const byPid = new Map(members.map((status) => [status.pid, status]));
    const wrappers = new Set(handlers.flatMap(({ parent }) => byPid.get(parent) ?? []));
    for (const { parent } of wrappers) if (byPid.has(parent)) wrappers.add(byPid.get(parent) as ProcessStatus);
    for (const wrapper of wrappers) {
      // A launcher such as `timeout` is always spared, because the signal would make it kill its program.
      if (endsWrappers && !isLauncher(wrapper)) this.#signalProcess(wrapper);
      else this.#spared.push(wrapper);
    }
    // A logger at the end of a pipeline must outlive the program that writes to it.
    for (const handler of handlers.filter((reader) => !handlers.some((writer) => readsFrom(reader, writer)))) {
      this.wentPastWrapper ||= handler.pid !== this.#tree.leader.pid;
      if (isShell(handler)) this.#signalScript(handler, members);
      else this.#signalProcess(handler);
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

  #signalProcess(status: ProcessStatus): void {
    if (ignores(status, this.#signal) || send(status.pid, this.#signal) !== 'sent') return;
    this.#signalled.push(status);
  }

  /** A script's trap decides how its programs are stopped. They get the signal from us only if it cannot or does not. */
  #signalScript(script: ProcessStatus, members: Processes): void {
    const programs = this.#handlersAmong(childrenOf(script, members), members);
    const trap = classifyTrap(script);
    this.wentToScript = true;
    this.#signalProcess(script);
    if (trap === 'passes-it-on') {
      this.#signalled.push(...programs);
      this.#passedOnByScript ||= programs.length > 0;
    } else if (trap === 'waits-for-program' && ['service', 'runner'].includes(this.#purpose)) {
      this.#sendTo(programs, [], false);
    } else if (programs[0] && this.#purpose !== 'hint') {
      const message =
        `The script ${script.name} traps ${this.#signal}, so ${programs[0].name} gets it only if the script exits first. ` +
        'If it should get it at once, start it with exec.';
      this.#services.log({ level: 'info', event: 'signal-trapped', message });
    }
  }
}
