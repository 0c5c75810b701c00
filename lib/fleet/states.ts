/** What `status` calls an instance, from the least in need of attention to the most. */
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

export type State = (typeof STATES)[number];
