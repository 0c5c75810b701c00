import { expect, test } from 'vitest';
import { statusText } from '../../lib/cli/commands/status.ts';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { readSnapshot } from '../../lib/fleet/snapshot.ts';
import { summarize } from '../../lib/operator/status.ts';
import { observed } from '../support/observed-fleet.ts';
import { HOOK } from '../support/reconciled-fleet.ts';
import { holdOf } from '../support/records.ts';
import { storeSizing } from '../support/sizing.ts';

const look = async (s) => summarize(await readSnapshot(s.observer, await s.described()), s.time.clock.now());

test('counts each instance once, by state and zone, against the desired capacity', async () => {
  const states = ['idle', 'busy', 'claimed', 'silent', 'unknown', 'orphaned', 'busy', 'idle', 'busy'];
  const s = await observed(states, { terminationHook: HOOK });
  await s.edit(s.ids[6], () => ({ drain: { since: 0 } }));
  s.group.enterStandby(s.ids[7], { decrement: true });
  s.group.terminate(s.ids[8], 'manual', { decrement: true });
  s.group.setDesiredCapacity(5);
  await s.pause();

  const status = await look(s);
  const { total, launching, ...others } = status.counts;
  expect([total, launching, new Set(Object.values(others))]).toEqual([9, 0, new Set([1])]);
  expect(Object.values(status.zones)[0]).toMatchObject({ idle: 1, silent: 1, cordoned: 1, busy: 0, total: 3 });
  const text = statusText(status);
  expect(text).toMatch(/^workers: 7 in service, 5 desired, 2 too many\nPaused.*\nKept in doubt: 3\./);
  expect(text).toMatch(`${s.ids[8]}  us-east-1c  leaving`);
});

test("a failing worker comes first, and a job's age shows in any state although it reports progress", async () => {
  const s = await observed(['busy', 'busy', 'silent', 'idle']);
  const now = s.time.clock.now();
  const running = (ageMs) => ({
    h: holdOf({ outlook: { starts: [], oldestStart: now - ageMs, endsAt: now, lengthsMs: [] } }),
  });
  await s.edit(s.ids[0], () => ({ holds: running(2 * HOUR) }));
  await s.edit(s.ids[1], () => ({ holds: running(13 * HOUR), drain: { since: now } }));
  await s.fail(s.ids[3], now - 5 * MINUTE);
  const status = await look(s);
  expect([status.failing, status.instances[0].id]).toEqual([1, s.ids[3]]);
  const text = statusText(status);
  expect(text).toContain(`The oldest job has run for 13h, on ${s.ids[1]}.`);
  expect(text).toMatch(/Failing one job after another: 1.*failing for 5m.*job running for 13h.*busy 2h/s);
});

test("shows the scaler's backlog, slots and reason, and says when they are old", async () => {
  const s = await observed(['busy']);
  expect((await look(s)).scaling).toBeUndefined();
  const store = async (changes) => storeSizing({ ...s.time, store: s.store }, await s.described(), changes);
  await store({ reason: 'backlog', desiredCapacity: 3, waiting: 7, bootingSlots: 8, wantedSlots: 12, bootMs: 90_000 });
  const status = await look(s);
  expect(status.scaling).toMatchObject({ reason: 'backlog', waiting: 7, readySlots: 4, stale: false });
  expect(statusText(status).split('\n\n')[1].split('\n')).toEqual([
    'Sized to 3, 0s ago. More jobs are waiting than the fleet would start in time.',
    '  Jobs:  7 waiting, 1 running',
    '  Slots: 4 ready, 8 booting, 12 wanted',
    '  Times: target wait 30s, boot 2m',
  ]);
  await store({ reason: 'from\na later release', at: s.time.clock.now() - HOUR });
  expect(statusText(await look(s))).toMatch(/1h ago\. from.+a later release\nScaling has stopped/);
});

test('a group that is growing from nothing shows what is missing', async () => {
  const s = await observed([]);
  expect(statusText(await look(s))).toMatch(/all +0 +0 +0$/);
  s.group.setDesiredCapacity(2);
  await s.advance(1000);
  expect(statusText(await look(s))).toMatch(/0 in service, 2 desired, 2 too few.*all +0 +0 +2 +2/s);
});

test('30,000 instances fit one screen, those in doubt first, at one read for each hundred', async () => {
  const s = await observed(
    Array.from({ length: 30_000 }, (_, n) => (n === 29_000 ? 'silent' : n % 2 ? 'busy' : 'idle')),
  );
  let reads = 0;
  s.observer.store.get = (arns) => ++reads && s.store.get(arns);
  const status = await look(s);
  const lines = statusText(status).split('\n');
  expect([status.instances.length, reads]).toEqual([30_000, 301]);
  expect(lines.length).toBeLessThan(35);
  expect(lines.filter((line) => line.length > 80)).toEqual([]);
  expect(lines.find((line) => line.includes(' i-'))).toContain(s.ids[29_000]);
  expect(lines.at(-1)).toContain('29980 more');
});

test("a holder's name stays text, on its own line", async () => {
  const s = await observed(['busy']);
  await s.edit(s.ids[0], () => ({ holds: { h: holdOf({ client: '\x1b[2J\nall\tclear' }) } }));
  expect(statusText(await look(s))).toMatch(/held by \\u001b\[2J\\nall\\u0009clear$/);
});
