import { describe, expect, test } from 'vitest';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { scene, ZONES } from '../support/scene.ts';

const SLOW = { heartbeat: '1m' };
const LAUNCH_FIRST = { minHealthyPercentage: 100, maxHealthyPercentage: 110 };
const warned = (s) => s.calls.find(({ outcome }) => [...outcome.kept.values()].includes('outlasts-refresh'));

async function refreshed(s, preferences) {
  const refresh = s.group.startInstanceRefresh(preferences);
  await s.until(() => refresh.status !== 'InProgress', 48 * HOUR, MINUTE);
  return refresh;
}

/** From the ground truth: the spacing of terminations at which every instance would be free by its turn. */
function paceNeededMs(s) {
  const waitOf = ({ running }) =>
    Math.max(...[...running].map(({ startedAt, job }) => startedAt + Number(job.body) - s.now()));
  const waits = [...s.machines.values()].map(waitOf).sort((a, b) => a - b);
  return Math.max(...waits.map((waitMs, index) => waitMs / (index + 1)));
}

describe('a refresh of a saturated fleet of 3 h jobs', () => {
  test.each([
    [6, 1, 5, {}],
    [12, 1, 1, { warmupMs: 5 * MINUTE }],
    [12, 1, 3, LAUNCH_FIRST],
    [12, 2, 2, {}],
    [12, 2, 1, LAUNCH_FIRST],
    [12, 4, 4, {}],
  ])('finishes with %i instances of %i slots (seed %i, %j)', async (size, slots, seed, preferences) => {
    const s = scene({ seed, slots, worker: SLOW });
    await s.saturate(size, 3 * HOUR);
    expect((await refreshed(s, preferences)).status).toBe('Successful');
    expect([s.killed, s.gone().length, s.cordoned(), warned(s)]).toEqual([[], size, [], undefined]);
    expect(Math.max(...s.calls.map(({ outcome }) => outcome.cordoned.length))).toBeLessThanOrEqual(4);
  });

  test('finishes with mixed purchase options and uneven zones', async () => {
    const s = scene({ seed: 3, worker: SLOW, group: { onDemandPercentage: 50 } });
    await s.saturate(13, 3 * HOUR, undefined, (index) => ({ market: index % 2 ? 'spot' : 'on-demand' }));
    expect([(await refreshed(s)).status, s.killed, s.gone().length]).toEqual(['Successful', [], 13]);
  });

  test('fails with a budget too small to cordon ahead, and says so at its first call', async () => {
    const s = scene({ seed: 2, slots: 2, worker: SLOW, policy: { budgets: { INSTANCE_REFRESH: 1 } } });
    await s.saturate(12, 3 * HOUR);
    expect([(await refreshed(s)).status, s.killed]).toEqual(['Failed', []]);
    expect(warned(s)).toBe(s.calls[0]);
    expect(Math.max(...s.calls.map(({ outcome }) => outcome.cordoned.length))).toBe(1);
  });

  test('that no choice can save says so at its first call, and finishes when it is started again', async () => {
    const s = scene({ seed: 1, slots: 4, worker: SLOW });
    await s.saturate(12, 3 * HOUR);
    expect(paceNeededMs(s)).toBeGreaterThan(HOUR);
    expect([(await refreshed(s)).status, warned(s)]).toEqual(['Failed', s.calls[0]]);
    await s.advance(5 * MINUTE);
    expect([(await refreshed(s)).status, s.killed]).toEqual(['Successful', []]);
  });

  test('leaves no cordon when it is cancelled', async () => {
    const s = scene({ slots: 2, worker: SLOW });
    await s.saturate(6, 3 * HOUR);
    s.group.startInstanceRefresh();
    await s.advance(MINUTE);
    expect(s.cordoned()).toHaveLength(4);
    s.group.cancelInstanceRefresh();
    expect(await s.until(() => s.cordoned().length === 0, HOUR)).toBeLessThan(17 * MINUTE);
  });
});

test('an idle instance is held back when that is what lets the last one finish its job', async () => {
  const s = scene();
  await s.add({ zone: ZONES[0], jobs: [100 * MINUTE, 100 * MINUTE] });
  await s.advance(100 * MINUTE);
  await s.add({ zone: ZONES[1] });
  expect([(await refreshed(s)).status, s.reasons().has('held-back'), s.killed]).toEqual(['Successful', true, []]);
});

test('a refresh of short jobs cordons no more than is asked, and holds nothing back', async () => {
  const s = scene({ slots: 2 });
  await s.saturate(6, 5 * MINUTE);
  const { status, startedAt, endedAt } = await refreshed(s);
  expect([status, s.killed, s.reasons().has('held-back')]).toEqual(['Successful', [], false]);
  expect(Math.max(...s.calls.map(({ outcome }) => outcome.cordoned.length))).toBe(1);
  expect(endedAt - startedAt).toBeLessThan(6 * 7 * MINUTE);
});

test('a maximum lifetime replaces a saturated fleet of 3 h jobs, several drains at a time', async () => {
  const s = scene({ slots: 4, worker: SLOW });
  await s.saturate(8, 3 * HOUR);
  s.group.setMaxInstanceLifetime(7 * HOUR);
  const old = s.group.inService.map(({ id }) => id);
  // One drain after another would take nearly 8 job lengths.
  expect(await s.until(() => old.every((id) => !s.machines.has(id)), 24 * HOUR, MINUTE)).toBeLessThan(6.5 * HOUR);
  expect([s.killed, new Set(s.terminations.map(({ reason }) => reason))]).toEqual([
    [],
    new Set(['MAX_INSTANCE_LIFETIME']),
  ]);
});
