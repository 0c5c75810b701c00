// The durations that several parts must agree on.

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;

/** Rule 5: how long a claim lasts when Auto Scaling acts on an answer at once. */
export const SHORT_LEASE_MS = 2 * MINUTE;
/** How long a claim lasts when Auto Scaling may launch a replacement first. */
export const LONG_LEASE_MS = 15 * MINUTE;

/** How long after a heartbeat an instance is silent. It allows for two lost heartbeats, and clocks that differ a little. */
export function silenceMsFor(heartbeatMs: number): number {
  return 3 * heartbeatMs + 10 * SECOND;
}

/** The inverse of `silenceMsFor`. */
export const heartbeatMsFor = (silenceMs: number): number => (silenceMs - silenceMsFor(0)) / 3;

/** A record with no hold expires this long after its last write. */
export const RECORD_TTL_MS = 7 * 24 * HOUR;
/** The policy leaves an instance that Auto Scaling would not take alone for at most this long. */
export const LONGEST_PASS_OVER_MS = HOUR;

/** The lease of a claim or cordon that never lapses. It is a number, so that older code keeps it when renewing a claim. */
export const ENDLESS_LEASE_MS = 100 * 365 * 24 * HOUR;

/** The time between two scheduled passes of the reconciler. */
export const PASS_MS = MINUTE;
/** While it sizes the fleet, the reconciler reads the queues this often. */
export const TICK_MS = 10 * SECOND;
/** A hook is extended after a third of its timeout, and must outlast a missed pass. */
export const SHORTEST_HOOK_TIMEOUT_MS = 5 * MINUTE;

/** Auto Scaling ends an instance's wait on a hook after this long, however often the hook is extended. */
export function hookCapMs(timeoutMs: number): number {
  return Math.min(48 * HOUR, 100 * timeoutMs);
}

/** An instance that still has no record after this long is taken to run no worker. */
export const UNKNOWN_GRACE_MS = 10 * MINUTE;
