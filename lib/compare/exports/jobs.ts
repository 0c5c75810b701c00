// Reads a user's recorded jobs, as a scheduler exports them or a spreadsheet saves them.
import { greatest, min, rollups } from 'd3-array';
import { SettingError } from '../../core/errors.ts';
import { HOUR } from '../../core/timing.ts';
import { type Arrival, LIMITS } from '../scenario.ts';
import { plural } from '../wording.ts';
import { type CellFormat, type CsvConventions, lengthFormats, timeFormats } from './cells.ts';
import { type Column, columnsFor } from './heads.ts';
import { type Refuse, type Row, readSheet } from './layouts.ts';
import { cellIn, LEFT_OUT, lacksLength, lacksTime, type Reason, rowJudge } from './rows.ts';

export interface RecordedJobs {
  /** They are in order of arrival, and the first arrives at time 0. */
  readonly jobs: Arrival[];
  /** One line that says which columns were read, and which rows were left out. */
  readonly note: string;
}

type Kind = 'time' | 'length';

const EXPECTED: Record<Kind, string> = {
  time: 'a date with a time, such as 2027-03-01 14:30:00, or a Unix time. In a spreadsheet, format the column as dates',
  length: 'a length such as 90s or 1:30:00, or a number under a head with a unit, such as "duration (s)"',
};
/** A column is taken to hold times or lengths if one of this many cells is one. */
const SAMPLED_CELLS = 20;

const quoted = (text: string): string => JSON.stringify(text.slice(0, 40));

function readWhilePossible(cells: readonly string[], { read }: CellFormat): number[] {
  const values: number[] = [];
  for (const cell of cells) {
    const value = cell.length <= 100 ? read(cell) : Number.NaN;
    if (!Number.isFinite(value)) break;
    values.push(value);
  }
  return values;
}

/** Returns a column's values in milliseconds. One format must fit every cell, and no other may read a cell otherwise. */
function readColumn(
  rows: readonly Row[],
  column: Column,
  kind: Kind,
  formats: readonly CellFormat[],
  refuse: Refuse,
): number[] {
  const cells = rows.map((row) => cellIn(row, column));
  const empty = cells.indexOf('');
  if (empty >= 0) refuse(`The cell under ${quoted(column.head)} is empty. Fill it in, or remove the row.`, rows[empty]);
  const refuseAt = (index: number, problem: string): never =>
    refuse(`${quoted(cells[index] ?? '')} under ${quoted(column.head)} ${problem}.`, rows[index]);

  const attempts = formats.map((format) => ({ flag: format.flag, values: readWhilePossible(cells, format) }));
  const best = greatest(attempts, ({ values }) => values.length) as (typeof attempts)[number];
  const read = best.values.length;
  if (read < cells.length) refuseAt(read, `is not ${read > 0 ? 'written like the cells above it' : EXPECTED[kind]}`);
  for (const { flag, values } of attempts.filter((other) => other.values.length === cells.length)) {
    const differing = values.findIndex((value, index) => value !== best.values[index]);
    if (differing >= 0) refuseAt(differing, `can be read in two ways. Choose with ${best.flag} or ${flag}`);
  }
  return best.values;
}

function describeLeftOut(reasons: readonly (Reason | undefined)[]): string {
  const counts = rollups(
    reasons.flatMap((reason) => reason ?? []),
    ({ length }) => length,
    (reason) => reason,
  );
  const parts = counts.map(([reason, rows]) => `${plural(rows, 'row')} ${LEFT_OUT[reason]}`);
  return parts.length > 0 ? ` Left out: ${parts.join(', ')}.` : '';
}

export function parseJobs(text: string, source: string, conventions: CsvConventions = {}): RecordedJobs {
  const refuse: Refuse = (problem, row) => {
    throw new SettingError(`${source}${row ? `, row ${row.index + 1}` : ''}: ${problem}`);
  };
  const sheet = readSheet(text, refuse);

  function formatsFor(column: Column, kind: Kind): CellFormat[] {
    // Only a spreadsheet writes a decimal comma, and not when it separates cells with commas.
    const hasPoint = (sheet.delimiter ?? ',') === ',' && sheet.rows.some((row) => cellIn(row, column).includes('.'));
    const own: CsvConventions = hasPoint ? { ...conventions, decimal: conventions.decimal ?? 'point' } : conventions;
    return kind === 'length' ? lengthFormats(column.unitMs, own) : timeFormats(column.unitMs, own, text);
  }
  function fits(column: Column, kind: Kind): boolean {
    const filled = sheet.rows.filter((row) => !(kind === 'time' ? lacksTime : lacksLength)(row, column));
    const cells = filled.slice(0, SAMPLED_CELLS).map((row) => cellIn(row, column));
    return formatsFor(column, kind).some((format) =>
      cells.some((cell) => readWhilePossible([cell], format).length > 0),
    );
  }
  function best([column, next]: readonly Column[]): Column | undefined {
    if (column && column.rank === next?.rank) {
      refuse(`${quoted(column.head)} and ${quoted(next.head)} mean the same. Rename or remove one.`, sheet.header);
    }
    return column;
  }
  const heads = sheet.header.cells;
  const start = best(columnsFor('start', heads));
  const end = best(columnsFor('end', heads).filter((column, _, all) => all.length === 1 || fits(column, 'time')));
  const arrivals = columnsFor('sent', heads);
  const sent = best(arrivals.filter((column) => !column.doubtful || fits(column, 'time'))) ?? start ?? arrivals[0];
  // A bare number could be in any unit, so a start and an end are used in its place.
  const lengths = columnsFor('length', heads);
  const length = best(lengths.filter((column) => fits(column, 'length'))) ?? (start && end ? undefined : lengths[0]);

  const judge = rowJudge(sheet, { start, end, length }, refuse);
  const reasons = sheet.rows.map(judge.reasonFor);
  const ran = sheet.rows.filter((_, index) => !reasons[index]);
  const used = new Set<string>();
  function read(column: Column | undefined, kind: Kind): number[] {
    if (!column) return [];
    used.add(quoted(column.head));
    return readColumn(ran, column, kind, formatsFor(column, kind), refuse);
  }
  const sentAt = read(sent, 'time');
  const startedAt = length ? [] : read(start, 'time');
  const endedAt = length ? read(length, 'length') : read(end, 'time');

  const jobs = ran.flatMap((row, index) => {
    const lengthMs = (endedAt[index] ?? 0) - (startedAt[index] ?? 0);
    if (lengthMs <= 0 && judge.wasWithdrawn(row)) {
      reasons.push('unstarted');
      return [];
    }
    if (lengthMs < 0) refuse('The job ends before it starts.', row);
    if (lengthMs > LIMITS.jobHours * HOUR)
      refuse(`The job takes over ${LIMITS.jobHours} hours, which is the limit.`, row);
    return { at: sentAt[index] ?? 0, lengthMs: Math.max(1, Math.round(lengthMs)) };
  });
  if (jobs.length === 0) refuse(`No job ran to its end.${describeLeftOut(reasons)}`);
  const first = min(jobs, ({ at }) => at) ?? 0;
  return {
    jobs: jobs
      .map((job) => ({ ...job, at: Math.round(job.at - first) }))
      .sort((a, b) => a.at - b.at || a.lengthMs - b.lengthMs),
    note: `${source}: ${plural(jobs.length, 'job')}, from the columns ${[...used].join(', ')}.${describeLeftOut(reasons)}`,
  };
}
