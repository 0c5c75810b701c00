import { isHeld, type Reading } from '../fence/record.ts';

export const CHOICE_REASONS = [
  'idle',
  'already-claimed',
  'drained',
  'idle-in-other-zone',
  'idle-in-other-market',
  'idle-unsuggested',
] as const;

/** Why an instance is in the answer. */
export type ChoiceReason = (typeof CHOICE_REASONS)[number];

/** Why an instance was kept without being known to be busy. */
export const DOUBTS = ['silent', 'unknown', 'unreadable', 'orphaned-hold', 'unread', 'unconfirmed'] as const;

export const KEEP_REASONS = [
  ...DOUBTS,
  'busy',
  'cordoned',
  'paused',
  'held-back',
  'outlasts-refresh',
  'passed-over',
  'rebalance-stalled',
  'leaving',
  'not-suggested',
  'too-young',
  'too-heavy',
  'other-zone',
  'over-budget',
  'not-needed',
  'not-examined',
] as const;

/** Why an instance is not in the answer. */
export type KeepReason = (typeof KEEP_REASONS)[number];

export const FAULT_REASONS = [
  'malformed-event',
  'bad-setting',
  'table-not-found',
  'access-denied',
  'request-refused',
  'store-unavailable',
  'rule-failed',
  'deadline',
  'internal-error',
] as const;

/** Why a call could not do its whole job. */
export type FaultReason = (typeof FAULT_REASONS)[number];

export type Standing = 'idle' | 'busy' | (typeof DOUBTS)[number];

const NO_RECORD = { absent: 'unknown', unreadable: 'unreadable', unprocessed: 'unread' } as const;

/** Rule 1: only a readable record with no hold and a fresh heartbeat is idle. */
export function standingOf(reading: Reading, now: number): Standing {
  if (reading.kind !== 'found') return NO_RECORD[reading.kind];
  const { record } = reading;
  if (isHeld(record)) return Object.values(record.holds).some((hold) => now < hold.silentAt) ? 'busy' : 'orphaned-hold';
  if (now >= record.silentAt) return 'silent';
  return 'idle';
}
