import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { CAUSES } from '../../lib/core/names.ts';
import { leaseMsFor, silenceMsFor } from '../../lib/core/timing.ts';
import { idleRange, LISTING_LIFE_MS, markedRange, RELIST_AFTER_MS } from '../../lib/fence/index-keys.ts';
import { isHeld, readRecord } from '../../lib/fence/record.ts';
import { classify } from '../../lib/fence/state.ts';
import {
  heartbeat,
  placeholderRecord,
  seal,
  withClaim,
  withHold,
  withoutClaim,
  withoutHold,
} from '../../lib/fence/transitions.ts';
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
    fc.record({ kind: fc.constant('lapse'), id: claimId }),
  ),
  // Writers' clocks differ, so time also runs backwards.
  fc.integer({ min: -300_000, max: 900_000 }),
);

function apply(record, change, now) {
  const { kind, owner, id, cause } = change;
  if (kind === 'hold') return withHold(record, owner, holdOf());
  if (kind === 'release') return withoutHold(record, owner);
  if (kind === 'claim') return withClaim(record, { id, cause, leaseMs: leaseMsFor(cause) }, now) ?? record;
  if (kind === 'lapse') return withoutClaim(record, id, now);
  return heartbeat(record, identityOf('i-1'), now, 70_000);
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
    { numRuns: 150 },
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

test('only its own release removes a hold, and a held record cannot expire', async () => {
  await forEveryStep(({ before, after, change }) => {
    const removed = Object.keys(before.holds).filter((id) => !(id in after.holds));
    expect(removed).toEqual(change.kind === 'release' && change.owner in before.holds ? [change.owner] : []);
    expect(after.expiresAt === undefined).toBe(isHeld(after));
  });
});

test('a claim goes only by a lapse that names it, and neither its lease nor its expiry shrinks', async () => {
  await forEveryStep(({ before, after, change }) => {
    if (!before.claim) return;
    expect(!after.claim).toBe(change.kind === 'lapse' && change.id === before.claim.id);
    expect(after.claim?.leaseMs ?? Number.POSITIVE_INFINITY).toBeGreaterThanOrEqual(before.claim.leaseMs);
    expect(after.expiresAt).toBeGreaterThanOrEqual(before.expiresAt);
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

test('the stand-in for an instance with no record is not idle, even to a reader whose clock is behind', () => {
  const record = seal(placeholderRecord(identityOf('i-1'), START), 'r', START);
  expect(classify(readRecord(record), START - 60_000)).toBe('unknown');
});
