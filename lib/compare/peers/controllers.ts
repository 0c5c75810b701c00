// The ways in which people size a fleet without idlefence.
import { MINUTE, SECOND } from '../../core/timing.ts';
import type { Controller } from './fleet.ts';

/** A peer's knobs. It wants slots for its jobs times `slotsPerJob`, plus `spareSlots`, and at least `minInstances`. */
export interface PeerSetting {
  /** For target tracking, this is 1 divided by the target utilisation. */
  readonly slotsPerJob: number;
  /** A negative number lets that many jobs wait. */
  readonly spareSlots: number;
  readonly minInstances: number;
  readonly idleSeconds: number;
}

export interface Peer {
  /** The knobs that can add headroom. The sweep tries each, with the other left neutral. */
  readonly headrooms: readonly ('slotsPerJob' | 'spareSlots')[];
  readonly idleSeconds: readonly number[];
  /** @param instancesFor returns the instances that the setting asks for, given the jobs that wait or run */
  controller(instancesFor: (jobs: number) => number, setting: PeerSetting, initial: number): Controller;
}

/** The readings in a row after which the two alarms of a target tracking policy go off. */
const READINGS = { out: 3, in: 15 };

/**
 * Auto Scaling's target tracking, on a metric of the jobs for each slot that arrives without delay. Busy instances have
 * scale-in protection.
 */
const targetTracking: Peer = {
  headrooms: ['slotsPerJob'],
  idleSeconds: [0],
  controller(instancesFor, _, initial) {
    let [desired, above, below] = [initial, 0, 0];
    function wanted(jobs: number): number {
      const needed = instancesFor(jobs);
      above = needed > desired ? above + 1 : 0;
      below = needed < desired ? below + 1 : 0;
      if (above >= READINGS.out || below >= READINGS.in) desired = needed;
      return desired;
    }
    return { readsEveryMs: MINUTE, wanted, idleMs: 0, packs: false };
  },
};

/** Scales out from a poll of the queue. An idle instance ends itself, unless the poller would only replace it. */
const poller = (packs: boolean): Peer => ({
  headrooms: ['spareSlots', 'slotsPerJob'],
  idleSeconds: [0, 10, 20, 30, 45, 60, 90, 120, 180, 300, 450, 600, 900, 1800, 3600],
  controller: (wanted, { idleSeconds }) => ({ readsEveryMs: 10 * SECOND, wanted, idleMs: idleSeconds * SECOND, packs }),
});

export const PEERS = {
  'target-tracking': targetTracking,
  'poll-and-idle': poller(false),
  'bin-packed': poller(true),
} as const;

export type PeerName = keyof typeof PEERS;
export const PEER_NAMES = Object.keys(PEERS) as PeerName[];
export const isPeer = (name: string): name is PeerName => Object.hasOwn(PEERS, name);
