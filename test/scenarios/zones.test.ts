import { describe, expect, test } from 'vitest';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { A, B, C, scene, ZONES } from '../support/scene.ts';

const busy = (zone, lengthMs = 3 * HOUR) => ({ zone, jobs: [lengthMs] });
const TWO_ZONES = { zones: [A, B] };

/** Zone A is the fuller, and all busy. The last instance is idle, in B. */
async function lopsided({ group, ...options } = {}, idle = {}) {
  const s = scene({ group: { ...TWO_ZONES, ...group }, ...options });
  const ids = await s.add(busy(A, 30 * MINUTE), busy(A), busy(A), busy(B), { zone: B, ...idle });
  return { s, soonest: ids[0], idle: ids[4] };
}

describe('for a scale-in', () => {
  test('an idle instance in another zone goes, and one move later evens the zones out', async () => {
    const { s, idle, soonest } = await lopsided();
    expect(await s.shrinkTo(4, HOUR)).toBeLessThan(10_000);
    expect([s.gone(), s.calls[0].outcome.chosen.get(idle)]).toEqual([[idle], 'idle-unsuggested']);
    await s.advance(4 * HOUR);
    expect([s.gone(), s.launches(), s.perZone(), s.killed]).toEqual([[idle, soonest], 1, [2, 2, 0], []]);
    expect([s.cordoned(), s.claimed()]).toEqual([[], []]);
  });

  test.each([
    ['zones are strict', { policy: { strictZones: true } }, {}, 30],
    ['that instance is of another purchase option', { group: { onDemandPercentage: 75 } }, { market: 'spot' }, 30],
    ['that instance has just been launched', {}, { ageMs: 0 }, 15],
  ])('it waits if %s', async (_, options, idle, minutes) => {
    const { s } = await lopsided(options, idle);
    expect(Math.round((await s.shrinkTo(4, HOUR)) / MINUTE)).toBe(minutes);
    expect(s.killed).toEqual([]);
  });

  const protect = (s, id) => s.group.setInstanceProtection([id], true);
  test.each([
    ['protected', protect, {}],
    ['protected, and suggested', protect, { listsProtected: true }],
    ['on standby', (s, id) => s.group.enterStandby(id, { decrement: true }), {}],
    ['detached', (s, id) => s.group.detach(id, { decrement: true }), {}],
    ['dead', (s, id) => s.group.terminate(id, 'unhealthy', { decrement: true }), {}],
  ])('idle instances that are %s hold nothing up', async (_, spoil, group) => {
    const s = scene({ group: { ...TWO_ZONES, ...group } });
    const ids = await s.add(busy(A, 20 * MINUTE), ...Array(4).fill(busy(A)), ...Array(4).fill({ zone: B }), {
      zone: A,
    });
    for (const id of ids.slice(5)) spoil(s, id);
    const tookMs = await s.shrinkTo(s.group.desiredCapacity - 1, HOUR);
    expect([s.gone().at(-1), s.killed]).toEqual([ids[0], []]);
    expect(tookMs).toBeLessThan(20 * MINUTE + 30_000);
    for (const { id } of s.group.instances.filter(({ state }) => state === 'Standby')) s.group.exitStandby(id);
    s.group.stop();
    await s.advance(20 * MINUTE);
    expect([s.cordoned(), s.claimed()]).toEqual([[], []]);
  });

  test.each([1, 2, 3, 4])('random load gives no churn with rebalancing (seed %i)', async (seed) => {
    const s = scene({ seed });
    const lengthMs = () => Math.ceil(s.time.random.fraction() * 2 * HOUR);
    await s.add(...Array.from({ length: 18 }, (_, index) => busy(ZONES[index % 3], lengthMs())));
    await s.advance(30 * MINUTE);
    await s.shrinkTo(9, 2 * HOUR);
    const worstSurplus = s.perZone().reduce((sum, count) => sum + Math.max(0, count - 3), 0);
    await s.advance(3 * HOUR);
    expect(s.launches()).toBeLessThanOrEqual(worstSurplus);
    expect([s.perZone(), s.killed, s.claimed(), s.cordoned()]).toEqual([[3, 3, 3], [], [], []]);
  });
});

describe('rebalancing', () => {
  async function halfBusy(group) {
    const s = scene({ group });
    const ids = await s.add(...[...ZONES, ...ZONES].map((zone) => busy(zone)), ...ZONES.map((zone) => ({ zone })));
    return { s, ids };
  }

  async function expectSettled(s, perZone) {
    await s.advance(4 * HOUR);
    const probes = s.calls.filter(({ event }) => event.Cause === 'REBALANCE');
    expect(probes.some(({ outcome }) => outcome.chosen.size > 0)).toBe(true);
    expect(probes.flatMap(({ outcome }) => outcome.cordoned)).toEqual([]);
    expect(
      s.killed.filter(
        ({ instanceId }) => s.terminations.find((t) => t.instance.id === instanceId).reason !== 'unhealthy',
      ),
    ).toEqual([]);
    expect([s.perZone(), s.claimed(), s.cordoned()]).toEqual([perZone, [], []]);
  }

  test('after a detach terminates the very instance that the probe claimed', async () => {
    const { s, ids } = await halfBusy();
    for (const id of [ids[2], ids[5], ids[8]]) s.group.detach(id, { decrement: true });
    await expectSettled(s, [2, 2, 2]);
    const scaleIns = s.calls.filter(({ event }) => event.Cause === 'SCALE_IN');
    expect(scaleIns.flatMap(({ outcome }) => [...outcome.chosen.values()])).toEqual([
      'already-claimed',
      'already-claimed',
    ]);
    expect(s.launches()).toBe(2);
  });

  test('after a changed zone list empties the old zone as its jobs end', async () => {
    const { s } = await halfBusy();
    s.group.setZones([A, B]);
    await expectSettled(s, [5, 4, 0]);
    expect([s.launches(), s.killed]).toEqual([3, []]);
  });

  test("after a zone's outage and recovery moves instances back", async () => {
    const { s } = await halfBusy();
    s.group.failZone(C);
    await s.advance(30 * MINUTE);
    s.group.recoverZone(C);
    await expectSettled(s, [3, 3, 3]);
    expect(s.launches()).toBe(6);
  });

  test('whose replacement never launches takes one instance out of work, for a small part of the time', async () => {
    let failing = true;
    const s = scene({ group: { zones: [A], launchFails: () => failing } });
    await s.add(...Array(6).fill({ zone: A }));
    s.group.setZones([A, B]);
    const claims = [];
    for (let minute = 0; minute < 6 * 60; minute++) {
      await s.advance(MINUTE);
      claims.push(s.claimed().length);
    }
    expect([Math.max(...claims), s.gone(), s.reasons().has('rebalance-stalled')]).toEqual([1, [], true]);
    expect(claims.filter(Boolean).length / claims.length).toBeLessThan(0.3);
    failing = false;
    await expectSettled(s, [3, 3, 0]);
  });
});
