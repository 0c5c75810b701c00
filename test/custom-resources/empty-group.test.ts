import { describe, expect, test } from 'vitest';
import { sleep } from '../../lib/core/clock.ts';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { onEmptyGroupEvent } from '../../lib/custom-resources/empty-group.ts';
import { withHold } from '../../lib/fence/transitions.ts';
import { arnOf, eventOf, GROUP, holdOf } from '../support/records.ts';
import { resourceEvent } from '../support/stack-servers.ts';
import { down, world } from '../support/world.ts';

/**
 * A group and its stack in virtual time. A terminated instance leaves the group a minute later. With `group.hook`, it
 * first waits until the hook is completed or times out, and no reconciler serves that hook.
 */
function scene(ids, stack = {}, policy = {}) {
  const w = world({ policy });
  const { clock } = w;
  const group = { closed: false, deletionProtected: false, retains: false, hook: false, terminatedAt: {} };
  const extendedAt = {};
  const retained = new Set();
  function timeOutHooks() {
    for (const [id, at] of Object.entries(extendedAt).filter(([, at]) => clock.monotonic() >= at + 30 * MINUTE)) {
      delete extendedAt[id];
      if (group.retains) retained.add(id);
      else group.terminatedAt[id] = at + 30 * MINUTE;
    }
  }
  function onHook(id, act) {
    timeOutHooks();
    if (!(id in extendedAt)) return false;
    act();
    return true;
  }
  function stateOf(id) {
    timeOutHooks();
    if (id in extendedAt) return 'Terminating:Wait';
    if (retained.has(id)) return 'Terminating:Retained';
    return id in group.terminatedAt ? 'Terminating' : 'InService';
  }
  const calls = [];
  const replies = [];
  const services = {
    ...w,
    store: w.policyStore,
    log: () => {},
    reply: async (_, response) => void replies.push(response),
    handOver: async (event) => void call(JSON.parse(JSON.stringify(event))),
    stacks: {
      status: async () => stack.status ?? 'DELETE_IN_PROGRESS',
      template: async () => stack.template ?? '{"Resources":{"WorkersASG":{}}}',
      physicalId: async () => stack.groupName ?? GROUP,
    },
    autoScaling: {
      describe: async () => ({
        ...group,
        retainsAbandoned: group.retains,
        instances: ids
          .filter((id) => !(clock.monotonic() >= group.terminatedAt[id] + MINUTE))
          .map((id) => ({ id, arn: arnOf(id), zone: 'us-east-1a', state: stateOf(id) })),
      }),
      update: async (_group, update) => void Object.assign(group, update),
      async terminate({ instanceId: id }) {
        retained.delete(id);
        (group.hook ? extendedAt : group.terminatedAt)[id] = clock.monotonic();
      },
      terminationHooks: async () => (group.hook ? [{ name: 'idlefence', abandons: true }] : []),
      extendHook: async (_group, _hook, id) => onHook(id, () => (extendedAt[id] = clock.monotonic())),
      completeHook: async (_group, _hook, { instanceId: id }) =>
        onHook(id, () => {
          delete extendedAt[id];
          group.terminatedAt[id] = clock.monotonic();
        }),
    },
  };
  async function call(event) {
    const begunAt = clock.monotonic();
    await onEmptyGroupEvent(event, services);
    calls.push(clock.monotonic() - begunAt);
  }
  /** Sends one resource's event, and holds the function to the limits of CloudFormation and Lambda. */
  async function send(type, Afterwards = 'fail') {
    const properties = { GroupName: GROUP, GroupLogicalId: 'WorkersASG', WaitSeconds: '3300', Afterwards };
    const giveUpAt = clock.monotonic() + HOUR;
    void call(resourceEvent(type, properties));
    while (replies.length === 0 && clock.monotonic() < giveUpAt) await w.advance(5 * SECOND);
    expect(Math.max(...calls)).toBeLessThan(15 * MINUTE);
    expect(replies).toHaveLength(1);
    return replies.pop();
  }
  return { ...w, group, retained, services, send, enqueue: w.send };
}

test('deleting the stack takes the idle instance at once, and lets a 3 h job finish', async () => {
  const s = scene(['i-busy', 'i-idle']);
  s.startWorker('i-busy');
  s.enqueue(3 * HOUR);
  await s.advance(5 * SECOND);
  s.startWorker('i-idle');
  await s.advance(5 * SECOND);
  for (const afterwards of ['wait', 'wait', 'wait', 'wait', 'fail']) {
    expect(await s.send('Delete', afterwards)).toMatchObject({ Status: 'SUCCESS', PhysicalResourceId: 'before' });
  }
  expect(s.group.closed).toBe(true);
  expect(s.group.terminatedAt['i-idle']).toBeLessThan(MINUTE);
  expect(s.runs).toHaveLength(1);
  expect(s.runs[0].endedAt - s.runs[0].startedAt).toBe(3 * HOUR);
  expect(s.group.terminatedAt['i-busy']).toBeGreaterThan(s.runs[0].endedAt);
  expect(s.clock.monotonic()).toBeLessThan(3 * HOUR + 3 * MINUTE);
});

test.each([
  ['no policy calls', undefined],
  ['a policy that cordons too', {}],
  ['a policy that withdraws its cordons', { cordons: false }],
])('with a queue that never empties and %s, the deletion starts no job and kills none', async (_, policy) => {
  const s = scene(['i-1', 'i-2'], {}, policy);
  s.enqueue(20 * MINUTE, 100 * MINUTE, 40 * MINUTE, 80 * MINUTE, ...Array(20).fill(HOUR));
  for (const id of ['i-1', 'i-2']) {
    const worker = s.startWorker(id, { concurrency: 2 });
    worker.targetState = async () => (id in s.group.terminatedAt ? 'Terminated' : 'InService');
  }
  await s.advance(5 * SECOND);
  if (policy) {
    const staying = () => ['i-1', 'i-2'].filter((id) => !(id in s.group.terminatedAt)).map((id) => ({ id }));
    void (async () => {
      for (; staying().length > 0; await sleep(s.clock, 11 * SECOND)) await s.begin(eventOf(staying(), 2));
    })();
  }
  for (const afterwards of ['wait', 'wait', 'fail']) await s.send('Delete', afterwards);
  expect(s.runs).toHaveLength(4);
  for (const { instance, endedAt } of s.runs) expect(s.group.terminatedAt[instance]).toBeGreaterThan(endedAt);
  expect(s.clock.monotonic()).toBeLessThan(103 * MINUTE);
});

test('a deletion that is given up lets the instances take jobs again', async () => {
  const s = scene(['i-1']);
  s.enqueue(HOUR, HOUR);
  s.startWorker('i-1');
  await s.advance(5 * SECOND);
  await s.send('Delete', 'wait');
  await s.advance(6 * MINUTE);
  expect(s.runs.map(({ endedAt }) => endedAt !== undefined)).toEqual([true]);
  await s.advance(10 * MINUTE);
  expect(s.runs).toHaveLength(2);
});

test('a silent instance goes at once, one with no record after ten minutes, and one with a hold never', async () => {
  const s = scene(['i-silent', 'i-unknown', 'i-orphaned']);
  await s.seed([
    { id: 'i-silent', state: 'silent' },
    { id: 'i-orphaned', state: 'orphaned' },
  ]);
  await s.send('Delete', 'wait');
  expect(s.group.terminatedAt).not.toHaveProperty('i-orphaned');
  expect(await s.send('Delete')).toMatchObject({ Status: 'FAILED', Reason: expect.stringContaining(': i-orphaned.') });
  const minutes = Object.entries(s.group.terminatedAt).map(([id, at]) => [id, Math.floor(at / MINUTE)]);
  expect(Object.fromEntries(minutes)).toEqual({ 'i-silent': 0, 'i-unknown': 10 });
  expect(s.record('i-unknown').claim).toBeDefined();
});

test('a job that starts between the read and the claim keeps its instance', async () => {
  const s = scene(['i-1']);
  await s.seed([{ id: 'i-1' }]);
  s.policyStore.on.swap = async (real) => {
    s.policyStore.on.swap = undefined;
    await s.change('i-1', (record) => withHold(record, 'h', holdOf()));
    return real();
  };
  await s.send('Delete', 'wait');
  expect(s.policyStore.calls.filter(([name, next]) => name === 'swap' && next.claim)).toHaveLength(1);
  expect(s.group.terminatedAt).toEqual({});
});

test('without the table nothing is terminated, and the deletion fails', async () => {
  const s = scene(['i-1']);
  s.policyStore.on.all = down;
  expect((await s.send('Delete')).Status).toBe('FAILED');
  expect(s.group.terminatedAt).toEqual({});
});

test.each([
  ['this template', 'fail'],
  ['an earlier template', 'terminate'],
])('a job that outlasts the last wait of %s fails the deletion, and a second try ends it', async (_, afterwards) => {
  const s = scene(['i-busy', 'i-idle']);
  s.startWorker('i-busy');
  s.enqueue(90 * MINUTE);
  await s.advance(5 * SECOND);
  s.startWorker('i-idle');
  const { Status, Reason } = await s.send('Delete', afterwards);
  expect([Status, Reason]).toEqual(['FAILED', expect.stringMatching(/left running: i-busy\. .*terminate-instances/)]);
  expect(Object.keys(s.group.terminatedAt)).toEqual(['i-idle']);
  expect((await s.send('Delete', afterwards)).Status).toBe('SUCCESS');
  expect(s.runs.map(({ startedAt, endedAt }) => endedAt - startedAt)).toEqual([90 * MINUTE]);
  expect(s.group.terminatedAt['i-busy']).toBeGreaterThan(s.runs[0].endedAt);
});

test('the reason names twenty instances, and counts the rest', async () => {
  const ids = Array.from({ length: 25 }, (_, index) => `i-${String(index).padStart(17, '0')}`);
  const s = scene(ids);
  await s.seed(ids.map((id) => ({ id, state: 'orphaned' })));
  expect((await s.send('Delete')).Reason).toContain(`${ids.slice(0, 20).join(', ')} and 5 more.`);
});

describe('the hook of a group that was replaced', () => {
  /** One instance waits on the hook with a job, and another is idle. */
  async function replaced(jobMs, retains) {
    const s = scene(['i-busy', 'i-idle'], { status: 'UPDATE_COMPLETE_CLEANUP_IN_PROGRESS', groupName: 'new' });
    Object.assign(s.group, { hook: true, retains });
    s.startWorker('i-busy');
    s.enqueue(jobMs);
    await s.advance(5 * SECOND);
    s.startWorker('i-idle');
    await s.services.autoScaling.terminate({ instanceId: 'i-busy' });
    return s;
  }

  test.each([false, true])('is extended for a job and completed when free, with retention %s', async (retains) => {
    const s = await replaced(2 * HOUR, retains);
    for (const afterwards of ['wait', 'wait', 'fail'])
      expect((await s.send('Delete', afterwards)).Status).toBe('SUCCESS');
    expect(s.group.terminatedAt['i-idle']).toBeLessThan(MINUTE);
    expect(s.group.terminatedAt['i-busy']).toBeGreaterThan(s.runs[0].endedAt);
    expect(s.record('i-busy').claim.cause).toBe('TERMINATION_HOOK');
    expect(s.clock.monotonic()).toBeLessThan(2 * HOUR + 3 * MINUTE);
  });

  test('is extended while the table is down', async () => {
    const s = await replaced(2 * HOUR, false);
    s.policyStore.on.all = down;
    expect((await s.send('Delete')).Status).toBe('FAILED');
    expect(s.group.terminatedAt).toEqual({});
  });

  test('is not completed while a worker runs its onTerminate', async () => {
    const s = scene(['i-1']);
    s.group.hook = true;
    await s.seed([{ id: 'i-1' }]);
    await s.change('i-1', (record) => ({ ...record, farewells: { w: { silentAt: s.clock.now() + 5 * MINUTE } } }));
    await s.send('Delete');
    expect(Math.floor(s.group.terminatedAt['i-1'] / MINUTE)).toBe(5);
  });

  test("does not end in a loop beside a user's hook that is always left to time out", async () => {
    const s = scene(['i-1']);
    Object.assign(s.group, { hook: true, retains: true });
    await s.seed([{ id: 'i-1' }]);
    const { autoScaling } = s.services;
    const { completeHook } = autoScaling;
    autoScaling.terminationHooks = async () => ['idlefence', 'delay'].map((name) => ({ name, abandons: true }));
    autoScaling.completeHook = async (group, hook, claim) => hook === 'delay' && completeHook(group, hook, claim);
    expect((await s.send('Delete')).Status).toBe('SUCCESS');
    expect(Math.floor(s.group.terminatedAt['i-1'] / MINUTE)).toBe(30);
  });

  test('times out into retention in the last wait, and the retained instance goes once it is free', async () => {
    const s = await replaced(80 * MINUTE, true);
    expect((await s.send('Delete')).Status).toBe('FAILED');
    expect([...s.retained]).toEqual(['i-busy']);
    expect((await s.send('Delete')).Status).toBe('SUCCESS');
    expect(s.group.terminatedAt['i-busy']).toBeGreaterThan(s.runs[0].endedAt);
  });
});

test.each([
  ['only the fence is removed or changed', { status: 'UPDATE_COMPLETE_CLEANUP_IN_PROGRESS' }, false],
  ['an update that added the fence is rolled back', { status: 'UPDATE_ROLLBACK_COMPLETE_CLEANUP_IN_PROGRESS' }, false],
  ['the group is replaced', { status: 'UPDATE_COMPLETE_CLEANUP_IN_PROGRESS', groupName: 'new' }, true],
  ['the group is removed', { status: 'UPDATE_COMPLETE_CLEANUP_IN_PROGRESS', template: '{"Resources":{}}' }, true],
  ['the group gets a longer id', { status: 'UPDATE_COMPLETE_CLEANUP_IN_PROGRESS', template: 'WorkersASG2:' }, true],
  ['creating the stack is rolled back', { status: 'ROLLBACK_IN_PROGRESS' }, true],
])('when %s (%j), emptying the group is %s', async (_, stack, emptied) => {
  const s = scene(['i-1'], stack);
  await s.seed([{ id: 'i-1' }]);
  expect((await s.send('Delete')).Status).toBe('SUCCESS');
  expect([s.group.closed, 'i-1' in s.group.terminatedAt]).toEqual([emptied, emptied]);
});

test.each(['Create', 'Update'])('%s only names the resource for its group', async (type) => {
  const s = scene(['i-1']);
  expect(await s.send(type)).toMatchObject({ Status: 'SUCCESS', PhysicalResourceId: GROUP });
  expect(s.group.closed).toBe(false);
});

test('a group with deletion protection is left running, and the deletion fails', async () => {
  const s = scene(['i-1']);
  s.group.deletionProtected = true;
  expect(await s.send('Delete')).toMatchObject({
    Status: 'FAILED',
    Reason: expect.stringContaining('deletion protection'),
  });
  expect(s.group.closed).toBe(false);
});

test.each([
  ['stacks', 'status'],
  ['autoScaling', 'update'],
  ['autoScaling', 'terminate'],
])('the deletion fails with the cause if %s.%s keeps failing', async (service, method) => {
  const s = scene(['i-1']);
  s.services[service][method] = down;
  expect(await s.send('Delete')).toMatchObject({ Status: 'FAILED', Reason: expect.stringContaining('down') });
});
