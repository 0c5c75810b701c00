// The formats in which schedulers and spreadsheets write times and lengths. All cells of a column must have the same format.
import { DateTime, Duration } from 'luxon';
import ms from 'ms';
import { HOUR, MINUTE, SECOND } from '../../core/timing.ts';

export interface CellFormat {
  /** The flag that chooses this format, for a column that fits more than one. */
  readonly flag: string;
  /** Returns milliseconds, or NaN if the text is not in this format. */
  read(text: string): number;
}

export interface CsvConventions {
  readonly dates?: 'day-first' | 'month-first';
  readonly decimal?: 'point' | 'comma';
}

const UNITS: readonly (readonly [RegExp, number])[] = [
  [/\b(ms|millis|milliseconds?)$/, 1],
  [/\b(s|secs?|seconds?)$/, SECOND],
  [/\b(m|mins?|minutes?)$/, MINUTE],
  [/\b(h|hrs?|hours?)$/, HOUR],
];

/** Returns the milliseconds in the unit that ends a column's heading, which is given as lower-case words. */
export const parseUnit = (head: string): number | undefined => UNITS.find(([pattern]) => pattern.test(head))?.[1];

const NUMBERS = {
  point: /^\+?(\d*|[1-9]\d{0,2}([,'’\s]\d{3})+)(\.\d+)?(e[+-]?\d+)?$/i,
  comma: /^\+?(\d*|[1-9]\d{0,2}([.'’\s]\d{3})+)(,\d+)?(e[+-]?\d+)?$/i,
};

function parseNumber(text: string, decimal: keyof typeof NUMBERS): number {
  if (!NUMBERS[decimal].test(text)) return Number.NaN;
  const plain = decimal === 'point' ? text.replace(/[,'’\s]/g, '') : text.replace(/[.'’\s]/g, '').replace(',', '.');
  return Number.parseFloat(plain);
}

function numberFormats({ decimal }: CsvConventions, read: (number: number) => number): CellFormat[] {
  return (decimal ? [decimal] : (['point', 'comma'] as const)).map((mark) => ({
    flag: `--decimal ${mark}`,
    read: (text) => read(parseNumber(text, mark)),
  }));
}

/** Days may come first: `1-` in Slurm, `1+` in HTCondor, `01:` in Deadline, `1.` in .NET and `1 day, ` in Python. */
const CLOCK_LENGTH = /^(?:(\d+)(?:[-+:.]| days?,? ))?(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)$/;

function lengthWithUnit(text: string): number {
  const [, days = 0, hours, minutes, seconds] = CLOCK_LENGTH.exec(text) ?? [];
  if (seconds) {
    return (
      (24 * Number(days) + Number(hours)) * HOUR + Number(minutes) * MINUTE + Number(seconds.replace(',', '.')) * SECOND
    );
  }
  if (text.startsWith('P')) return Duration.fromISO(text).toMillis();
  // The parts of `1h 2m 3s`, of `1 hour and 2 minutes`, or of LSF's `90 second(s)`.
  const parts = text.replaceAll('(s)', 's').split(/(?<=[a-z])(?:,? and |,? ?)(?=\d)/i);
  return parts.reduce(
    (total, part) => total + ((/[a-z]$/i.test(part) ? ms(part as ms.StringValue) : undefined) ?? Number.NaN),
    0,
  );
}

export function lengthFormats(unitMs: number | undefined, conventions: CsvConventions): CellFormat[] {
  const numbers = unitMs ? numberFormats(conventions, (number) => number * unitMs) : [];
  return [...numbers, { flag: '', read: lengthWithUnit }];
}

const UTC = { zone: 'utc', locale: 'en-US' };
const CLOCKS = ['H:mm:ss', 'H:mm', 'H:mm:ss.u', 'h:mm:ss a', 'h:mm a'];
const DAYS = {
  'day-first': ['d/M/yy', 'd.M.yy', 'd-M-yy'],
  'month-first': ['M/d/yy', 'M-d-yy'],
  either: ['yyyy/M/d', 'd MMM yy', 'd-MMM-yy', 'd MMMM yy', 'MMM d yy', 'MMMM d yy', 'MMM d/yy'],
};

/** @param pattern is a Luxon format in which `$clock` stands for the time of day */
function dateFormat(pattern: string, flag: string, prepare = (text: string): string => text): CellFormat {
  const parsers = CLOCKS.map((clock) => DateTime.buildFormatParser(pattern.replace('$clock', clock), UTC));
  function read(text: string): number {
    const plain = prepare(text.replace(/,?\s+/g, ' '));
    for (const parser of parsers) {
      const time = DateTime.fromFormatParser(plain, parser, UTC);
      if (time.isValid) return time.toMillis();
    }
    return Number.NaN;
  }
  return { flag, read };
}

const dateFormats = (days: readonly string[], flag: string): CellFormat[] =>
  days.map((day) => dateFormat(`${day} $clock`, flag));

/**
 * Returns the format of PBS, Grid Engine and LSF: `Mon Mar  1 08:00:00 2027`. LSF may leave the year out, and add a letter.
 * Only the gaps between times matter, so any year will do that has the days that the file has.
 */
function monthFirstFormat(file: string): CellFormat {
  const year = /\bFeb 29\b/.test(file) ? 2028 : 2027;
  const spansNewYear = /\bDec +\d/.test(file);
  return dateFormat('MMM d $clock yyyy', '', (text) => {
    const plain = text.replace(/^(Mon|Tue|Wed|Thu|Fri|Sat|Sun) | [ELX]$/g, '');
    if (/ \d{4}$/.test(plain)) return plain;
    return `${plain} ${spansNewYear && /^(Oct|Nov|Dec)/.test(plain) ? year - 1 : year}`;
  });
}

/**
 * Reads a Unix time from 2001 on, in seconds, milliseconds or microseconds. A spreadsheet's count of days is far smaller, and is
 * refused.
 */
const unixTime = (number: number): number =>
  [SECOND, 1, 0.001].map((unitMs) => number * unitMs).find((time) => time >= 1e12 && time < 1e13) ?? Number.NaN;

/** Reads an ISO 8601 time, which must have both a date and a time of day. */
function isoTime(text: string): number {
  const iso = text.replace(/^(\S+) (?=\d)/, '$1T').replace(/ ?(UTC|GMT)$| (?=[+-]\d)/g, '');
  return /^\d{4}.*T/.test(iso) ? DateTime.fromISO(iso, UTC).toMillis() : Number.NaN;
}

/** @param file is the whole text, which settles the year of a date that has none */
export function timeFormats(unitMs: number | undefined, conventions: CsvConventions, file: string): CellFormat[] {
  const orders = conventions.dates ? [conventions.dates] : (['day-first', 'month-first'] as const);
  return [
    { flag: '', read: isoTime },
    ...numberFormats(conventions, (number) => (unitMs ? number * unitMs : unixTime(number))),
    ...orders.flatMap((order) => dateFormats(DAYS[order], `--dates ${order}`)),
    ...dateFormats(DAYS.either, ''),
    monthFirstFormat(file),
  ];
}
