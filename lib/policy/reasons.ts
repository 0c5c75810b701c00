// The words with which logs and commands say why an instance goes or stays. Users filter on them, so they do not change.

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
  'rolling-out',
  'scaling-out',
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
