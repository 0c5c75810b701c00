import { expect, test } from 'vitest';
import { ServiceError } from '../../lib/core/errors.ts';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { fleet, HOOK, RETAINING, staged } from '../support/reconciled-fleet.ts';
import { holdOf } from '../support/records.ts';
import { scene } from '../support/scene.ts';
import { statesOf, steering } from '../support/steered-fleet.ts';

async function saturated(size) {
  const s = steering(scene());
  await s.saturate(size, 3 * MINUTE);
  const working = () => s.group.inService.filter(({ id }) => s.recordOf(id) && !s.recordOf(id).drain).length;
  const lows = [];
  const watch = () => s.time.clock.after(1000, () => lows.push(working()) && watch());
  watch();
  return Object.assign(s, { ids: s.group.inService.map(({ id }) => id), fewestWorking: () => Math.min(...lows) });
}

test.each([
  [undefined, 5],
  [3, 3],
])(
  'with a limit of %s, a busy fleet of 6 is replaced with no job lost and %i always at work',
  async (atOnce, fewest) => {
    const s = await saturated(6);
    expect((await s.replace(s.ids, { atOnce })).outcome).toBe('done');
    expect(s.gone().sort()).toEqual(s.ids.toSorted());
    expect(s.killed).toEqual([]);
    expect(s.fewestWorking()).toBe(fewest);
  },
);

test('runs that are cut short again and again keep to the limit, and a run after the last changes nothing', async () => {
  const s = await saturated(3);
  let runs = 1;
  while ((await s.replace(s.ids, { timeoutMs: 40_000 })).outcome === 'timed-out') runs += 1;
  expect(runs).toBeGreaterThan(5);
  expect(statesOf(await s.replace(s.ids))).toEqual(['gone', 'gone', 'gone']);
  expect([s.gone().length, s.killed, s.fewestWorking()]).toEqual([3, [], 2]);
});

test('a retained instance goes once it is idle, or by force, even while capacity is missing', async () => {
  const options = { terminationHook: RETAINING, timings: { launchMs: 24 * HOUR } };
  const s = steering(await staged(['idle', 'busy', 'orphaned'], options));
  s.reconciler.stop();
  for (const id of s.ids) s.group.terminate(id, 'manual');
  await s.advance(31 * MINUTE);
  expect(statesOf(await s.replace(s.ids, { timeoutMs: MINUTE }))).toEqual(['terminated', 'draining', 'orphaned-hold']);
  expect(statesOf(await s.replace(s.ids, { force: true }))).toEqual(['gone', 'terminated', 'terminated']);
  // Each passes the hook once more.
  await s.reconciler.invoke();
  await s.advance(MINUTE);
  expect(s.ids.map(s.stateOf)).toEqual(['gone', 'gone', 'gone']);
});

test('an instance that takes a job just before the claim is not terminated', async () => {
  const s = steering(await staged(['idle']));
  const [id] = s.ids;
  await s.drain([id]);
  s.beforeWrite(id, () => s.edit(id, () => ({ holds: { late: holdOf() } })));
  expect(statesOf(await s.replace([id], { timeoutMs: MINUTE }))).toEqual(['draining']);
  expect(s.stateOf(id)).toBe('InService');
});

test('a replacement whose worker never starts stops the roll-out, and is named', async () => {
  const s = steering(await staged(['idle', 'idle', 'idle']));
  const result = await s.replace(s.ids, { timeoutMs: HOUR });
  expect(result).toMatchObject({ outcome: 'timed-out', missing: 1, workerless: [s.group.inService.at(-1).id] });
  expect(statesOf(result)).toEqual(['terminated', 'serving', 'serving']);
});

test('instances in doubt stay unless forced, and each is then terminated under a claim', async () => {
  const s = steering(await staged(['silent', 'unknown', 'orphaned']));
  const left = await s.replace(s.ids);
  expect([left.outcome, ...statesOf(left)]).toEqual(['incomplete', 'silent', 'unknown', 'orphaned-hold']);
  expect((await s.replace(s.ids, { force: true, confirm: async () => false })).outcome).toBe('declined');
  expect(s.ids.map((id) => s.recordOf(id)?.drain)).toEqual([undefined, undefined, undefined]);

  const { terminate } = s.services.autoScaling;
  const claims = [];
  s.services.autoScaling.terminate = (claim) =>
    claims.push(s.recordOf(claim.instanceId).claim.cause) && terminate(claim);
  expect((await s.replace(s.ids, { force: true })).outcome).toBe('done');
  expect(claims).toEqual(['REPLACE', 'REPLACE', 'REPLACE']);
});

test('force counts the jobs that it kills, before and after, and the hook does not wait for them', async () => {
  const s = steering(fleet({ slots: 12, group: { terminationHook: HOOK } }));
  const ids = await s.add({ jobs: Array(11).fill(5 * HOUR) });
  await s.advance(MINUTE);
  const shown = [];
  const result = await s.replace(ids, { force: true, confirm: async (instances) => shown.push(...instances) > 0 });
  expect([shown[0].jobs, result.instances[0].jobs]).toEqual([11, 11]);
  await s.until(() => s.killed.length === 11, 2 * MINUTE);
});

test('throttling is waited out for a while, and a refusal says what is left', async () => {
  const s = steering(await staged(['idle', 'idle']));
  const { terminate } = s.services.autoScaling;
  let faults = ['denied'];
  s.services.autoScaling.terminate = async (claim) => {
    if (faults.length > 0) throw new ServiceError(faults.pop(), 'No.');
    return terminate(claim);
  };
  await expect(s.replace([s.ids[0]])).rejects.toThrow(/No\.\ni-\w+ was not terminated\. It stays drained/);
  faults = Array(1000).fill('unavailable');
  await expect(s.replace([s.ids[0]])).rejects.toThrow('No.');
  faults = ['unavailable', 'unavailable'];
  expect(statesOf(await s.replace([s.ids[0]]))).toEqual(['terminated']);
});

test('ids of another group, or of which none is known, are refused', async () => {
  const s = steering(await staged(['idle', 'idle']));
  await expect(s.replace(['i-typo'])).rejects.toThrow(/Not in the group workers: i-typo/);
  s.group.detach(s.ids[1], { decrement: true });
  await s.edit(s.ids[1], () => ({ group: 'other' }));
  await expect(s.replace(s.ids)).rejects.toThrow(`Not in the group workers: ${s.ids[1]}.`);
  expect(s.stateOf(s.ids[0])).toBe('InService');
});
