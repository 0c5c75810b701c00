/** Why an instance takes no new work, from the least urgent to the most. */
export const NOTICES = [
  'unavailable',
  'out-of-service',
  'cordoned',
  'claimed',
  'shutdown',
  'terminating',
  'spot-interruption',
] as const;

export interface Notice {
  /**
   * - `unavailable`: a hold cannot be confirmed.
   * - `out-of-service`: the instance is on standby, detached, or has just started.
   * - `cordoned`: the instance is to leave once its jobs are done, though that may be called off.
   * - `claimed`: the instance may be terminated at any moment.
   * - `shutdown`: this process was told to drain.
   * - `terminating`: Auto Scaling is ending the instance, or returning it to the warm pool.
   * - `spot-interruption`: EC2 is about to take the Spot instance back.
   */
  readonly why: (typeof NOTICES)[number];
  /** For a Spot interruption: when running jobs are aborted, half a minute before the instance goes. */
  readonly deadline?: Date;
}

export function mostUrgent(...notices: readonly (Notice | undefined)[]): Notice | undefined {
  const urgency = (notice?: Notice): number => (notice ? NOTICES.indexOf(notice.why) : -1);
  return notices.reduce((most, notice) => (urgency(notice) > urgency(most) ? notice : most), undefined);
}
