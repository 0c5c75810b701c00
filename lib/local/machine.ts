import { type ChildProcess, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import type { ProcessName } from '../fence/record.ts';
import { isRunning, nameOf, signal } from '../host/process/proc.ts';
import { BUILT } from './built-files.ts';
import { type Endpoints, loopbackEnvironment } from './environment.ts';
import { type InstanceFacts, startMetadata } from './servers/metadata-server.ts';

/**
 * The script of a local job, whose body is a name and a number of seconds. It prints its progress once a second, and
 * ends early if its worker has gone. If the body also names a path, its first second lasts for as long as that exists.
 */
const JOB = `read -r name seconds gate; done=0
while kill -0 "$PPID" && echo "$$ $name $done $seconds" && [ "$done" -lt "$seconds" ]; do
  while [ -e "$gate" ] && kill -0 "$PPID"; do sleep 0.2; done
  sleep 1; done=$((done + 1))
done`;

/**
 * This script runs its arguments, and kills their process group when descriptor 3 closes. That happens however this
 * process ends.
 */
const KILL_WITH_PARENT = '(read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-';

/** Starts a worker in a process group of its own, which ends with this process. */
export function spawnWorker(words: readonly string[], env: NodeJS.ProcessEnv): ChildProcess {
  return spawn('/bin/sh', ['-c', KILL_WITH_PARENT, 'sh', ...words], {
    env,
    detached: true,
    stdio: ['ignore', 'pipe', 'pipe', 'pipe'],
  });
}

export const jobBody = (name: string, seconds: number, gate = ''): string => `${name} ${seconds} ${gate}\n`;

/** One run of a job, as its own process has reported it. */
export interface JobRun {
  readonly job: string;
  readonly seconds: number;
  readonly leader: ProcessName;
  secondsDone: number;
}

export const isFinished = (run: JobRun): boolean => run.secondsDone >= run.seconds;

/** A local instance: its metadata service, a real `idlefence run`, and the jobs that this starts. */
export class LocalMachine {
  readonly facts: InstanceFacts;
  readonly runs: JobRun[] = [];
  state: 'booting' | 'up' | 'off' = 'booting';
  /** Set if the worker ended without being told to. */
  failure: Error | undefined;
  /** Instance metadata shows these as soon as they are set. */
  readonly spotNotices: { interruptionAt?: number; rebalanceAt?: number } = {};
  protected readonly power = new AbortController();
  readonly #off: Promise<void>;

  /** @param settings the worker's `IDLEFENCE_*` variables */
  constructor(facts: InstanceFacts, endpoints: Endpoints, settings: Readonly<Record<string, string>>) {
    this.facts = facts;
    this.#off = this.#run(endpoints, settings)
      .catch((error: Error) => {
        this.failure = error;
      })
      .finally(() => {
        this.state = 'off';
      });
  }

  /** Kills the worker and its jobs with no warning. Resolves when the last of their processes has ended. */
  powerOff(): Promise<void> {
    this.power.abort();
    return this.#off;
  }

  async #run(endpoints: Endpoints, settings: Readonly<Record<string, string>>): Promise<void> {
    const metadata = await startMetadata(this.facts, this.spotNotices);
    try {
      const env = { ...loopbackEnvironment({ ...endpoints, metadata: metadata.url }), ...settings };
      if (!this.power.signal.aborted) await this.runWorker(env);
    } finally {
      await metadata.stop();
    }
  }

  protected runWorker(env: NodeJS.ProcessEnv): Promise<void> {
    const worker = spawnWorker([process.execPath, BUILT.cli, 'run', '--', '/bin/sh', '-c', JOB], env);
    let lastLogLine = '';
    let expected = true;
    createInterface(worker.stdout as Readable).on('line', (line) => this.#onJobOutput(line));
    createInterface(worker.stderr as Readable).on('line', (line) => {
      lastLogLine = line;
      if (line.includes('"event":"started"')) this.state = 'up';
    });
    this.power.signal.addEventListener('abort', () => {
      if (worker.pid !== undefined) signal(-worker.pid, 'SIGKILL');
      for (const run of this.runs) this.#kill(run);
    });
    worker.on('exit', () => {
      expected = this.power.signal.aborted || this.facts.targetState === 'Terminated';
      this.power.abort();
    });
    // The output stays open for a job that outlives its worker, so it closes only when every job has ended too.
    return new Promise((resolve, reject) => {
      worker.on('error', reject).on('close', () => {
        if (expected) resolve();
        else reject(new Error(`The worker on ${this.facts.id} ended unexpectedly. Its last line: ${lastLogLine}`));
      });
    });
  }

  #onJobOutput(line: string): void {
    const [, pid, job = '', secondsDone, seconds] = /^(\d+) (\S+) (\d+) (\d+)$/.exec(line) ?? [];
    if (pid === undefined) return;
    if (secondsDone === '0') {
      this.runs.push({ job, seconds: Number(seconds), leader: nameOf(Number(pid)), secondsDone: 0 });
    }
    const run = this.runs.findLast(({ leader }) => leader.pid === Number(pid));
    if (!run) return;
    run.secondsDone = Number(secondsDone);
    // A job that was starting as the machine went off has not been killed yet.
    if (this.power.signal.aborted) this.#kill(run);
  }

  #kill(run: JobRun): void {
    if (!isFinished(run) && isRunning(run.leader)) signal(-run.leader.pid, 'SIGKILL');
  }
}
