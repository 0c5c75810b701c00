import { expect, test } from 'vitest';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { ClientHolds, MOST_HOLDS } from '../../lib/fence/client-holds.ts';
import { SIMULATED_HOST } from '../../lib/sim/fakes.ts';
import { withHoldKeeper } from '../../lib/worker/work.ts';
import { holdOf, identityOf } from '../support/records.ts';
import { down, world } from '../support/world.ts';

const INSTANCE = [{ id: 'i-1' }];

/** An agent's part in the record. `gone` has the pids of the clients that have ended. */
async function startAgent(w, gone = new Set(), cleanUp) {
  const agent = { store: w.tapStore(), stop: Promise.withResolvers() };
  const host = { ...SIMULATED_HOST, examine: (_, { pid }) => (gone.has(pid) ? 'ended' : (agent.finding ?? 'running')) };
  const metadata = { targetState: async () => agent.targetState ?? 'InService' };
  const services = { ...w, store: agent.store, host, cleanUp, log() {}, metadata };
  const options = {
    identity: identityOf('i-1'),
    holdId: w.random.id(),
    source: 'agent',
    draining: new AbortController().signal,
  };
  void withHoldKeeper(services, { heartbeatMs: 20_000 }, options, async ({ keeper }) => {
    agent.keeper = keeper;
    agent.clientHolds = new ClientHolds(keeper, services);
    await keeper.writeNow();
    await agent.stop.promise;
  });
  await w.advance(100);
  agent.hold = (id, pid, despiteCordon = false) =>
    w.finish(agent.clientHolds.hold(id, holdOf({ pid, source: 'agent' }), despiteCordon));
  agent.release = (id) => w.finish(agent.clientHolds.release(id));
  return agent;
}
const holdsIn = (w) => Object.keys(w.record('i-1').holds);

test("a client's hold keeps the time at which it was first granted", async () => {
  const w = world();
  const agent = await startAgent(w);
  const askedAt = w.clock.now();
  await agent.hold('a', 10);
  await w.advance(HOUR);
  await agent.hold('a', 10);
  expect(w.record('i-1').holds['guest-a'].since - askedAt).toBeLessThan(100);
});

test("a client's hold outlasts the agent, shows as busy under the next, and ends on proof", async () => {
  const w = world({ policy: { cordons: false } });
  const first = await startAgent(w);
  expect(await first.hold('a', 10)).toEqual({ kind: 'held' });
  first.stop.resolve();
  await w.advance(HOUR);
  expect((await w.ask(INSTANCE, 1)).kept.get('i-1')).toBe('orphaned-hold');
  const gone = new Set();
  await startAgent(w, gone);
  await w.advance(HOUR);
  expect((await w.ask(INSTANCE, 1)).kept.get('i-1')).toBe('busy');
  gone.add(10);
  await w.advance(21_000);
  expect((await w.ask(INSTANCE, 1)).ids).toEqual(['i-1']);
});

test('what a client has left running counts as busy for an hour, and then shows as orphaned', async () => {
  const w = world({ policy: { cordons: false } });
  const agent = await startAgent(w);
  await agent.hold('a', 10);
  agent.finding = 'left-running';
  await w.advance(HOUR);
  expect((await w.ask(INSTANCE, 1)).kept.get('i-1')).toBe('busy');
  await w.advance(2 * MINUTE);
  expect((await w.ask(INSTANCE, 1)).kept.get('i-1')).toBe('orphaned-hold');
});

test('a claim refuses a hold, even one that the agent has not seen yet', async () => {
  const w = world();
  const agent = await startAgent(w);
  await w.ask(INSTANCE, 1);
  expect([await agent.hold('a', 10, true), holdsIn(w)]).toEqual([{ kind: 'refused', notice: { why: 'claimed' } }, []]);
});

test('a cordon refuses new work, but neither a repeat nor work that was accepted', async () => {
  const w = world();
  const agent = await startAgent(w);
  await agent.hold('a', 10);
  await w.ask(INSTANCE, 1);
  const answers = [
    await agent.hold('b', 11),
    await agent.hold('a', 10),
    await agent.hold('c', 12, true),
    await agent.hold('a', 13),
  ];
  expect(answers.map(({ kind }) => kind)).toEqual(['refused', 'held', 'held', 'taken']);
});

test('a hold whose reply was lost is refused and removed, but one in use survives a failed repeat', async () => {
  const w = world();
  const agent = await startAgent(w);
  await agent.hold('in-use', 10);
  agent.store.on.swap = (real) => real().then(down);
  expect([(await agent.hold('new', 11)).kind, (await agent.hold('in-use', 10)).kind]).toEqual(['refused', 'refused']);
  agent.store.on = {};
  await w.advance(MINUTE);
  expect(holdsIn(w)).toEqual(['guest-in-use']);
});

test('a release that fails is tried until it lands', async () => {
  const w = world();
  const agent = await startAgent(w);
  await agent.hold('a', 10);
  agent.store.on.all = down;
  expect(await agent.release('a')).toBe(false);
  agent.store.on = {};
  await w.advance(MINUTE);
  expect(holdsIn(w)).toEqual([]);
});

test('holds that come together share a write, up to the limit', async () => {
  const w = world();
  const agent = await startAgent(w);
  const asked = Array.from({ length: MOST_HOLDS + 1 }, (_, pid) =>
    agent.clientHolds.hold(`${pid}`, holdOf({ pid: pid + 1 }), false),
  );
  const answers = await w.finish(Promise.all(asked));
  expect([holdsIn(w).length, answers.at(-1), agent.store.count('swap')]).toEqual([MOST_HOLDS, { kind: 'full' }, 4]);
});

test('a request that is repeated before its answer gets the same answer both times', async () => {
  const w = world();
  const { clientHolds } = await startAgent(w);
  const twice = (ask) => w.finish(Promise.all([ask(), ask()]));
  expect(await twice(() => clientHolds.hold('a', holdOf({ pid: 10 }), false))).toEqual([
    { kind: 'held' },
    { kind: 'held' },
  ]);
  expect([await twice(() => clientHolds.release('a')), holdsIn(w)]).toEqual([[true, true], []]);
});

test("another process that asks for the same id does not cancel its owner's release", async () => {
  const w = world();
  const agent = await startAgent(w);
  await agent.hold('a', 10);
  agent.store.on.all = down;
  await agent.release('a');
  agent.store.on = {};
  expect([await agent.hold('a', 11), w.record('i-1').holds['guest-a'].pid]).toEqual([{ kind: 'held' }, 11]);
});

test('the clean-up after a client matches no run of a client whose id begins like its own', async () => {
  const w = world();
  const prefixes = [];
  const agent = await startAgent(w, new Set([10]), async (prefix) => void prefixes.push(prefix));
  await agent.hold('a', 10);
  await w.advance(MINUTE);
  const runs = ['idlefence-guest-a-0', 'idlefence-guest-a1b2-0'];
  expect(runs.filter((run) => run.startsWith(prefixes[0]))).toEqual([runs[0]]);
});

test.each([50, 490])('beside %i holds, a restless client stays far below what one key takes', async (standing) => {
  const w = world();
  const agent = await startAgent(w);
  const holder = (pid) => holdOf({ pid, source: 'agent' });
  await w.finish(
    Promise.all(
      Array.from({ length: standing }, (_, pid) => agent.clientHolds.hold(`${pid}`, holder(pid + 10), false)),
    ),
  );
  const [begunAt, before] = [w.clock.monotonic(), agent.store.calls.length];
  for (let round = 0; round < 20; round++) {
    expect(await agent.hold('restless', 5)).toEqual({ kind: 'held' });
    expect(await agent.release('restless')).toBe(true);
  }
  const kilobytes = agent.store.calls
    .slice(before)
    .reduce((sum, [, record]) => sum + JSON.stringify(record).length / 1024, 0);
  expect((1000 * kilobytes) / (w.clock.monotonic() - begunAt)).toBeLessThan(333);
  expect(holdsIn(w)).toHaveLength(standing);
});

test('an agent that hangs up stores no hold that it has not answered, and keeps one that is in use', async () => {
  const w = world();
  const agent = await startAgent(w);
  await agent.hold('running', 10);
  for (const [id, pid] of Object.entries({ running: 10, asked: 11 })) {
    void agent.clientHolds.hold(id, holdOf({ pid, source: 'agent' }), false);
  }
  agent.clientHolds.hangUp();
  agent.stop.resolve();
  await w.advance(MINUTE);
  expect(holdsIn(w)).toEqual(['guest-running']);
});

test("work that has been accepted gets a hold on a roll-out's standby, but not on an operator's", async () => {
  const w = world();
  const agent = await startAgent(w);
  agent.targetState = 'Standby';
  await w.advance(MINUTE);
  expect(await agent.hold('a', 10, true)).toEqual({ kind: 'refused', notice: { why: 'out-of-service' } });
  const record = w.record('i-1');
  await w.finish(agent.store.swap({ ...record, revision: 'retired', retiredAt: w.clock.now() }, record.revision));
  expect(await agent.hold('a', 10)).toEqual({ kind: 'refused', notice: { why: 'cordoned' } });
  expect(await agent.hold('a', 10, true)).toEqual({ kind: 'held' });
});
