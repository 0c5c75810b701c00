// `idlefence hold`: a command, or a long-lived service, under a hold that the agent keeps.
import { basename } from 'node:path';
import { type Runtime, sleep } from '../../core/clock.ts';
import type { Log } from '../../core/ports.ts';
import { SECOND } from '../../core/timing.ts';
import type { ProcessName } from '../../fence/record.ts';
import { CLIENT_HOLD_PREFIX, runPrefixFor } from '../../fence/recovery.ts';
import { NAME_COMMAND_AFTER_MS } from '../process/lineage.ts';
import { statusAfterSignal } from '../process/tree.ts';
import { AgentClient, type AgentReply, describeFailure, EXIT_STATUS, PAUSE_MS, TRIES, untilReached } from './client.ts';
import { ENDING_SIGNALS, HeldRun, type Leftover } from './held-run.ts';

export interface HeldCommandOptions extends Runtime {
  readonly socket: string;
  readonly name?: string;
  readonly despiteCordon: boolean;
  /** What tells a service to finish its work and exit. */
  readonly stopSignal: NodeJS.Signals;
  /** The service's jobs take holds of their own. */
  readonly runner?: boolean;
  /** The command is a service whose jobs take none. */
  readonly service?: boolean;
  readonly log: Log;
}

const PASSED_ON: readonly NodeJS.Signals[] = [...ENDING_SIGNALS, 'SIGHUP', 'SIGUSR1', 'SIGUSR2'];
const KEEP_ALIVE_MS = 5 * SECOND;

interface CommandOutcome {
  readonly status: number;
  /** The service was told to stop because the instance is to leave, and may be started again. */
  readonly drained?: boolean;
}

export class HeldCommand {
  readonly #words: readonly string[];
  readonly #options: HeldCommandOptions;
  readonly #agent: AgentClient;
  readonly #ending = new AbortController();
  #current: Promise<HeldRun> | undefined;

  constructor(words: readonly string[], options: HeldCommandOptions) {
    this.#words = words;
    this.#options = options;
    this.#agent = new AgentClient(options.socket);
    for (const signal of PASSED_ON) process.on(signal, () => this.#passOn(signal));
  }

  /** Runs the command once, and resolves with the status to exit with. */
  async once(): Promise<number> {
    const id = this.#options.random.id();
    const reply = await untilReached(() => this.#hold(id), this.#options.clock, this.#ending.signal);
    if (reply.status === 200) return (await this.#run(id, reply, false)).status;
    this.#explain(reply);
    return reply.status === 409 ? EXIT_STATUS.refused : EXIT_STATUS.noAgent;
  }

  /** Runs the command whenever the instance takes work, until it exits by itself or this process is told to end. */
  async serve(): Promise<number> {
    const { clock, random } = this.#options;
    let id = random.id();
    let explained = '';
    while (!this.#ended) {
      const reply = await this.#hold(id);
      if (reply.status === 200) {
        const { status, drained } = await this.#run(id, reply, true);
        if (!drained || this.#ended) return status;
        [id, explained] = [random.id(), ''];
        continue;
      }
      if (explained !== `${reply.state ?? reply.error}`) this.#explain(reply);
      explained = `${reply.state ?? reply.error}`;
      if (reply.error === 'EACCES') return EXIT_STATUS.noAgent;
      // Each request for a hold costs a write, so none is made while it would be refused.
      let { state } = reply;
      while (state && state !== 'open') ({ state } = await this.#agent.state(state, this.#ending.signal));
      await sleep(clock, reply.state || reply.status === 0 ? PAUSE_MS : KEEP_ALIVE_MS, this.#ending.signal);
    }
    return 0;
  }

  get #ended(): boolean {
    return this.#ending.signal.aborted;
  }

  #hold(id: string, command?: ProcessName): Promise<AgentReply> {
    const { name = basename(this.#words[0] ?? ''), despiteCordon, runner, service } = this.#options;
    return this.#agent.hold(id, { name: name.slice(0, 80), despiteCordon, runner, service }, command);
  }

  async #passOn(signal: NodeJS.Signals): Promise<void> {
    if (ENDING_SIGNALS.includes(signal) || (signal === 'SIGHUP' && !this.#current)) this.#ending.abort(signal);
    const run = await this.#current?.catch(() => undefined);
    await run?.passOn(signal);
  }

  #explain(reply: AgentReply): void {
    const { socket, log } = this.#options;
    log({ level: 'warn', event: 'not-held', message: describeFailure(reply, socket), why: reply.state });
  }

  async #run(id: string, held: AgentReply, isService: boolean): Promise<CommandOutcome> {
    const over = new AbortController();
    let run: HeldRun | undefined;
    let reminding: Promise<void> | undefined;
    let leftToAgent = false;
    try {
      if (this.#ended) return { status: statusAfterSignal(this.#ending.signal.reason) };
      const agentCleansUp = held.afterExit === 'prove-and-clean-up';
      const options = { ...this.#options, agentCleansUp, stopSignal: isService ? this.#options.stopSignal : undefined };
      this.#current = HeldRun.start(this.#words, `${runPrefixFor(CLIENT_HOLD_PREFIX + id)}-0`, options);
      run = await this.#current;
      reminding = this.#remind(id, run.leader, held, over.signal);
      if (isService) void this.#watch(over.signal, run);
      const status = await run.finished();
      const left = await run.leftovers();
      this.#warnOf(left);
      // A service that has put itself in the background must still be told when the instance is to leave.
      const mayExit = this.#ended || !isService || (!run.drained && status !== 0);
      const stillNeeded = left.length > 0 || (agentCleansUp && status !== 0);
      // This process exits with the command's status. The agent ends the hold on proof, as if it had been killed.
      if (mayExit && stillNeeded && held.afterExit && !run.hasUnmarkedLeftovers) {
        leftToAgent = (await this.#hold(id, run.leader)).status === 200;
      }
      leftToAgent ||= !(await run.outlast(left));
      return { status, drained: run.drained };
    } finally {
      over.abort();
      run?.close();
      this.#current = undefined;
      // A reminder that came after the release would bring the hold back.
      await reminding;
      if (!leftToAgent) await this.#release(id, isService);
    }
  }

  #warnOf(left: readonly Leftover[]): void {
    if (left.length === 0) return;
    const some = left.slice(0, 5).map(({ kind, name, pid }) => `the ${kind} ${name} (pid ${Math.abs(pid)})`);
    const message = `The command has ended, but the hold stays for what it left running: ${some.join(', ')}.`;
    this.#options.log({ level: 'warn', event: 'left-running', message });
  }

  /**
   * Releases the hold. If the agent is away, it ends the hold on proof once this process has exited. So only a process
   * that goes on running must keep trying.
   */
  async #release(id: string, staying: boolean): Promise<void> {
    for (let tries = 1; (await this.#agent.release(id)).status === 0; tries++) {
      if (tries >= TRIES && (this.#ended || !staying)) return;
      await sleep(this.#options.clock, PAUSE_MS);
    }
  }

  /**
   * Stops the service when its instance is to leave. An outage of DynamoDB or of the agent is no reason, as the hold
   * stays.
   */
  async #watch(over: AbortSignal, run: HeldRun): Promise<void> {
    for (let known = 'open'; !over.aborted; ) {
      const { state } = await this.#agent.state(known, over);
      if (state && state !== 'open' && state !== 'unavailable') return run.drain(`the instance is ${state}`, state);
      if (state) known = state;
      else await sleep(this.#options.clock, SECOND, over);
    }
  }

  /**
   * Names the command in the hold, for the proof that follows if this process is killed. Where the agent cannot see this
   * process, it goes on asking, since only that shows that the hold is not orphaned.
   */
  async #remind(id: string, command: ProcessName, { watched }: AgentReply, over: AbortSignal): Promise<void> {
    for (let pauseMs = NAME_COMMAND_AFTER_MS; ; pauseMs = KEEP_ALIVE_MS) {
      await sleep(this.#options.clock, pauseMs, over);
      if (over.aborted || ((await this.#hold(id, command)).status === 200 && watched)) return;
    }
  }
}
