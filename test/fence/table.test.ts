import { describe, expect, test } from 'vitest';
import { withDrain } from '../../lib/fence/annotations.ts';
import { claim } from '../../lib/fence/claim.ts';
import { Table, updateAll } from '../../lib/fence/table.ts';
import { placeholderRecord, withHold } from '../../lib/fence/transitions.ts';
import { arnOf, GROUP, holdOf, identityOf, many } from '../support/records.ts';
import { down, world } from '../support/world.ts';

const TERMS = { cause: 'SCALE_IN', leaseMs: 120_000 };

/** One idle instance, `i-1`, and a table on a store that the test can tamper with. */
async function oneInstance(options) {
  const w = world();
  await w.seed([{ id: 'i-1' }]);
  const store = w.tapStore();
  return { w, store, read: w.record('i-1'), table: new Table({ ...w, store }, options) };
}

describe('an update', () => {
  test('that loses to another write is made again on top of that write', async () => {
    const { w, table, read } = await oneInstance();
    await w.change('i-1', (record) => withHold(record, 'h', holdOf()));
    const stored = await w.finish(table.update(read, (record) => withDrain(record, 5)));
    expect([stored.drain, Object.keys(stored.holds)]).toEqual([{ since: 5 }, ['h']]);
    expect(w.record('i-1')).toEqual(stored);
  });

  test('does not bring back a record that has been removed', async () => {
    const { w, table, read } = await oneInstance();
    expect(await w.finish(table.remove(read))).toBe(true);
    expect(await w.finish(table.update(read, (record) => record))).toBeUndefined();
    expect(w.record('i-1')).toBeUndefined();
  });

  test('that always loses ends with an error that names the item', async () => {
    const { w, store, table, read } = await oneInstance();
    store.on.swap = () => false;
    await expect(w.finish(table.update(read, (record) => record))).rejects.toMatchObject({
      message: `The item ${read.arn} changed under 20 writes in a row.`,
    });
  });

  test("keeps a group's item out of the index, and gives it no expiry", async () => {
    const { w, table } = await oneInstance();
    const item = placeholderRecord({ arn: 'ledger:us-east-1:0:workers', group: GROUP, zone: '' }, 0);
    const { revision, lane, expiresAt } = await w.finish(table.update(item, (record) => record));
    expect([revision.length > 0, lane, expiresAt]).toEqual([true, undefined, undefined]);
  });

  test('of many items fails if one cannot be read, so that none is skipped in silence', async () => {
    const { w, store } = await oneInstance();
    const keys = (await w.seed(many(150, 'a'))).map(({ id }) => arnOf(id));
    const drainAll = () => w.finish(updateAll({ ...w, store }, keys, (_, { record }) => withDrain(record, 5)));
    expect(await drainAll()).toEqual(new Set(keys));
    store.on.get = async (real, asked) =>
      (await real()).map((reading, index) => (asked[index] === keys[120] ? { kind: 'unprocessed' } : reading));
    await expect(drainAll()).rejects.toThrow(keys[120]);
  });
});

describe('a claim', () => {
  test('is confirmed with the record as it was stored', async () => {
    const { w, table, read } = await oneInstance();
    expect(await w.finish(claim(table, read, TERMS))).toEqual({ instanceId: 'i-1', record: w.record('i-1') });
    expect(w.record('i-1').claim).toMatchObject(TERMS);
  });

  test.each([
    ['a record that was read', (read) => read],
    ['a placeholder', () => placeholderRecord(identityOf('i-1'), 0)],
  ])('on %s is refused if a hold has come first', async (_, startFrom) => {
    const { w, table, read } = await oneInstance();
    await w.change('i-1', (record) => withHold(record, 'h', holdOf()));
    expect(await w.finish(claim(table, startFrom(read), TERMS))).toBeUndefined();
    expect([w.record('i-1').claim, Object.keys(w.record('i-1').holds)]).toEqual([undefined, ['h']]);
  });

  test('is not confirmed if it lands and the reply is lost', async () => {
    const { w, store, table, read } = await oneInstance();
    store.on.swap = (real) => real().then(down);
    await expect(w.finish(claim(table, read, TERMS))).rejects.toThrow('down');
    expect(w.record('i-1').claim).toBeDefined();
  });

  test('is not sent once the time is up', async () => {
    const { w, store, table, read } = await oneInstance({ retryUntil: AbortSignal.abort() });
    await expect(w.finish(claim(table, read, TERMS))).rejects.toThrow('aborted');
    expect(store.calls).toEqual([]);
  });
});
