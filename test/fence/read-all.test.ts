import { describe, expect, test } from 'vitest';
import { readAll } from '../../lib/fence/table.ts';
import { virtualTime } from '../../lib/sim/virtual-time.ts';
import { arnOf, many } from '../support/records.ts';
import { down } from '../support/world.ts';

describe("reading a fleet's records", () => {
  const arns = many(1000, 'a').map(({ id }) => arnOf(id));

  test('retries faults and skipped keys', async () => {
    const time = virtualTime();
    const replies = [down, (keys) => keys.map(() => ({ kind: 'unprocessed' })), down];
    const get = async (keys) => replies.shift()?.(keys) ?? keys.map(() => ({ kind: 'absent' }));
    const [readings] = await Promise.all([readAll({ ...time, store: { get } }, arns), time.advance(1000)]);
    expect(arns.filter((arn) => readings.get(arn).reading.kind === 'absent')).toEqual(arns);
  });

  test('gives up on an outage with its cause, and starts no further batch', async () => {
    const time = virtualTime();
    const asked = new Set();
    const get = (keys) => asked.add(keys[0]) && down();
    await Promise.all([
      expect(readAll({ ...time, store: { get } }, arns)).rejects.toThrow('down'),
      time.advance(60_000),
    ]);
    expect(asked.size).toBe(4);
  });
});
