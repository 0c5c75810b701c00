// Checks that no instance is given up or terminated while it runs a job. It knows what runs where and what was
// answered, and never reads the table.
import type { Cause } from '../../lib/core/names.ts';
import { CAUSES } from '../../lib/core/names.ts';
import { MINUTE } from '../../lib/core/timing.ts';
import { BY_CAUSE } from '../../lib/policy/causes.ts';
import type { Instance, TerminationReason } from '../../lib/sim/auto-scaling.ts';
import type { World } from './world.ts';

/** For this long, an instance with no target state may be bound for a warm pool. */
const NEW_INSTANCE_MS = 5 * MINUTE;

/** The default of `giveUpAfter`. */
const GIVE_UP_AFTER_MS = 30 * MINUTE;
/** The longest time from the claim that gives an instance up to the arrival of the call that terminates it. */
const GIVING_UP_MS = 2 * MINUTE;

/** What is true of one instance. */
export interface InstanceTruth {
  jobs: number;
  /** Deletes of finished jobs' messages that a live worker is waiting for. */
  deletes: number;
  /** Until this time, by the instance's own clock, one of its heartbeats may still count as fresh. */
  vouchedUntil: number;
  /** Until this time, Auto Scaling may act on an answer that named the instance. */
  promisedUntil: number;
  /** Auto Scaling took longer than the lease over the last answer that it heard. */
  overdue: boolean;
  /** The reconciler has completed the hook that it waits on. */
  completed?: boolean;
  /** When a write of its own was last stored, or else when it came up. */
  heardAt?: number;
  /** When the instance last wrote again after a silence long enough for it to be given up. */
  revivedAt?: number;
}

export interface Answer {
  readonly ids: readonly string[];
  readonly cause: Cause;
  readonly calledAt: number;
  /** The start of the call, by the function's own clock. */
  readonly calledAtByItsClock: number;
}

export class TerminationChecker {
  readonly #world: World;
  readonly #truths = new Map<string, InstanceTruth>();

  constructor(world: World) {
    this.#world = world;
  }

  truth(id: string): InstanceTruth {
    const truth = this.#truths.get(id) ?? { jobs: 0, deletes: 0, vouchedUntil: 0, promisedUntil: 0, overdue: false };
    this.#truths.set(id, truth);
    return truth;
  }

  /** Checks an answer of the policy, whether or not Auto Scaling gets it in time. */
  answered({ ids, cause, calledAt, calledAtByItsClock }: Answer): void {
    const world = this.#world;
    for (const id of ids) {
      const truth = this.truth(id);
      truth.promisedUntil = Math.max(truth.promisedUntil, calledAt + BY_CAUSE[cause].leaseMs);
      if (truth.jobs > 0) world.violate('returned-busy', `${id} runs a job.`);
      if (truth.deletes > 0) world.violate('returned-unsettled', `${id} has yet to delete a finished job's message.`);
      if (truth.vouchedUntil <= calledAtByItsClock) world.violate('returned-silent', `${id} has no fresh heartbeat.`);
    }
  }

  /** Auto Scaling has heard this answer, and acts on it now. */
  actedOn({ ids, cause, calledAt }: Answer): void {
    for (const id of ids) this.truth(id).overdue = this.#world.now >= calledAt + BY_CAUSE[cause].leaseMs;
  }

  hookCompleted(id: string): void {
    const truth = this.truth(id);
    truth.completed = true;
    if (truth.jobs > 0) this.#world.violate('released-busy', `${id} runs a job as its hook is completed.`);
  }

  heardFrom(id: string): void {
    const truth = this.truth(id);
    const { now } = this.#world;
    if (now - (truth.heardAt ?? now) >= GIVE_UP_AFTER_MS) truth.revivedAt = now;
    truth.heardAt = now;
  }

  /** The reconciler's call to terminate an instance has arrived. */
  terminating({ id, state }: Instance): void {
    const world = this.#world;
    const { jobs, heardAt = world.now, revivedAt = Number.NEGATIVE_INFINITY } = this.truth(id);
    if (state.endsWith(':Retained')) this.hookCompleted(id);
    else if (state === 'Standby' && jobs > 0) world.violate('released-busy', `${id} runs a job as a roll-out ends it.`);
    else if (state !== 'InService') return;
    else if (jobs > 0) world.violate('released-busy', `${id} runs a job as it is given up.`);
    else if (world.now - heardAt < GIVE_UP_AFTER_MS && world.now - revivedAt > GIVING_UP_MS) {
      world.violate('given-up-early', `${id} was heard from ${world.now - heardAt} ms ago.`);
    }
  }

  unprotected(ids: readonly string[]): void {
    for (const id of ids) {
      if (this.truth(id).jobs > 0)
        this.#world.violate('released-busy', `${id} runs a job as its protection is lifted.`);
    }
  }

  jobStarted({ id, protectedFromScaleIn }: Instance): void {
    const truth = this.truth(id);
    const earlyMs = truth.promisedUntil - this.#world.now;
    truth.jobs += 1;
    this.#world.count('job');
    if (this.#world.plan.group.newInstancesProtected && !protectedFromScaleIn)
      this.#world.violate('started-unprotected', `${id} starts a job with its protection lifted.`);
    if (earlyMs > 0) this.#world.violate('started-under-claim', `${id} starts a job with ${earlyMs} ms of lease left.`);
  }

  /**
   * Checks a job that starts before metadata shows a first target state. It is called only if the worker's clock has
   * never been ahead.
   */
  startedUnpublished({ id, launchedAt }: Instance): void {
    const ageMs = this.#world.clock.now() - launchedAt;
    if (ageMs < NEW_INSTANCE_MS) this.#world.violate('started-unpublished', `${id} starts a job, ${ageMs} ms old.`);
  }

  recordExpired(id: string): void {
    if (this.truth(id).jobs > 0) this.#world.violate('expired-while-busy', `${id} runs a job.`);
  }

  /** Checks a termination, just before the machine's jobs end with it. */
  switchedOff({ id }: Instance, reason: TerminationReason): void {
    const world = this.#world;
    const { jobs, overdue, completed } = this.truth(id);
    this.truth(id).completed = false;
    const asked = world.plan.policy !== undefined && CAUSES.some((cause) => cause === reason);
    // Only Spot gets past a hook.
    const hooked = world.plan.group.terminationHook !== undefined && reason !== 'spot-reclaim';
    world.note?.(`${id} is off: ${reason}`);
    world.count('termination');
    if (asked) world.count('termination-by-policy');
    if (hooked && !completed) world.violate('hook-timed-out', `${id} goes, though nobody completed its hook.`);
    if (jobs === 0) return;
    if (!hooked && (reason === 'unhealthy' || reason === 'spot-reclaim')) world.count('killed-without-asking', jobs);
    else if (!hooked && overdue) world.count('killed-after-the-lease', jobs);
    else world.violate('job-killed', `${id} runs a job as it is terminated for ${reason}.`);
  }
}
