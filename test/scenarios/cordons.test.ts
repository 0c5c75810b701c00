import { describe, expect, test } from 'vitest';
import { sleep } from '../../lib/core/clock.ts';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { A, B, scene } from '../support/scene.ts';

const ONE_ZONE = { zones: [A] };
const minutes = (...lengths) => lengths.map((length) => ({ jobs: [length * MINUTE] }));

describe('with an endless queue', () => {
  test.each([1, 2, 3])('a multi-slot fleet shrinks within one job length (seed %i)', async (seed) => {
    const s = scene({ seed, slots: 4 });
    await s.saturate(9, 30 * MINUTE);
    expect(await s.shrinkTo(4, HOUR)).toBeLessThanOrEqual(30 * MINUTE + 30_000);
    await s.advance(3 * MINUTE);
    expect([s.killed, s.cordoned(), s.claimed(), s.gone().length]).toEqual([[], [], [], 5]);
    expect([...s.machines.values()].map(({ running }) => running.size)).toEqual([4, 4, 4, 4]);
  });

  test('that fleet never shrinks without cordons', async () => {
    const s = scene({ slots: 4, policy: { cordons: false } });
    await s.saturate(6, 10 * MINUTE);
    await expect(s.shrinkTo(4, HOUR)).rejects.toThrow('Still not so');
    expect([s.gone(), s.cordoned()]).toEqual([[], []]);
  });

  test('jobs of a second, which are never seen one by one, drain too', async () => {
    const s = scene({ slots: 2 });
    await s.saturate(3, 1000);
    expect(await s.shrinkTo(2, HOUR)).toBeLessThan(MINUTE);
    expect(s.killed).toEqual([]);
  });

  test.each([
    [12, 5],
    [330, 7],
  ])('cordons on %i instances settle at the %i asked for, however often the call repeats', async (size, asked) => {
    const s = scene({ group: ONE_ZONE, worker: { heartbeat: '1m' } });
    await s.add(...Array.from({ length: size }, () => ({ jobs: [3 * HOUR] })));
    s.group.setDesiredCapacity(size - asked);
    await s.advance(8 * MINUTE);
    expect(s.calls.length).toBeGreaterThan(40);
    expect(new Set(s.calls.map(({ outcome }) => outcome.cordoned.toSorted().join())).size).toBe(1);
    expect(s.cordoned()).toHaveLength(asked);
  });
});

describe('the instance that will be free soonest is cordoned', () => {
  async function cordonedOf(s) {
    s.group.setDesiredCapacity(s.group.desiredCapacity - 1);
    await s.advance(30_000);
    return s.cordoned();
  }

  test('by the age of its jobs, before any has finished', async () => {
    const s = scene({ group: ONE_ZONE });
    const ids = [];
    for (let count = 0; count < 4; count++) {
      ids.push(...(await s.add({ jobs: [3 * HOUR] })));
      await s.advance(20 * MINUTE);
    }
    expect(await cordonedOf(s)).toEqual([ids[0]]);
  });

  test('by the lengths seen: a young job among mostly short ones beats one that has turned out long', async () => {
    const s = scene({ group: ONE_ZONE });
    await s.add({ jobs: [2 * HOUR, ...Array(5).fill(2 * MINUTE), 2 * HOUR] });
    await s.advance(2 * HOUR + 20 * MINUTE);
    const young = await s.add({ jobs: [2 * MINUTE] });
    expect(await cordonedOf(s)).toEqual(young);
  });

  test.each([
    ['estimate', (lengthMs) => ({ remaining: `${lengthMs - MINUTE}ms` })],
    ['progress', (lengthMs) => ({ progress: MINUTE / lengthMs })],
  ])("by a handler's own %s", async (_, reportOf) => {
    async function handle({ body }, { clock, report }) {
      await sleep(clock, MINUTE);
      report(reportOf(Number(body)));
      await sleep(clock, Number(body) - MINUTE);
    }
    const s = scene({ group: ONE_ZONE, handle });
    const ids = await s.add(...minutes(90, 80, 10, 70));
    await s.advance(2 * MINUTE);
    expect(await cordonedOf(s)).toEqual([ids[2]]);
  });

  test('in a fleet too large to read whole, as the samples come round', async () => {
    const handle = ({ body }, { clock, report }) => sleep(clock, Number(body), report({ remaining: `${body}ms` }));
    const s = scene({ group: ONE_ZONE, handle, worker: { heartbeat: '1m' } });
    const ids = await s.add(...minutes(...Array.from({ length: 200 }, (_, index) => (index === 137 ? 20 : 120))));
    s.group.setDesiredCapacity(199);
    await s.advance(6 * MINUTE);
    expect(s.cordoned()).toEqual([ids[137]]);
  });
});

describe('a cordon', () => {
  async function draining() {
    const s = scene({ group: ONE_ZONE });
    const [old] = await s.add({ jobs: [3 * HOUR] });
    await s.advance(HOUR);
    const [other] = await s.add({ jobs: [5 * MINUTE] });
    s.group.setDesiredCapacity(1);
    await s.advance(MINUTE);
    expect(s.cordoned()).toEqual([old]);
    return { s, old, other };
  }

  test('is dropped when an idle instance goes instead', async () => {
    const { s, other } = await draining();
    await s.until(() => s.gone().length > 0, 5 * MINUTE, 500);
    expect([s.gone(), s.cordoned(), s.killed]).toEqual([[other], [], []]);
  });

  test('lapses when the scale-in is called off', async () => {
    const { s } = await draining();
    s.group.setDesiredCapacity(2);
    expect(await s.until(() => s.cordoned().length === 0, HOUR)).toBeLessThanOrEqual(2 * MINUTE + 25_000);
  });

  test('stays put when Auto Scaling asks for another zone', async () => {
    const s = scene({ group: { zones: [A, B] } });
    const busy = (zone, ageMs) => ({ zone, ageMs, jobs: [3 * HOUR] });
    const ids = await s.add(busy(A, 4 * HOUR), busy(A), busy(B), busy(B));
    s.group.setDesiredCapacity(3);
    await s.advance(MINUTE);
    const before = s.cordoned();
    s.group.setInstanceProtection(
      ids.slice(0, 2).filter((id) => !before.includes(id)),
      true,
    );
    await s.add(busy(B));
    s.group.setDesiredCapacity(4);
    await s.advance(5 * MINUTE);
    const zoneAsked = ({ event }) => event.CapacityToTerminate[0].AvailabilityZone;
    expect([zoneAsked(s.calls[0]), zoneAsked(s.calls.at(-1)), s.cordoned()]).toEqual([A, B, before]);
  });
});
