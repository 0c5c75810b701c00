import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import type { ProcessName } from '../fence/record.ts';
import { isRunning, nameOf, signal } from '../host/process/proc.ts';
import { BUILT } from './built-files.ts';
import { type Endpoints, loopbackEnvironment } from './environment.ts';
import { type InstanceFacts, startMetadata } from './servers/metadata-server.ts';

/**
 * A job. Its body is a name and a number of seconds. It reports to its machine once a second, and ends when its
 * worker has gone.
 */
const JOB = `read -r name seconds; done=0
while kill -0 "$PPID" && echo "$$ $name $done $seconds" && [ "$done" -lt "$seconds" ]; do sleep 1; done=$((done + 1)); done`;

/** Runs its arguments, and kills their process group when descriptor 3 closes: when we end, in whatever way. */
const TIED_TO_US = '(read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-';

export const jobBody = (name: string, seconds: number): string => `${name} ${seconds}\n`;

/** One run of a job, as its own process has reported it. */
export interface Run {
  readonly job: string;
  readonly seconds: number;
  readonly leader: ProcessName;
  secondsDone: number;
}

export const isFinished = (run: Run): boolean => run.secondsDone >= run.seconds;

/** An instance: its metadata service, a real `idlefence run`, and the jobs that this starts. */
export class Machine {
  readonly facts: InstanceFacts;
  readonly runs: Run[] = [];
  state: 'booting' | 'up' | 'off' = 'booting';
  /** Why the worker ended, if nobody ended it. */
  failure: Error | undefined;
  readonly #switch = new AbortController();
  readonly #off: Promise<void>;

  /** @param settings the worker's `IDLEFENCE_*` variables */
  constructor(facts: InstanceFacts, endpoints: Endpoints, settings: Readonly<Record<string, string>>) {
    this.facts = facts;
    this.#off = this.#live(endpoints, settings)
      .catch((error: Error) => {
        this.failure = error;
      })
      .finally(() => {
        this.state = 'off';
      });
  }

  /** Kills the worker and its jobs with no warning. Resolves when the last of their processes has ended. */
  powerOff(): Promise<void> {
    this.#switch.abort();
    return this.#off;
  }

  async #live(endpoints: Endpoints, settings: Readonly<Record<string, string>>): Promise<void> {
    const metadata = await startMetadata(this.facts);
    try {
      const env = { ...loopbackEnvironment({ ...endpoints, metadata: metadata.url }), ...settings };
      if (!this.#switch.signal.aborted) await this.#runWorker(env);
    } finally {
      await metadata.stop();
    }
  }

  #runWorker(env: NodeJS.ProcessEnv): Promise<void> {
    const command = [process.execPath, BUILT.cli, 'run', '--', '/bin/sh', '-c', JOB];
    const worker = spawn('/bin/sh', ['-c', TIED_TO_US, 'sh', ...command], {
      env,
      detached: true,
      stdio: ['ignore', 'pipe', 'pipe', 'pipe'],
    });
    let lastWords = '';
    let expected = true;
    createInterface(worker.stdout as Readable).on('line', (line) => this.#hear(line));
    createInterface(worker.stderr as Readable).on('line', (line) => {
      lastWords = line;
      if (line.includes('"event":"started"')) this.state = 'up';
    });
    this.#switch.signal.addEventListener('abort', () => {
      if (worker.pid !== undefined) signal(-worker.pid, 'SIGKILL');
      for (const run of this.runs) this.#kill(run);
    });
    worker.on('exit', () => {
      expected = this.#switch.signal.aborted || this.facts.targetState === 'Terminated';
      this.#switch.abort();
    });
    // The output stays open for a job that outlives its worker, so it closes only when every job has ended too.
    return new Promise((resolve, reject) => {
      worker.on('error', reject).on('close', () => {
        if (expected) resolve();
        else reject(new Error(`The worker on ${this.facts.id} ended unexpectedly. Its last line: ${lastWords}`));
      });
    });
  }

  #hear(line: string): void {
    const [, pid, job = '', secondsDone, seconds] = /^(\d+) (\S+) (\d+) (\d+)$/.exec(line) ?? [];
    if (pid === undefined) return;
    if (secondsDone === '0') {
      this.runs.push({ job, seconds: Number(seconds), leader: nameOf(Number(pid)), secondsDone: 0 });
    }
    const run = this.runs.findLast(({ leader }) => leader.pid === Number(pid));
    if (!run) return;
    run.secondsDone = Number(secondsDone);
    // It was starting as the machine went off.
    if (this.#switch.signal.aborted) this.#kill(run);
  }

  #kill(run: Run): void {
    if (!isFinished(run) && isRunning(run.leader)) signal(-run.leader.pid, 'SIGKILL');
  }
}
