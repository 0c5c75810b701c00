// What the policy does for each cause that Auto Scaling gives.
import type { Cause } from '../core/names.ts';
import { LONG_LEASE_MS, SHORT_LEASE_MS } from '../core/timing.ts';

export interface CauseBehaviour {
  /** How long a claim or a cordon lasts (rule 5). It is long where Auto Scaling may launch a replacement first. */
  readonly leaseMs: number;
  /** Busy instances are cordoned when too few are idle. */
  readonly cordons: boolean;
  /**
   * The group gets smaller, so any idle instance will do, even one that Auto Scaling did not suggest. Those that an
   * operator has drained, or whose protection the reconciler has lifted, go first.
   */
  readonly shrinks: boolean;
  /**
   * Every outdated instance must go in the end and is launched anew. So the purchase option does not matter, and
   * instances with long jobs are cordoned ahead of their turn.
   */
  readonly replaces: boolean;
  /** Auto Scaling gives up after an hour with no termination, so the answers are spaced out. */
  readonly paced: boolean;
  /**
   * An answer only makes Auto Scaling launch an instance in another zone. The termination comes later, in a scale-in
   * call, and never comes if the launch fails.
   */
  readonly onlyLaunches: boolean;
}

export const BY_CAUSE: Readonly<Record<Cause, CauseBehaviour>> = {
  SCALE_IN: {
    leaseMs: SHORT_LEASE_MS,
    cordons: true,
    shrinks: true,
    replaces: false,
    paced: false,
    onlyLaunches: false,
  },
  INSTANCE_REFRESH: {
    leaseMs: LONG_LEASE_MS,
    cordons: true,
    shrinks: false,
    replaces: true,
    paced: true,
    onlyLaunches: false,
  },
  MAX_INSTANCE_LIFETIME: {
    leaseMs: LONG_LEASE_MS,
    cordons: true,
    shrinks: false,
    replaces: true,
    paced: false,
    onlyLaunches: false,
  },
  REBALANCE: {
    leaseMs: LONG_LEASE_MS,
    cordons: false,
    shrinks: false,
    replaces: false,
    paced: false,
    onlyLaunches: true,
  },
};
