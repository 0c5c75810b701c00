import { describe, expect, test } from 'vitest';
import { groupItemKey } from '../../lib/core/names.ts';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { withCordon } from '../../lib/fence/annotations.ts';
import { everyRange } from '../../lib/fence/index-keys.ts';
import { seal, withClaim } from '../../lib/fence/transitions.ts';
import { SIMULATED_ACCOUNT } from '../../lib/sim/fakes.ts';
import { fleet, HOOK, staged } from '../support/reconciled-fleet.ts';
import { many } from '../support/records.ts';
import { A, B, scene } from '../support/scene.ts';
import { statesOf, steering } from '../support/steered-fleet.ts';
import { world } from '../support/world.ts';

const startsOn = (s, id, since) => s.runs.filter((run) => run.instanceId === id && run.startedAt > since).length;
const edit = (w, id, change) => w.change(id, (record) => seal(change(record, w.clock.now()), '', w.clock.now()));
const drained = (record, since) => ({ ...record, drain: { since } });

describe('a drain', () => {
  test('lets the running job finish, lasts for hours, and ends when it is undone', async () => {
    const s = steering(scene());
    const [id] = await s.add({ jobs: [5 * MINUTE] }, { zone: B });
    s.feed(() => 10 * MINUTE);
    const progress = [];
    const since = s.now();
    const result = await s.drain([id], { waitMs: HOUR, onProgress: ([one]) => progress.push(one) });
    expect(result).toMatchObject({ outcome: 'done', changed: 1, instances: [{ id, state: 'drained', jobs: 0 }] });
    expect(progress[0]).toEqual({ id, state: 'draining', jobs: 1 });
    expect(s.runs[0].end.how).toBe('finished');
    await s.advance(2 * HOUR);
    expect(startsOn(s, id, since)).toBe(0);
    expect((await s.drain([id])).changed).toBe(0);

    expect(statesOf(await s.drain('all', { undo: true }))).toEqual(['serving', 'serving']);
    await s.advance(MINUTE);
    expect(startsOn(s, id, since)).toBe(1);
  });

  test('is waited for beyond a receive that was open when it began', async () => {
    const s = steering(scene());
    const [id] = await s.add({});
    s.time.clock.after(5 * SECOND, () => s.queue.send({ body: String(3 * MINUTE) }));
    await s.drain([id], { waitMs: HOUR });
    expect(s.runs.map(({ end }) => end?.how)).toEqual(['finished']);
  });

  test('outlasts a claim that lapses, another cordon that lapses, and a restart of the worker', async () => {
    const w = world();
    const first = w.startWorker('i-a');
    await w.advance(SECOND);
    await edit(w, 'i-a', drained);
    await w.advance(MINUTE);
    w.send(1000);
    const lease = { id: 'other', cause: 'SCALE_IN', leaseMs: 2 * MINUTE };
    for (const mark of [withClaim, (record, _, renewedAt) => withCordon(record, { ...lease, renewedAt })]) {
      await edit(w, 'i-a', (record, now) => mark(record, lease, now));
      await w.advance(5 * MINUTE);
      expect(w.record('i-a').claim).toBeUndefined();
      expect(w.record('i-a').cordon.cause).toBe('DRAIN');
    }
    first.drain();
    await w.finish(first.done);
    w.startWorker('i-a');
    await w.advance(5 * MINUTE);
    expect(w.runs).toEqual([]);
  });

  test('outlasts a refresh that puts its own cordon there and is called off', async () => {
    const s = steering(scene());
    const [id] = await s.add({ jobs: [10 * MINUTE] });
    s.feed(() => MINUTE);
    await s.drain([id]);
    s.group.startInstanceRefresh({ minHealthyPercentage: 0 });
    await s.until(() => s.recordOf(id).cordon.progressAt, 5 * MINUTE);
    s.group.cancelInstanceRefresh();
    await s.pause();
    await s.advance(40 * MINUTE);
    expect(s.runs.filter(({ instanceId }) => instanceId === id)).toHaveLength(1);
  });

  test('makes the instance the first to go, though another zone is fuller and has been idle for longer', async () => {
    const s = steering(scene({ group: { zones: [A, B] } }));
    const [, , id] = await s.add({}, {}, { zone: B, ageMs: 0 });
    await s.drain([id]);
    await s.shrinkTo(2, MINUTE);
    expect(s.gone()).toEqual([id]);
  });

  test('of a whole large fleet costs the policy a bounded read, and the finished ones are found', async () => {
    const w = world();
    const instances = await w.seed([...many(4500, 'busy', { state: 'busy' }), ...many(2, 'done')]);
    for (const { id } of instances) await edit(w, id, drained);
    expect((await w.ask(instances, 2)).ids).toEqual(['i-done00000', 'i-done00001']);
    const keys = w.policyStore.calls.flatMap(([name, arns]) => (name === 'get' ? arns : []));
    expect(keys.length).toBeLessThan(200);
  });

  test('says which instances are in doubt or still busy, and is there for a worker that starts late', async () => {
    const s = steering(await staged(['busy', 'silent', 'unknown', 'orphaned', 'idle']));
    const [busy, ...rest] = s.ids;
    expect((await s.drain([busy], { waitMs: MINUTE })).outcome).toBe('timed-out');
    const result = await s.drain(rest.slice(0, 3), { waitMs: HOUR });
    expect(result.outcome).toBe('incomplete');
    expect(statesOf(result)).toEqual(['silent', 'unknown', 'orphaned-hold']);
    expect(s.recordOf(rest[1]).cordon.cause).toBe('DRAIN');
  });

  test.each(['drain', 'replace'])(
    'by `%s` waits for a live job before it reports an orphaned hold',
    async (command) => {
      const s = steering(scene());
      const [id] = await s.add({ jobs: [5 * MINUTE] });
      const record = s.recordOf(id);
      const left = { ...Object.values(record.holds)[0], pidNamespace: 'another', silentAt: 0 };
      await s.store.swap({ ...record, holds: { ...record.holds, left }, revision: 'edited' }, record.revision);
      const result = await s[command]([id], { waitMs: HOUR });
      expect(s.runs.map(({ end }) => end?.how)).toEqual(['finished']);
      expect(result).toMatchObject({ outcome: 'incomplete', instances: [{ state: 'orphaned-hold' }] });
    },
  );

  test('is not lost to a heartbeat that comes first', async () => {
    const s = steering(await staged(['busy']));
    s.beforeWrite(s.ids[0], () => s.edit(s.ids[0], () => ({ usualJobMs: 7 })));
    await s.drain('all');
    expect(s.recordOf(s.ids[0])).toMatchObject({ usualJobMs: 7, cordon: { cause: 'DRAIN' } });
  });

  test('changes nothing if one id is not in the group', async () => {
    const s = steering(await staged(['idle']));
    await expect(s.drain([...s.ids, 'i-typo'])).rejects.toThrow(/Not in the group workers: i-typo/);
    expect(s.recordOf(s.ids[0]).drain).toBeUndefined();
  });
});

test.each(['SCALE_IN', 'INSTANCE_REFRESH'])("a %s leaves alone a cordon that is not the policy's", async (cause) => {
  const w = world();
  const instances = await w.seed(many(2, 'busy', { state: 'busy' }));
  const cordon = { id: 'theirs', cause: 'GROUP_DELETION', leaseMs: 15 * MINUTE, renewedAt: w.clock.now() - 9 * MINUTE };
  for (const { id } of instances) await edit(w, id, (record) => withCordon(record, cordon));
  await w.ask(instances, 1, cause);
  expect(instances.map(({ id }) => w.record(id).cordon)).toEqual([cordon, cordon]);
});

describe('a pause', () => {
  test.each([
    ['the policy', { policyAttached: true }],
    ['central protection', { group: { newInstancesProtected: true } }],
  ])('stops %s from cordoning or releasing anything, until it is resumed', async (_, options) => {
    const s = steering(fleet(options));
    await s.add({ jobs: [10 * MINUTE] }, { jobs: [10 * MINUTE] });
    await s.advance(2 * MINUTE);
    s.group.setDesiredCapacity(1);
    await s.until(() => s.cordoned().length === 1, 2 * MINUTE);
    expect(await s.pause()).toMatchObject({ paused: true, changed: true, guarded: true });
    await s.until(() => s.cordoned().length === 0, MINUTE);
    await s.advance(30 * MINUTE);
    expect([s.gone(), s.claimed()]).toEqual([[], []]);
    expect(s.reasons().has('paused')).toBe(Boolean(options.policyAttached));
    expect((await s.pause()).changed).toBe(false);

    await s.pause(false);
    await s.until(() => s.gone().length === 1, 2 * MINUTE);
  });

  test('holds up no hook', async () => {
    const s = steering(fleet({ group: { terminationHook: HOOK } }));
    const [id] = await s.add({ jobs: [10 * MINUTE] });
    await s.pause();
    s.group.terminate(id, 'unhealthy');
    await s.until(() => s.gone().length === 1, 12 * MINUTE);
    expect(s.killed).toEqual([]);
    expect(s.events()).toContain('hook-completed');
  });

  test('stops the giving up of silent instances', async () => {
    const s = steering(
      await staged(['silent', 'idle'], { policy: () => ({ InstanceIDs: [] }), reconciler: { giveUpAfter: '10m' } }),
    );
    await s.pause();
    await s.advance(30 * MINUTE);
    expect(s.events()).not.toContain('given-up');
    await s.pause(false);
    await s.advance(2 * MINUTE);
    expect(s.events()).toContain('given-up');
  });

  test('is in no index, and never expires', async () => {
    const s = steering(await staged([]));
    await s.pause();
    expect(s.store.peek(groupItemKey(SIMULATED_ACCOUNT, 'workers'))).not.toHaveProperty('expiresAt');
    for (const range of everyRange('workers')) expect((await s.store.list(range, 10)).entries).toEqual([]);
  });
});
