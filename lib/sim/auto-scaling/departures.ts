import type { Runtime } from '../../core/clock.ts';
import type { Market } from '../../core/names.ts';
import { HOUR } from '../../core/timing.ts';
import { HookActions, type LifecycleNotice } from './hook.ts';
import type { Ec2State, MutableInstance, TerminationReason } from './instance.ts';
import type { GroupOptions, Timings } from './options.ts';

/** How long EC2 goes on describing a terminated instance. */
const REMEMBERED_MS = HOUR;

/**
 * The causes in the group's history. Those for a scale-in, a request and a health check are AWS's words, and the others
 * are guesses.
 */
const CAUSES: Record<TerminationReason, string> = {
  SCALE_IN: 'a difference between desired and actual capacity',
  INSTANCE_REFRESH: 'an instance refresh',
  MAX_INSTANCE_LIFETIME: 'its maximum lifetime',
  manual: 'a user request',
  unhealthy: 'a system health-check',
  'spot-reclaim': 'an EC2 Spot Instance interruption notice',
};

interface DepartureServices extends Runtime {
  readonly options: GroupOptions;
  readonly timings: Timings;
  readonly members: Map<string, MutableInstance>;
  record(description: string, cause: string): void;
  /** Called when an instance has left the group or has been retained. */
  changed(): void;
}

/**
 * Takes instances out of service: through the termination hook if there is one, and then to termination or into the
 * warm pool.
 */
export class Departures {
  readonly hook: HookActions;
  readonly listeners: ((notice: LifecycleNotice) => void)[] = [];
  readonly #parts: DepartureServices;
  readonly #pool = new Set<MutableInstance>();
  /** Machines on which nothing runs any more, though EC2 may still call them `shutting-down`. */
  readonly #off = new WeakSet<MutableInstance>();
  readonly #endedAt = new Map<string, number>();

  constructor(parts: DepartureServices) {
    this.#parts = parts;
    this.hook = new HookActions(parts.clock, parts.options.terminationHook);
  }

  begin(member: MutableInstance, reason: TerminationReason): void {
    const { record } = this.#parts;
    const { id, state } = member;
    // EC2 takes a Spot machine back whether or not the group waits for it.
    if (reason === 'spot-reclaim' && this.hook.options) this.reclaim(member);
    const atRest = state.endsWith(':Retained') || state === 'Warmed:Stopped';
    if (!atRest && (member.targetState === 'Terminated' || this.#pool.has(member))) return;
    record(`Terminating EC2 instance: ${id}`, `An instance was taken out of service in response to ${CAUSES[reason]}.`);
    // A retained instance that is terminated goes through the hook once more.
    if (state === 'Warmed:Stopped' || state === 'Detached') this.#terminate(member, reason);
    else this.#passHook(member, reason);
  }

  /** EC2 takes a Spot machine back. The group's state for it does not change. */
  reclaim(member: MutableInstance): void {
    this.#after(this.#parts.timings.shutdownMs, () => this.powerOff(member, 'spot-reclaim', 'terminated'));
  }

  #passHook(member: MutableInstance, reason: TerminationReason): void {
    const { options, clock, random } = this.#parts;
    const { id } = member;
    const hook = this.hook.options;
    const warmed = reason === 'SCALE_IN' && this.#pool.size < (options.warmPoolSize ?? 0);
    if (warmed) this.#pool.add(member);
    const proceed = (retained: boolean): void => {
      if (retained && reason !== 'spot-reclaim')
        member.state = warmed ? 'Warmed:Pending:Retained' : 'Terminating:Retained';
      else if (!warmed || member.ec2State !== 'running') this.#terminate(member, reason);
      else {
        member.state = 'Warmed:Stopped';
        this.powerOff(member, reason, 'stopped');
      }
    };
    if (!hook) {
      proceed(false);
      return;
    }
    member.state = warmed ? 'Warmed:Pending:Wait' : 'Terminating:Wait';
    this.hook.begin(id, hook, (retained) => {
      proceed(retained);
      if (member.state.endsWith(':Retained')) this.#parts.changed();
    });
    const notice: LifecycleNotice = {
      LifecycleTransition: 'autoscaling:EC2_INSTANCE_TERMINATING',
      LifecycleActionToken: random.id(),
      LifecycleHookName: hook.name,
      AutoScalingGroupName: options.name,
      EC2InstanceId: id,
      Origin: 'AutoScalingGroup',
      Destination: warmed ? 'WarmPool' : 'EC2',
    };
    for (const listener of this.listeners) clock.after(0, () => listener(notice));
  }

  powerOff(member: MutableInstance, reason: TerminationReason, state: 'stopped' | 'terminated'): void {
    if (member.ec2State !== 'terminated') member.ec2State = state;
    this.#halt(member, reason);
  }

  #halt(member: MutableInstance, reason: TerminationReason): void {
    if (this.#off.has(member)) return;
    this.#off.add(member);
    if (member.inServiceAt !== undefined) this.#parts.options.onTerminate?.(member, reason);
  }

  /** Starts a stopped instance of that zone and purchase option, if the warm pool has one. */
  leaveWarmPool(zone: string, market: Market): MutableInstance | undefined {
    const member = [...this.#pool].find(
      (one) => one.state === 'Warmed:Stopped' && one.zone === zone && one.market === market,
    );
    if (!member) return undefined;
    this.#pool.delete(member);
    this.#off.delete(member);
    return Object.assign(member, { state: 'Pending', ec2State: 'running', inServiceAt: undefined });
  }

  ec2State(id: string): Ec2State | undefined {
    const { members, clock } = this.#parts;
    const remembered = clock.now() - (this.#endedAt.get(id) ?? Number.NEGATIVE_INFINITY) < REMEMBERED_MS;
    return members.get(id)?.ec2State ?? (remembered ? 'terminated' : undefined);
  }

  #terminate(member: MutableInstance, reason: TerminationReason): void {
    const { members, clock, random, timings, changed } = this.#parts;
    this.#pool.delete(member);
    member.state = 'Terminating';
    if (member.ec2State === 'running') member.ec2State = 'shutting-down';
    this.#after(timings.shutdownMs, () => this.#halt(member, reason));
    const [leastMs, mostMs] = timings.terminationMs;
    const takesMs = Math.max(timings.shutdownMs, leastMs + Math.round(random.fraction() * (mostMs - leastMs)));
    this.#after(takesMs, () => {
      member.state = 'Terminated';
      members.delete(member.id);
      this.#endedAt.set(member.id, clock.now());
      this.powerOff(member, reason, 'terminated');
    });
    clock.after(takesMs, changed);
  }

  #after(delayMs: number, action: () => void): void {
    if (delayMs === 0) action();
    else this.#parts.clock.after(delayMs, action);
  }
}
