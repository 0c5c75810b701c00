import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { CAUSES } from '../../lib/core/names.ts';
import { ENDLESS_LEASE_MS, LONG_LEASE_MS, silenceMsFor } from '../../lib/core/timing.ts';
import * as annotations from '../../lib/fence/annotations.ts';
import { idleRange, LISTING_LIFE_MS, markedRange, RELIST_AFTER_MS } from '../../lib/fence/index-keys.ts';
import { isHeld, readRecord } from '../../lib/fence/record.ts';
import { classify } from '../../lib/fence/state.ts';
import {
  heartbeat,
  isPlaceholder,
  placeholderRecord,
  seal,
  withClaim,
  withHold,
  withHoldsRenewed,
  withOrdinaryLease,
  withoutClaim,
  withoutHold,
  withoutHoldsByForce,
  withoutHoldsOfStopped,
} from '../../lib/fence/transitions.ts';
import { BY_CAUSE } from '../../lib/policy/causes.ts';
import { GROUP, holdOf, identityOf, recordOf } from '../support/records.ts';

const START = 1_800_000_000_000;
const owner = fc.constantFrom('a', 'b', 'c');
const claimId = fc.constantFrom('x', 'y');
const step = fc.tuple(
  fc.oneof(
    fc.record({ kind: fc.constant('heartbeat') }),
    fc.record({ kind: fc.constant('hold'), owner }),
    fc.record({ kind: fc.constant('release'), owner }),
    fc.record({ kind: fc.constant('claim'), id: claimId, cause: fc.constantFrom(...CAUSES) }),
    fc.record({ kind: fc.constant('claim'), id: claimId, cause: fc.constant('SCALE_IN'), endless: fc.constant(true) }),
    fc.record({ kind: fc.constant('lapse'), id: claimId }),
    fc.record({ kind: fc.constant('end-protection'), id: claimId }),
    fc.record({ kind: fc.constant('stopped'), stale: fc.boolean() }),
    fc.record({ kind: fc.constant('force') }),
  ),
  // Writers' clocks differ, so time also runs backwards.
  fc.integer({ min: -300_000, max: 900_000 }),
);

function apply(record, change, now) {
  const { kind, owner, id, cause, endless, stale } = change;
  const leaseMs = endless ? ENDLESS_LEASE_MS : BY_CAUSE[cause]?.leaseMs;
  if (kind === 'hold') return withHold(record, owner, holdOf());
  if (kind === 'release') return withoutHold(record, owner);
  if (kind === 'claim') return withClaim(record, { id, cause, leaseMs }, now) ?? record;
  if (kind === 'lapse') return withoutClaim(record, id, now);
  if (kind === 'end-protection') return withOrdinaryLease(record, id, id === 'x' ? 'y' : 'x');
  if (kind === 'stopped') return withoutHoldsOfStopped(record, stale ? 'an-earlier-revision' : record.revision);
  if (kind === 'force') return withoutHoldsByForce(record);
  return withHoldsRenewed(heartbeat(record, identityOf('i-1'), now, 70_000), () => true);
}

function forEveryStep(check, extra = {}) {
  return fc.assert(
    fc.property(fc.array(step, { minLength: 10, maxLength: 40 }), (steps) => {
      let now = START;
      let before = { ...recordOf({ id: 'i-1' }, now), ...extra };
      for (const [index, [change, elapsedMs]] of steps.entries()) {
        now += elapsedMs;
        const frozen = structuredClone(before);
        const after = seal(apply(before, change, now), `r${index}`, now);
        expect(before).toEqual(frozen);
        check({ before, after, change, now });
        before = after;
      }
    }),
    { numRuns: 200 },
  );
}

test('a record never has both a hold and a claim', async () => {
  await forEveryStep(({ after }) => expect(isHeld(after) && after.claim !== undefined).toBe(false));
});

test('a hold is granted unless there is a claim, and a claim unless there is a hold', async () => {
  await forEveryStep(({ before, after, change }) => {
    if (change.kind === 'hold') expect(change.owner in after.holds).toBe(!before.claim);
    if (change.kind === 'claim') expect(after.claim?.id).toBe(isHeld(before) ? undefined : change.id);
  });
});

test('a hold goes only by its release, by current word from EC2 or by force, and a held record cannot expire', async () => {
  await forEveryStep(({ before, after, change }) => {
    const removed = Object.keys(before.holds).filter((id) => !(id in after.holds));
    const erasesAll = change.kind === 'force' || (change.kind === 'stopped' && !change.stale);
    const released = change.kind === 'release' && change.owner in before.holds ? [change.owner] : [];
    expect(removed).toEqual(erasesAll ? Object.keys(before.holds) : released);
    expect(after.expiresAt === undefined).toBe(isHeld(after));
  });
});

test('a claim goes only by a lapse that names it, and its expiry never moves back', async () => {
  await forEveryStep(({ before, after, change }) => {
    if (!before.claim) return;
    expect(!after.claim).toBe(change.kind === 'lapse' && change.id === before.claim.id);
    expect(after.expiresAt).toBeGreaterThanOrEqual(before.expiresAt);
  });
});

test('a lease never shrinks, except that an endless one becomes a whole long lease under a new id', async () => {
  let shortened = 0;
  await forEveryStep(({ before: { claim }, after, change }) => {
    if (!claim || !after.claim) return;
    if (change.kind === 'end-protection' && change.id === claim.id && claim.leaseMs === ENDLESS_LEASE_MS) {
      shortened++;
      expect([after.claim.leaseMs, after.claim.id === claim.id]).toEqual([LONG_LEASE_MS, false]);
    } else expect(after.claim.leaseMs).toBeGreaterThanOrEqual(claim.leaseMs);
  });
  expect(shortened).toBeGreaterThan(0);
});

test("a retired instance's record does not expire, however slow the clock that writes it", async () => {
  await forEveryStep(({ after }) => {
    const retired = seal(annotations.withNotes(after, { retiredAt: START }), 'r', 0);
    expect(retired.expiresAt).toBeUndefined();
  });
});

test('no annotation changes the holds or the claim', async () => {
  const { cordonToStore: _, ...changes } = annotations;
  const argumentsFor = {
    withLabels: ['a', { cache: 'warm' }],
    withOnTerminate: ['a', true, ['b']],
    withoutOnTerminate: [],
    withFailing: ['a', 'jobs', { since: START }],
    withCordon: [{ id: 'k', cause: 'SCALE_IN', leaseMs: 1000, renewedAt: START }],
    withoutCordon: ['k'],
    withDrain: [START],
    withNotes: [{ wasRetained: true }],
    withSlots: ['a', { count: 4, started: [1], minute: 1 }],
  };
  expect(Object.keys(changes).sort()).toEqual(Object.keys(argumentsFor).sort());
  await forEveryStep(({ after, now }) => {
    const annotated = Object.entries(argumentsFor).reduce(
      (record, [name, args]) => seal(changes[name](record, ...args) ?? record, 'r', now),
      after,
    );
    expect([annotated.holds, annotated.claim]).toEqual([after.holds, after.claim]);
  });
});

test('every result can be read back, with the fields of a later release', async () => {
  await forEveryStep(
    ({ after }) => {
      expect(readRecord(after)).toEqual({ kind: 'found', record: after });
      expect(after.fromTheFuture).toEqual({ nested: [1] });
    },
    { fromTheFuture: { nested: [1] } },
  );
});

test('whatever has just been written with no hold is found by a query', async () => {
  await forEveryStep(({ after, now }) => {
    if (isHeld(after)) return;
    const range = after.claim
      ? markedRange(GROUP, 'chosen', after.claim.answeredAt)
      : idleRange(GROUP, after.market, after.zone, now);
    expect([after.lane, after.position >= range.from, after.position <= range.to]).toEqual([range.lane, true, true]);
  });
});

function indexWritesInAnHour(everyMs, change) {
  let record = recordOf({ id: 'i-1' }, START);
  let writes = 0;
  for (let now = START; now < START + 3_600_000; now += everyMs) {
    const next = seal(change(record, now), 'r', now);
    if (next.position !== record.position) writes += next.position && record.position ? 2 : 1;
    record = next;
  }
  return writes;
}

test('an hour of heartbeats moves the index entry five times', () => {
  expect(indexWritesInAnHour(20_000, (record, now) => heartbeat(record, identityOf('i-1'), now, 70_000))).toBe(10);
});

test('the shortest jobs move the index entry twice in 90 s at most', () => {
  const flap = (record) => (isHeld(record) ? withoutHold(record, 'a') : withHold(record, 'a', holdOf()));
  expect(indexWritesInAnHour(1000, flap)).toBeLessThanOrEqual(160);
});

test('a listing outlasts the slowest heartbeat that is not silent', () => {
  expect(LISTING_LIFE_MS).toBeGreaterThan(RELIST_AFTER_MS + silenceMsFor(60_000));
});

test.each([
  ['a later format', { version: 2 }, 'version'],
  ['holds as a list', { holds: [] }, 'holds'],
  ['holds as a set', { holds: new Set(['a']) }, 'holds'],
  ['no holds field', { holds: undefined }, 'holds'],
  ['a broken hold', { holds: { a: { pid: 'x' } } }, 'holds.a.pid'],
  ['a broken claim', { claim: true }, 'claim'],
])('a record with %s is unreadable, never idle', (_, fields, path) => {
  expect(readRecord({ ...recordOf({ id: 'i-1' }, START), ...fields })).toEqual({
    kind: 'unreadable',
    problem: expect.stringContaining(path),
  });
});

test('a worker whose metadata names no instance type is not taken for a placeholder', () => {
  const placeholder = placeholderRecord(identityOf('i-1'), START);
  const identity = { ...identityOf('i-1', { launchedAt: START }), instanceType: 'unknown' };
  expect([placeholder, heartbeat(placeholder, identity, START, 70_000)].map(isPlaceholder)).toEqual([true, false]);
});

test('the placeholder for an instance with no record is not idle, even to a reader whose clock is behind', () => {
  const record = seal(placeholderRecord(identityOf('i-1'), START), 'r', START);
  expect(classify(readRecord(record), START - 60_000)).toBe('unknown');
});
