// A worker of several queues keeps a long poll open on each, and a poll cannot be taken back. So a message can arrive
// when another queue's has taken the last slot. Giving it back would use up one of its receives, and keeping it would
// hide it from idle workers. It is replaced by a copy, on which this receive does not count.
import { backoffMs } from '../../core/clock.ts';
import { messageOf } from '../../core/errors.ts';
import { MINUTE, SECOND } from '../../core/timing.ts';
import type { WorkerState } from '../work.ts';
import type { DeliveryServices } from './delivery.ts';
import type { JobDelivery } from './job-delivery.ts';
import type { Slot, Slots } from './slots.ts';

/** A slot that is about to come free is worth this wait, which saves the requests for a copy. */
const SOON_MS = 2 * SECOND;

export interface SurplusParts extends Pick<WorkerState, 'keeper' | 'stats'> {
  readonly slots: Slots;
}

/** Resolves with `true` once the message has a slot, or with `false` once it has been left to the queue. */
export async function placeSurplus(
  services: DeliveryServices,
  { keeper, stats, slots }: SurplusParts,
  delivery: JobDelivery,
  slot: Slot,
): Promise<boolean> {
  const { clock, random, log } = services;
  const jobId = delivery.job.id;

  async function slotWithin(limitMs: number, isWorthIt: () => boolean): Promise<boolean> {
    let timeIsUp = false;
    const cancel = clock.after(limitMs, () => {
      timeIsUp = true;
      keeper.changes.announce();
    });
    return slot.retake(() => slots.free === 0 && (timeIsUp || !isWorthIt())).finally(cancel);
  }

  // Rule 2: the instance stays until the message is back, even if its jobs end first.
  const unpin = keeper.held ? keeper.pin() : undefined;
  try {
    const comesSoon = (): boolean => slots.reserved > 0 || (stats.usualJobMs ?? SOON_MS) < SOON_MS;
    if (await slotWithin(SOON_MS, comesSoon)) return true;
    // A copy of a message that is no longer hidden could run beside it.
    for (let failures = 1; await delivery.mayStart(); failures++) {
      try {
        await delivery.replace(0, delivery.noteFor());
        log({ level: 'info', event: 'no-free-slot', message: 'The job is left to the next free slot.', jobId });
        return false;
      } catch (error) {
        const message = `The job waits for a slot on this worker: ${messageOf(error)}`;
        if (failures === 1) log({ level: 'warn', event: 'resend-failed', message, jobId });
      }
      if (await slotWithin(backoffMs(random, failures, SECOND, MINUTE), () => true)) return true;
      if (!delivery.canKeepFor(2 * MINUTE)) return await delivery.giveBack(0).then(() => false);
    }
    delivery.abandon();
    return false;
  } finally {
    unpin?.();
  }
}
