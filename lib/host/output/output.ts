import { constants, fstatSync, openSync, write } from 'node:fs';
import { ChangeSignal } from '../../core/change-signal.ts';
import { type Clock, sleep } from '../../core/clock.ts';
import { messageOf } from '../../core/errors.ts';
import { SECOND } from '../../core/timing.ts';

/** A reader that has taken nothing for this long is stalled, and no longer worth waiting for. */
export const STALL_MS = 10 * SECOND;
/** The buffer for the jobs' output has this size, and so has the one for idlefence's own lines. */
const BUFFER_BYTES = 1024 * 1024;
const WRITE_BYTES = 64 * 1024;
const NEWLINE = 0x0a;

/** Resolves with how many of the bytes were taken. */
const writeSome = (descriptor: number, bytes: Buffer): Promise<number> =>
  new Promise((resolve, reject) =>
    write(descriptor, bytes, (error, count) => (error ? reject(error) : resolve(count))),
  );

/** Opens a pipe or a terminal anew, so that our writes do not block, whatever the processes that share it have set. */
function withoutBlocking(descriptor: number): number {
  try {
    if (fstatSync(descriptor).isFile()) return descriptor;
    return openSync(`/proc/self/fd/${descriptor}`, constants.O_WRONLY | constants.O_NONBLOCK | constants.O_NOCTTY);
  } catch {
    // The stream is a socket, or belongs to another user.
    return descriptor;
  }
}

/** Counts lines, including a last one that has no newline. */
function countLines(bytes: Buffer): number {
  let lines = bytes.at(-1) === NEWLINE ? 0 : 1;
  for (let at = bytes.indexOf(NEWLINE); at >= 0; at = bytes.indexOf(NEWLINE, at + 1)) lines++;
  return lines;
}

/**
 * This process's stdout or stderr, made harmless: whether its reader is slow, stalled or gone, or its disk is full, a
 * write neither blocks nor throws. What cannot be written is dropped and counted.
 */
export class Output {
  readonly descriptor: number;
  /** Announced when bytes have been written or dropped. */
  readonly changes = new ChangeSignal();
  /** The lines that have been dropped so far, and the reason for the latest. */
  dropped = { lines: 0, why: '' };
  /** The last write succeeded. */
  working = true;
  readonly #clock: Clock;
  readonly #writeTo: number;
  #queue: { readonly bytes: Buffer; readonly from: 'job' | 'log' }[] = [];
  readonly #queuedBytes = { job: 0, log: 0 };
  /** Taken from the queue, and not yet written. */
  #current: Buffer | undefined;
  #progressAt = 0;
  #inMidLine = false;
  #givingUp = false;

  constructor(descriptor: number, clock: Clock) {
    this.descriptor = descriptor;
    this.#clock = clock;
    this.#writeTo = withoutBlocking(descriptor);
  }

  /** Adds one of idlefence's own lines, which never starts in the middle of a job's. */
  writeLine(line: string): void {
    const bytes = Buffer.from(`${this.#inMidLine ? '\n' : ''}${line}\n`);
    if (this.#queuedBytes.log < BUFFER_BYTES) this.#enqueue(bytes, 'log');
    else this.#drop(Buffer.from(line), 'its reader is not keeping up');
  }

  /** Adds what a job has written. The caller then waits for `room`, which is what keeps the buffer bounded. */
  relay(bytes: Buffer, stallMs: number): void {
    if (this.isFull && this.#leftMs(stallMs) <= 0) this.#drop(bytes, 'its reader has stalled');
    else this.#enqueue(bytes, 'job');
  }

  get isFull(): boolean {
    return this.#queuedBytes.job >= BUFFER_BYTES;
  }

  /** Resolves when there is room for more of the jobs' output, or the reader has stalled. */
  room(stallMs: number): Promise<void> {
    return this.#untilStalled(() => !this.isFull, stallMs);
  }

  /** Resolves when all is written. What a stalled reader has not taken is dropped, so that the process can end. */
  async flush(): Promise<void> {
    await this.#untilStalled(() => !this.#current, STALL_MS);
    if (!this.#current) return;
    while (this.#queue.length > 0) this.#drop(this.#take() as Buffer, 'its reader has stalled');
    this.#givingUp = true;
    // A write to a hung disk, or to a socket that another process has made blocking, cannot be called off.
    await this.#untilStalled(() => !this.#current, this.#clock.monotonic() - this.#progressAt + SECOND / 4);
  }

  #leftMs(stallMs: number): number {
    return this.#progressAt + stallMs - this.#clock.monotonic();
  }

  async #untilStalled(isDone: () => boolean, stallMs: number): Promise<void> {
    while (!isDone() && this.#leftMs(stallMs) > 0) {
      const done = new AbortController();
      const unsubscribe = this.changes.on(() => isDone() && done.abort());
      await sleep(this.#clock, this.#leftMs(stallMs), done.signal);
      unsubscribe();
      if (done.signal.aborted) return;
    }
  }

  #drop(bytes: Buffer, why: string): void {
    this.dropped = { lines: this.dropped.lines + countLines(bytes), why };
    this.working = false;
    this.changes.announce();
  }

  #enqueue(bytes: Buffer, from: 'job' | 'log'): void {
    this.#queue.push({ bytes, from });
    this.#queuedBytes[from] += bytes.length;
    this.#inMidLine = bytes.at(-1) !== NEWLINE;
    if (!this.#current) void this.#writeAll();
  }

  #take(): Buffer | undefined {
    let [count, length] = [0, 0];
    for (const { bytes, from } of this.#queue) {
      if (length >= WRITE_BYTES) break;
      [count, length] = [count + 1, length + bytes.length];
      this.#queuedBytes[from] -= bytes.length;
    }
    return count > 0 ? Buffer.concat(this.#queue.splice(0, count).map(({ bytes }) => bytes)) : undefined;
  }

  /** The writes happen on another thread, since a file or a shared socket can block at any time. */
  async #writeAll(): Promise<void> {
    this.#progressAt = this.#clock.monotonic();
    this.#givingUp = false;
    this.#current = this.#take();
    for (let pauseMs = 1; this.#current; this.changes.announce()) {
      const bytes: Buffer = this.#current;
      let rest = bytes.subarray(bytes.length);
      try {
        rest = bytes.subarray(await writeSome(this.#writeTo, bytes));
        this.working = true;
      } catch (error) {
        if ((error as NodeJS.ErrnoException).code === 'EAGAIN' && !this.#givingUp) {
          await sleep(this.#clock, pauseMs);
          pauseMs = Math.min(2 * pauseMs, 100);
          continue;
        }
        this.#drop(bytes, this.#givingUp ? 'its reader has stalled' : messageOf(error));
      }
      [pauseMs, this.#progressAt] = [1, this.#clock.monotonic()];
      this.#current = rest.length > 0 ? rest : this.#take();
    }
  }
}
