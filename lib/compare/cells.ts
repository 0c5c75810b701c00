// The ways in which spreadsheets write times and lengths. A column is read one way, from top to bottom.
import { DateTime, Duration } from 'luxon';
import ms from 'ms';
import { HOUR, MINUTE, SECOND } from '../core/timing.ts';

export interface Reading {
  /** The flag that chooses it, where another could apply too. */
  readonly flag: string;
  /** In milliseconds, or NaN. */
  read(text: string): number;
}

export interface Conventions {
  readonly dates?: 'day-first' | 'month-first';
  readonly decimal?: 'point' | 'comma';
}

const UNITS: readonly (readonly [RegExp, number])[] = [
  [/\b(ms|millis|milliseconds?)$/, 1],
  [/\b(s|secs?|seconds?)$/, SECOND],
  [/\b(m|mins?|minutes?)$/, MINUTE],
  [/\b(h|hrs?|hours?)$/, HOUR],
];

/** @param head in lower-case words */
export const unitOf = (head: string): number | undefined => UNITS.find(([pattern]) => pattern.test(head))?.[1];

const NUMBERS = {
  point: /^\+?(\d*|[1-9]\d{0,2}([,'’\s]\d{3})+)(\.\d+)?(e[+-]?\d+)?$/i,
  comma: /^\+?(\d*|[1-9]\d{0,2}([.'’\s]\d{3})+)(,\d+)?(e[+-]?\d+)?$/i,
};

function numberOf(text: string, decimal: keyof typeof NUMBERS): number {
  if (!NUMBERS[decimal].test(text)) return Number.NaN;
  const plain = decimal === 'point' ? text.replace(/[,'’\s]/g, '') : text.replace(/[.'’\s]/g, '').replace(',', '.');
  return Number.parseFloat(plain);
}

function numberReadings({ decimal }: Conventions, read: (number: number) => number): Reading[] {
  return (decimal ? [decimal] : (['point', 'comma'] as const)).map((mark) => ({
    flag: `--decimal ${mark}`,
    read: (text) => read(numberOf(text, mark)),
  }));
}

function lengthWithUnit(text: string): number {
  const [, hours, minutes, seconds] = /^(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)$/.exec(text) ?? [];
  if (seconds) return Number(hours) * HOUR + Number(minutes) * MINUTE + Number(seconds.replace(',', '.')) * SECOND;
  if (text.startsWith('P')) return Duration.fromISO(text).toMillis();
  return (/[a-z]$/i.test(text) ? ms(text as ms.StringValue) : undefined) ?? Number.NaN;
}

export function lengthReadings(unitMs: number | undefined, conventions: Conventions): Reading[] {
  const numbers = unitMs ? numberReadings(conventions, (number) => number * unitMs) : [];
  return [...numbers, { flag: '', read: lengthWithUnit }];
}

const UTC = { zone: 'utc', locale: 'en-US' };
const CLOCKS = ['H:mm:ss', 'H:mm', 'H:mm:ss.u', 'h:mm:ss a', 'h:mm a'];
const DAYS = {
  'day-first': ['d/M/yy', 'd.M.yy', 'd-M-yy'],
  'month-first': ['M/d/yy', 'M-d-yy'],
  either: ['yyyy/M/d', 'd MMM yy', 'd-MMM-yy', 'd MMMM yy', 'MMM d yy', 'MMMM d yy'],
};

function formatReadings(days: readonly string[], flag: string): Reading[] {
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

/** From 2001 on, in seconds or in milliseconds. A spreadsheet's count of days is far smaller, and is not guessed at. */
const unixTime = (number: number): number =>
  number >= 1e12 && number < 1e13 ? number : number >= 1e9 && number < 1e10 ? number * SECOND : Number.NaN;

/** A time needs its date and its clock. */
function isoTime(text: string): number {
  const iso = text.replace(/^(\S+) (?=\d)/, '$1T').replace(/ ?(UTC|GMT)$| (?=[+-]\d)/, '');
  return /^\d{4}.*T/.test(iso) ? DateTime.fromISO(iso, UTC).toMillis() : Number.NaN;
}

export function timeReadings(unitMs: number | undefined, conventions: Conventions): Reading[] {
  const orders = conventions.dates ? [conventions.dates] : (['day-first', 'month-first'] as const);
  return [
    { flag: '', read: isoTime },
    ...numberReadings(conventions, (number) => (unitMs ? number * unitMs : unixTime(number))),
    ...orders.flatMap((order) => formatReadings(DAYS[order], `--dates ${order}`)),
    ...formatReadings(DAYS.either, ''),
  ];
}
