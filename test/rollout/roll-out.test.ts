import { mean } from 'd3-array';
import { describe, expect, test } from 'vitest';
import { statusText } from '../../lib/cli/commands/status.ts';
import { sleep } from '../../lib/core/clock.ts';
import { PREBUILT_POLICY } from '../../lib/core/deployment.ts';
import { ServiceError } from '../../lib/core/errors.ts';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { describeRollout } from '../../lib/fleet/rollout/reasons.ts';
import { readSnapshot } from '../../lib/fleet/snapshot.ts';
import { refuseUnseenRules } from '../../lib/operator/deployed-rules.ts';
import { checkRefresh, checkRollout } from '../../lib/operator/doctor/rollout-checks.ts';
import { replace } from '../../lib/operator/replace.ts';
import { previewRollout, watchRollout } from '../../lib/operator/rollout.ts';
import { summarize } from '../../lib/operator/status.ts';
import { outOfService } from '../../lib/operator/verdict.ts';
import { labelled } from '../../lib/policy/rules/built-in.ts';
import { readPolicySettings } from '../../lib/policy/settings.ts';
import { wired } from '../../lib/sim/wire.ts';
import { A } from '../support/scene.ts';
import { atRest, JOB_MS, rolling } from './fleet.ts';

const keeping = { keep: [labelled('pinned')] };
const pin = (s, id) => s.edit(id, () => ({ labels: { user: { values: { pinned: '' }, silentAt: 9e15 } } }));

describe('with a surge of 100%', () => {
  test.each([
    [60, 1],
    [95, 31],
    [121, 59],
  ])('a boot of %i s, asked for %i s after a pass, meets the target', async (bootSeconds, lateSeconds) => {
    const bootMs = bootSeconds * SECOND;
    const s = await rolling({ size: 6, slots: 2, group: { timings: { launchMs: bootMs } } });
    await s.advance(MINUTE - (s.now() % MINUTE) + lateSeconds * SECOND);
    const askedAt = s.now();
    await s.start('100%');
    expect(await s.ended()).toBe('done');
    const onOld = s.runs.filter(({ instanceId }) => s.old.includes(instanceId));
    expect(Math.max(...onOld.map(({ startedAt }) => startedAt)) - askedAt).toBeLessThan(bootMs + 2 * MINUTE);
    expect(s.terminations.at(-1).at - askedAt).toBeLessThan(JOB_MS + 5 * MINUTE);
    expect(s.aftermath()).toEqual(atRest(2, 2, 2, 2, 2, 2));
    expect([s.extremes, s.launches()]).toEqual([{ most: 12, fewestWorking: 6 }, 6]);
  });

  test('an idle fleet is replaced within 5 minutes', async () => {
    const s = await rolling({ busy: false });
    await s.advance(10 * MINUTE);
    const askedAt = s.now();
    await s.start('100%');
    await s.ended();
    expect(s.terminations.at(-1).at - askedAt).toBeLessThan(5 * MINUTE);
    expect(s.aftermath()).toEqual(atRest(2, 2, 2, 2));
  });
});

test.each([
  ['a count', '1', {}, 5],
  ['a percentage, rounded up', '30%', {}, 6],
  ["the group's maximum", '100%', { group: { maxSize: 5 } }, 5],
  ['the budget of a refresh', '100%', { policy: { budgets: { INSTANCE_REFRESH: 2 } } }, 6],
  ['a count, under central protection', '2', { group: { newInstancesProtected: true } }, 6],
])(
  'the extra instances are bounded by %s, and as many as before are always at work',
  async (_, surge, options, most) => {
    const s = await rolling(options);
    await s.start(surge);
    expect(await s.ended()).toBe('done');
    expect([s.aftermath(), s.extremes, s.launches()]).toEqual([atRest(2, 2, 2, 2), { most, fewestWorking: 4 }, 4]);
  },
);

test('instances that weigh more than the surge are replaced too', async () => {
  const s = await rolling({
    each: () => ({ weight: 4 }),
    group: { instanceTypes: [{ instanceType: 'big', weight: 4 }] },
  });
  await s.start('1');
  await s.ended();
  expect(s.aftermath()).toEqual({ ...atRest(2, 2, 2, 2), desired: 16 });
});

test('`all` replaces each instance once, though none is outdated', async () => {
  const s = await rolling();
  await s.start('2', { all: true });
  expect(await s.ended()).toBe('done');
  expect([s.gone().sort(), s.aftermath()]).toEqual([s.old.toSorted(), atRest(1, 1, 1, 1)]);
});

test('at its maximum a group waits, raises the alarm after an hour, and goes on when there is room', async () => {
  const s = await rolling({ busy: false, group: { maxSize: 4 } });
  await s.start('1');
  await s.advance(30 * MINUTE);
  expect([s.rollout().reason, s.reconciler.metrics.RolloutStopped]).toEqual(['no-room', 0]);
  await s.advance(35 * MINUTE);
  expect([s.reconciler.metrics.RolloutStopped, s.aftermath()]).toEqual([1, atRest(1, 1, 1, 1)]);
  s.group.options.maxSize = 5;
  expect([await s.ended(), s.reconciler.metrics.RolloutStopped]).toEqual(['done', 0]);
});

test('a keep rule holds an instance back, even one that is draining, until the rule lets it go', async () => {
  const s = await rolling({ policy: keeping });
  await pin(s, s.old[0]);
  await s.start('100%');
  const preview = await previewRollout(await s.described(), {}, readPolicySettings(keeping), s.reconciler.services);
  expect(preview).toMatchObject({ kept: { [s.old[0]]: 'labelled:pinned' }, launches: 3, surge: '100%' });
  await s.until(() => s.onStandby().length > 0, 5 * MINUTE);
  const late = s.onStandby().find((id) => s.machines.get(id).running.size > 0);
  await pin(s, late);
  const watched = watchRollout('simulated', {}, s.services);
  await s.advance(3 * JOB_MS);
  expect(await watched).toMatchObject({ outcome: 'incomplete', rollout: { reason: 'kept', progress: { kept: 2 } } });
  expect(s.aftermath()).toEqual(atRest(1, 1, 2, 2));
  for (const id of [s.old[0], late]) await s.edit(id, () => ({ labels: undefined }));
  expect([await s.ended(), s.aftermath()]).toEqual(['done', atRest(2, 2, 2, 2)]);
});

test("the command refuses to start unless it knows that no rule hides in a handler's code", async () => {
  const group = { name: 'workers', terminationPolicies: ['arn:aws:lambda:us-east-1:123456789012:function:own:live'] };
  const check = (describe) => refuseUnseenRules(group, { describe });
  await check(async () => ({ description: PREBUILT_POLICY }));
  await expect(check(async () => ({}))).rejects.toThrow(/is a handler of your own.*--ignore-handler-rules/);
  await expect(check(() => Promise.reject(new Error('Denied')))).rejects.toThrow('could not be read (Denied)');
});

test('instances that were dead before hold up none of the others', async () => {
  const s = await rolling({ busy: false, size: 6, reconciler: { giveUpAfter: 'never' } });
  for (const id of s.old.slice(0, 2)) s.machines.get(id).switchOff();
  await s.advance(5 * MINUTE);
  await s.start('1');
  await s.advance(30 * MINUTE);
  expect([s.rollout().reason, s.aftermath()]).toEqual(['kept', atRest(1, 1, 2, 2, 2, 2)]);
});

test('an instance whose clock was fast when it became idle is replaced all the same', async () => {
  const s = await rolling({ busy: false, size: 1 });
  await s.edit(s.old[0], () => ({ idleSince: s.now() + 24 * HOUR }));
  await s.start('1');
  expect([await s.ended(), s.aftermath()]).toEqual(['done', atRest(2)]);
});

test("an operator's own standby and protection are left alone", async () => {
  const s = await rolling({ busy: false, group: { zones: [A] }, each: () => ({ zone: A }) });
  s.group.enterStandby(s.old[0], { decrement: true });
  s.group.setInstanceProtection([s.old[1]], true);
  await s.start('100%');
  await s.advance(20 * MINUTE);
  expect([s.gone().sort(), s.group.desiredCapacity]).toEqual([s.old.slice(2).sort(), 3]);
});

describe('a bad image stops the roll-out, raises the alarm, and leaves the old fleet at work', () => {
  test.each([
    ['no-worker', '100%', { image: 'dead' }],
    ['no-worker', '1', { image: 'dead', busy: false }],
    ['jobs-failing', '100%', { image: 'fails', slots: 2 }],
    ['not-launched', '2', { group: { launchFails: () => true } }],
  ])('%s, with a surge of %s', async (reason, surge, options) => {
    const s = await rolling(options);
    await s.start(surge);
    expect([await s.ended(), s.rollout().reason]).toEqual(['stopped', reason]);
    expect([s.aftermath(), s.reconciler.metrics.RolloutStopped]).toEqual([atRest(1, 1, 1, 1), 1]);
    expect(s.extremes.fewestWorking).toBe(4);
    await s.steer('cancel');
    s.reconciler.metrics.RolloutStopped = undefined;
    await s.advance(2 * MINUTE);
    expect(s.reconciler.metrics.RolloutStopped).toBeFalsy();
  });

  test('also when the old instances are lost while it starts', async () => {
    const s = await rolling({ busy: false, image: 'dead' });
    await s.start('100%');
    await s.advance(3 * MINUTE);
    for (const id of s.old) s.group.terminate(id, 'spot-reclaim');
    expect([await s.ended(), s.group.instances.length, s.group.desiredCapacity]).toEqual(['stopped', 4, 4]);
  });

  test('workers that die after the old instances were cordoned', async () => {
    const s = await rolling({ slots: 2 });
    await s.start('100%');
    await s.until(() => s.onStandby().length === 4, 5 * MINUTE);
    const fresh = s.group.inService.map(({ id }) => id);
    for (const id of fresh) s.machines.get(id).switchOff();
    for (const id of fresh) await s.edit(id, () => ({ holds: {} }));
    expect([await s.ended(), s.rollout().reason]).toEqual(['stopped', 'workers-died']);
    expect(s.aftermath()).toMatchObject({ desired: 4, versions: [1, 1, 1, 1], notWorking: 0 });
  });

  test('but one bad host among many is replaced, and stops nothing', async () => {
    const s = await rolling({ size: 12, busy: false });
    const boot = s.group.options.onLaunch;
    let launched = 0;
    s.group.options.onLaunch = (instance) => ++launched === 1 || boot(instance);
    await s.start('100%');
    expect([await s.ended(), s.aftermath()]).toEqual(['done', atRest(...Array(12).fill(2))]);
  });
});

test.each([
  ['a bad image', 4, 4, 'stopped'],
  ['one bad host', 12, 1, 'done'],
])(
  'without workerInstalled, %s that starts no worker is left to an operator, under the alarm',
  async (_, size, dead, state) => {
    const s = await rolling({ size, busy: false, reconciler: { workerInstalled: false } });
    const boot = s.group.options.onLaunch;
    let launched = 0;
    s.group.options.onLaunch = (instance) => ++launched <= dead || boot(instance);
    await s.start('100%');
    await s.advance(HOUR);
    const ids = s.onStandby();
    expect([ids.length, s.group.inService.length, s.extremes.fewestWorking]).toEqual([dead, size, size]);
    expect([describeRollout(s.rollout()), s.reconciler.metrics.RolloutStopped]).toEqual([
      expect.stringContaining(`replace --force ${ids.join(' ')}`),
      1,
    ]);
    void replace({ group: 'simulated', ids, force: true }, s.services);
    expect([await s.ended(), s.aftermath()]).toEqual([state, atRest(...Array(size).fill(state === 'done' ? 2 : 1))]);
  },
);

describe('an operator', () => {
  test.each([
    ['while replacements are launching', (s) => s.group.desiredCapacity > 4],
    ['while old instances are draining', (s) => s.onStandby().length > 0],
  ])('cancels %s', async (_, isDue) => {
    const s = await rolling({ slots: 4, group: { timings: { launchMs: 3 * MINUTE } } });
    await s.start('100%');
    await s.until(() => isDue(s), 10 * MINUTE);
    await s.steer('cancel');
    expect([await s.ended(), s.aftermath(), s.extremes.fewestWorking]).toEqual(['cancelled', atRest(1, 1, 1, 1), 4]);
  });

  test.each([
    ['the roll-out', (s, paused) => s.steer(paused ? 'pause' : 'resume')],
    ['the group', (s, paused) => s.pause(paused)],
  ])('pauses %s, which puts every instance to work and terminates none', async (_, setPaused) => {
    const s = await rolling({ slots: 4 });
    await s.start('2');
    await s.until(() => s.onStandby().length > 0, 5 * MINUTE);
    await setPaused(s, true);
    await s.advance(2 * JOB_MS);
    expect([s.aftermath(), s.gone()]).toEqual([atRest(1, 1, 1, 1, 2, 2), []]);
    await setPaused(s, false);
    expect([await s.ended(), s.aftermath(), s.launches()]).toEqual(['done', atRest(2, 2, 2, 2), 4]);
  });

  test('who watches is told when no reconciler takes the roll-out up', async () => {
    const s = await rolling({ busy: false });
    s.reconciler.stop();
    await s.start('1');
    const watched = watchRollout('simulated', {}, s.services);
    await s.advance(6 * MINUTE);
    expect(await watched).toMatchObject({ outcome: 'incomplete', unattended: true });
  });
});

describe('with replaceOutdated', () => {
  const reconciler = { replaceOutdated: '100%' };

  test.each([undefined, '$Latest', '$Default'])(
    'each change of a template named by %s is rolled out',
    async (alias) => {
      const s = await rolling({ busy: false, reconciler, group: { versionAlias: alias } });
      await s.advance(10 * MINUTE);
      expect(s.rollout()).toBeUndefined();
      for (const version of [2, 3]) {
        s.group.changeTemplate();
        await s.advance(10 * MINUTE);
        expect(s.aftermath()).toEqual(atRest(version, version, version, version));
      }
    },
  );

  test.each([
    ['changes again', 3],
    ['is rolled back', 1],
  ])('a template that %s in mid-roll-out', async (_, version) => {
    const s = await rolling({ slots: 4, reconciler });
    s.group.changeTemplate();
    await s.until(() => s.onStandby().length > 0, 5 * MINUTE);
    s.group.changeTemplate(version);
    await s.ended();
    expect([s.aftermath(), s.extremes]).toEqual([atRest(...Array(4).fill(version)), { most: 8, fewestWorking: 4 }]);
    expect(s.launches()).toBe(version === 1 ? 4 : 8);
  });

  test('a bad image is tried once, and the next one is rolled out', async () => {
    const s = await rolling({ busy: false, image: 'dead', reconciler });
    s.group.changeTemplate();
    await s.advance(2 * HOUR);
    expect([s.launches(), s.reconciler.metrics.RolloutStopped]).toEqual([4, 1]);
    s.group.changeTemplate();
    await s.advance(10 * MINUTE);
    expect([s.aftermath(), s.reconciler.metrics.RolloutStopped]).toEqual([atRest(3, 3, 3, 3), 0]);
  });

  test.each([
    ['fixed', 3],
    ['rolled back', 1],
  ])('a bad image that is %s before it has been noticed costs no working instance', async (_, version) => {
    const s = await rolling({ busy: false, image: 'dead', reconciler });
    s.group.changeTemplate();
    await s.advance(5 * MINUTE);
    s.group.changeTemplate(version);
    expect([await s.ended(), s.extremes.fewestWorking]).toEqual(['done', 4]);
    expect(s.aftermath()).toEqual(atRest(version, version, version, version));
  });

  test('an instance refresh is left to finish', async () => {
    const s = await rolling({ busy: false, reconciler });
    const refresh = s.group.startInstanceRefresh();
    await s.advance(30 * MINUTE);
    expect([refresh.status, s.callsOf('EnterStandby'), s.rollout().state]).toEqual(['Successful', 0, 'done']);
  });
});

describe("with a user's own scaling", () => {
  test.each([2, 9])('a desired capacity of %i that is set in mid-launch is the one that stays', async (desired) => {
    const s = await rolling();
    await s.start('2');
    await s.until(() => s.group.desiredCapacity > 4, 2 * MINUTE);
    s.group.setDesiredCapacity(desired);
    await s.ended();
    await s.advance(JOB_MS);
    expect(s.aftermath()).toEqual(atRest(...Array(desired).fill(2)));
  });

  test.each([
    ['done', undefined, 2],
    ['stopped', 'dead', 1],
  ])('a policy that puts the capacity back every 10 s lets it be %s', async (state, image, version) => {
    const s = await rolling({ busy: false, image });
    const insist = () => s.time.clock.after(10 * SECOND, () => s.group.setDesiredCapacity(4) ?? insist());
    insist();
    await s.start('2');
    expect([await s.ended(), s.aftermath()]).toEqual([state, atRest(version, version, version, version)]);
    expect(s.extremes).toEqual({ most: 6, fewestWorking: 4 });
  });
});

describe('with `scaling`', () => {
  test.each([
    [2, 'done', undefined, 2],
    [12, 'done', undefined, 2],
    [2, 'stopped', 'dead', undefined],
  ])('a group that a backlog holds at its maximum of %i makes room, and is %s', async (size, state, image, version) => {
    const s = await rolling({ size, image, group: { maxSize: size }, reconciler: { targetWait: '30s' } });
    await s.advance(5 * MINUTE);
    await s.start('25%');
    expect([await s.ended(), s.queue.depth.waiting > 0]).toEqual([state, true]);
    await s.advance(3 * MINUTE);
    expect([s.group.desiredCapacity, s.killed]).toEqual([size, []]);
    if (version) expect(s.aftermath()).toEqual(atRest(...Array(size).fill(version)));
    expect(s.extremes).toEqual({ most: size, fewestWorking: size - Math.ceil(size / 10) });
  });

  test.each([
    ['done', undefined, 2],
    ['stopped', 'dead', 1],
  ])(
    'a roll-out is %s, the target wait is met, and the fleet ends at the size that they need',
    async (state, image, version) => {
      const s = await rolling({ busy: false, size: 3, slots: 4, image, reconciler: { targetWait: '30s' } });
      const send = () => s.time.clock.after(MINUTE, () => void s.queue.send({ body: String(10 * MINUTE) }) ?? send());
      send();
      await s.advance(40 * MINUTE);
      const [size, askedAt] = [s.group.desiredCapacity, s.now()];
      await s.start('100%');
      expect(await s.ended()).toBe(state);
      await s.advance(15 * MINUTE);
      expect(s.aftermath()).toEqual(atRest(...Array(size).fill(version)));
      expect(s.extremes.most).toBeLessThanOrEqual(2 * size);
      const waits = s.runs.flatMap(({ job, startedAt }) => (startedAt > askedAt ? startedAt - job.sentAt : []));
      expect(mean(waits)).toBeLessThan(30 * SECOND);
    },
  );
});

test('`status` and `explain` tell of the roll-out, and of an instance that it is draining', async () => {
  const s = await rolling({ slots: 4 });
  await s.start('1');
  await s.until(() => s.onStandby().length > 0, 5 * MINUTE);
  const snapshot = await readSnapshot(s.services, await s.described());
  expect(statusText(summarize(snapshot, s.now()))).toMatch(/Rolling out: 1 new at work, 3 old at work, 1 draining/);
  const draining = snapshot.members.find(({ phase }) => phase === 'standby');
  expect(outOfService(draining, snapshot.group)).toMatchObject({
    verdict: 'leaving',
    reasons: [{ reason: 'rolling-out' }],
  });
});

test('a draining instance that EC2 takes away is not left on standby', async () => {
  const s = await rolling({ slots: 4 });
  await s.start('100%');
  await s.until(() => s.onStandby().length > 0, 5 * MINUTE);
  s.group.terminate(s.onStandby()[0], 'spot-reclaim');
  expect([await s.ended(), s.aftermath()]).toEqual(['done', { ...atRest(2, 2, 2, 2), killed: 4 }]);
});

test('a job that starts between the read and the claim keeps its instance', async () => {
  const s = await rolling({ size: 1, busy: false });
  await s.advance(10 * MINUTE);
  await s.start('1');
  await s.until(() => s.onStandby().length > 0, 5 * MINUTE, SECOND);
  const [id] = s.old;
  s.machines.get(id).switchOff();
  const hold = { pid: 1, boot: 'b', pidNamespace: 'n', processGroups: [], source: 'q', needsCleanup: false };
  s.beforeWrite(id, () => s.edit(id, () => ({ holds: { late: { ...hold, silentAt: s.now() + MINUTE } } })));
  await s.advance(10 * MINUTE);
  expect([s.stateOf(id), s.reconciler.metrics.FleetOrphanedHolds]).toEqual(['Standby', 1]);
});

describe('the reconciler', () => {
  /** Passes each of its calls that change something through `wire`, with a count of those so far. */
  function intercept(s, wire) {
    let count = 0;
    const changes = ['swap', 'setDesiredCapacity', 'enterStandby', 'exitStandby', 'terminate'];
    for (const name of ['store', 'autoScaling']) {
      s.reconciler.services[name] = wired(s.reconciler.services[name], (send, method) =>
        changes.includes(method) ? wire(send, ++count) : send(),
      );
    }
    return () => count;
  }
  const never = () => new Promise(() => {});

  test.each([
    ['dies before', 'done', undefined, () => never()],
    ['dies after', 'done', undefined, (send) => send().then(never)],
    ['dies after', 'stopped', 'dead', (send) => send().then(never)],
    [
      'times out on',
      'done',
      undefined,
      (send, s) => {
        void sleep(s.time.clock, 70 * SECOND)
          .then(send)
          .catch(() => {});
        return Promise.reject(new ServiceError('unavailable', 'No reply.'));
      },
    ],
  ])(
    'that %s any one of its changes still ends %s, at the same capacity',
    { timeout: 120_000 },
    async (how, state, image, fault) => {
      for (let victim = 1; ; victim++) {
        const s = await rolling({ size: 2, busy: false, image });
        await s.advance(4 * MINUTE);
        const count = intercept(s, (send, at) => (at === victim ? fault(send, s) : send()));
        await s.start('1');
        const version = image ? 1 : 2;
        expect([victim, await s.ended(), s.aftermath()]).toEqual([victim, state, atRest(version, version)]);
        // A raise that lands late launches one instance more, until the next look.
        expect(s.extremes.most).toBeLessThanOrEqual(how === 'times out on' ? 4 : 3);
        expect([victim, s.extremes.fewestWorking]).toEqual([victim, 2]);
        if (count() < victim) return expect(victim).toBeGreaterThan(15);
      }
    },
  );

  test('may be called many times at once, over a slow network', async () => {
    const s = await rolling();
    const { clock, random } = s.time;
    const delay = () => sleep(clock, random.fraction() * 2 * SECOND);
    for (const name of ['store', 'autoScaling']) {
      s.reconciler.services[name] = wired(s.reconciler.services[name], (send) => delay().then(send).finally(delay));
    }
    const again = () => clock.after(random.fraction() * 30 * SECOND, () => void s.reconciler.invoke() ?? again());
    again();
    await s.start('2');
    expect([await s.ended(), s.aftermath(), s.launches()]).toEqual(['done', atRest(2, 2, 2, 2), 4]);
    expect(s.extremes).toEqual({ most: 6, fewestWorking: 4 });
  });
});

test('`doctor` reports a roll-out that has stopped or is unattended, and a refresh that long jobs put at risk', async () => {
  const s = await rolling({ busy: false, image: 'dead' });
  const reasonsAfter = (laterMs) =>
    checkRollout({ groupItem: { rollout: s.rollout() } }, s.now() + laterMs).map(({ reason }) => reason);
  await s.start('1');
  expect([reasonsAfter(0), reasonsAfter(10 * MINUTE)]).toEqual([[], ['rollout-unattended']]);
  await s.ended();
  expect(reasonsAfter(0)).toEqual(['rollout-stopped']);
  const group = await s.described();
  expect([checkRefresh(group, undefined, 3 * HOUR), checkRefresh(group, s.now(), 10 * MINUTE)]).toEqual([[], []]);
  expect(checkRefresh(group, s.now(), 3 * HOUR)[0].fix).toMatch(/cancel-instance-refresh.*replace --outdated/);
});
