// Everything that a trial counts. test/faults/README.md explains each.

/**
 * The faults, by the occasion on which they can happen. A new occasion goes last, so that each seed keeps the faults
 * that it had.
 */
export const FAULTS = {
  call: [
    'request-lost',
    'request-late',
    'request-duplicated',
    'reply-lost',
    'reply-late',
    'reply-duplicated',
    'throttled',
  ],
  read: ['keys-unprocessed'],
  poll: ['poll-abandoned'],
  delivery: ['delivered-twice', 'delivered-after-delete'],
  job: ['job-fails', 'job-ignores-abort', 'job-hands-over'],
  boot: ['clock-skew'],
  invocation: ['cold-start', 'lambda-pause', 'lambda-clock-skew'],
  answer: ['answer-ignored', 'answer-late'],
  notice: ['notice-lost', 'notice-duplicated'],
  incident: [
    'outage',
    'partition',
    'access-denied',
    'stale-index',
    'crash',
    'pause',
    'reconciler-pause',
    'restart',
    'reboot',
    'clock-jump',
    'spot-recommendation',
    'spot-interruption',
    'health-replacement',
    'zone-failure',
    'refresh',
    'protection',
    'standby',
  ],
  authorization: ['denied-once'],
  renewal: ['falsely-lost'],
  arrival: ['pause-at-arrival'],
  publication: ['state-late', 'state-forgotten'],
  breakdown: [
    'worker-dies',
    'workers-die-together',
    'worker-not-installed',
    'host-breaks',
    'bad-messages',
    'reconciler-down',
    'unhealthy-in-mid-job',
  ],
} as const;

export type Occasion = keyof typeof FAULTS;
export type Fault<On extends Occasion = Occasion> = (typeof FAULTS)[On][number];

/**
 * Slow and rare paths of the shipped code. They are counted, because a sweep proves nothing about a path that it never
 * reaches.
 */
export const PATHS = [
  'termination',
  'termination-by-policy',
  'job',
  'policy-call',
  'overlapping-call',
  'claim-lapsed',
  'cordoned',
  'cordon-lifted',
  'handing-back',
  'sent-anew',
  'no-free-slot',
  'job-skipped',
  'awaiting-target-state',
  'hold-cleared',
  'record-expired',
  'hook-waiting',
  'hook-completed',
  'unprotected',
  'protected',
  'records-removed',
] as const;

/** The paths that take hours to reach, or a breakdown. */
export const LONG_RUN_PATHS = [
  'given-up',
  'retained-terminated',
  'job-continued',
  'job-of-hours',
  'job-over-12-hours',
  'job-of-days',
  'worker-sound',
] as const;

/** What only a trial with the scaler reaches. */
export const SCALED_PATHS = ['woken', 'sized', 'bad-release'] as const;

/** The paths of a roll-out. */
export const ROLLOUT_PATHS = ['rollout-done', 'rollout-stopped', 'rollout-cancelled', 'rollout-terminated'] as const;

/** Harm that docs/reference/guarantee.md allows, each in one exact case. */
export const EXCUSES = {
  kills: [
    'killed-without-asking',
    'killed-after-the-lease',
    'killed-by-a-crash',
    'aborted-on-request',
    'aborted-for-spot',
    'aborted-at-its-timeout',
    'aborted-at-12-hours',
    'aborted-without-its-message',
  ],
  deadLetters: [
    'dead-letter-of-a-bad-message',
    'dead-letter-after-its-run',
    'dead-letter-never-heard',
    'dead-letter-with-a-copy',
    'dead-letter-of-a-lost-worker',
    'dead-letter-in-a-drain',
    'dead-letter-before-a-host-showed-broken',
    'dead-letter-on-a-host-that-broke-again',
    'dead-letter-in-the-only-fifo-group',
    'dead-letter-as-a-broken-host-drains',
  ],
  reruns: ['rerun-after-a-failure', 'rerun-after-a-stop', 'rerun-of-a-lost-worker', 'rerun-of-a-duplicate'],
  repairs: ['hold-out-of-sight', 'rebooted-on-an-alarm', 'repaired-on-an-alarm'],
} as const;

export type Excuse<Harm extends keyof typeof EXCUSES = keyof typeof EXCUSES> = (typeof EXCUSES)[Harm][number];

export type Counted =
  | Fault
  | (typeof PATHS | typeof LONG_RUN_PATHS | typeof SCALED_PATHS | typeof ROLLOUT_PATHS)[number]
  | Excuse
  | 'seed-on-the-defaults'
  | 'long-run';

export type Breach =
  | 'job-killed'
  | 'returned-busy'
  | 'returned-unsettled'
  | 'returned-silent'
  | 'released-busy'
  | 'hook-timed-out'
  | 'started-under-claim'
  | 'started-unprotected'
  | 'started-unpublished'
  | 'started-visible'
  | 'over-concurrency'
  | 'aborted-in-error'
  | 'expired-while-busy'
  | 'answer-overdue'
  | 'policy-threw'
  | 'fault-unreported'
  | 'worker-threw'
  | 'message-lost'
  | 'dead-lettered'
  | 'dead-lettered-by-a-broken-host'
  | 'ran-twice'
  | 'given-up-early'
  | 'kept-unseen'
  | 'overlong-unseen'
  | 'broken-unseen'
  | 'not-woken'
  | 'ran-away'
  | 'capacity-changed'
  | 'never-settled';
