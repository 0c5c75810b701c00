// The formats in which spreadsheets write times and lengths. All cells of a column must have the same format.
import { DateTime, Duration } from 'luxon';
import ms from 'ms';
import { HOUR, MINUTE, SECOND } from '../core/timing.ts';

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

function lengthWithUnit(text: string): number {
  const [, hours, minutes, seconds] = /^(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)$/.exec(text) ?? [];
  if (seconds) return Number(hours) * HOUR + Number(minutes) * MINUTE + Number(seconds.replace(',', '.')) * SECOND;
  if (text.startsWith('P')) return Duration.fromISO(text).toMillis();
  return (/[a-z]$/i.test(text) ? ms(text as ms.StringValue) : undefined) ?? Number.NaN;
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
  either: ['yyyy/M/d', 'd MMM yy', 'd-MMM-yy', 'd MMMM yy', 'MMM d yy', 'MMMM d yy'],
};

function dateFormats(days: readonly string[], flag: string): CellFormat[] {
  return days.map((day) => {
    const parsers = CLOCKS.map((clock) => DateTime.buildFormatParser(`${day} ${clock}`, UTC));
    function read(text: string): number {
      const plain = text.replace(/,?\s+/g, ' ');
      for (const parser of parsers) {
        const time = DateTime.fromFormatParser(plain, parser, UTC);
        if (time.isValid) return time.toMillis();
      }
      return Number.NaN;
    }
    return { flag, read };
  });
}

/**
 * Reads a Unix time from 2001 on, in seconds or milliseconds. A spreadsheet's count of days is far smaller, and is
 * refused.
 */
const unixTime = (number: number): number =>
  number >= 1e12 && number < 1e13 ? number : number >= 1e9 && number < 1e10 ? number * SECOND : Number.NaN;

/** Reads an ISO 8601 time, which must have both a date and a time of day. */
function isoTime(text: string): number {
  const iso = text.replace(/^(\S+) (?=\d)/, '$1T').replace(/ ?(UTC|GMT)$| (?=[+-]\d)/, '');
  return /^\d{4}.*T/.test(iso) ? DateTime.fromISO(iso, UTC).toMillis() : Number.NaN;
}

export function timeFormats(unitMs: number | undefined, conventions: CsvConventions): CellFormat[] {
  const orders = conventions.dates ? [conventions.dates] : (['day-first', 'month-first'] as const);
  return [
    { flag: '', read: isoTime },
    ...numberFormats(conventions, (number) => (unitMs ? number * unitMs : unixTime(number))),
    ...orders.flatMap((order) => dateFormats(DAYS[order], `--dates ${order}`)),
    ...dateFormats(DAYS.either, ''),
  ];
}
