// A job's stdout and stderr are pipes of its own, which the worker always reads. So no job meets a closed or stalled log,
// or a stream that another job has made non-blocking. Node's own "pipes" are sockets, which `/dev/stderr` cannot open.
import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, constants, mkdtempSync, openSync, readSync, rmSync } from 'node:fs';
import { Socket } from 'node:net';
import { join } from 'node:path';
import { promisify } from 'node:util';
import type { Clock } from '../../core/clock.ts';
import { inTempFolder } from '../process/temp-files.ts';
import { type Output, STALL_MS } from './output.ts';
import type { StandardStreams } from './standard-streams.ts';

/**
 * This script waits for the worker to die. It then passes on the output of a job that has outlived the worker, and
 * throws it away once it cannot. With no reader, the job would die of SIGPIPE.
 */
const SPARE_READER = 'read -r _; cat <&3 >&4; exec cat <&3 4>&-';
/** How long the start of a line waits for its end, so that the lines of jobs that run side by side stay whole. */
const LINE_MS = 100;
/** This many reads empty the fullest pipe. */
const MOST_READS = 16;
const readBuffer = Buffer.allocUnsafe(64 * 1024);

interface PipeEnds {
  readonly readEnd: number;
  readonly writeEnd: number;
  readonly spareReader: ChildProcess;
}

async function makePipe(parent: string, output: Output): Promise<PipeEnds> {
  const folder = mkdtempSync(join(parent, 'idlefence-'));
  const path = join(folder, 'pipe');
  const opened: number[] = [];
  const open = (flags: number): number => opened[opened.push(openSync(path, flags)) - 1] as number;
  try {
    // The folder keeps others out. The mode lets a job that switches to another user open `/dev/stderr`.
    await promisify(execFile)('/bin/sh', ['-c', 'exec mkfifo -m 622 "$0"', path], { env: {} }).catch((cause) => {
      throw Object.assign(new Error(`mkfifo could not make a pipe: ${cause.stderr || cause.message}`), {
        code: cause.code,
      });
    });
    const readEnd = open(constants.O_RDONLY | constants.O_NONBLOCK);
    const writeEnd = open(constants.O_WRONLY);
    const spareEnd = open(constants.O_RDONLY);
    const spareReader = spawn('/bin/sh', ['-c', SPARE_READER], {
      stdio: ['pipe', 'ignore', 'ignore', spareEnd, output.descriptor],
      ...{ env: {}, cwd: '/', detached: true },
    });
    await once(spareReader, 'spawn');
    closeSync(spareEnd);
    return { readEnd, writeEnd, spareReader };
  } catch (error) {
    for (const descriptor of opened) closeSync(descriptor);
    throw error;
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

/** One pipe, which serves one job after another. */
class Pipe {
  readonly ends: PipeEnds;
  readonly output: Output;
  stallMs = STALL_MS;
  readonly #clock: Clock;
  readonly #socket: Socket;
  #unfinishedLine = Buffer.alloc(0);
  #cancelWait: (() => void) | undefined;
  #waitingForRoom = false;

  constructor(ends: PipeEnds, output: Output, clock: Clock) {
    this.ends = ends;
    this.output = output;
    this.#clock = clock;
    const callback = (length: number): boolean => {
      this.#onRead(length);
      return true;
    };
    this.#socket = new Socket({ fd: ends.readEnd, writable: false, onread: { buffer: readBuffer, callback } }).unref();
  }

  /** Passes on what the job that has ended has written, unless the log has no room for it yet. */
  catchUp(evenIfFull = false): void {
    try {
      for (let reads = 0; reads < MOST_READS && (evenIfFull || !this.#waitingForRoom); reads++) {
        this.#onRead(readSync(this.ends.readEnd, readBuffer));
      }
    } catch {
      // The pipe is empty.
    }
    if (evenIfFull || !this.#waitingForRoom) this.#pass(this.#unfinishedLine.length);
  }

  async close(): Promise<void> {
    const { spareReader, writeEnd } = this.ends;
    this.catchUp(true);
    this.#socket.destroy();
    closeSync(writeEnd);
    if (spareReader.kill('SIGKILL')) await once(spareReader, 'exit');
  }

  #onRead(length: number): void {
    const bytes = Buffer.concat([this.#unfinishedLine, readBuffer.subarray(0, length)]);
    this.#unfinishedLine = bytes;
    this.#pass(bytes.lastIndexOf('\n') + 1 || (bytes.length >= readBuffer.length ? bytes.length : 0));
    if (this.#unfinishedLine.length > 0) {
      this.#cancelWait ??= this.#clock.after(LINE_MS, () => {
        this.#cancelWait = undefined;
        if (!this.#waitingForRoom) this.#pass(this.#unfinishedLine.length);
      });
    }
    if (this.output.isFull && !this.#waitingForRoom) void this.#waitForRoom();
  }

  #pass(length: number): void {
    if (length === 0) return;
    this.#cancelWait?.();
    this.#cancelWait = undefined;
    this.output.relay(this.#unfinishedLine.subarray(0, length), this.stallMs);
    this.#unfinishedLine = this.#unfinishedLine.subarray(length);
  }

  /** The pipe fills meanwhile, which slows the job that is writing and no other. */
  async #waitForRoom(): Promise<void> {
    this.#waitingForRoom = true;
    this.#socket.pause();
    await this.output.room(this.stallMs);
    this.#waitingForRoom = false;
    this.#socket.resume();
    // The pipe may have nothing more to add to a line that has waited meanwhile.
    if (!this.output.isFull) this.#onRead(0);
  }
}

export interface LentPipes {
  /** The descriptors of the job's stdout and stderr. */
  readonly descriptors: readonly number[];
  /** Call this when all of the job's processes have ended. */
  giveBack(): void;
}

/**
 * Lends pipes to jobs. Making a pipe takes two processes, so pipes are kept: as many as there have been jobs at once.
 */
export class JobPipes {
  readonly #streams: StandardStreams;
  readonly #clock: Clock;
  readonly #free: Pipe[] = [];

  constructor(streams: StandardStreams, clock: Clock) {
    this.#streams = streams;
    this.#clock = clock;
  }

  /** @param stallMs how long a stalled log may hold the job up before its output is dropped */
  async lend(stallMs = STALL_MS): Promise<LentPipes> {
    const { stdout, stderr } = this.#streams;
    const pipes: Pipe[] = [];
    const giveBack = (): void => {
      for (const pipe of pipes) pipe.catchUp();
      this.#free.push(...pipes);
    };
    try {
      for (const output of new Set([stdout, stderr])) pipes.push(Object.assign(await this.#take(output), { stallMs }));
    } catch (error) {
      giveBack();
      throw error;
    }
    return { descriptors: [pipes[0], pipes.at(-1)].map((pipe) => (pipe as Pipe).ends.writeEnd), giveBack };
  }

  /** Passes on what is left in the pipes, and waits for the log to take it. */
  async close(): Promise<void> {
    await Promise.all(this.#free.splice(0).map((pipe) => pipe.close()));
    await this.#streams.flush();
  }

  async #take(output: Output): Promise<Pipe> {
    const index = this.#free.findLastIndex((pipe) => pipe.output === output);
    if (index >= 0) return this.#free.splice(index, 1)[0] as Pipe;
    return new Pipe(await inTempFolder((folder) => makePipe(folder, output)), output, this.#clock);
  }
}
