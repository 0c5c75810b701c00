import { instanceIdOf } from '../../core/names.ts';
import { type IndexPage, READ_BATCH } from '../../core/ports.ts';
import {
  type IndexPartition,
  type IndexRange,
  idleRange,
  rangeAfter,
  readPosition,
  shelfRange,
  skipAhead,
} from '../../fence/index-keys.ts';
import type { Place, Request } from '../request.ts';
import type { IndexReader } from './index-reader.ts';

export const SMALLEST_PAGE = 25;
export const LARGEST_PAGE = 4000;
/** Small enough that a mass scale-in starts to claim early. */
const LARGEST_WINDOW = 5 * READ_BATCH;

type Entry = IndexPage['entries'][number];
type Listed = ReturnType<typeof readPosition>;

/** A stretch of the index: where it lies, which of its entries count, and how it goes on after a page. */
export interface IndexScan {
  readonly range: IndexRange;
  accepts(entry: Entry): boolean;
  after(range: IndexRange, position: string): IndexRange;
}

export const idOf = ({ arn }: Entry): string => instanceIdOf(arn);

/** A place's idle instances that are suggested. */
export function suggestedIdle({ group, suggested }: Request, { zone, market }: Place, now: number): IndexScan {
  const range = idleRange(group, market, zone, now);
  return { range, accepts: (entry) => suggested.has(idOf(entry)), after: rangeAfter };
}

/** A shelf's live instances that are not suggested. */
export function unsuggested(
  { group, suggested }: Request,
  shelf: IndexPartition,
  now: number,
  { skipsZone, launchedBy = Number.POSITIVE_INFINITY }: { skipsZone?(zone: string): boolean; launchedBy?: number },
): IndexScan {
  const isWanted = ({ zone, until, launchedAt }: Listed): boolean =>
    until >= now && !(launchedAt > launchedBy) && !skipsZone?.(zone);
  return {
    range: shelfRange(group, shelf),
    accepts: (entry) => isWanted(readPosition(entry.position)) && !suggested.has(idOf(entry)),
    after: (range, position) =>
      skipAhead(range, position, now, skipsZone?.(readPosition(position).zone) ? 'zone' : 'dead'),
  };
}

/** Pages through a stretch, and hands it out a window at a time. */
export class Cursor {
  pages = 0;
  #windows = 0;
  /** The first page held nothing of use, and the other end has yet to be tried. */
  #blocked = false;
  /** Undefined once the index has no more. */
  #range: IndexRange | undefined;
  readonly #waiting: string[] = [];
  #ahead: Promise<string[]> | undefined;
  readonly #hints: IndexReader;
  readonly #stretch: IndexScan;

  constructor(hints: IndexReader, stretch: IndexScan) {
    this.#hints = hints;
    this.#stretch = stretch;
    this.#range = stretch.range;
  }

  get hasMore(): boolean {
    return this.#range !== undefined || this.#waiting.length > 0 || this.#ahead !== undefined;
  }

  /** Asks for the next window now, so that it is there when it is wanted. */
  readAhead(wanted: number): void {
    this.#ahead = this.window(wanted);
  }

  window(wanted: number): Promise<string[]> {
    const ahead = this.#ahead;
    this.#ahead = undefined;
    return ahead ?? this.#read(wanted);
  }

  /** Pages and windows grow each time that they yield too few, so dead and silent records cost few round trips. */
  async #read(wanted: number): Promise<string[]> {
    const size = Math.min(LARGEST_WINDOW, (wanted + 1) * 4 ** this.#windows);
    if (this.#range && this.#blocked) {
      // Instances that were launched together and died together lead the index as one block. The newest are alive.
      this.#blocked = false;
      const { entries } = await this.#hints.list({ ...this.#range, backwards: true }, Math.max(size, SMALLEST_PAGE));
      this.#waiting.push(...entries.filter(this.#stretch.accepts).map(idOf));
    } else if (this.#range && this.#waiting.length < size) {
      const limit = Math.min(LARGEST_PAGE, Math.max(size, SMALLEST_PAGE * 16 ** this.pages));
      const { entries, more } = await this.#hints.list(this.#range, limit);
      const last = entries.at(-1);
      this.#range = more && last ? this.#stretch.after(this.#range, last.position) : undefined;
      // A skip has shown no run of useless entries that a larger page would get through.
      const paged = last !== undefined && this.#range?.from.startsWith(last.position) === true;
      this.#waiting.push(...entries.filter(this.#stretch.accepts).map(idOf));
      this.#blocked = paged && this.pages === 0 && this.#waiting.length === 0;
      if (paged) this.pages += 1;
    }
    if (this.#waiting.length > 0) this.#windows += 1;
    return this.#waiting.splice(0, size);
  }
}
