// The words for an instance in the metrics and in `status`. `--help` loads this file, so it imports nothing.

/** The reconciler publishes a count for each of these. */
export const FLEET_STATES = ['idle', 'busy', 'cordoned', 'claimed', 'silent', 'unknown', 'orphaned'] as const;

export type FleetState = (typeof FLEET_STATES)[number];

/** `status` also shows the instances that are not in service. The later a state is, the more it needs attention. */
export const STATES = [
  'idle',
  'busy',
  'launching',
  'standby',
  'cordoned',
  'claimed',
  'leaving',
  'unknown',
  'silent',
  'orphaned',
] as const;

export type StatusState = (typeof STATES)[number];
