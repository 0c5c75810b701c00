// The instances that wait on the termination hook, or were retained when it timed out: each is let go under a claim, or kept.
import pLimit from 'p-limit';
import type { TerminationHook } from '../core/group.ts';
import { HOUR, hookCapMs, MINUTE, PASS_MS, SHORT_LEASE_MS, silenceMsFor } from '../core/timing.ts';
import { type InstanceRecord, isHeld, type Reading } from '../fence/record.ts';
import { placeholderRecord, withClaim, withCordon } from '../fence/transitions.ts';
import { CALLS_AT_ONCE, type Step, WRITES_AT_ONCE } from './step.ts';

export interface Waiter {
  readonly id: string;
  readonly arn: string;
  readonly zone: string;
  /** It may be waiting on a launch hook instead, or be back in service by now. */
  readonly warm: boolean;
  /** Its hook is over, so nothing ends it but another termination. */
  readonly retained?: boolean;
}

export interface ServedHook extends Pick<TerminationHook, 'name' | 'timeoutMs'> {
  /** The names of the group's other termination hooks. */
  readonly others: readonly string[];
}

interface Wait extends Waiter {
  /** Absent where it cannot be read. */
  readonly record?: InstanceRecord;
}

const CAUSE = 'TERMINATION_HOOK';
/** Of the hook's cap. The rest is two hours at the least, for a person to act in. */
const OVERDUE_BY = 0.75;

const hasWork = (record: InstanceRecord): boolean => isHeld(record) || Object.keys(record.farewells ?? {}).length > 0;

/** When the last of its holds and farewells falls silent, or fell. */
const workSilentAt = ({ holds, farewells = {} }: InstanceRecord): number =>
  Math.max(...[...Object.values(holds), ...Object.values(farewells)].map(({ silentAt }) => silentAt));

/** A fast clock promises more than any heartbeat can, and would go on speaking for a machine that is off. */
function isHeardFrom(record: InstanceRecord, now: number): boolean {
  const aheadMs = workSilentAt(record) - now;
  return aheadMs > 0 && aheadMs <= silenceMsFor(MINUTE);
}

export function waitOf(waiter: Waiter, reading: Reading | undefined, group: string, now: number): Wait {
  if (reading?.kind === 'absent') return { ...waiter, record: placeholderRecord({ ...waiter, group }, now) };
  return { ...waiter, record: reading?.kind === 'found' ? reading.record : undefined };
}

export class Hooks {
  readonly #step: Step;
  readonly #hook: ServedHook;
  // Apart, so that a write which hangs keeps no other instance from its heartbeat.
  readonly #heartbeats = pLimit(CALLS_AT_ONCE);
  readonly #writes = pLimit(WRITES_AT_ONCE);

  constructor(step: Step, hook: ServedHook) {
    this.#step = step;
    this.#hook = hook;
  }

  async serve(waits: readonly Wait[]): Promise<void> {
    const step = this.#step;
    const isFree = ({ record, retained }: Wait): boolean =>
      record !== undefined && !hasWork(retained ? this.#withoutLostFarewells(record) : record);
    const working = waits.filter((wait) => !isFree(wait));
    const isSilent = ({ record }: Wait): boolean => record !== undefined && !isHeardFrom(record, step.now);
    const silent = working.filter(isSilent);
    // Running jobs come first: a late completion costs money, and a late heartbeat costs a job.
    await step.each(this.#inTurn(working), Number.POSITIVE_INFINITY, (wait) =>
      isSilent(wait) ? this.#extendSilent(wait) : this.#extend(wait),
    );

    await step.each(waits.filter(isFree), CALLS_AT_ONCE, (wait) => this.#complete(wait, false));
    // Read anew, since extending has changed them.
    const readings = await step.records.read(silent.map(({ arn }) => arn));
    const still = silent
      .map((wait) => waitOf(wait, readings.get(wait.arn), step.settings.group, step.now))
      .filter(isSilent);
    const states = await step.ec2States(still.map(({ id }) => id));
    const off = still.filter(({ id }) => ['stopped', 'terminated'].includes(states.get(id) ?? ''));
    await step.each(off, CALLS_AT_ONCE, (wait) => this.#complete(wait, true));
  }

  /** Those whose work has outlasted any job, or is nearing the cap at which Auto Scaling ends the wait. */
  overdue(waits: readonly Wait[]): Wait[] {
    const { now, settings } = this.#step;
    const afterMs = Math.min(settings.longestJobMs + HOUR, OVERDUE_BY * hookCapMs(this.#hook.timeoutMs));
    return waits.filter(
      ({ record, retained }) =>
        !retained && record && hasWork(record) && now - (this.#waitIn(record)?.since ?? now) >= afterMs,
    );
  }

  /** A pass may not reach all. The longest unextended go first, and where the table does not say, chance decides. */
  #inTurn(waits: readonly Wait[]): Wait[] {
    const { random } = this.#step.services;
    return waits
      .map((wait) => ({ wait, place: this.#waitIn(wait.record)?.extendedAt ?? random.fraction() }))
      .sort((a, b) => a.place - b.place)
      .map(({ wait }) => wait);
  }

  /** An `onTerminate` whose worker has been silent for as long as the longest job will not run any more. */
  #withoutLostFarewells(record: InstanceRecord): InstanceRecord {
    const { now, settings } = this.#step;
    return now - workSilentAt(record) < settings.longestJobMs ? record : { ...record, farewells: undefined };
  }

  /** Rule 1: a hook is completed, and a retained instance terminated, here and nowhere else. */
  async #complete(wait: Wait, isOff: boolean): Promise<void> {
    const step = this.#step;
    const { autoScaling, random, log } = step.services;
    const { id, record: read } = wait;
    // A claim would idle, for a lease, an instance that is about to serve.
    if (!read || (wait.warm && !read.wasRetained && !(await this.#heartbeat(wait)))) return;
    let latest = read;
    const claimed = await step.write(read, (record) => {
      latest = record;
      const current = wait.retained ? this.#withoutLostFarewells(record) : record;
      // Rule 4: EC2 was asked after this revision was read, so its word says nothing of a later one.
      const cleared = isOff && record === read ? { ...record, holds: {}, farewells: undefined } : current;
      const claim = { id: random.id(), cause: CAUSE, leaseMs: SHORT_LEASE_MS } as const;
      const wasRetained = wait.retained || record.wasRetained;
      return hasWork(cleared)
        ? undefined
        : withClaim({ ...cleared, hookWait: undefined, wasRetained }, claim, step.now);
    });
    if (!claimed) return this.#extend({ ...wait, record: latest });
    if (wait.retained) await step.call(() => autoScaling.terminate(id));
    else if (!(await this.#completeHooks(id, read))) return;
    const event = wait.retained ? 'retained-terminated' : 'hook-completed';
    const message = isOff ? 'EC2 says that the instance is off.' : 'No job runs on the instance.';
    log({ level: isOff ? 'warn' : 'info', event, message, instanceId: id });
  }

  /**
   * Terminating a retained instance runs every hook again, and one that is always abandoned would retain it for ever. The
   * user's hooks have had their turn by then, so they are completed too. Returns whether any hook was still waiting.
   */
  async #completeHooks(id: string, { wasRetained }: InstanceRecord): Promise<boolean> {
    const { services, settings } = this.#step;
    const names = [this.#hook.name, ...(wasRetained ? this.#hook.others : [])];
    const complete = (name: string): Promise<boolean> =>
      this.#step.call(() => services.autoScaling.completeHook(settings.group, name, id));
    return (await Promise.all(names.map(complete))).includes(true);
  }

  /** Silence is not death. But once any job would have ended, the hook is left to time out. */
  async #extendSilent(wait: Wait): Promise<void> {
    const { now, settings, services } = this.#step;
    const since = this.#waitIn(wait.record)?.since ?? now;
    if (!wait.record || now - Math.max(since, workSilentAt(wait.record)) < settings.longestJobMs) {
      return this.#extend(wait);
    }
    if (wait.retained) return;
    const message = 'Silent for longer than the longest job. The hook is no longer extended, and will time out.';
    services.log({ level: 'warn', event: 'hook-left', message, instanceId: wait.id });
  }

  /** The heartbeat comes first: it needs no table, and it shows that the instance does wait on this hook. */
  async #extend(wait: Wait): Promise<void> {
    const { id, record: read } = wait;
    const step = this.#step;
    const { timeoutMs } = this.#hook;
    const extendedAt = step.now;
    const known = this.#waitIn(read);
    const stopped = read?.claim ?? read?.cordon;
    if (known && stopped && extendedAt - known.extendedAt < timeoutMs / 3) return;
    if (!(await this.#heartbeat(wait)) || !read) return;
    const note = (record: InstanceRecord): InstanceRecord => {
      const waiting = { ...record, hookWait: { since: known?.since ?? extendedAt, extendedAt } };
      const cordon = { id: step.services.random.id(), cause: CAUSE, leaseMs: timeoutMs, renewedAt: extendedAt };
      return withCordon(waiting, cordon) ?? waiting;
    };
    await this.#writes(() => step.write(read, note));
    const message = 'The instance has work to finish. Its termination waits.';
    if (!known) step.services.log({ level: 'info', event: 'hook-waiting', message, instanceId: id });
  }

  /** A wait that has timed out was an earlier one, before a stay in the warm pool. */
  #waitIn(record: InstanceRecord | undefined): InstanceRecord['hookWait'] {
    const wait = record?.hookWait;
    return wait && this.#step.now - wait.extendedAt < this.#hook.timeoutMs + PASS_MS ? wait : undefined;
  }

  /** A retained instance has no hook to extend, and only needs its cordon renewed. */
  async #heartbeat({ id, retained }: Waiter): Promise<boolean> {
    if (retained) return true;
    const { services, settings } = this.#step;
    return this.#heartbeats(() =>
      this.#step.call(() => services.autoScaling.extendHook(settings.group, this.#hook.name, id)),
    );
  }
}
