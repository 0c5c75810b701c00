import { expect, test } from 'vitest';
import { seededRandom } from '../../lib/sim/virtual-time.ts';
import { Dice } from './dice.ts';
import { FAULTS, LONG_RUN_PATHS, PATHS, ROLLOUT_PATHS, SCALED_PATHS } from './names.ts';
import { drawPlan } from './plan.ts';
import { sweep } from './sweep.ts';
import { runTrial } from './trial.ts';

const { breakdown, ...stormFaults } = FAULTS;

test.each([
  ['storm', 40, [...Object.values(stormFaults).flat(), ...PATHS]],
  ['long-run', 10, [...breakdown, ...LONG_RUN_PATHS]],
  ['scaled', 6, SCALED_PATHS],
  ['roll-out', 10, ROLLOUT_PATHS],
])(
  'the %s of %i seeds has no violation, and between them every fault and every slow path',
  { timeout: 300_000 },
  async (only, seeds, names) => {
    for await (const { seed, violations, counts } of sweep(1, { only })) {
      expect({ seed, violations }).toEqual({ seed, violations: [] });
      // A change to the code changes when the faults happen, and a rare one may then take a few more seeds.
      const missing = names.filter((name) => !counts.has(name));
      if (seed >= 200) expect(missing).toEqual([]);
      if (seed >= seeds && missing.length === 0) break;
    }
  },
);

test('most seeds run on the defaults, and go on to a long run', () => {
  const plans = Array.from({ length: 200 }, (_, index) => drawPlan(new Dice(seededRandom(index + 1))));
  expect(plans.filter(({ safeguards, longRun }) => safeguards === 'defaults' && longRun).length).toBeGreaterThan(100);
});

test('a seed replays exactly, even beside another trial, and another seed does not', async () => {
  async function traced(seed) {
    const lines = [];
    const verdict = await runTrial(seed, { trace: (atMs, line) => lines.push(`${atMs} ${line}`) });
    return { verdict, text: lines.join('\n') };
  }
  const first = await traced(6);
  const [again, other] = await Promise.all([traced(6), traced(7)]);
  expect(first.text).toContain('is off: SCALE_IN');
  expect(again.text === first.text).toBe(true);
  expect(other.text === first.text).toBe(false);
  expect(await runTrial(6)).toEqual(first.verdict);
});

// A seed keeps its fleet and its kinds of fault, but not its timing, so each has a test of its own as well.
test.each([
  [66, 'a policy and central protection that choose different zones'],
  [487, 'a hook that waits for a dead instance whose clock was fast'],
  [555, 'a late copy of a message that outlived the faults'],
  [3837, 'a probe that renewed an endless claim for ever'],
  [4488, 'a long lease that the reconciler cut short'],
  [2168, "a dead worker's hold that its fast clock kept from every alarm"],
  [467, "a stand-in record that the policy's slow clock took for an idle instance"],
  [3225, 'copies whose replies were lost, beside an original that ran'],
  [4440, 'a renewal that came too late after a slow receive'],
  [86, 'an instance left on standby, whose slow clock had expired its record'],
])('seed %i, which once found %s, has no violation', async (seed) => {
  expect((await runTrial(seed, { oneQueue: true })).violations).toEqual([]);
});
