import type { Clock } from '../../core/clock.ts';
import { ServiceError } from '../../core/errors.ts';
import { HOUR, SECOND } from '../../core/timing.ts';

export type HookResult = 'CONTINUE' | 'ABANDON';

export interface HookOptions {
  readonly name: string;
  /** 30 s to 2 h. @default 1 h */
  readonly heartbeatTimeoutMs?: number;
  /** What a timeout counts as. @default 'ABANDON' */
  readonly defaultResult?: HookResult;
  /** Whether the group's `TerminateHookAbandon` is `retain`. */
  readonly retainOnAbandon?: boolean;
}

/** The `detail` of EventBridge's event. */
export interface LifecycleNotice {
  readonly LifecycleTransition: 'autoscaling:EC2_INSTANCE_TERMINATING';
  readonly LifecycleActionToken: string;
  readonly LifecycleHookName: string;
  readonly AutoScalingGroupName: string;
  readonly EC2InstanceId: string;
  readonly Origin: 'AutoScalingGroup';
  readonly Destination: 'EC2' | 'WarmPool';
}

interface LifecycleAction {
  readonly hook: HookOptions;
  /** Heartbeats cannot extend the action past this time. */
  readonly capAt: number;
  cancel?(): void;
  end(retained: boolean): void;
}

const timeoutMs = ({ heartbeatTimeoutMs = HOUR }: HookOptions): number => heartbeatTimeoutMs;

/** A group's termination lifecycle hook, and the instances that wait on it. */
export class HookActions {
  options: HookOptions | undefined;
  readonly #clock: Clock;
  readonly #actions = new Map<string, LifecycleAction>();

  constructor(clock: Clock, options: HookOptions | undefined) {
    this.#clock = clock;
    this.put(options);
  }

  /** Sets or removes the hook. Removing it lets the waiting instances terminate. */
  put(options: HookOptions | undefined): void {
    if (options && (timeoutMs(options) < 30 * SECOND || timeoutMs(options) > 2 * HOUR)) {
      throw new ServiceError('invalid', 'The heartbeat timeout must be between 30 and 7200 seconds.');
    }
    this.options = options;
    if (!options) for (const id of [...this.#actions.keys()]) this.#end(id, 'CONTINUE');
  }

  begin(id: string, hook: HookOptions, end: LifecycleAction['end']): void {
    this.#actions.set(id, { hook, capAt: this.#clock.monotonic() + Math.min(48 * HOUR, 100 * timeoutMs(hook)), end });
    this.heartbeat(hook.name, id);
  }

  heartbeat(name: string, id: string): void {
    const action = this.#active(name, id);
    action.cancel?.();
    const leftMs = Math.min(timeoutMs(action.hook), action.capAt - this.#clock.monotonic());
    action.cancel = this.#clock.after(leftMs, () => this.#end(id, action.hook.defaultResult ?? 'ABANDON'));
  }

  complete(name: string, id: string, result: HookResult): void {
    this.#active(name, id);
    this.#end(id, result);
  }

  #active(name: string, id: string): LifecycleAction {
    const action = this.#actions.get(id);
    if (action?.hook.name === name) return action;
    throw new ServiceError('invalid', `No active Lifecycle Action found with instance ID ${id}`);
  }

  #end(id: string, result: HookResult): void {
    const action = this.#actions.get(id);
    this.#actions.delete(id);
    action?.cancel?.();
    action?.end(result === 'ABANDON' && action.hook.retainOnAbandon === true);
  }
}
