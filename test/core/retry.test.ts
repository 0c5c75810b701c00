import { expect, test } from 'vitest';
import { ServiceError } from '../../lib/core/errors.ts';
import { A_FEW_TIMES, forUpTo, retry } from '../../lib/core/retry.ts';
import { virtualTime } from '../../lib/sim/virtual-time.ts';

/** Retries a call that always fails with `fault`, and returns when each try was made and what came of it. */
async function failAlways(fault, optionsFor) {
  const time = virtualTime(1);
  const triedAt = [];
  const result = retry(time, optionsFor(time.clock), async () => {
    triedAt.push(time.clock.monotonic());
    throw new ServiceError(fault, `try ${triedAt.length}`);
  }).catch((error) => error.message);
  await time.advance(120_000);
  return { triedAt, error: await result };
}

test('the waits double up to the longest, and the last error is the one that is thrown', async () => {
  const options = { retryIf: (_, failures) => failures < 6, backoff: { firstMs: 100, longestMs: 400 } };
  const { triedAt, error } = await failAlways('unavailable', () => options);
  expect(error).toBe('try 6');
  for (const [index, fullMs] of [100, 200, 400, 400, 400].entries()) {
    const waitMs = triedAt[index + 1] - triedAt[index];
    expect([waitMs >= 0.75 * fullMs, waitMs <= fullMs]).toEqual([true, true]);
  }
});

test('an aborted signal allows the first try and no other', async () => {
  const { error } = await failAlways('unavailable', () => ({ retryIf: () => true, signal: AbortSignal.abort() }));
  expect(error).toBe('try 1');
});

test.each([
  ['unavailable', 'try 3'],
  ['denied', 'try 3'],
  ['invalid', 'try 1'],
])('A_FEW_TIMES gives up on the fault %s at %s', async (fault, last) => {
  expect((await failAlways(fault, () => A_FEW_TIMES)).error).toBe(last);
});

test.each([
  ['unavailable', 60_000],
  ['denied', 5000],
  ['not-found', 0],
])('forUpTo a minute tries the fault %s for %i ms', async (fault, limitMs) => {
  const { triedAt } = await failAlways(fault, (clock) => forUpTo(clock, { outageMs: 60_000 }));
  expect(triedAt.filter((at) => at >= limitMs)).toHaveLength(1);
});
