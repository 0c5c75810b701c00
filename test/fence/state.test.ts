import { expect, test } from 'vitest';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { classify } from '../../lib/fence/state.ts';
import { placeholderRecord } from '../../lib/fence/transitions.ts';
import { arnOf, GROUP, holdOf, recordOf } from '../support/records.ts';

const NOW = Date.UTC(2027, 0, 1);
const beatAt = (at) => ({ heartbeatAt: at, silentAt: at + MINUTE });
const heldUntil = (...times) => ({ holds: Object.fromEntries(times.map((at) => [at, holdOf({ silentAt: at })])) });
const placeholder = placeholderRecord({ arn: arnOf('i-1'), group: GROUP, zone: 'us-east-1a' }, NOW);

test.each([
  ['a fresh heartbeat and no hold', {}, 'idle'],
  ['a clock that is a few minutes fast', beatAt(NOW + 5 * MINUTE), 'idle'],
  ['a worker whose metadata gave no instance type', { instanceType: 'unknown', launchedAt: NOW }, 'idle'],
  ['a live hold', heldUntil(NOW + 1), 'busy'],
  ['a heartbeat that has just become overdue', beatAt(NOW - MINUTE), 'silent'],
  ['a heartbeat dated an hour ahead', beatAt(NOW + HOUR), 'silent'],
  ['an overdue hold', heldUntil(NOW), 'orphaned-hold'],
  ['an overdue hold beside a live one', heldUntil(NOW, NOW + MINUTE), 'orphaned-hold'],
  ['a hold and a heartbeat dated an hour ahead', { ...beatAt(NOW + HOUR), ...heldUntil(NOW + HOUR) }, 'orphaned-hold'],
  ['a hold from before its fast clock was corrected', heldUntil(NOW + HOUR), 'orphaned-hold'],
  ['only a placeholder', placeholder, 'unknown'],
  ['a placeholder that an earlier release wrote on a faster clock', { ...placeholder, silentAt: NOW + 1 }, 'unknown'],
])('an instance with %s', (_, changes, state) => {
  const record = { ...recordOf({ id: 'i-1' }, NOW), ...beatAt(NOW), ...changes };
  expect(classify({ kind: 'found', record }, NOW)).toBe(state);
});

test('an instance whose record is absent, unreadable or unread is in doubt, each under its own name', () => {
  const states = ['absent', 'unreadable', 'unprocessed'].map((kind) => classify({ kind }, NOW));
  expect(states).toEqual(['unknown', 'unreadable', 'unread']);
});
