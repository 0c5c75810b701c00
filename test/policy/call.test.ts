import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { sleep } from '../../lib/core/clock.ts';
import { CAUSES, instanceIdOf } from '../../lib/core/names.ts';
import { ENDLESS_LEASE_MS, HOUR, MINUTE } from '../../lib/core/timing.ts';
import { heartbeat, withClaim, withHold } from '../../lib/fence/transitions.ts';
import { DEADLINE_MS } from '../../lib/policy/call.ts';
import { summarize } from '../../lib/policy/outcome.ts';
import { parseRequest } from '../../lib/policy/request.ts';
import { arnOf, eventOf, holdOf, identityOf, many, recordOf } from '../support/records.ts';
import { denied, down, hang, world } from '../support/world.ts';

const keysRead = (store) => store.calls.filter(([name]) => name === 'get').flatMap(([, arns]) => arns).length;

describe('what may go', () => {
  test.each(CAUSES)('for %s only the idle instance goes, and each other has its reason', async (cause) => {
    const w = world();
    const states = ['busy', 'silent', 'unknown', 'orphaned', 'idle'];
    const fleet = await w.seed([...states.map((state) => ({ id: `i-${state}`, state })), { id: 'i-future' }]);
    await w.change('i-future', (record) => ({ ...record, version: 2 }));
    const { ids, kept, fault } = await w.ask(fleet, 6, cause);
    expect([ids, fault]).toEqual([['i-idle'], undefined]);
    expect(Object.fromEntries(kept)).toEqual({
      'i-busy': cause === 'REBALANCE' ? 'busy' : 'cordoned',
      'i-silent': 'silent',
      'i-unknown': 'unknown',
      'i-orphaned': 'orphaned-hold',
      'i-future': 'unreadable',
    });
    expect(w.record('i-idle').claim).toMatchObject({ cause, leaseMs: cause === 'SCALE_IN' ? 2 * MINUTE : 15 * MINUTE });
  });

  test('any fleet, read directly or through the index, gives exactly the idle instances asked for', async () => {
    const instance = fc.record({
      state: fc.constantFrom('idle', 'claimed', 'busy', 'busy', 'silent', 'unknown', 'orphaned'),
      zone: fc.constantFrom('a', 'b'),
      market: fc.constantFrom('spot', 'on-demand'),
    });
    const fleets = fc.array(instance, { maxLength: 250, size: 'max' });
    await fc.assert(
      fc.asyncProperty(fleets, fc.nat(40), fc.nat(40), async (list, first, second) => {
        const w = world();
        const fleet = await w.seed(list.map((details, index) => ({ id: `i-${index}`, ...details })));
        const { ids } = await w.ask(fleet, [
          ['a', 'spot', first],
          ['b', 'on-demand', second],
        ]);
        const free = fleet.filter(({ state }) => state === 'idle' || state === 'claimed');
        expect(ids).toHaveLength(Math.min(first + second, free.length));
        expect(free.map(({ id }) => id)).toEqual(expect.arrayContaining(ids));
        for (const { id, state } of fleet) {
          const claimedNow = ![undefined, 'c0'].includes(w.record(id)?.claim?.id);
          expect([id, state, claimedNow]).toEqual([id, state, ids.includes(id)]);
        }
      }),
      { numRuns: 40 },
    );
  });

  test('another zone stands in before another purchase option', async () => {
    const w = world();
    const fleet = await w.seed([
      { id: 'i-busy', state: 'busy' },
      { id: 'i-spot', market: 'spot', idleMs: 1000 },
      { id: 'i-elsewhere', zone: 'us-east-1b' },
    ]);
    expect([...(await w.ask(fleet, 1)).chosen]).toEqual([['i-elsewhere', 'idle-in-other-zone']]);
    expect((await w.ask(fleet, 2)).chosen.get('i-spot')).toBe('idle-in-other-market');
  });

  test('a group\'s item that cannot be read might say "paused", so nothing goes', async () => {
    const w = world();
    const fleet = await w.seed(many(3, 'a'));
    w.policyStore.on.get = async (real, arns) =>
      (await real()).map((reading, index) =>
        arns[index].startsWith('ledger:') ? { kind: 'unreadable', problem: 'version' } : reading,
      );
    expect(await w.ask(fleet, 1)).toMatchObject({ ids: [], fault: { detail: expect.stringMatching('ledger') } });
  });

  test.each([
    ['is paused', { pausedAt: 0 }],
    ['awaits the launches of a roll-out', { awaitsLaunchesUntil: Number.MAX_SAFE_INTEGER }],
  ])('a group that %s gives up nothing, and still reports an index that cannot be read', async (_, ledger) => {
    const w = world();
    const fleet = await w.seed(many(3, 'a'));
    const groupItem = { kind: 'found', record: { ...recordOf(fleet[0], w.clock.now()), ledger } };
    w.policyStore.on.get = async (real, arns) =>
      (await real()).map((reading, index) => (arns[index].startsWith('ledger:') ? groupItem : reading));
    w.policyStore.on.list = denied;
    expect(await w.ask(fleet, 1)).toMatchObject({ ids: [], fault: { reason: 'access-denied' } });
  });

  test('nothing wanted, or nothing suggested, gives an empty answer and no write', async () => {
    const w = world();
    const fleet = await w.seed(many(3, 'a'));
    expect(await w.ask(fleet, 0)).toMatchObject({ ids: [], fault: undefined });
    expect(await w.ask([], 2, 'REBALANCE')).toMatchObject({ ids: [], fault: undefined });
    expect(w.policyStore.count('swap')).toBe(0);
  });
});

describe.each([
  ['a short list', 10],
  ['a long list', 400],
])('races on %s', (_, size) => {
  test('an instance that takes a job between the read and the claim is kept, and another goes', async () => {
    const w = world();
    const fleet = await w.seed(many(size, 'a'));
    w.policyStore.on.swap = async (real, { arn }) => {
      if (arn === arnOf('i-a00000'))
        await w.change('i-a00000', (record) => withHold(record, 'h', holdOf({ silentAt: record.silentAt })));
      return real();
    };
    const { ids, kept } = await w.ask(fleet, 1);
    expect([ids, kept.get('i-a00000'), w.record('i-a00000').claim]).toEqual([['i-a00001'], 'busy', undefined]);
  });

  test('a heartbeat between the read and the claim only delays the claim', async () => {
    const w = world();
    const fleet = await w.seed(many(size, 'a'));
    w.policyStore.on.swap = async (real) => {
      w.policyStore.on = {};
      await w.change('i-a00000', (record) => heartbeat(record, identityOf('i-a00000'), w.clock.now(), 70_000));
      return real();
    };
    expect((await w.ask(fleet, 1)).ids).toEqual(['i-a00000']);
  });

  test('calls that overlap or repeat settle on the same claims', async () => {
    const w = world();
    const fleet = await w.seed(many(size, 'a'));
    const outcomes = await w.finish(Promise.all([1, 2, 3].map(() => w.begin(eventOf(fleet, 3)))));
    await w.advance(11_000);
    const again = await w.ask(fleet, 3);
    for (const { chosen } of outcomes) expect([...chosen.keys()].sort()).toEqual(again.ids);
    expect([...again.chosen.values()]).toEqual(Array(3).fill('already-claimed'));
    expect(fleet.filter(({ id }) => w.record(id).claim)).toHaveLength(3);
  });
});

describe('a claim', () => {
  test('is renewed by every answer, and keeps its longer lease', async () => {
    const w = world();
    const fleet = await w.seed([{ id: 'i-1' }]);
    await w.ask(fleet, 1, 'REBALANCE');
    const first = w.record('i-1').claim;
    expect((await w.ask(fleet, 1, 'SCALE_IN')).ids).toEqual(['i-1']);
    expect(w.record('i-1').claim.id).not.toBe(first.id);
    expect(w.record('i-1').claim.leaseMs).toBe(15 * MINUTE);
  });

  test('from an earlier call is no answer unless it is confirmed again', async () => {
    const w = world();
    const fleet = await w.seed([{ id: 'i-1', state: 'claimed' }]);
    w.policyStore.on.swap = down;
    const { ids, kept } = await w.ask(fleet, 1);
    expect([ids, kept.get('i-1')]).toEqual([[], 'unconfirmed']);
  });

  test('that Auto Scaling ignores for a lease is given up, and the instance works again', async () => {
    const w = world();
    const fleet = ['i-protected', 'i-second'].map((id) => w.startWorker(id));
    await w.advance(1000);
    await w.change('i-protected', (record) => ({ ...record, idleSince: 0 }));
    const answers = [];
    while (answers.at(-1) !== 'i-second' && answers.length < 20) {
      answers.push(...(await w.ask(fleet, 1)).ids);
      await w.advance(11_000);
    }
    expect(answers).toEqual([...Array(12).fill('i-protected'), 'i-second']);
    await w.advance(3 * MINUTE);
    expect(w.record('i-protected').claim).toBeUndefined();
    expect((await w.ask([fleet[0]], 1)).kept.get('i-protected')).toBe('passed-over');
    await w.advance(4 * MINUTE);
    expect((await w.ask([fleet[0]], 1)).ids).toEqual(['i-protected']);
  });

  test('that lifted protection is not renewed by a REBALANCE call', async () => {
    const w = world();
    const fleet = [w.startWorker('i-released')];
    await w.advance(1000);
    const answer = { id: 'endless', cause: 'SCALE_IN', leaseMs: ENDLESS_LEASE_MS };
    await w.change('i-released', (record) => withClaim(record, answer, w.clock.now()));
    expect((await w.ask(fleet, 1, 'REBALANCE')).kept.get('i-released')).toBe('leaving');
    expect(w.record('i-released').claim.id).toBe('endless');
  });

  test('is not passed over until tomorrow because its clock was a day fast', async () => {
    const w = world();
    const fleet = [w.startWorker('i-fast')];
    await w.advance(1000);
    const passedOver = { times: 1, until: w.clock.now() + 24 * 60 * MINUTE, cause: 'SCALE_IN' };
    await w.change('i-fast', (record) => ({ ...record, passedOver }));
    expect((await w.ask(fleet, 1)).ids).toEqual(['i-fast']);
  });
});

describe('a large fleet', () => {
  test('costs the same requests and reads at 300 instances as at 10,000', async () => {
    const costs = [];
    for (const size of [300, 10_000]) {
      const w = world();
      const fleet = await w.seed([...many(size / 2, 'a', { state: 'busy' }), ...many(size / 2, 'b')]);
      expect((await w.ask(fleet, 10)).ids).toHaveLength(10);
      costs.push([w.policyStore.calls.length, keysRead(w.policyStore)]);
    }
    // One of the keys is the group's item.
    expect(costs).toEqual([
      [14, 12],
      [14, 12],
    ]);
  });

  test.each([
    ['half idle', 'idle', ['list', 'get', 'swap']],
    ['all busy', 'busy', ['list', 'list and get', 'get', 'swap']],
  ])('that is %s waits for no round trip that could have gone with another', async (_, state, expected) => {
    const w = world();
    const fleet = await w.seed([...many(200, 'a', { state: 'busy' }), ...many(200, 'b', { state })]);
    const rounds = new Map();
    for (const name of ['list', 'get', 'swap']) {
      w.policyStore.on[name] = (real) => {
        rounds.set(w.clock.now(), (rounds.get(w.clock.now()) ?? new Set()).add(name));
        return real();
      };
    }
    await w.ask(fleet, 3);
    expect([...rounds.values()].map((names) => [...names].join(' and '))).toEqual(expected);
  });

  test('finds idle instances beyond the suggested ones, though it asked for them ahead', async () => {
    const w = world();
    const fleet = await w.seed(many(200, 'a', { state: 'busy' }));
    await w.seed(many(5, 'b', { zone: 'us-east-1b' }));
    expect((await w.ask(fleet, 3)).ids).toEqual(['i-b00000', 'i-b00001', 'i-b00002']);
  });

  test('is not misled by an index that still lists busy instances', async () => {
    const w = world();
    const fleet = await w.seed([...many(200, 'a', { idleMs: 1000 }), ...many(2, 'b')]);
    for (const { id } of fleet.slice(0, 200)) await w.change(id, (record) => withHold(record, 'h', holdOf()));
    expect((await w.ask(fleet, 5)).ids).toEqual(['i-b00000', 'i-b00001']);
  });

  test('is not blocked by dead or silent records at the head of the index', async () => {
    const w = world();
    await w.seed(many(5000, 'dead', { idleMs: 5 * MINUTE }));
    const fleet = await w.seed([...many(600, 'silent', { state: 'silent' }), ...many(3, 'live')]);
    expect((await w.ask(fleet, 3)).ids).toEqual(['i-live00000', 'i-live00001', 'i-live00002']);
    expect(keysRead(w.policyStore)).toBeLessThanOrEqual(fleet.length + 1);
  });

  test('looks past a block of dead records from the other end, without paging through it', async () => {
    const w = world();
    await w.seed(many(5000, 'dead', { idleMs: 5 * MINUTE }));
    expect((await w.ask(await w.seed(many(200, 'live')), 3)).ids).toHaveLength(3);
    expect(w.policyStore.calls.filter(([name, , limit]) => name === 'list' && limit === 400)).toEqual([]);
  });

  test('does not even page through records that have been dead for a quarter of an hour', async () => {
    const w = world();
    for (const dead of many(3000, 'dead')) await w.table.swap(recordOf(dead, w.clock.now() - 16 * MINUTE), undefined);
    expect((await w.ask(await w.seed(many(200, 'live')), 3)).ids).toHaveLength(3);
    expect(w.policyStore.count('list')).toBe(3);
  });

  test('with nothing idle reads a sample, another each round, to say why', async () => {
    const w = world();
    const fleet = many(1000, 'a', { state: 'unknown' });
    const first = await w.ask(fleet, 3);
    await w.advance(11_000);
    const second = await w.ask(fleet, 3);
    expect([...first.kept.values()]).toEqual(Array(15).fill('unknown'));
    expect(new Set([...first.kept.keys(), ...second.kept.keys()]).size).toBe(30);
  });

  test('gives a log line of bounded size that accounts for every instance', async () => {
    const w = world();
    const fleet = await w.seed([...many(2000, 'a'), ...many(2000, 'b', { state: 'busy' })]);
    const summary = summarize(parseRequest(eventOf(fleet, 1500)).request, await w.ask(fleet, 1500));
    expect(summary.chosen.idle.count).toBe(1500);
    expect(Object.values(summary.kept).reduce((sum, { count }) => sum + count, 0)).toBe(2500);
    expect(JSON.stringify(summary).length).toBeLessThan(2000);
  });
});

describe('a failing index', () => {
  const failures = [
    ['down', down, 'store-unavailable'],
    ['hung', hang, 'store-unavailable'],
    ['denied', denied, 'access-denied'],
  ];

  test.each(failures)(
    'that is %s stops no claim or cordon on a short list, and is reported',
    async (_, fail, reason) => {
      const w = world();
      const fleet = await w.seed([{ id: 'i-idle' }, { id: 'i-busy', state: 'busy' }]);
      w.policyStore.on.list = fail;
      expect(await w.ask(fleet, 2)).toMatchObject({ ids: ['i-idle'], cordoned: ['i-busy'], fault: { reason } });
    },
  );

  test('leaves a long list its sample to claim from, and adds no cordons to those that it hides', async () => {
    const w = world();
    const fleet = await w.seed([...many(150, 'a'), ...many(150, 'b', { state: 'busy' })]);
    w.policyStore.on.list = down;
    expect((await w.ask(fleet, 3)).ids).toHaveLength(3);
    expect(await w.ask(fleet.slice(150), 3)).toMatchObject({ ids: [], cordoned: [] });
  });

  test('stops a cause with a budget, since it hides how much is in use', async () => {
    const w = world({ policy: { budgets: { SCALE_IN: 1 } } });
    const fleet = await w.seed([{ id: 'i-leaving', state: 'claimed' }, { id: 'i-idle' }]);
    w.policyStore.on.list = down;
    expect(await w.ask(fleet.slice(1), 1)).toMatchObject({ ids: [], fault: { reason: 'store-unavailable' } });
  });
});

describe('a failing store', () => {
  test.each([
    ['down', 'all', down, 'store-unavailable'],
    ['hung', 'all', hang, 'deadline'],
    ['hung on writes', 'swap', hang, 'deadline'],
    ['denying reads', 'get', denied, 'access-denied'],
    ['denying writes', 'swap', denied, 'access-denied'],
    ['skipping every key', 'get', (_, arns) => arns.map(() => ({ kind: 'unprocessed' })), 'store-unavailable'],
    ['broken', 'all', () => Promise.reject(new TypeError('bug')), 'internal-error'],
  ])('%s gives an empty answer in time, names the cause, and is then left alone', async (_, method, fail, reason) => {
    const w = world();
    const fleet = await w.seed(many(3, 'a'));
    w.policyStore.on[method] = fail;
    const outcome = await w.ask(fleet, 2);
    expect(w.clock.monotonic()).toBeLessThanOrEqual(DEADLINE_MS);
    expect(outcome).toMatchObject({ ids: [], fault: { reason } });
    const requests = w.policyStore.calls.length;
    await w.advance(HOUR);
    expect(w.policyStore.calls).toHaveLength(requests);
  });

  test('gives the claims that were confirmed before the deadline', async () => {
    const w = world();
    const fleet = await w.seed(many(3, 'a'));
    w.policyStore.on.swap = (real, { arn }) => (arn === arnOf('i-a00001') ? real().then(hang) : real());
    const { ids, kept, fault } = await w.ask(fleet, 2);
    expect([ids, kept.get('i-a00001'), fault.reason]).toEqual([['i-a00000'], 'unconfirmed', 'deadline']);
    expect(w.record('i-a00002').claim).toBeUndefined();
  });

  test('gives the claims that were confirmed before an error', async () => {
    const w = world();
    const fleet = await w.seed(many(3, 'a'));
    w.policyStore.on.swap = (real, { arn }) => (arn === arnOf('i-a00001') ? sleep(w.clock, 50).then(denied) : real());
    expect(await w.ask(fleet, 2)).toMatchObject({ ids: ['i-a00000'], fault: { reason: 'access-denied' } });
  });

  test('that throttles for a while is waited out', async () => {
    const w = world();
    const fleet = await w.seed(many(3, 'a'));
    w.policyStore.on.all = (real) => (w.clock.monotonic() < 700 ? down() : real());
    expect(await w.ask(fleet, 2)).toMatchObject({ ids: ['i-a00000', 'i-a00001'], fault: undefined });
  });

  test('that loses a reply costs no second claim', async () => {
    const w = world();
    const fleet = await w.seed(many(3, 'a'));
    w.policyStore.on.swap = async (real) => {
      w.policyStore.on = {};
      await real();
      await sleep(w.clock, 500);
      return down();
    };
    expect((await w.ask(fleet, 1)).ids).toEqual(['i-a00000']);
    expect(fleet.filter(({ id }) => w.record(id).claim)).toHaveLength(1);
  });

  test('that skips keys is asked again, and one key that it always skips holds up no other', async () => {
    const w = world();
    const fleet = await w.seed(many(30, 'a'));
    w.policyStore.on.get = async (real, arns) =>
      (await real()).map((reading, index) =>
        index > 1 || instanceIdOf(arns[index]) === 'i-a00000' ? { kind: 'unprocessed' } : reading,
      );
    const { ids, kept } = await w.ask(fleet, 30);
    expect([ids.length, [...kept]]).toEqual([29, [['i-a00000', 'unread']]]);
  });
});
