import { describe, expect, test } from 'vitest';
import { instanceIdOf } from '../../lib/core/names.ts';
import { idleRange, markedRange, rangeAfter } from '../../lib/fence/index-keys.ts';
import { seal, withHold } from '../../lib/fence/transitions.ts';
import { MemoryStore } from '../../lib/sim/memory-store.ts';
import { useCloud } from '../support/cloud.ts';
import { arnOf, GROUP, holdOf, many, recordOf } from '../support/records.ts';

const NOW = 1_800_000_000_000;
const scene = useCloud();
const first = recordOf({ id: 'i-1' }, NOW);
const revised = (revision) => ({ ...first, revision });
const idsOf = ({ entries }) => entries.map(({ arn }) => instanceIdOf(arn));

describe.each([
  ['in memory', async () => new MemoryStore()],
  ['on DynamoDB', async () => (await scene()).store],
])('a store %s', (_, open) => {
  const stored = async (store) => (await store.get([first.arn]))[0];

  test('gives back what was stored, unknown fields too, in the order of the keys', async () => {
    const store = await open();
    const busy = { ...recordOf({ id: 'i-2', state: 'busy' }, NOW), later: { list: [1.5, 'é', true, null, ''] } };
    await store.swap(first, undefined);
    await store.swap(busy, undefined);
    expect(await store.get(['i-2', 'i-none', 'i-1'].map(arnOf))).toEqual([
      { kind: 'found', record: busy },
      { kind: 'absent' },
      { kind: 'found', record: first },
    ]);
  });

  test('swaps only on the expected revision', async () => {
    const store = await open();
    expect(await store.swap(first, 'gone')).toBe(false);
    expect(await store.swap(first, undefined)).toBe(true);
    expect(await store.swap(revised('b'), undefined)).toBe(false);
    expect(await store.swap(revised('b'), 'stale')).toBe(false);
    expect((await stored(store)).record).toEqual(first);
    expect(await store.swap(revised('b'), first.revision)).toBe(true);
    expect((await stored(store)).record.revision).toBe('b');
  });

  test('lets a repeat succeed on its own revision, until a later write', async () => {
    const store = await open();
    expect([await store.swap(first, undefined), await store.swap(first, undefined)]).toEqual([true, true]);
    const repeat = () => store.swap(revised('b'), first.revision);
    expect([await repeat(), await repeat()]).toEqual([true, true]);
    await store.swap(revised('c'), 'b');
    expect([await repeat(), (await stored(store)).record.revision]).toEqual([false, 'c']);
  });

  test('lets one of many racing swaps win', async () => {
    const store = await open();
    await store.swap(first, undefined);
    const wins = await Promise.all(many(20, 'r').map(({ id }) => store.swap(revised(id), first.revision)));
    expect(wins.filter(Boolean)).toHaveLength(1);
    expect((await stored(store)).record.revision).toBe(many(20, 'r')[wins.indexOf(true)].id);
  });

  test('removes only the expected revision', async () => {
    const store = await open();
    await store.swap(first, undefined);
    expect([await store.remove(first.arn, 'stale'), (await stored(store)).kind]).toEqual([false, 'found']);
    expect([await store.remove(first.arn, first.revision), (await stored(store)).kind]).toEqual([true, 'absent']);
    expect(await store.remove(first.arn, first.revision)).toBe(true);
  });

  test('reports one record as unreadable, and still reads the others', async () => {
    const store = await open();
    await store.swap(first, undefined);
    await store.swap({ ...first, arn: arnOf('i-2'), version: 2 }, undefined);
    expect((await store.get(['i-1', 'i-2'].map(arnOf))).map(({ kind }) => kind)).toEqual(['found', 'unreadable']);
  });

  test('refuses over 100 keys, and a key twice', async () => {
    const store = await open();
    await expect(store.get(many(101, 'a').map(({ id }) => arnOf(id)))).rejects.toMatchObject({ fault: 'invalid' });
    await expect(store.get([first.arn, first.arn])).rejects.toMatchObject({ fault: 'invalid' });
  });

  test('lists one group, zone and purchase option, oldest first, page by page', async () => {
    const store = await open();
    const others = [
      { zone: 'us-east-1ab' },
      { market: 'spot' },
      { group: 'other' },
      { state: 'busy' },
      { idleMs: 1e6 },
    ];
    const instances = [
      ...[1, 2, 3].map((age) => ({ id: `i-${age}`, idleMs: age })),
      ...others.map((details, index) => ({ id: `i-other${index}`, ...details })),
      { id: 'i-claimed', state: 'claimed' },
    ];
    for (const instance of instances) await store.swap(recordOf(instance, NOW), undefined);
    const range = idleRange(GROUP, 'on-demand', 'us-east-1a', NOW);
    const page = await store.list(range, 2);
    expect([idsOf(page), page.more]).toEqual([['i-3', 'i-2'], true]);
    expect(idsOf(await store.list({ ...range, backwards: true }, 2))).toEqual(['i-1', 'i-2']);
    const rest = await store.list(rangeAfter(range, page.entries[1].position), 2);
    expect([idsOf(rest), rest.more]).toEqual([['i-1'], false]);
    expect(idsOf(await store.list(markedRange(GROUP, 'chosen', NOW), 9))).toEqual(['i-claimed']);
    expect(idsOf(await store.list(markedRange(GROUP, 'chosen', NOW + 120_001), 9))).toEqual([]);
  });

  test('drops an instance from the index when it takes a job', async () => {
    const store = await open();
    await store.swap(first, undefined);
    await store.swap(seal(withHold(first, 'h', holdOf()), 'b', NOW + 100_000), first.revision);
    expect(idsOf(await store.list(idleRange(GROUP, 'on-demand', 'us-east-1a', NOW), 9))).toEqual([]);
  });
});
