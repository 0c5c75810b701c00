import { fstatSync } from 'node:fs';
import type { Clock } from '../../core/clock.ts';
import type { Log } from '../../core/ports.ts';
import { printable } from '../../core/text.ts';
import { MINUTE } from '../../core/timing.ts';
import { Output } from './output.ts';

/** The only way in which a worker, a fence or the agent writes to stdout and stderr. */
export class StandardStreams {
  readonly stdout: Output;
  /** The same as `stdout` where both lead to one place, which keeps a job's lines in their order. */
  readonly stderr: Output;
  /** Writes each entry as one JSON line on stderr, which leaves stdout to the jobs. */
  readonly jsonLog: Log;
  readonly #clock: Clock;
  readonly #reported = new Map<Output, { readonly lines: number; readonly at: number }>();

  constructor(clock: Clock) {
    this.#clock = clock;
    // With no listener, the error of a closed pipe would end the process, even if a handler's own console.log caused
    // it.
    for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});
    const [out, err] = [fstatSync(1), fstatSync(2)];
    this.stderr = new Output(2, clock);
    this.stdout = out.dev === err.dev && out.ino === err.ino ? this.stderr : new Output(1, clock);
    this.jsonLog = (entry) =>
      this.stderr.writeLine(printable(JSON.stringify({ time: new Date(clock.now()).toISOString(), ...entry })));
    for (const output of this.#outputs) output.changes.on(() => this.#reportDrops(MINUTE));
  }

  /** Writes what is left, as far as the readers take it. */
  async flush(): Promise<void> {
    await Promise.all(this.#outputs.map((output) => output.flush()));
    this.#reportDrops(0);
    await this.stderr.flush();
  }

  get #outputs(): Output[] {
    return [...new Set([this.stdout, this.stderr])];
  }

  /** Logs how many lines have been dropped, as soon as stderr takes lines again. */
  #reportDrops(spacingMs: number): void {
    const now = this.#clock.monotonic();
    for (const output of this.#outputs) {
      const { lines, why } = output.dropped;
      const last = this.#reported.get(output) ?? { lines: 0, at: Number.NEGATIVE_INFINITY };
      if (lines === last.lines || now - last.at < spacingMs || !this.stderr.working) continue;
      this.#reported.set(output, { lines, at: now });
      const stream = output === this.stderr ? 'stderr' : 'stdout';
      const message = `Lines for ${stream} were dropped, ${lines} so far: ${why}.`;
      this.jsonLog({ level: 'warn', event: 'output-dropped', message, stream, lines });
    }
  }
}

let shared: StandardStreams | undefined;

/** A process has one stdout and one stderr, however many workers and fences it runs. */
export function standardStreams(clock: Clock): StandardStreams {
  shared ??= new StandardStreams(clock);
  return shared;
}
