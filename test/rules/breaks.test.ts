import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { OTHER_BREAKS } from '../faults/other-breaks.ts';
import { ROOT } from '../support/processes.ts';
import { BREAKS } from './breaks.ts';

test('every rule has a break, and each break still fits one place in the source', () => {
  expect([...new Set(BREAKS.map(({ rule }) => rule))]).toEqual([1, 2, 3, 4, 5, 6, 7]);
  const misfits = [...BREAKS, ...OTHER_BREAKS].filter(
    ({ file, kept }) => readFileSync(`${ROOT}/${file}`, 'utf8').split(kept).length !== 2,
  );
  expect(misfits).toEqual([]);
});
