// Tells the rows that are a whole run of a job from the others that schedulers list.
import { type Column, columnsFor } from './heads.ts';
import type { Refuse, Row, Sheet } from './layouts.ts';

/** Why a row is left out, in the words that follow a count of such rows. */
export const LEFT_OUT = {
  step: 'for steps of other jobs',
  unstarted: 'for jobs that never started',
  unfinished: 'for jobs that had not ended',
} as const;
export type Reason = keyof typeof LEFT_OUT;

/** What schedulers write for no value. The first dates of Go, .NET and Unix are among them. */
const NO_VALUE =
  /^(|-|-\/-|none|unknown|undefined|null|n\/?a|na[nt]|\\N|invalid|0001-01-01.*|1970-01-01[T ]00:00:00.*)$/i;
const WAITING = /^(pending|pend|pd|queued|q|qw|h|held|idle|waiting|submitted|runnable|scheduled|manual|skipped)$/i;
const RUNNING = /^(running|run|r|starting|in.progress|active|rendering|suspended|[usp]susp|completing)$/i;
const WITHDRAWN = /^(cancel|removed|deleted|revoked|aborted)/i;
/** Slurm names a step after its job, and ends an id that it cuts short with a plus. HTCondor's ids look the same, but it has no row for the part before the point. */
const STEP = /^([\d_+]+)\.(\d+|batch|extern|interactive|\w*\+)$/;

export const cellIn = ({ cells }: Row, { position }: Pick<Column, 'position'>): string =>
  cells[position]?.normalize('NFKC').trim() ?? '';

/** A time of 0 stands for none, unless the head has a unit, which makes its times offsets. */
export function lacksTime(row: Row, column: Column): boolean {
  const cell = cellIn(row, column);
  return NO_VALUE.test(cell) || (cell === '0' && !column.unitMs);
}

export const lacksLength = (row: Row, column: Column): boolean => NO_VALUE.test(cellIn(row, column));

export interface RowJudge {
  /** Returns why the row is not a whole run of a job, if it is not. */
  reasonFor(row: Row): Reason | undefined;
  /** A job that was withdrawn while it waited is often listed with a length of 0. */
  wasWithdrawn(row: Row): boolean;
}

export function rowJudge(
  { header, rows }: Sheet,
  { start, end, length }: { readonly start?: Column; readonly end?: Column; readonly length?: Column },
  refuse: Refuse,
): RowJudge {
  const [id] = columnsFor('id', header.cells);
  const ids = new Set(id && rows.map((row) => cellIn(row, id)));
  const name = { position: header.cells.indexOf('JobName') };
  const namelessStep = id ? undefined : rows.find((row) => /^(batch|extern)$/.test(cellIn(row, name)));
  if (namelessStep) refuse('This looks like a step of a Slurm job. Export JobID too, or use sacct -X.', namelessStep);

  const statuses = columnsFor('status', header.cells);
  const says = (row: Row, status: RegExp): boolean => statuses.some((column) => status.test(cellIn(row, column)));
  // A column that is empty throughout says nothing about one row.
  const [started, ended] = [start, end].map((column) =>
    column && rows.some((row) => cellIn(row, column)) ? column : undefined,
  );
  return {
    reasonFor(row) {
      const [, job, step = ''] = (id && STEP.exec(cellIn(row, id))) ?? [];
      if (job && (ids.has(job) || /\D/.test(step))) return 'step';
      if (says(row, WAITING) || (started && lacksTime(row, started))) return 'unstarted';
      const open = (ended && lacksTime(row, ended)) || (length && lacksLength(row, length));
      return open || says(row, RUNNING) ? 'unfinished' : undefined;
    },
    wasWithdrawn: (row) => says(row, WITHDRAWN),
  };
}
