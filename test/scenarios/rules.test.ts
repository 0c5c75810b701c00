import { describe, expect, test } from 'vitest';
import { sleep } from '../../lib/core/clock.ts';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { labelled, minimumAge, minimumIdleTime, oldestInstance } from '../../lib/policy/rules/built-in.ts';
import { A, scene } from '../support/scene.ts';

const group = { zones: [A] };

test('a label that a job sets keeps its instance, until a later job removes it', async () => {
  const handle = ({ body }, { report }) => report({ labels: { cache: body === '1' ? 'warm' : null } });
  const s = scene({ group, handle, policy: { keep: [labelled('cache', 'warm')] } });
  const [warm, cold] = await s.add({ jobs: [1] }, {});
  s.group.setDesiredCapacity(0);
  await s.advance(HOUR);
  expect([s.gone(), s.calls.at(-1).outcome.kept.get(warm), s.cordoned()]).toEqual([[cold], 'labelled:cache=warm', []]);
  s.queue.send({ body: '0' });
  await s.advance(MINUTE);
  expect(s.gone()).toEqual([cold, warm]);
});

test('a vetoed busy instance is not cordoned, though it would be free soonest', async () => {
  const s = scene({ group, policy: { keep: [minimumAge('5h')] } });
  await s.add({ jobs: [2 * HOUR] });
  await s.advance(HOUR);
  const old = await s.add({ jobs: [2 * HOUR], ageMs: 6 * HOUR });
  await s.shrinkTo(1, 3 * HOUR);
  expect([s.gone(), new Set(s.calls.flatMap(({ outcome }) => outcome.cordoned))]).toEqual([old, new Set(old)]);
});

test('a minimum idle time is served under the cordon, so an endless queue does not block the scale-in', async () => {
  const s = scene({ slots: 2, policy: { keep: [minimumIdleTime('10m')] } });
  await s.saturate(3, 5 * MINUTE);
  await s.shrinkTo(2, 20 * MINUTE);
  const [{ instance, at }] = s.terminations;
  const lastEnd = Math.max(...s.runs.filter((run) => run.instanceId === instance.id).map(({ end }) => end.at));
  expect(at - lastEnd).toBeGreaterThanOrEqual(10 * MINUTE);
});

test('a preference decides which idle instances go, and never offers a busy one', async () => {
  const s = scene({ group, policy: { prefer: [oldestInstance()] } });
  const ids = await s.add({ ageMs: 9 * HOUR, jobs: [HOUR] }, { ageMs: HOUR }, { ageMs: 7 * HOUR }, { ageMs: 2 * HOUR });
  await s.shrinkTo(2, MINUTE);
  expect(s.gone().sort()).toEqual([ids[2], ids[3]].sort());
});

describe('a budget', () => {
  test('limits how many instances drain or are on their way out at once', async () => {
    const s = scene({ slots: 2, group: { timings: { shutdownMs: MINUTE } }, policy: { budgets: { SCALE_IN: 2 } } });
    await s.saturate(9, 10 * MINUTE);
    let most = 0;
    s.group.setDesiredCapacity(2);
    await s.until(
      () => {
        most = Math.max(most, s.cordoned().length + s.claimed().length);
        return s.gone().length === 7;
      },
      2 * HOUR,
      1000,
    );
    expect([most, s.killed]).toEqual([2, []]);
  });

  test('of zero stops one cause and no other', async () => {
    const s = scene({ group, policy: { budgets: { MAX_INSTANCE_LIFETIME: 0 } } });
    await s.add({}, {});
    s.group.setMaxInstanceLifetime(MINUTE);
    await s.advance(10 * MINUTE);
    expect([s.gone(), s.cordoned(), [...s.reasons()]]).toEqual([[], [], ['over-budget']]);
    expect(await s.shrinkTo(1, HOUR)).toBeLessThan(MINUTE);
  });
});

test.each([1, 2, 3])(
  'a group with weights never has more claimed or cordoned than was asked (seed %i)',
  async (seed) => {
    const weights = { small: 1, medium: 2, large: 4 };
    const types = Object.entries(weights).map(([instanceType, weight]) => ({ instanceType, weight }));
    const handle = (_, { clock, random }) => sleep(clock, random.fraction() * 20 * MINUTE);
    const s = scene({ seed, handle, group: { ...group, instanceTypes: types }, policy: { weights } });
    const ids = await s.add(...Array.from({ length: 9 }, (_, index) => ({ ...types[index % 3], jobs: [0] })));
    await s.advance(5 * MINUTE);
    await s.shrinkTo(11, HOUR);
    await s.advance(10_000);
    for (const { event, outcome } of s.calls) {
      const units = [...outcome.chosen.keys(), ...outcome.cordoned].map((id) => types[ids.indexOf(id) % 3].weight);
      expect(units.reduce((sum, weight) => sum + weight, 0)).toBeLessThanOrEqual(event.CapacityToTerminate[0].Capacity);
    }
    expect([s.group.inServiceCapacity, s.claimed(), s.killed]).toEqual([11, [], []]);
  },
);
