import { describe, expect, test } from 'vitest';
import { sleep } from '../../lib/core/clock.ts';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { seal, withClaim } from '../../lib/fence/transitions.ts';
import { minimumIdleTime } from '../../lib/policy/rules/built-in.ts';
import { holdOf, many } from '../support/records.ts';
import { down, hang, world } from '../support/world.ts';

const REFRESH = 'INSTANCE_REFRESH';

/** Each has a 3 h job behind it, and one with `leftMs` to go unless it is idle. None falls silent. */
async function longJobs(w, instances) {
  await w.seed(instances);
  for (const { id, leftMs, instanceType = 'm7g.large' } of instances) {
    const outlook = { starts: [], endsAt: w.clock.now() + leftMs, lengthsMs: [3 * HOUR] };
    const holds = leftMs === undefined ? {} : { h: holdOf({ outlook }) };
    const silentAt = Number.MAX_SAFE_INTEGER;
    await w.change(id, (record) => ({ ...record, holds, instanceType, silentAt, usualJobMs: 3 * HOUR }));
  }
  return instances;
}

test('a runner that waits for a job is never claimed, and is cordoned before any that has a job', async () => {
  const w = world();
  const fleet = await w.seed(many(5, 'a', { state: 'busy' }));
  const waiting = fleet[3].id;
  for (const { id } of fleet) {
    const outlook = { starts: [w.clock.now() - 9 * MINUTE], lengthsMs: [10 * MINUTE] };
    const { silentAt } = w.record(id);
    const job = id !== waiting && { job: holdOf({ outlook, silentAt }) };
    const holds = { runner: holdOf({ runner: true, silentAt }), ...job };
    await w.change(id, (record) => ({ ...record, holds }));
  }
  expect((await w.ask(fleet, 1)).cordoned).toEqual([waiting]);
  expect(w.record(waiting).claim).toBeUndefined();
});

describe('in a large fleet', () => {
  test('cordons follow the zones asked for, in whatever order the instances are listed', async () => {
    const w = world();
    const fleet = await w.seed(many(900, 'a', { state: 'busy' }).map((one, i) => ({ ...one, zone: 'abc'[i % 3] })));
    const { cordoned } = await w.ask(
      fleet,
      [...'abc'].map((zone) => [zone, 'on-demand', 10]),
    );
    expect(
      cordoned
        .map((id) => w.record(id).zone)
        .sort()
        .join(''),
    ).toMatch(/^a{10}b{10}c{10}$/);
  });

  test('the last few that are not cordoned are found at once', async () => {
    const w = world();
    const fleet = await w.seed(many(600, 'a', { state: 'busy' }));
    await w.ask(fleet, 590);
    expect((await w.ask(fleet, 600)).cordoned).toHaveLength(600);
  });

  test('more vetoed idle instances than a call can read leave time for the cordons', async () => {
    const w = world({ policy: { keep: [minimumIdleTime('1h')] } });
    const fleet = await w.seed([...many(3000, 'a'), ...many(1000, 'b', { state: 'busy' })]);
    w.policyStore.on.get = (real) => sleep(w.clock, 150).then(real);
    expect((await w.ask(fleet, 2)).cordoned).toHaveLength(2);
  });

  test("a refresh's progress rewrites a few of its cordons, not all", async () => {
    const w = world();
    const fleet = await w.seed(many(60, 'a', { state: 'busy' }));
    await w.ask(fleet, 50, REFRESH);
    await w.advance(11_000);
    w.policyStore.calls.length = 0;
    expect((await w.ask([...fleet, ...(await w.seed([{ id: 'i-idle' }]))], 51, REFRESH)).ids).toEqual(['i-idle']);
    expect(w.policyStore.count('swap')).toBe(1 + 8);
  });
});

test.each([down, hang])('cordon writes that fail cost no claim (%#)', async (fail) => {
  const w = world();
  const fleet = await w.seed([{ id: 'i-idle' }, ...many(80, 'a', { state: 'busy' })]);
  w.policyStore.on.swap = (real, { cordon }) => (cordon ? fail() : real());
  expect(await w.ask(fleet, 81)).toMatchObject({ ids: ['i-idle'], cordoned: [] });
});

test("a budget counts what is leaving behind another cause's longer claims", async () => {
  const w = world({ policy: { budgets: { SCALE_IN: 1 } } });
  const fleet = await w.seed([{ id: 'i-idle' }, { id: 'i-leaving', state: 'claimed' }, { id: 'i-replaced' }]);
  const answer = { id: 'c', cause: REFRESH, leaseMs: 15 * MINUTE };
  const { arn, revision } = w.record('i-replaced');
  await w.table.swap(seal(withClaim(w.table.peek(arn), answer, w.clock.now()), 'r', w.clock.now()), revision);
  const { ids, kept } = await w.ask(fleet.slice(0, 1), 1);
  expect([ids, kept.get('i-idle')]).toEqual([[], 'over-budget']);
});

describe('cordons ahead', () => {
  test('leave room for an instance that fits what is asked', async () => {
    const w = world({ policy: { weights: { small: 1, large: 4 } } });
    const small = { id: 'i-small', instanceType: 'small', leftMs: HOUR };
    const fleet = await longJobs(w, [...many(5, 'a', { instanceType: 'large' }), small]);
    expect((await w.ask(fleet, 1, 'MAX_INSTANCE_LIFETIME')).cordoned).toContain('i-small');
  });

  test('spare the old instances that a refresh leaves out, as in a roll-back', async () => {
    const w = world();
    const launchedAt = w.clock.now() - HOUR;
    const fleet = await longJobs(w, [
      { id: 'i-new', launchedAt, leftMs: 40 * MINUTE },
      { id: 'i-new-elsewhere', launchedAt, leftMs: 45 * MINUTE, zone: 'b' },
      { id: 'i-old', leftMs: MINUTE },
      ...many(4, 'old-elsewhere', { leftMs: MINUTE, zone: 'b' }),
    ]);
    expect((await w.ask(fleet.slice(0, 1), 1, REFRESH)).cordoned.sort()).toEqual(['i-new', 'i-new-elsewhere']);
  });

  test('are renewed by a scale-in, until the refresh would have failed', async () => {
    const w = world();
    const fleet = await longJobs(
      w,
      many(4, 'a').map((one, index) => ({ ...one, leftMs: (2 + index) * HOUR })),
    );
    await w.ask(fleet, 1, REFRESH);
    const renewed = [];
    for (const waitMs of [10 * MINUTE, 10 * MINUTE, 10 * MINUTE, 10 * MINUTE, 10 * MINUTE, 11 * MINUTE]) {
      await w.advance(waitMs);
      const before = w.record('i-a00003').cordon.id;
      await w.ask(fleet, 1);
      renewed.push(w.record('i-a00003').cordon.id !== before);
    }
    expect(renewed).toEqual([true, true, true, true, true, false]);
  });
});

test('a cordon does not move to a young job that is probably short, but may end later', async () => {
  const w = world();
  const fleet = await w.seed([{ id: 'i-old' }, { id: 'i-young' }]);
  const lengthsMs = [3, 3, 3, 3, 30].map((minutes) => minutes * MINUTE);
  function run(id, ageMs) {
    const outlook = { starts: [w.clock.now() - ageMs], lengthsMs };
    return w.change(id, (record) => ({ ...record, holds: { h: holdOf({ outlook, silentAt: record.silentAt }) } }));
  }
  await run('i-old', 10 * MINUTE);
  await run('i-young', 5 * MINUTE);
  expect((await w.ask(fleet, 1)).cordoned).toEqual(['i-old']);
  await run('i-young', 0);
  expect((await w.ask(fleet, 1)).cordoned).toEqual(['i-old']);
  await run('i-young', 29 * MINUTE);
  expect((await w.ask(fleet, 1)).cordoned).toEqual(['i-young']);
});

describe('on instances with many slots', () => {
  const lengthsMs = [6, 9, 12, 15, 18, 22, 27, 34, 45, 80].map((minutes) => minutes * MINUTE);
  function run(w, id, agesInMinutes) {
    const starts = agesInMinutes.map((minutes) => w.clock.now() - minutes * MINUTE);
    const outlook = { jobs: starts.length, starts: starts.slice(-8), oldestStart: starts[0], lengthsMs };
    return w.change(id, (record) => ({ ...record, holds: { h: holdOf({ outlook, silentAt: record.silentAt }) } }));
  }

  test('the jobs whose starts a record has no room for count too', async () => {
    const w = world();
    const fleet = await w.seed([{ id: 'i-full' }, { id: 'i-half' }]);
    await run(w, 'i-full', Array(32).fill(20));
    await run(w, 'i-half', Array(8).fill(20));
    expect((await w.ask(fleet, 1)).cordoned).toEqual(['i-half']);
  });

  test('a cordon stays with a last job that is older than any seen, and does not move to a full instance', async () => {
    const w = world();
    const fleet = await w.seed([{ id: 'i-full' }, { id: 'i-last' }]);
    await run(w, 'i-full', Array(16).fill(5));
    await run(w, 'i-last', [60]);
    expect((await w.ask(fleet, 1)).cordoned).toEqual(['i-last']);
    await run(w, 'i-last', [200]);
    expect((await w.ask(fleet, 1)).cordoned).toEqual(['i-last']);
  });
});
