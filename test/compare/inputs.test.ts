import { describe, expect, test } from 'vitest';
import { BUILT_IN_SCENARIOS } from '../../lib/compare/built-in-scenarios.ts';
import { defaultSeedsFor } from '../../lib/compare/comparison.ts';
import { parseJobs } from '../../lib/compare/exports/jobs.ts';
import { MAX_ROWS } from '../../lib/compare/exports/layouts.ts';
import { checkedInstanceDays } from '../../lib/compare/workload.ts';
import { SettingError } from '../../lib/core/errors.ts';
import { HOUR } from '../../lib/core/timing.ts';
import { DROP, scenarioOf } from '../support/small-comparison.ts';

describe('a CSV of jobs', () => {
  const JOBS = [
    { at: 0, lengthMs: 90_500 },
    { at: 24 * HOUR + 60_000, lengthMs: 1_200_000 },
  ];
  const read = (text, conventions) => parseJobs(text, 'jobs.csv', conventions).jobs;

  test.each(
    Object.entries({
      plain: 'submitted,duration (s)\n2026-03-12 13:00:00,90.5\n2026-03-13 13:01:00,1200\n',
      'newest first, with offsets': 'sentAt,duration_ms\n2026-03-13T15:01:00+02:00,1200000\n2026-03-12T13:00:00Z,90500',
      German: 'sep=;\r\nSubmitted;Duration [s]\r\n12.03.2026 13:00;90,5\r\n13.03.2026 13:01;1.200,0\r\n;\r\n',
      American:
        'Jobs, March\n\nJob,Submitted by,Created,Seconds\n"a, b",x,3/12/26 1:00 PM,90.5\nc,y,3/13/26 1:01 PM,"1,200"',
      'tabs and clock lengths': 'Start time\tRun time\n12 Mar 2026 13:00\t0:01:30.5\n13 Mar 2026 13:01\t0:20:00',
      'mixed line ends': 'sent (s),seconds\r\n0,90.5\n86460,1200\r',
      'Unix times': 'started,finished\n1773320400,1773320490.5\n1773406860,1773408060',
      'offsets and units': 'arrival (min),length\n10,90.5s\n1451,20m',
    }),
  )('is read: %s', (_, text) => {
    expect(read(text)).toEqual(JOBS);
  });

  test('what can be read in two ways is refused until a flag chooses', () => {
    const dates = 'submitted,duration\n01/02/2026 10:00,1m\n02/02/2026 10:00,1m';
    expect(() => read(dates)).toThrow(/row 2: "01\/02\/2026 10:00".*--dates day-first or --dates month-first/);
    expect(read(dates, { dates: 'day-first' })[1].at).toBe(24 * HOUR);
    expect(read(dates, { dates: 'month-first' })[1].at).toBe(31 * 24 * HOUR);
    const numbers = 'submitted;seconds\n2026-03-12 13:00;1.234';
    expect(() => read(numbers)).toThrow(/--decimal point or --decimal comma/);
    expect(read(numbers, { decimal: 'comma' })[0].lengthMs).toBe(1_234_000);
  });

  test.each([
    ['', /No header/],
    ['submitted,duration\n', /no job/],
    ['submitted,duration\n2026-03-12 13:00,90', /row 2: "90" under "duration" is not a length.*unit/],
    ['submitted,duration\n2026-03-12 13:00,1:30', /"1:30"/],
    ['submitted,duration\n46093.54,1m', /"46093.54" under "submitted" is not a date/],
    ['submitted,duration\n2026-03-12 13:00,1m\n2026-02-30 13:00,1m', /row 3: "2026-02-30 13:00"/],
    ['submitted,seconds\n2026-03-12 13:00,90,5', /more cells than heads/],
    ['submitted,seconds\n2026-03-12 13:00,"90', /row 2: Quoted field unterminated/],
    ['submitted,created,seconds\n2026-03-12 13:00,2026-03-12 13:00,9', /mean the same/],
    ['started,ended\n2026-03-12 13:00,2026-03-12 12:00', /ends before it starts/],
    ['submitted,seconds\n2026-03-12 13:00,9\n,9', /row 3: The cell under "submitted" is empty/],
    ['submitted,hours\n2026-03-12 13:00,337', /over 336 hours/],
  ])('%j is refused with its cause', (text, cause) => {
    expect(() => read(text)).toThrow(cause);
    expect(() => read(text)).toThrow(SettingError);
  });

  test('has a limit on its rows', () => {
    expect(() => read(`sent (s),seconds\n${'1,1\n'.repeat(MAX_ROWS + 1)}`)).toThrow(/over 200000 rows/);
  });
});

describe('a scenario', () => {
  test('each built-in one is valid and within the limits', async () => {
    for (const file of Object.values(BUILT_IN_SCENARIOS)) {
      const scenario = await scenarioOf(file);
      expect(() => checkedInstanceDays(scenario, 1)).not.toThrow();
    }
  });

  test.each([
    [{ instances: 2001 }, /instances must be a whole number from 1 to 2000, but is 2001/],
    [{ instances: undefined }, /instances is missing/],
    [{ slot: 2 }, /no field "slot".*slots/],
    [{ jobs: undefined }, /jobs is missing/],
    [{ jobs: { length: 300, perHour: 1 } }, /jobs.length must be a number with a unit/],
    [{ jobs: { length: '5m' } }, /one of perHour and busySlots/],
    [{ jobs: { length: '1s', perHour: 1e6 }, duration: '2h' }, /the limit is 1000000/],
    [{ desired: [{ at: '1h', capacity: 1 }] }, /after the duration/],
    [{ desired: { min: 5, max: 4 } }, /min is above/],
    [{ jobs: { length: '5m', median: '4m', perHour: 1 } }, /one of length and median/],
    [{ jobs: { length: '5m', perHour: 1, batch: { min: 3, max: 2 } } }, /batch.min is above/],
    [{ scaling: { targetWait: '30s' } }, /scaling cannot be combined with desired/],
    [{ desired: undefined, scaling: {} }, /scaling.targetWait is missing/],
    [{ desired: undefined, scaling: { targetWait: '30s', max: 4 } }, /instances is not between/],
    [{ launchTime: 90 }, /launchTime must be a number with a unit/],
    [{ duration: '32d' }, /from 1m to 31d/],
  ])('with %j is refused with its cause', async (change, cause) => {
    await expect(scenarioOf({ ...DROP, ...change })).rejects.toThrow(cause);
  });

  test('gets three seeds by default, and one when it is 100 instances for a day', async () => {
    const seedsFor = async (files) => {
      const days = await Promise.all(files.map(async (file) => checkedInstanceDays(await scenarioOf(file), 1)));
      return defaultSeedsFor(days.reduce((a, b) => a + b));
    };
    expect(await seedsFor([DROP])).toBe(3);
    expect(await seedsFor([{ ...DROP, instances: 100, desired: 100, duration: '24h' }])).toBe(1);
  });

  test('has a limit on its instance-days', async () => {
    const scenario = await scenarioOf({
      instances: 2000,
      desired: 2000,
      jobs: { length: '1h', perHour: 1 },
      duration: '3d',
    });
    expect(() => checkedInstanceDays(scenario, 1)).toThrow(/instance-days, and the limit is 5000/);
  });
});
