import { describe, expect, test, vi } from 'vitest';
import { sleep } from '../../lib/core/clock.ts';
import { ServiceError } from '../../lib/core/errors.ts';
import { HOUR, MINUTE, UNKNOWN_GRACE_MS } from '../../lib/core/timing.ts';
import { defaultOrder, oldestLaunchTemplate } from '../../lib/policy/rules/built-in.ts';
import { readReconcilerSettings } from '../../lib/reconciler/settings.ts';
import { fleet, HOOK, RETAINING, staged } from '../support/reconciled-fleet.ts';
import { holdOf } from '../support/records.ts';

const idle = (count) => Array(count).fill('idle');

describe('clean-up', () => {
  test('removes the records of terminated instances, whatever they held, and no other', async () => {
    const s = await staged(['idle', 'busy', 'claimed', 'busy', 'busy', 'busy']);
    const [, , , away, detached, forgotten] = s.ids;
    await s.edit(away, () => ({ targetState: 'Terminated' }));
    for (const id of s.ids.slice(0, 4)) s.group.terminate(id, 'manual', { decrement: true });
    for (const id of [detached, forgotten]) s.group.detach(id, { decrement: true });
    const { ec2 } = s.reconciler.services;
    const { states } = ec2;
    ec2.states = (ids) => states(ids.filter((id) => id !== forgotten));
    await s.advance(MINUTE);
    expect(s.ids.filter(s.recordOf)).toEqual([detached, forgotten]);
  });
});

describe('a pass', () => {
  test('counts each instance once', async () => {
    const s = await staged(['idle', 'idle', 'busy', 'busy', 'claimed', 'silent', 'unknown', 'orphaned', 'busy']);
    await s.edit(s.ids[3], () => ({ cordon: { id: 'c', cause: 'SCALE_IN', leaseMs: MINUTE, renewedAt: 0 } }));
    await s.edit(s.ids[8], ({ holds }) => ({ holds: { ...holds, dead: holdOf({ silentAt: 0 }) } }));
    await s.advance(UNKNOWN_GRACE_MS);
    const { instances } = s.reconciler.logs.findLast(({ event }) => event === 'in-doubt');
    expect(Object.keys(instances)).toEqual(s.ids.slice(5));
    expect(s.reconciler.metrics).toEqual({
      ...{ FleetIdle: 2, FleetBusy: 1, FleetCordoned: 1, FleetClaimed: 1, FleetSilent: 1, FleetUnknown: 1 },
      ...{ FleetOrphanedHolds: 2, FleetRetained: 0, SecondsAboveDesired: 0, GuardsMissing: 0, ReconcilerFaults: 0 },
      ...{ FleetFailing: 0, SecondsOldestJob: 0 },
    });
  });

  test("gives the age of the oldest job, also one that reports progress, and leaves out a dead worker's", async () => {
    const s = await staged(['busy', 'busy', 'orphaned']);
    const now = s.time.clock.now();
    const holding = (outlook, more) => () => ({
      holds: { h: holdOf({ outlook: { starts: [], lengthsMs: [], ...outlook }, ...more }) },
    });
    await s.edit(s.ids[0], holding({ starts: [now - HOUR] }));
    await s.edit(s.ids[1], holding({ oldestStart: now - 13 * HOUR, endsAt: now + HOUR }));
    await s.edit(s.ids[2], holding({ oldestStart: now - 20 * HOUR }, { silentAt: now }));
    await s.advance(MINUTE);
    expect(s.reconciler.metrics.SecondsOldestJob).toBe(13 * 3600 + 60);
    expect(s.reconciler.logs.find(({ event }) => event === 'job-overlong').instances).toEqual([s.ids[1]]);
  });

  test('counts a failing worker for as long as it is heard from', async () => {
    const s = await staged(['idle', 'idle']);
    const now = s.time.clock.now();
    await s.edit(s.ids[1], () => ({ failing: { w: { since: now, silentAt: now + 90_000 } } }));
    await s.advance(MINUTE);
    expect(s.reconciler.metrics.FleetFailing).toBe(1);
    expect(s.reconciler.logs.find(({ event }) => event === 'worker-failing').instances).toEqual([s.ids[1]]);
    await s.advance(MINUTE);
    expect(s.reconciler.metrics.FleetFailing).toBe(0);
  });

  test('says for how long the group has been above its desired capacity', async () => {
    const s = await staged(['busy'], { policy: () => ({ InstanceIDs: [] }) });
    s.group.setDesiredCapacity(0);
    await s.advance(11 * MINUTE);
    expect(s.reconciler.metrics.SecondsAboveDesired).toBe(600);
    s.group.setDesiredCapacity(1);
    await s.advance(MINUTE);
    expect(s.reconciler.metrics.SecondsAboveDesired).toBe(0);
  });

  test.each([
    ['the policy is taken off', (group) => group.setPolicyAttached(false)],
    ['the hook is taken off', (group) => group.setTerminationHook(undefined)],
    ['the hook cannot see the longest job through', (group) => group.setTerminationHook(HOOK)],
    ['the group no longer retains', (group) => group.setTerminationHook({ ...RETAINING, retainOnAbandon: false })],
  ])('notices that %s', async (_, harm) => {
    const s = await staged(['idle'], { policy: () => ({}), terminationHook: { ...HOOK, heartbeatTimeoutMs: HOUR } });
    await s.advance(MINUTE);
    expect(s.reconciler.metrics.GuardsMissing).toBe(0);
    harm(s.group);
    await s.advance(MINUTE);
    expect(s.reconciler.metrics.GuardsMissing).toBe(1);
  });

  test('over a quiet fleet writes nothing, and reads 100 records a request', async () => {
    const s = await staged(idle(3000), { terminationHook: HOOK, newInstancesProtected: true });
    await s.advance(MINUTE);
    const [get, swap, list] = ['get', 'swap', 'list'].map((method) => vi.spyOn(s.store, method));
    s.group.api.calls.clear();
    await s.advance(MINUTE);
    expect([get, swap, list].map(({ mock }) => mock.calls.length)).toEqual([31, 0, 6]);
    expect([...s.group.api.calls.values()]).toEqual([1, 1, 1]);
  });

  test('records the launch template, by which the policy then chooses', async () => {
    const s = fleet({ policyAttached: true, policy: { prefer: [oldestLaunchTemplate()] } });
    const [old] = await s.add({ jobs: [MINUTE] });
    s.group.startInstanceRefresh();
    s.group.cancelInstanceRefresh();
    s.group.setZones(['us-east-1a']);
    const newer = await s.add({}, {});
    await s.advance(2 * MINUTE);
    expect(s.recordOf(newer[0]).launchedFrom).toMatchObject({ kind: 'current-template', serial: 2 });
    await s.shrinkTo(2, MINUTE);
    expect(s.gone()).toEqual([old]);
  });
});

test('an instance that has just been started again is not silent for the heartbeat of its earlier life', async () => {
  const s = await staged(['silent', 'idle']);
  await s.advance(UNKNOWN_GRACE_MS - MINUTE);
  expect(s.reconciler.metrics.FleetSilent).toBe(0);
  await s.advance(MINUTE);
  expect(s.reconciler.metrics.FleetSilent).toBe(1);
});

describe('an instance with no record', () => {
  test.each([undefined, '1h'])('is not unknown while it may be booting, with giveUpAfter %s', async (giveUpAfter) => {
    const s = await staged(['unknown', ...idle(30)], { reconciler: { giveUpAfter } });
    await s.advance(UNKNOWN_GRACE_MS - MINUTE);
    expect(s.reconciler.metrics.FleetUnknown).toBe(0);
    expect(s.events()).not.toContain('in-doubt');
    await s.advance(MINUTE);
    expect(s.reconciler.metrics.FleetUnknown).toBe(1);
  });

  test('is told from the others in a fleet that launches without a pause', async () => {
    const s = await staged(['unknown']);
    const counts = [];
    let booting = [];
    for (let minute = 0; minute < 30; minute++) {
      for (const { id } of booting) s.group.terminate(id, 'manual', { decrement: true });
      booting = s.group.attach([{ zone: 'us-east-1b' }, { zone: 'us-east-1c' }]);
      await s.advance(MINUTE);
      counts.push(s.reconciler.metrics.FleetUnknown);
    }
    expect(counts).toEqual([...Array(9).fill(0), ...Array(21).fill(1)]);
  });

  test('is unknown at once where EC2 does not say when it was launched', async () => {
    const s = await staged(['unknown']);
    s.reconciler.services.ec2.launchTimes = () => Promise.reject(new ServiceError('denied', 'No.'));
    await s.advance(MINUTE);
    expect(s.reconciler.metrics).toMatchObject({ FleetUnknown: 1, ReconcilerFaults: 1 });
  });

  test('is all that EC2 is asked about, 200 a call: one that cannot be read is unknown at any age', async () => {
    const s = await staged([...idle(2), ...Array(450).fill('unknown')]);
    await s.edit(s.ids[0], () => ({ version: 2 }));
    const asked = vi.spyOn(s.reconciler.services.ec2, 'launchTimes');
    await s.advance(MINUTE);
    expect(asked.mock.calls.map(([ids]) => ids.length)).toEqual([200, 200, 50]);
    expect(s.reconciler.metrics.FleetUnknown).toBe(1);
  });
});

test("the default order is AWS's: configurations, other templates, old versions, and then the next hour", () => {
  const from = (kind, serial, minutes) => ({ launchedFrom: kind && { kind, serial }, ageMs: minutes * MINUTE });
  const ordered = [
    from('configuration', 0, 1),
    from('configuration', 1_800_000_000, 59),
    from('other-template', 9, 59),
    from('other-template', 1, 58),
    from('current-template', 9, 0),
    from('current-template', 10, 59),
    from('current-template', 10, 61),
    from(undefined, 0, 59),
  ];
  const { score } = defaultOrder();
  expect(ordered.toReversed().sort((a, b) => score(a) - score(b))).toEqual(ordered);
});

test('the read of the records ends with its time, as a fault, and the hooks are still extended', async () => {
  const s = await staged(Array(4000).fill('busy'), { terminationHook: HOOK });
  s.reconciler.stop();
  s.group.terminate(s.ids[0], 'manual');
  const get = s.store.get.bind(s.store);
  s.store.get = (arns, signal) => sleep(s.time.clock, 10_000, signal).then(() => get(arns));
  let ended = false;
  s.reconciler.invoke().then(() => (ended = true));
  await s.advance(85_000);
  expect(ended).toBe(true);
  expect(s.reconciler.logs).toContainEqual(expect.objectContaining({ event: 'step-failed', step: 'read' }));
  expect([s.reconciler.metrics.ReconcilerFaults, s.callsOf('RecordLifecycleActionHeartbeat')]).toEqual([1, 1]);
});

test.each([
  ['IDLEFENCE_GIVE_UP_AFTER', '30'],
  ['IDLEFENCE_WORKER_INSTALLED', 'perhaps'],
  ['IDLEFENCE_LONGEST_JOB', '49h'],
  ['IDLEFENCE_CENTRAL_PROTECTION', 'perhaps'],
  ['IDLEFENCE_HOOK', 'two words'],
])('refuses %s=%s by name', (name, value) => {
  expect(() => readReconcilerSettings({ group: 'workers' }, { [name]: value })).toThrow(name);
});
