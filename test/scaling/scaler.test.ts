// What the scaler counts as slots and as jobs, and what it does in trouble.
import { marshall } from '@aws-sdk/util-dynamodb';
import { describe, expect, test } from 'vitest';
import { itemBytes } from '../../bench/capacity-units.ts';
import { sleep } from '../../lib/core/clock.ts';
import { ServiceError } from '../../lib/core/errors.ts';
import { groupItemKey } from '../../lib/core/names.ts';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { withDrain, withSlots } from '../../lib/fence/annotations.ts';
import { setPaused } from '../../lib/operator/pause.ts';
import { TICK } from '../../lib/reconciler/events.ts';
import { readReconcilerSettings } from '../../lib/reconciler/settings.ts';
import { SIMULATED_ACCOUNT, SIMULATED_HOST } from '../../lib/sim/fakes.ts';
import { wired } from '../../lib/sim/wire.ts';
import { fleet, RETAINING, staged } from '../support/reconciled-fleet.ts';
import { BOOT_MS, scaled } from '../support/scaled-fleet.ts';
import { ZONES } from '../support/scene.ts';

const A_TICK = { Records: [{ body: JSON.stringify(TICK) }] };
const url = (name) => `https://sqs.invalid/0/${name}`;

describe('from zero to zero', () => {
  test.each([0, 9, 31, 52])(
    'a message %i s after a pass wakes one instance within 15 s, which then goes',
    async (at) => {
      const s = await scaled({ slots: 4 });
      expect(s.sizing()).toMatchObject({ reason: 'empty', desiredCapacity: 0 });
      await s.advance(at * SECOND);
      s.send(1, 5 * MINUTE);
      expect(await s.until(() => s.desired() === 1, MINUTE, SECOND)).toBeLessThanOrEqual(15 * SECOND);
      await s.until(() => s.queue.size === 0 && s.group.instances.length === 0, 25 * MINUTE);
      expect([s.launches(), s.killed, s.sizing().reason]).toEqual([1, [], 'empty']);
      expect(s.sizing().bootMs).toBe(BOOT_MS);
    },
  );

  test('the first instance shows how many slots there are, and the next burst is launched for at once', async () => {
    const s = await scaled({ slots: 8 });
    await s.fill(40, HOUR);
    expect(s.launches()).toBeLessThanOrEqual(6);
    await s.until(() => s.group.instances.length === 0, 2 * HOUR, MINUTE);
    await s.advance(2 * HOUR);
    s.send(80, HOUR);
    await s.advance(10 * SECOND);
    expect(s.desired()).toBeGreaterThanOrEqual(9);
    await s.advance(MINUTE);
    expect(s.sizing()).toMatchObject({ reason: 'booting', waiting: 80, readySlots: 0, bootingSlots: 8 * s.desired() });
    await s.until(() => s.queue.visible === 0, 10 * MINUTE);
    expect(s.desired()).toBeLessThanOrEqual(12);
  });

  test('jobs that took no time at all do not keep the next from waking the group', async () => {
    const s = await scaled({ handle: async () => {} });
    for (const _round of [1, 2]) {
      s.send(3, 0);
      await s.until(() => s.queue.size === 0, 5 * MINUTE);
      await s.until(() => s.group.instances.length === 0, HOUR, MINUTE);
    }
    expect(s.sizing().jobMs ?? 0).toBe(0);
  });

  test("the group's minimum and maximum are the bounds", async () => {
    const s = await scaled({ group: { minSize: 1, maxSize: 3 } });
    expect(s.sizing()).toMatchObject({ desiredCapacity: 1 });
    s.send(10, 10 * MINUTE);
    await s.advance(5 * MINUTE);
    expect([s.desired(), s.sizing().reason]).toEqual([3, 'at-maximum']);
    await s.advance(80 * MINUTE);
    expect([s.group.instances.length, s.sizing().reason]).toEqual([1, 'at-minimum']);
  });
});

describe('the slots that count', () => {
  test.each([
    [6, 9],
    [9, 6],
  ])('of two cordoned instances with %i and %i hours left, the later one goes back to work', async (...hours) => {
    const handle = (job, { report }) => {
      report({ remaining: `${job.body}ms` });
      return sleep(s.time.clock, Number(job.body));
    };
    const s = await scaled({ slots: 4, handle });
    const ids = await s.add(
      { jobs: Array(4).fill(20 * HOUR) },
      ...hours.map((left) => ({ jobs: [MINUTE, MINUTE, MINUTE, left * HOUR] })),
    );
    await s.until(() => s.cordoned().length === 2, HOUR);
    await s.advance(MINUTE);
    s.send(1, 10 * HOUR);
    await s.until(() => s.cordoned().length < 2, 5 * MINUTE, SECOND);
    expect(s.cordoned()).toEqual([ids[1 + hours.indexOf(6)]]);
  });

  test('cordons are lifted before anything is launched', async () => {
    const s = await scaled({ slots: 4 });
    await s.add(...Array(4).fill({ jobs: [10 * HOUR, 5 * MINUTE, 5 * MINUTE, 5 * MINUTE] }));
    await s.until(() => s.cordoned().length >= 2, HOUR);
    await s.advance(MINUTE);
    const launches = s.launches();
    s.send(9, 10 * HOUR);
    expect(await s.until(() => s.queue.visible === 0, 5 * MINUTE, SECOND)).toBeLessThan(BOOT_MS);
    expect(s.launches()).toBe(launches);
  });

  test('messages that wait for a retry keep no instance', async () => {
    const s = await scaled();
    await s.fill(1);
    for (let left = 5; left > 0; left--) {
      s.queue.send({ body: 'failed' });
      await s.queue.receive({ max: 1, waitMs: 1, visibilityMs: 10 * HOUR });
    }
    await s.advance(20 * MINUTE);
    expect([s.queue.depth.inFlight, s.sizing().running, s.group.instances.length]).toEqual([6, 1, 1]);
  });

  test.each([
    ['silent', (s, id) => s.machines.get(id).switchOff()],
    ['drained', (s, id) => s.edit(id, (record) => withDrain(record, s.now()))],
    ['lost to Spot', (s, id) => s.group.terminate(id, 'spot-reclaim')],
  ])('an instance that is %s is made up for', async (_, harm) => {
    const s = await scaled({ slots: 4 });
    await s.fill(1);
    await harm(s, s.group.inService[0].id);
    await s.advance(30 * SECOND);
    s.send(2, 10 * HOUR);
    await s.until(() => s.queue.visible === 0, 10 * MINUTE);
    expect(s.launches()).toBe(2);
  });

  test('workers that fail every job do not make the fleet run away', async () => {
    const s = await scaled({ handle: () => Promise.reject(new Error('Broken release')) });
    s.send(4, MINUTE);
    const sizes = [];
    for (let minutes = 0; minutes < 90; minutes++) {
      await s.advance(MINUTE);
      sizes.push(s.desired());
    }
    expect(s.reconciler.metrics.FleetFailing).toBeGreaterThan(0);
    expect(Math.max(...sizes)).toBeLessThanOrEqual(12);
  });

  test('an older worker, which reports no slots, has as many as it is seen to use', async () => {
    const s = await scaled({ slots: 4 });
    s.omitFromRecords('slots');
    await s.fill(20, HOUR);
    expect(s.sizing()).toMatchObject({ running: 20, readySlots: 4 * s.desired(), drainingSlots: 0 });
    expect(s.launches()).toBeLessThanOrEqual(6);
    await s.until(() => s.group.instances.length === 0, 2 * HOUR, MINUTE);
  });

  test("the free slots of a worker for other queues do not stand in for the backlog's", async () => {
    const s = await scaled({ slots: 2 });
    const mail = { count: 12, queueSets: ['mail'], started: [], minute: 0 };
    s.changeRecords((next) => (next.slots ? withSlots(next, 'mail', mail) : next));
    await s.fill(8, HOUR);
    expect(s.sizing()).toMatchObject({ running: 8, readySlots: 2 * s.desired() });
    expect(s.launches()).toBeLessThanOrEqual(5);
  });

  test.each([5, 25, 45])('a burst %i s after a pass shows the slots that no worker reports', async (at) => {
    const s = await scaled({ slots: 16, group: { maxSize: 200 } });
    s.omitFromRecords('slots');
    s.send(1, HOUR);
    await s.advance(10 * MINUTE + at * SECOND);
    await s.fill(159, HOUR);
    expect(s.launches()).toBeLessThanOrEqual(11);
  });

  test('one instance that runs much other work does not set the slots that the rest are taken to have', async () => {
    const s = await scaled({ slots: 2, group: { minSize: 3 } });
    s.omitFromRecords('slots');
    await s.fill(6);
    const [{ id }] = s.group.inService;
    s.changeRecords((next) => {
      const { other, ...own } = next.holds ?? {};
      const [hold] = Object.values(own);
      const holds = { ...own, other: hold && { ...hold, outlook: { ...hold.outlook, jobs: 8 } } };
      return next.arn.endsWith(id) && hold ? { ...next, holds } : next;
    });
    await s.advance(3 * MINUTE);
    await s.fill(10);
    expect(s.sizing()).toMatchObject({ waiting: 0, running: 24, readySlots: 2 * s.desired() });
  });

  test('an instance whose program has yet to report its slots counts like those that have', async () => {
    const s = await scaled({ slots: 4, group: { minSize: 2 } });
    await s.advance(10 * MINUTE);
    s.omitFromRecords('slots');
    await s.advance(3 * MINUTE);
    expect(s.sizing().readySlots).toBe(8);
  });

  test('no mean length is shown for workers that neither count nor time their jobs', async () => {
    const s = await scaled();
    s.omitFromRecords('slots', 'usualJobMs');
    await s.load({ lengthMs: 5 * MINUTE, busySlots: 3, forMs: HOUR });
    expect([s.runs.length > 20, s.sizing().jobMs]).toEqual([true, undefined]);
  });

  test("a service's hold is no job, so its fleet follows the queue and returns to zero", async () => {
    const s = await scaled({ slots: 4 });
    const { services } = s.reconciler;
    // The reconciler sees what `hold --service` leaves: one hold with no timings, kept until the instance is to leave.
    function asService({ record, ...reading }) {
      if (!record || record.ledger) return { ...reading, record };
      const hold = { ...SIMULATED_HOST.describe(), source: '', needsCleanup: false, silentAt: record.silentAt };
      const isStopped = (record.cordon || record.claim) && Object.keys(record.holds).length === 0;
      const holds = isStopped ? {} : { daemon: { ...hold, service: true } };
      return { ...reading, record: { ...record, holds, slots: undefined, usualJobMs: undefined } };
    }
    services.store = wired(s.store, async (send, method, [next, expected]) => {
      if (method === 'swap') return s.store.swap({ ...next, holds: s.store.peek(next.arn)?.holds ?? {} }, expected);
      return method === 'get' ? (await send()).map(asService) : send();
    });
    await s.fill(20, HOUR);
    expect(s.sizing().running).toBe(20);
    expect(s.launches()).toBeLessThanOrEqual(7);
    await s.until(() => s.group.instances.length === 0, 2 * HOUR, MINUTE);
  });

  test('the desired capacity is in units of weight', async () => {
    const instanceTypes = [{ instanceType: 'm7g.xlarge', weight: 4 }];
    const policy = { weights: { 'm7g.xlarge': 4 } };
    const s = await scaled({ slots: 8, group: { instanceTypes }, policy, reconciler: { policy } });
    await s.fill(32, HOUR);
    expect(s.desired()).toSatisfy((units) => units > 12 && units <= 20);
    await s.until(() => s.group.instances.length === 0, 2 * HOUR, MINUTE);
  });

  test('instances in the warm pool have no slots, and come back for a backlog', async () => {
    const s = await scaled({ slots: 2, group: { warmPoolSize: 3 } });
    await s.fill(6, 10 * MINUTE);
    await s.until(() => s.group.instances.length === 0, HOUR);
    expect([s.group.warmPool.length, s.sizing().readySlots]).toEqual([3, 0]);
    const warm = s.group.warmPool.map(({ id }) => id);
    await s.fill(6);
    expect(s.runs.slice(6).filter(({ instanceId }) => warm.includes(instanceId)).length).toBeGreaterThan(0);
    expect(s.sizing().readySlots).toBe(2 * s.group.inService.length);
  });

  test('launches that fail are reported, and are not asked for twice', async () => {
    let fails = false;
    const s = await scaled({ group: { launchFails: () => fails } });
    await s.fill(1);
    fails = true;
    s.send(4, 10 * HOUR);
    await s.advance(HOUR);
    expect(s.sizing()).toMatchObject({ reason: 'launches-failing', waiting: 4 });
    expect(s.desired()).toSatisfy((count) => count >= 5 && count <= 6);
    fails = false;
    await s.until(() => s.queue.visible === 0, 5 * MINUTE);
  });

  test('launches that fail count as a fault, also when the jobs need more than the maximum', async () => {
    let fails = false;
    const s = await scaled({ group: { maxSize: 3, launchFails: () => fails } });
    await s.fill(1);
    fails = true;
    s.send(20, 10 * HOUR);
    await s.advance(10 * MINUTE);
    expect([s.sizing().reason, s.reconciler.metrics.ReconcilerFaults]).toEqual(['launches-failing', 1]);
    fails = false;
    await s.advance(10 * MINUTE);
    expect([s.sizing().reason, s.reconciler.metrics.ReconcilerFaults]).toEqual(['at-maximum', 0]);
  });
});

test.each(['30s', '30m'])(
  'with a target of %s, jobs that start anew at every notice all finish',
  async (targetWait) => {
    const starts = new Map();
    async function handle({ body }, { draining, handOver }) {
      starts.set(body, (starts.get(body) ?? 0) + 1);
      await sleep(s.time.clock, Number(body), draining);
      if (draining.aborted) handOver();
    }
    const s = await scaled({ slots: 4, handle, reconciler: { targetWait } });
    for (let job = 0; job < 40; job++) {
      s.send(1, (job % 8 === 0 ? 2 * HOUR : 15 * MINUTE) + job);
      await s.advance(job % 10 === 9 ? 25 * MINUTE : 20 * SECOND);
    }
    await s.until(() => s.queue.size === 0, 6 * HOUR, MINUTE);
    expect([starts.size, Math.max(...starts.values())]).toSatisfy(
      ([jobs, most]) => jobs === 40 && most > 1 && most <= 4,
    );
  },
);

describe('without the termination policy', () => {
  async function fallingLoad(s) {
    for (let left = 4; left > 0; left--) {
      s.send(1, HOUR);
      await s.fill(3, 25 * MINUTE);
    }
  }

  test('a group with no safeguard grows, and shrinks only once the policy is back', async () => {
    const s = await scaled({ slots: 4 });
    s.group.setPolicyAttached(false);
    await fallingLoad(s);
    await s.advance(2 * HOUR);
    expect([s.killed, s.gone(), s.queue.size, s.sizing().reason]).toEqual([[], [], 0, 'unguarded']);
    s.group.setPolicyAttached(true);
    await s.until(() => s.group.instances.length === 0, 5 * MINUTE);
  });

  test.each([
    ['the hook', { terminationHook: RETAINING }],
    ['central protection', { newInstancesProtected: true }],
  ])('%s alone lets the group return to zero, and no job is killed', async (_, group) => {
    const s = await scaled({ slots: 4, policyAttached: false, group });
    await fallingLoad(s);
    await s.until(() => s.queue.size === 0 && s.group.instances.length === 0, 2 * HOUR, MINUTE);
    expect([s.killed, s.runs.length]).toEqual([[], 16]);
  });

  test('the hook alone does not, while an instance has no record that would show its jobs', async () => {
    const depth = async () => ({ waiting: 0, inFlight: 2, delayed: 0 });
    const s = await staged(['unknown', 'unknown'], {
      terminationHook: RETAINING,
      reconciler: { targetWait: '30s', depth },
    });
    await s.advance(HOUR);
    expect(s.ids.map(s.stateOf)).toEqual(['InService', 'InService']);
  });
});

describe('queues', () => {
  test('all count', async () => {
    const depth = async (asked) => ({ waiting: asked === url('slow') ? 1 : 0, inFlight: 0, delayed: 0 });
    const s = await scaled({ reconciler: { queueUrls: [url('urgent'), url('slow')], depth } });
    expect(s.desired()).toBe(1);
  });

  test('the messages of a FIFO queue that no slot can take launch little', async () => {
    const depth = async () => ({ waiting: 1000, inFlight: s.queue.depth.inFlight, delayed: 0 });
    const s = fleet({ policyAttached: true, reconciler: { targetWait: '30s', queueUrls: [url('jobs.fifo')], depth } });
    await s.add(...Array(2).fill({ jobs: [10 * HOUR] }));
    await s.advance(HOUR);
    expect(s.group.desiredCapacity).toSatisfy((count) => count >= 3 && count <= 4);
  });

  test.each([
    [{}, /queueUrls.* is missing/],
    [{ queueUrls: [url('jobs')] }, /tickQueueUrl.* is missing/],
    [{ queueUrls: ['jobs'] }, /must be the URL of a queue/],
    [{ queueUrls: [url('jobs'), url('jobs')] }, /must not have a queue's name twice/],
    [{ targetWait: '30' }, /targetWait.* must be a number with a unit/],
  ])('the settings %j are refused', (options, problem) => {
    expect(() => readReconcilerSettings({ group: 'workers', targetWait: '30s', ...options })).toThrow(problem);
  });
});

describe('in trouble', () => {
  test('a paused group grows, and shrinks only once it is resumed', async () => {
    const s = await scaled();
    await setPaused('simulated', true, s.reconciler.services);
    await s.fill(3, 10 * MINUTE);
    const size = s.desired();
    await s.advance(HOUR);
    expect([s.group.inService.length, s.sizing().reason]).toEqual([size, 'paused']);
    await setPaused('simulated', false, s.reconciler.services);
    await s.until(() => s.group.instances.length === 0, 2 * MINUTE);
  });

  test('a queue that cannot be read changes nothing, and counts as a fault', async () => {
    const s = await scaled();
    await s.fill(3, 10 * MINUTE);
    const size = s.desired();
    s.reconciler.services.queues.depth = () => Promise.reject(new ServiceError('denied', 'Access denied'));
    await s.advance(HOUR);
    expect([s.desired(), s.reconciler.metrics.ReconcilerFaults]).toEqual([size, 1]);
  });

  test.each([
    ['goes on from what it knew', () => {}, 6],
    ['starts anew', (s) => Object.assign(s.reconciler.services, { lastRead: {} }), 10],
  ])('without the table, a function that %s scales out and not in', async (_, prepare, most) => {
    const s = await scaled({ slots: 4 });
    await s.fill(3, 30 * MINUTE);
    const repair = s.cut('store');
    prepare(s);
    s.send(17, 20 * MINUTE);
    await s.until(() => s.queue.visible === 0, 10 * MINUTE);
    const size = s.desired();
    expect(size).toBeLessThanOrEqual(most);
    await s.advance(HOUR);
    expect([s.queue.size, s.desired()]).toEqual([0, size]);
    repair();
    await s.until(() => s.group.instances.length === 0, 20 * MINUTE);
  });

  test('calls that overlap launch once', async () => {
    const s = await scaled();
    await s.fill(1);
    s.send(4, 10 * HOUR);
    await s.advance(4 * SECOND);
    await Promise.all([A_TICK, {}, A_TICK, {}].map((event) => s.reconciler.invoke(event)));
    await s.advance(10 * MINUTE);
    expect([s.queue.visible, s.launches()]).toEqual([0, 5]);
  });

  test('a memory that lacks a newer field keeps what it has learned', async () => {
    const s = await scaled({ slots: 8 });
    await s.fill(1, MINUTE);
    await s.until(() => s.group.instances.length === 0, HOUR);
    const { ledger, ...item } = s.item();
    const { settledHeadroom: _, ...scaler } = ledger.scaler;
    await s.store.swap({ ...item, ledger: { ...ledger, scaler } }, item.revision);
    await s.advance(MINUTE);
    expect(s.item().ledger.scaler).toMatchObject({ slotsEach: 8, bootMs: BOOT_MS, settledHeadroom: 0 });
  });

  test('a damaged memory is learned anew', async () => {
    const s = await scaled();
    const { ledger, ...item } = s.item();
    await s.store.swap({ ...item, ledger: { scaler: { capacity: 'many' }, sizing: 7 } }, item.revision);
    await s.fill(2);
    expect(s.sizing()).toMatchObject({ running: 2 });
  });
});

test('rebalancing waits while the fleet is growing, and no longer', async () => {
  const s = await scaled({ group: { zones: ZONES, minSize: 4 } });
  await s.advance(20 * MINUTE);
  await s.fill(5);
  await s.add({}, {}, {}, {}, {}, {});
  s.group.options.minSize = s.desired();
  await s.advance(10 * MINUTE);
  expect([s.gone(), s.reasons().has('scaling-out')]).toEqual([[], true]);
  await s.until(() => Math.max(...s.perZone()) - Math.min(...s.perZone()) <= 1, HOUR);
  expect(s.killed).toEqual([]);
});

test('rebalancing does not wait while a removed zone has instances', async () => {
  const s = await scaled({ group: { zones: ZONES, minSize: 6 } });
  await s.advance(20 * MINUTE);
  await s.fill(7, 6 * MINUTE);
  s.group.options.minSize = s.desired();
  s.group.setZones(ZONES.slice(1));
  await s.advance(10 * MINUTE);
  expect([s.perZone()[0], s.killed]).toEqual([0, []]);
});

test("the group's item stays within the kilobyte that one write pays for", async () => {
  const s = await scaled({ slots: 4 });
  await s.load({ lengthMs: 10 * MINUTE, busySlots: 40, forMs: HOUR });
  const item = { ...s.item(), group: 'g'.repeat(64), arn: groupItemKey(SIMULATED_ACCOUNT, 'g'.repeat(64)) };
  expect(itemBytes(marshall(item, { removeUndefinedValues: true }))).toBeLessThanOrEqual(1024);
});

test('a tick makes the same requests for 3 instances as for 1,000, and sends no tick', async () => {
  async function requestsOfTick(size) {
    const depth = async () => ({ waiting: 0, inFlight: size, delayed: 0 });
    const s = await staged(Array(size).fill('busy'), { reconciler: { targetWait: '30s', depth } });
    await s.advance(MINUTE + 5 * SECOND);
    const requests = [];
    for (const name of ['store', 'autoScaling', 'ec2', 'queues']) {
      s.reconciler.services[name] = wired(s.reconciler.services[name], (send, method, [first, second]) => {
        requests.push([method, Array.isArray(first) ? first.length : second?.instances].join(' ').trim());
        return send();
      });
    }
    await s.advance(10 * SECOND);
    return requests;
  }
  const requests = ['describe false', 'depth', 'get 1', 'swap'];
  expect([await requestsOfTick(3), await requestsOfTick(1000)]).toEqual([requests, requests]);
});
