// The column heads that schedulers and spreadsheets write, and what each means.
import { SECOND } from '../../core/timing.ts';
import { parseUnit } from './cells.ts';

interface Meaning {
  /** Matches a head in lower case, without its spaces, punctuation and unit. */
  readonly pattern: RegExp;
  /** The unit of a bare number, where the scheduler fixes it. */
  readonly unitMs?: number;
  /** The head has another meaning elsewhere, so the column counts only if its cells fit. */
  readonly doubtful?: boolean;
}

const named = (names: string, more: Omit<Meaning, 'pattern'> = {}): Meaning => ({
  pattern: new RegExp(`^(job|task|build|run)?(${names})$`),
  ...more,
});
const moment = (names: string, more?: Omit<Meaning, 'pattern'>): Meaning =>
  named(`(time|date)?(${names})(at|on|date|time|datetime|timestamp)?`, more);

/** Where a file has several columns for one role, the earliest meaning here is used. */
const MEANINGS = {
  // A job that waits for another is not yet in the queue, so the time at which it could run comes first.
  sent: [
    moment('eligible|runnable'),
    named('etime', { doubtful: true }),
    moment('(en)?queued|qtime', { doubtful: true }),
    moment('submit(ted)?|submission|qsub|qdate|arriv(al|ed)|sent|creat(ed|ion)'),
    named('ctime|queuetime|timestamp', { doubtful: true }),
  ],
  start: [moment('currentstart'), moment('start(ed)?|stime|begin')],
  end: [moment('end(ed)?|finish(ed)?|complet(ed?|ion)|stop(ped)?|obittime')],
  // Nextflow's "duration" includes the wait in the queue, and its "realtime" does not.
  length: [
    named('elapsedraw|ruwallclock|remotewallclocktime', { unitMs: SECOND }),
    named('realtime|resourcesusedwalltime|(render|execution|exec)time'),
    named('runtime|elapsed(time)?'),
    named('duration|length|seconds|minutes|hours'),
    named('wall(clock)?(time)?'),
  ],
  id: [named('id|idraw')],
  status: [named('state|status|stat|st|conclusion')],
} satisfies Record<string, readonly Meaning[]>;

export type Role = keyof typeof MEANINGS;

export interface Column extends Omit<Meaning, 'pattern'> {
  readonly head: string;
  readonly position: number;
  /** Columns of the same rank mean the same. */
  readonly rank: number;
}

/** `submittedAt` and `Duration (s)` become `submitted at` and `duration s`. */
const toWords = (head: string): string =>
  head
    .slice(0, 100)
    .replace(/([a-z])([A-Z])/g, '$1 $2')
    .replace(/[^\p{L}\d]+/gu, ' ')
    .trim()
    .toLowerCase();

/** Returns the columns that can have this role, the best first. */
export function columnsFor(role: Role, heads: readonly string[]): Column[] {
  const meanings: readonly Meaning[] = MEANINGS[role];
  const columns = heads.flatMap((head, position) => {
    const words = toWords(head).replace(/ utc$/, '');
    const unitMs = parseUnit(words);
    const name = (unitMs ? words.replace(/( in)? \w+$/, '') : words).replaceAll(' ', '');
    const rank = meanings.findIndex(({ pattern }) => pattern.test(name));
    const meaning = meanings[rank];
    return meaning ? { head, position, rank, doubtful: meaning.doubtful, unitMs: unitMs ?? meaning.unitMs } : [];
  });
  return columns.sort((a, b) => a.rank - b.rank);
}

export function isHeader(heads: readonly string[]): boolean {
  const has = (role: Role): boolean => columnsFor(role, heads).length > 0;
  return has('length') ? has('sent') || has('start') : has('start') && has('end');
}
