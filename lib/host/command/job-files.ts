import { chmodSync, lstatSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Clock } from '../../core/clock.ts';
import { messageOf } from '../../core/errors.ts';
import type { Notice } from '../../core/notice.ts';
import { SECOND } from '../../core/timing.ts';
import { inTempFolder } from '../process/temp-files.ts';

const TICK_MS = 2 * SECOND;
const LARGEST_REPORT_BYTES = 16 * 1024;
/** Other users cannot write to the folder. A job that switches to another user can still read its notice. */
const FOLDER_MODE = 0o711;

export interface FileListeners {
  /** Gets what the job has reported, or the text of why that could not be read. */
  onReport(given: unknown): void;
  /** The notice could not be written. It is tried again every few seconds, with no further call. */
  onUnwritten(error: unknown): void;
}

/** The two files through which a command and its worker talk. Unlike a pipe, a file cannot block the job or break. */
export class JobFiles {
  /** The job writes JSON here. */
  readonly reportPath: string;
  /** Absent until the instance starts to drain. It is replaced whole, so a job never reads half a notice. */
  readonly noticePath: string;
  readonly #folder: string;
  readonly #listeners: FileListeners;
  #readVersion = '';
  #failedVersion = '';
  #unwritten: Notice | undefined;
  #cancelTick: () => void;

  static async create(clock: Clock, listeners: FileListeners): Promise<JobFiles> {
    const folder = await inTempFolder((parent) => mkdtempSync(join(parent, 'idlefence-')));
    chmodSync(folder, FOLDER_MODE);
    return new JobFiles(folder, clock, listeners);
  }

  private constructor(folder: string, clock: Clock, listeners: FileListeners) {
    this.#folder = folder;
    this.#listeners = listeners;
    this.reportPath = join(folder, 'report.json');
    this.noticePath = join(folder, 'notice.json');
    const tick = (): void => {
      this.#readReport(false);
      if (this.#unwritten) this.#writeNotice(this.#unwritten);
      this.#cancelTick = clock.after(TICK_MS, tick);
    };
    this.#cancelTick = clock.after(TICK_MS, tick);
  }

  notify(notice: Notice): void {
    const error = this.#writeNotice(notice);
    if (error) this.#listeners.onUnwritten(error);
  }

  close(): void {
    this.#cancelTick();
    this.#readReport(true);
    try {
      rmSync(this.#folder, { recursive: true, force: true });
    } catch {
      // The job left something there as another user. Its result must not depend on that.
    }
  }

  /** A job may empty the temporary folder, and another user could then make a folder of the same name. */
  #checkFolder(): void {
    const stats = lstatSync(this.#folder, { throwIfNoEntry: false });
    if (!stats) mkdirSync(this.#folder, { mode: FOLDER_MODE });
    else if (!stats.isDirectory() || stats.uid !== process.geteuid?.()) {
      throw new Error(`${this.#folder} is no longer this user's folder`);
    }
  }

  /** Writes the notice file, and returns the error if that fails. */
  #writeNotice(notice: Notice): unknown {
    const draft = `${this.noticePath}.new`;
    try {
      this.#checkFolder();
      writeFileSync(draft, `${JSON.stringify(notice)}\n`);
      renameSync(draft, this.noticePath);
      this.#unwritten = undefined;
      return undefined;
    } catch (error) {
      this.#unwritten = notice;
      return error;
    }
  }

  #readReport(last: boolean): void {
    let version = '';
    try {
      this.#checkFolder();
      const stats = lstatSync(this.reportPath, { throwIfNoEntry: false });
      version = `${stats?.mtimeMs} ${stats?.size}`;
      if (!stats || version === this.#readVersion) return;
      if (!stats.isFile() || stats.size > LARGEST_REPORT_BYTES) throw new Error('no plain file of 16 KiB or less');
      this.#listeners.onReport(JSON.parse(new TextDecoder().decode(readFileSync(this.reportPath))));
      this.#readVersion = version;
    } catch (error) {
      // The job has removed the whole temporary folder, and any report with it.
      if ((error as NodeJS.ErrnoException).code === 'ENOENT') return;
      // A report that cannot be read is passed on only at the second failure, since the job may be half-way through
      // writing it.
      if (last || version === this.#failedVersion) this.#listeners.onReport(messageOf(error));
      this.#failedVersion = version;
    }
  }
}
