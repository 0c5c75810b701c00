// Part of `npm run test:rules`: breaks the source on purpose, to show that the simulation's checkers can fail.
import { describe, expect, test } from 'vitest';
import { BREAKS } from '../rules/breaks.ts';
import { firstViolation, MAX_SEEDS } from './first-violation.ts';
import { OTHER_BREAKS } from './other-breaks.ts';

describe(`a broken rule is caught within ${MAX_SEEDS} seeds`, () => {
  const harms = ['returned-busy', 'released-busy', 'started-under-claim', 'started-unprotected', 'job-killed'];
  test.each([
    [1, 'answer-unconfirmed', harms],
    [2, 'hold-claimed', harms],
    [3, 'trust-released-hold', harms],
    [4, 'expire-hold', [...harms, 'expired-while-busy']],
    [5, 'lapse-early', harms],
    [6, 'trust-the-read', harms],
    [7, 'no-deadline', ['answer-overdue']],
  ])('rule %i, by %s', { timeout: 300_000 }, async (rule, name, breaches) => {
    expect(BREAKS).toContainEqual(expect.objectContaining({ rule, name }));
    expect(breaches).toContain((await firstViolation(name, breaches)).breach);
  });
});

test.each(OTHER_BREAKS)('the break $name is caught as $breach', { timeout: 300_000 }, async ({ name, breach }) => {
  expect(await firstViolation(name)).toMatchObject({ breach });
});
