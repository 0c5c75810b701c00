// Turns an export's text into heads and rows, however the scheduler lays it out.
import Papa from 'papaparse';
import { isHeader } from './heads.ts';

export const MAX_ROWS = 200_000;
const MAX_TITLE_ROWS = 20;
const DELIMITERS = [',', ';', '\t', '|'];

export interface Row {
  /** Its place in the file, from 0, for messages. */
  readonly index: number;
  readonly cells: readonly string[];
}

export interface Sheet {
  readonly header: Row;
  readonly rows: readonly Row[];
  readonly delimiter?: string;
}

export type Refuse = (problem: string, row?: Pick<Row, 'index'>) => never;
type Layout = (text: string, refuse: Refuse) => Sheet | undefined;
type Fields = { readonly index: number; readonly fields: Map<string, string> };

/** Finds the header, and drops empty rows, rules, and the headers of further exports that were joined to the first. */
function underHeader(table: readonly (readonly string[])[]): Sheet | undefined {
  const top = table.slice(0, MAX_TITLE_ROWS).findIndex(isHeader);
  const heads = table[top];
  if (!heads) return undefined;
  const rows = table
    .map((cells, index) => ({ index, cells }))
    .slice(top + 1)
    .filter(({ cells }) => cells.some((cell) => /[^-=+\s]/.test(cell)))
    .filter(({ cells }) => heads.some((head, position) => cells[position] !== head));
  return { header: { index: top, cells: heads }, rows };
}

/** CSV and its relatives: a spreadsheet, `sacct --parsable2`, `bjobs -o` with a delimiter. */
const delimited: Layout = (text, refuse) => {
  const parse = (delimiter: string, preview = 0) => Papa.parse<string[]>(text, { delimiter, preview, newline: '\n' });
  const delimiter = DELIMITERS.find((one) => parse(one, MAX_TITLE_ROWS).data.some(isHeader));
  if (!delimiter) return undefined;
  const { data, errors, meta } = parse(delimiter, MAX_TITLE_ROWS + 2 * MAX_ROWS);
  if (meta.truncated) refuse(`There are over ${MAX_ROWS} rows, which is the limit.`);
  if (errors[0]) refuse(`${errors[0].message}.`, { index: errors[0].row ?? 0 });
  const sheet = underHeader(data) as Sheet;
  const overlong = sheet.rows.find(({ cells }) => cells.slice(sheet.header.cells.length).some((cell) => cell.trim()));
  if (overlong) {
    refuse(`There are more cells than heads. A cell with ${JSON.stringify(delimiter)} in it needs quotes.`, overlong);
  }
  return { ...sheet, delimiter };
};

/** Columns whose widths a rule of dashes shows, as plain `sacct` prints them. */
const ruled: Layout = (text) => {
  const lines = text.split('\n');
  const rule = lines.slice(0, MAX_TITLE_ROWS).find((line) => /^[- ]+$/.test(line) && /- +-/.test(line));
  if (!rule) return undefined;
  const starts = [...rule.matchAll(/-+/g)].map(({ index }) => index);
  return underHeader(lines.map((line) => starts.map((start, next) => line.slice(start, starts[next + 1]).trim())));
};

/** Columns that only spaces separate, as `condor_history -af:h` prints them. */
const spaced: Layout = (text, refuse) => {
  const sheet = underHeader(text.split('\n').map((line) => line.trim().split(/\s+/)));
  const uneven = sheet?.rows.find(({ cells }) => cells.length !== sheet.header.cells.length);
  if (uneven) refuse('Spaces do not divide this row as they do the header. Export it with commas or tabs.', uneven);
  return sheet;
};

function fromFields(records: readonly Fields[]): Sheet | undefined {
  const heads = [...new Set(records.flatMap(({ fields }) => [...fields.keys()]))].slice(0, 1000);
  if (!isHeader(heads)) return undefined;
  const rows = records.map(({ index, fields }) => ({ index, cells: heads.map((head) => fields.get(head) ?? '') }));
  return { header: { index: 0, cells: heads }, rows };
}

/** PBS's and Torque's accounting log, in which a line of type E records a job's end. */
const accountingLog: Layout = (text) =>
  fromFields(
    text.split('\n').flatMap((line, index) => {
      const [, pairs] = /^[^;]+;E;[^;]+;(.*)/.exec(line) ?? [];
      const entries = pairs?.split(' ').map((pair) => pair.split('=', 2) as [string, string]);
      return entries ? { index, fields: new Map(entries) } : [];
    }),
  );

/** A block for each job with a line for each field, as `qacct -j`, `qstat -xf` and `condor_history -long` print. */
const blocks: Layout = (text) => {
  const records: Fields[] = [];
  let open: Fields | undefined;
  for (const [index, line] of text.split('\n').entries()) {
    const [, name, value = ''] = /^ *([a-z][\w.]*) +(?:= )?(.*)/i.exec(line) ?? [];
    if (/^(=*$|Job Id:)/.test(line)) open = undefined;
    else if (name) {
      if (!open) records.push({ index, fields: new Map() });
      open = records.at(-1);
      open?.fields.set(name, value);
    }
  }
  return fromFields(records);
};

export function readSheet(given: string, refuse: Refuse): Sheet {
  const text = given.replace(/\r\n?/g, '\n');
  for (const layout of [delimited, ruled, spaced, accountingLog, blocks]) {
    const sheet = layout(text, refuse);
    if (!sheet) continue;
    if (sheet.rows.length > MAX_ROWS) refuse(`There are over ${MAX_ROWS} rows, which is the limit.`);
    if (sheet.rows.length === 0) refuse('There is no job under the header.');
    return sheet;
  }
  return refuse(
    `No header was found in the first ${MAX_TITLE_ROWS} rows. It needs a column "submitted" or "started", ` +
      'and a column "duration" or else both "started" and "finished".',
  );
}
