// Serves the instances that wait on the termination hook, or were retained when it timed out. One that has work is
// cordoned, and its hook is extended. One that has none is claimed and let go.

import pLimit from 'p-limit';
import type { TerminationHook } from '../core/group.ts';
import { HOUR, hookCapMs, MINUTE, PASS_MS, SHORT_LEASE_MS, silenceMsFor } from '../core/timing.ts';
import { withCordon, withNotes, withoutOnTerminate } from '../fence/annotations.ts';
import { type ConfirmedClaim, claim } from '../fence/claim.ts';
import type { InstanceRecord, Reading } from '../fence/record.ts';
import { type RecordChange, WRITES_AT_ONCE } from '../fence/table.ts';
import { placeholderRecord, withoutHoldsOfStopped } from '../fence/transitions.ts';
import { CALLS_AT_ONCE } from '../fleet/auto-scaling.ts';
import { hasWork } from '../fleet/members.ts';
import type { Step } from './step.ts';

export interface Waiter {
  readonly id: string;
  readonly arn: string;
  readonly zone: string;
  /** It is moving into or out of the warm pool, so it may wait on a launch hook instead, or be back in service. */
  readonly warm: boolean;
  /** Its hook has timed out and the group keeps it running, until it is terminated again. */
  readonly retained?: boolean;
}

export interface ServedHook extends Pick<TerminationHook, 'name' | 'timeoutMs'> {
  /** The names of the group's other termination hooks. */
  readonly others: readonly string[];
}

interface Wait extends Waiter {
  /** This is a placeholder if the table has no record, and is left out if the record cannot be read. */
  readonly record?: InstanceRecord;
}

const CAUSE = 'TERMINATION_HOOK';
/** A wait is overdue after this share of the hook's cap. That leaves a person at least two hours to act. */
const OVERDUE_SHARE = 0.75;

/** The time by which all of its holds and pending `onTerminate`s are silent. */
const workSilentAt = ({ holds, farewells = {} }: InstanceRecord): number =>
  Math.max(...[...Object.values(holds), ...Object.values(farewells)].map(({ silentAt }) => silentAt));

/** A `silentAt` that is too far ahead comes from a fast clock. Trusting it would keep the hook of a dead machine open. */
function isHeardFrom(record: InstanceRecord, now: number): boolean {
  const aheadMs = workSilentAt(record) - now;
  return aheadMs > 0 && aheadMs <= silenceMsFor(MINUTE);
}

export function toWait(waiter: Waiter, reading: Reading | undefined, group: string, now: number): Wait {
  if (reading?.kind === 'absent') return { ...waiter, record: placeholderRecord({ ...waiter, group }, now) };
  return { ...waiter, record: reading?.kind === 'found' ? reading.record : undefined };
}

export class Hooks {
  readonly #step: Step;
  readonly #hook: ServedHook;
  // These limits are separate, so that a write which hangs does not keep another instance's hook from being extended.
  readonly #extensions = pLimit(CALLS_AT_ONCE);
  readonly #writes = pLimit(WRITES_AT_ONCE);

  constructor(step: Step, hook: ServedHook) {
    this.#step = step;
    this.#hook = hook;
  }

  async serve(waits: readonly Wait[]): Promise<void> {
    const step = this.#step;
    const isFree = ({ record, retained }: Wait): boolean =>
      record !== undefined && !hasWork(retained ? this.#withoutLostOnTerminate(record) : record);
    const working = waits.filter((wait) => !isFree(wait));
    const isSilent = ({ record }: Wait): boolean => record !== undefined && !isHeardFrom(record, step.now);
    const silent = working.filter(isSilent);
    // Running jobs come first: a late completion costs money, but a late extension costs a job.
    await step.each(this.#mostUrgentFirst(working), Number.POSITIVE_INFINITY, (wait) =>
      isSilent(wait) ? this.#extendSilent(wait) : this.#extend(wait),
    );

    await step.each(waits.filter(isFree), CALLS_AT_ONCE, (wait) => this.#complete(wait, false));
    // The silent ones are read again, since extending has changed their records. Those that EC2 reports as off can go.
    const readings = await step.table.read(silent.map(({ arn }) => arn));
    const still = silent
      .map((wait) => toWait(wait, readings.get(wait.arn), step.settings.group, step.now))
      .filter(isSilent);
    const offIds = await step.findOff(still);
    const off = still.filter(({ id }) => offIds.has(id));
    await step.each(off, CALLS_AT_ONCE, (wait) => this.#complete(wait, true));
  }

  /** The waits that have outlasted the longest job, or are nearing the cap at which Auto Scaling ends them. */
  overdue(waits: readonly Wait[]): Wait[] {
    const { now, settings } = this.#step;
    const afterMs = Math.min(settings.longestJobMs + HOUR, OVERDUE_SHARE * hookCapMs(this.#hook.timeoutMs));
    return waits.filter(
      ({ record, retained }) =>
        !retained && record && hasWork(record) && now - (this.#currentWait(record)?.since ?? now) >= afterMs,
    );
  }

  /** A pass may not reach every wait, so those extended longest ago go first. Waits with no such note are shuffled. */
  #mostUrgentFirst(waits: readonly Wait[]): Wait[] {
    const { random } = this.#step.services;
    return waits
      .map((wait) => ({ wait, place: this.#currentWait(wait.record)?.extendedAt ?? random.fraction() }))
      .sort((a, b) => a.place - b.place)
      .map(({ wait }) => wait);
  }

  /** An `onTerminate` whose worker has been silent for as long as the longest job will not run any more. */
  #withoutLostOnTerminate(record: InstanceRecord): InstanceRecord {
    const { now, settings } = this.#step;
    return now - workSilentAt(record) < settings.longestJobMs ? record : withoutOnTerminate(record);
  }

  /** Claims the instance and lets it go. If it has taken work since it was read, its hook is extended instead. */
  async #complete(wait: Wait, isOff: boolean): Promise<void> {
    const step = this.#step;
    const { autoScaling, log } = step.services;
    const { id, record: read } = wait;
    // A warm instance may be about to serve, and a claim would idle it for a lease. Extending the hook shows whether
    // it really waits on ours.
    if (!read || (wait.warm && !read.wasRetained && !(await this.#extendHook(wait)))) return;
    let latest = read;
    const prepare: RecordChange = (record) => {
      latest = record;
      const current = wait.retained ? this.#withoutLostOnTerminate(record) : record;
      const cleared = isOff ? withoutHoldsOfStopped(current, read.revision) : current;
      const wasRetained = wait.retained || record.wasRetained;
      return hasWork(cleared) ? undefined : withNotes(cleared, { hookWait: undefined, wasRetained });
    };
    const claimed = await claim(step.table, read, { cause: CAUSE, leaseMs: SHORT_LEASE_MS, prepare });
    if (!claimed) return this.#extend({ ...wait, record: latest });
    if (wait.retained) await step.call(() => autoScaling.terminate(claimed));
    else if (!(await this.#completeHooks(claimed, read))) return;
    const event = wait.retained ? 'retained-terminated' : 'hook-completed';
    const message = isOff ? 'EC2 says that the instance is off.' : 'No job runs on the instance.';
    log({ level: isOff ? 'warn' : 'info', event, message, instanceId: id });
  }

  /**
   * Terminating a retained instance runs every hook again, and one that is always abandoned would retain it for ever. The
   * user's hooks have had their turn by then, so they are completed too. Returns whether any hook was still waiting.
   */
  async #completeHooks(claimed: ConfirmedClaim, { wasRetained }: InstanceRecord): Promise<boolean> {
    const { services, settings } = this.#step;
    const names = [this.#hook.name, ...(wasRetained ? this.#hook.others : [])];
    const complete = (name: string): Promise<boolean> =>
      this.#step.call(() => services.autoScaling.completeHook(settings.group, name, claimed));
    return (await Promise.all(names.map(complete))).includes(true);
  }

  /** A silent worker's job may still be running. Once even the longest job would have ended, the hook is left to time out. */
  async #extendSilent(wait: Wait): Promise<void> {
    const { now, settings, services } = this.#step;
    const since = this.#currentWait(wait.record)?.since ?? now;
    if (!wait.record || now - Math.max(since, workSilentAt(wait.record)) < settings.longestJobMs) {
      return this.#extend(wait);
    }
    if (wait.retained) return;
    const message = 'Silent for longer than the longest job. The hook is no longer extended, and will time out.';
    services.log({ level: 'warn', event: 'hook-left', message, instanceId: wait.id });
  }

  /** The hook is extended before the record is written: that needs no table, and shows that the instance does wait. */
  async #extend(wait: Wait): Promise<void> {
    const { id, record: read } = wait;
    const step = this.#step;
    const { timeoutMs } = this.#hook;
    const extendedAt = step.now;
    const known = this.#currentWait(read);
    const takesNoJobs = read?.claim ?? read?.cordon;
    if (known && takesNoJobs && extendedAt - known.extendedAt < timeoutMs / 3) return;
    if (!(await this.#extendHook(wait)) || !read) return;
    const note = (record: InstanceRecord): InstanceRecord => {
      const waiting = withNotes(record, { hookWait: { since: known?.since ?? extendedAt, extendedAt } });
      const cordon = { id: step.services.random.id(), cause: CAUSE, leaseMs: timeoutMs, renewedAt: extendedAt };
      return withCordon(waiting, cordon) ?? waiting;
    };
    await this.#writes(() => step.table.update(read, note));
    const message = 'The instance has work to finish. Its termination waits.';
    if (!known) step.services.log({ level: 'info', event: 'hook-waiting', message, instanceId: id });
  }

  /** The record's note of this wait. A note that has timed out is from an earlier wait, before a stay in the warm pool. */
  #currentWait(record: InstanceRecord | undefined): InstanceRecord['hookWait'] {
    const wait = record?.hookWait;
    return wait && this.#step.now - wait.extendedAt < this.#hook.timeoutMs + PASS_MS ? wait : undefined;
  }

  /** A retained instance has no hook to extend, and only needs its cordon renewed. */
  async #extendHook({ id, retained }: Waiter): Promise<boolean> {
    if (retained) return true;
    const { services, settings } = this.#step;
    return this.#extensions(() =>
      this.#step.call(() => services.autoScaling.extendHook(settings.group, this.#hook.name, id)),
    );
  }
}
