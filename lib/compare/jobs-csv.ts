// Reads a user's recorded jobs from CSV, as a spreadsheet saves it.
import { greatest, min } from 'd3-array';
import Papa from 'papaparse';
import { SettingError } from '../core/errors.ts';
import { HOUR } from '../core/timing.ts';
import { type CellFormat, type CsvConventions, lengthFormats, parseUnit, timeFormats } from './csv-cells.ts';
import { type Arrival, LIMITS } from './scenario.ts';

export const MAX_ROWS = 200_000;
const MAX_TITLE_ROWS = 20;
const DELIMITERS = [',', ';', '\t', '|'];

/** The column headings that are understood. Each may have "job" before it, and a unit or "UTC" after it. */
const HEADINGS = {
  sent: /^(submit(ted)?|arriv(al|ed)|sent|(en)?queued|created)( (at|on|time|timestamp))?$/,
  start: /^start(ed)?( (at|on|time|timestamp))?$/,
  end: /^(end(ed)?|finish(ed)?|completed|stopped)( (at|on|time|timestamp))?$/,
  length: /^(duration|length|run ?time|elapsed( time)?|seconds|minutes|hours)$/,
};
type Role = keyof typeof HEADINGS;

const NEEDED_COLUMNS =
  'It needs a column "submitted" or "started", and a column "duration" or else both "started" and "finished".';
const TIME =
  'a date with a time, such as 2027-03-01 14:30:00, or a Unix time. In a spreadsheet, format the column as dates';
const LENGTH = 'a length such as 90s or 1:30:00, or a number under a head with a unit, such as "duration (s)"';

/** `submittedAt` and `Duration (s)` become `submitted at` and `duration s`. */
const toWords = (head: string): string =>
  head
    .slice(0, 100)
    .replace(/([a-z])([A-Z])/g, '$1 $2')
    .replace(/[^\p{L}\d]+/gu, ' ')
    .trim()
    .toLowerCase();

function hasRole(head: string, role: Role): boolean {
  const words = toWords(head).replace(/^job | utc$/g, '');
  return HEADINGS[role].test(parseUnit(words) ? words.replace(/( in)? \w+$/, '') : words);
}

function isHeader(row: readonly string[]): boolean {
  const has = (role: Role): boolean => row.some((head) => hasRole(head, role));
  return has('length') ? has('sent') || has('start') : has('start') && has('end');
}

const quoted = (text: string): string => JSON.stringify(text.slice(0, 40));

/** Returns the jobs in order of arrival, with the first arriving at time 0. */
export function parseJobs(text: string, source: string, conventions: CsvConventions = {}): Arrival[] {
  function refuse(problem: string, row?: number): never {
    throw new SettingError(`${source}${row === undefined ? '' : `, row ${row + 1}`}: ${problem}`);
  }
  const lines = text.replace(/\r\n?/g, '\n');
  const parse = (delimiter: string, preview: number) =>
    Papa.parse<string[]>(lines, { delimiter, preview, newline: '\n' });
  const delimiter = DELIMITERS.find((one) => parse(one, MAX_TITLE_ROWS).data.some(isHeader));
  if (!delimiter) refuse(`No header was found in the first ${MAX_TITLE_ROWS} rows. ${NEEDED_COLUMNS}`);
  const { data, errors, meta } = parse(delimiter, MAX_TITLE_ROWS + MAX_ROWS + 2);
  const top = data.findIndex(isHeader);
  const heads = data[top] as string[];
  const filled = [...data.entries()].slice(top + 1).filter(([, cells]) => cells.some((cell) => cell.trim()));
  if (meta.truncated || filled.length > MAX_ROWS) refuse(`There are over ${MAX_ROWS} rows, which is the limit.`);
  // Several exports that were joined into one file repeat their header.
  const rows = filled.filter(([, cells]) => heads.some((head, position) => cells[position] !== head));
  if (errors[0]) refuse(`${errors[0].message}.`, errors[0].row);
  if (rows.length === 0) refuse('There is no job under the header.');
  const overlong = rows.find(([, cells]) => cells.slice(heads.length).some((cell) => cell.trim()));
  if (overlong)
    refuse(`There are more cells than heads. A cell with ${quoted(delimiter)} in it needs quotes.`, overlong[0]);

  // A spreadsheet that separates cells with commas uses the point as its decimal mark.
  const conventionsFor = (cells: readonly string[]): CsvConventions =>
    delimiter === ',' && cells.some((cell) => cell.includes('.'))
      ? { ...conventions, decimal: conventions.decimal ?? 'point' }
      : conventions;

  function column(role: Role): number[] | undefined {
    const [head, duplicate] = heads.filter((one) => hasRole(one, role));
    if (head === undefined) return undefined;
    if (duplicate !== undefined)
      refuse(`${quoted(head)} and ${quoted(duplicate)} mean the same. Rename or remove one.`, top);
    const position = heads.indexOf(head);
    const cells = rows.map(([, row]) => row[position]?.normalize('NFKC').trim() ?? '');
    const empty = cells.indexOf('');
    if (empty >= 0) refuse(`The cell under ${quoted(head)} is empty. Fill it in, or remove the row.`, rows[empty]?.[0]);
    const refuseAt = (index: number, problem: string): never =>
      refuse(`${quoted(cells[index] ?? '')} under ${quoted(head)} ${problem}.`, rows[index]?.[0]);

    const formats = (role === 'length' ? lengthFormats : timeFormats)(parseUnit(toWords(head)), conventionsFor(cells));
    const attempts = formats.map((format) => ({ flag: format.flag, values: readWhilePossible(cells, format) }));
    const best = greatest(attempts, ({ values }) => values.length) as (typeof attempts)[number];
    if (best.values.length < cells.length) {
      refuseAt(
        best.values.length,
        `is not ${best.values.length > 0 ? 'written like the cells above it' : role === 'length' ? LENGTH : TIME}`,
      );
    }
    for (const { flag, values } of attempts.filter((other) => other.values.length === cells.length)) {
      const differing = values.findIndex((value, index) => value !== best.values[index]);
      if (differing >= 0) refuseAt(differing, `can be read in two ways. Choose with ${best.flag} or ${flag}`);
    }
    return best.values;
  }

  const sent = column('sent') ?? (column('start') as number[]);
  const first = min(sent) ?? 0;
  const lengths = column('length') ?? differences(column('end') ?? [], column('start') ?? []);
  const jobs = lengths.map((lengthMs, index) => {
    const row = rows[index]?.[0];
    if (lengthMs < 0) refuse('The job ends before it starts.', row);
    if (lengthMs > LIMITS.jobHours * HOUR)
      refuse(`The job takes over ${LIMITS.jobHours} hours, which is the limit.`, row);
    return { at: Math.round((sent[index] ?? 0) - first), lengthMs: Math.max(1, Math.round(lengthMs)) };
  });
  return jobs.sort((a, b) => a.at - b.at || a.lengthMs - b.lengthMs);
}

const differences = (ends: readonly number[], starts: readonly number[]): number[] =>
  ends.map((end, index) => end - (starts[index] ?? 0));

function readWhilePossible(cells: readonly string[], { read }: CellFormat): number[] {
  const values: number[] = [];
  for (const cell of cells) {
    const value = cell.length <= 100 ? read(cell) : Number.NaN;
    if (!Number.isFinite(value)) break;
    values.push(value);
  }
  return values;
}
