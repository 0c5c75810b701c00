// Reads the index for one call.
import { instanceIdOf } from '../../core/names.ts';
import {
  type IndexPartition,
  type IndexRange,
  idleRange,
  type ParsedPosition,
  parsePosition,
  partitionRange,
  rangeAfter,
  skipAhead,
} from '../../fence/index-keys.ts';
import { type IndexPage, READ_BATCH } from '../../fence/ports.ts';
import { type Call, SEARCHING_SHARE } from '../context.ts';
import { type Fault, toFault } from '../outcome.ts';
import type { Place, Request } from '../request.ts';

export const SMALLEST_PAGE = 25;
export const LARGEST_PAGE = 4000;
/** A window is what the call reads at once. It is small enough that a mass scale-in starts to claim early. */
const LARGEST_WINDOW = 5 * READ_BATCH;

const NO_ENTRIES: IndexPage = { entries: [], more: false };
const STALLED: Fault = { reason: 'store-unavailable', detail: "The table's index did not answer in time." };

type IndexEntry = IndexPage['entries'][number];

export const entryId = ({ arn }: IndexEntry): string => instanceIdOf(arn);

/** Rule 6: the index is only a hint. Once it has failed or stalled, the call goes on as if it were empty. */
export async function listIndex(call: Call, range: IndexRange, limit: number): Promise<IndexPage> {
  if (call.indexFault) return NO_ENTRIES;
  const { clock, table, deadlineMs } = call;
  const stalled = Promise.withResolvers<Fault>();
  const cancel = clock.after(deadlineMs * SEARCHING_SHARE, () =>
    stalled.resolve(table.lastFault ? toFault(table.lastFault) : STALLED),
  );
  const result = await Promise.race([table.list(range, limit).catch(toFault), stalled.promise]);
  cancel();
  if ('entries' in result) return result;
  call.indexFault ??= result;
  return NO_ENTRIES;
}

/** A part of the index to read: where it lies, which of its entries count, and where to go on after a page. */
export interface IndexScan {
  readonly range: IndexRange;
  accepts(entry: IndexEntry): boolean;
  after(range: IndexRange, position: string): IndexRange;
}

/** Scans for the idle instances of a place that Auto Scaling has suggested. */
export function suggestedIdle({ group, suggested }: Request, { zone, market }: Place, now: number): IndexScan {
  const range = idleRange(group, market, zone, now);
  return { range, accepts: (entry) => suggested.has(entryId(entry)), after: rangeAfter };
}

/** Scans for the live instances of a partition that Auto Scaling has not suggested. */
export function unsuggested(
  { group, suggested }: Request,
  partition: IndexPartition,
  now: number,
  { skipsZone, launchedBy = Number.POSITIVE_INFINITY }: { skipsZone?(zone: string): boolean; launchedBy?: number },
): IndexScan {
  const isWanted = ({ zone, until, launchedAt }: ParsedPosition): boolean =>
    until >= now && !(launchedAt > launchedBy) && !skipsZone?.(zone);
  return {
    range: partitionRange(group, partition),
    accepts: (entry) => isWanted(parsePosition(entry.position)) && !suggested.has(entryId(entry)),
    after: (range, position) =>
      skipAhead(range, position, now, skipsZone?.(parsePosition(position).zone) ? 'zone' : 'dead'),
  };
}

/** Pages through a scan, and hands out its instance ids a window at a time. */
export class Cursor {
  pages = 0;
  #windows = 0;
  /** The first page held nothing of use, and the other end has yet to be tried. */
  #blocked = false;
  /** What is left to read, or `undefined` once the index has no more. */
  #range: IndexRange | undefined;
  /** Ids that have been listed and not yet handed out. */
  readonly #waiting: string[] = [];
  #ahead: Promise<string[]> | undefined;
  readonly #call: Call;
  readonly #scan: IndexScan;

  constructor(call: Call, scan: IndexScan) {
    this.#call = call;
    this.#scan = scan;
    this.#range = scan.range;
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
      await this.#list({ ...this.#range, backwards: true }, Math.max(size, SMALLEST_PAGE));
    } else if (this.#range && this.#waiting.length < size) {
      const limit = Math.min(LARGEST_PAGE, Math.max(size, SMALLEST_PAGE * 16 ** this.pages));
      const { entries, more } = await this.#list(this.#range, limit);
      const last = entries.at(-1);
      this.#range = more && last ? this.#scan.after(this.#range, last.position) : undefined;
      // The page grows only after plain paging, not after a jump past dead entries or to another zone.
      const paged = last !== undefined && this.#range?.from.startsWith(last.position) === true;
      this.#blocked = paged && this.pages === 0 && this.#waiting.length === 0;
      if (paged) this.pages += 1;
    }
    if (this.#waiting.length > 0) this.#windows += 1;
    return this.#waiting.splice(0, size);
  }

  async #list(range: IndexRange, limit: number): Promise<IndexPage> {
    const page = await listIndex(this.#call, range, limit);
    this.#waiting.push(...page.entries.filter(this.#scan.accepts).map(entryId));
    return page;
  }
}
