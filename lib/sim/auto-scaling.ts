// The one model of EC2 Auto Scaling. It runs on any clock, and knows nothing of idlefence.
import type { AutoScalingScaleInEvent } from 'aws-lambda';
import type { Runtime } from '../core/clock.ts';
import { ServiceError } from '../core/errors.ts';
import type { Cause } from '../core/names.ts';
import { Controller } from './auto-scaling/controller.ts';
import type { Fleet, InstanceSpec } from './auto-scaling/fleet.ts';
import type { HookOptions, HookResult, LifecycleNotice } from './auto-scaling/hook.ts';
import {
  type Bypass,
  type Ec2State,
  type Instance,
  type LifecycleState,
  type MutableInstance,
  totalCapacity,
} from './auto-scaling/instance.ts';
import { needFor } from './auto-scaling/needs.ts';
import {
  type Activity,
  AWS_TIMINGS,
  type GroupOptions,
  type RefreshPreferences,
  type Timings,
} from './auto-scaling/options.ts';
import { buildEvent } from './auto-scaling/policy-call.ts';
import { Refresh, type RefreshStatus } from './auto-scaling/refresh.ts';
import { Throttle } from './auto-scaling/throttle.ts';
import { stoppableClock } from './auto-scaling/timers.ts';

export type { HookOptions, LifecycleNotice } from './auto-scaling/hook.ts';
export type { Instance, TerminationReason } from './auto-scaling/instance.ts';
export { AWS_TIMINGS, type CustomPolicy, type GroupOptions, type Timings } from './auto-scaling/options.ts';

const MAX_IDS = 50;
const MAX_STANDBY_IDS = 20;

interface LeaveOptions {
  /** Lowers the desired capacity. Without it, a replacement is launched. */
  readonly decrement?: boolean;
}

const refused = (message: string): ServiceError => new ServiceError('invalid', message);

/** An Auto Scaling group. What Auto Scaling's API would refuse throws a `ServiceError`. */
export class AutoScalingGroup {
  /** The API's rate limit. A fake client calls `api.admit` before each action. */
  readonly api: Throttle;
  readonly options: GroupOptions;
  readonly #timings: Timings;
  readonly #clock: ReturnType<typeof stoppableClock>;
  readonly #controller: Controller;
  readonly #fleet: Fleet;

  constructor({ clock, random }: Runtime, options: GroupOptions) {
    this.options = options;
    this.#timings = { ...AWS_TIMINGS, ...options.timings };
    this.#clock = stoppableClock(clock);
    this.api = new Throttle(clock, options.apiLimit);
    this.#controller = new Controller({ clock: this.#clock, random }, options, this.#timings);
    this.#fleet = this.#controller.fleet;
    this.setDesiredCapacity(options.desiredCapacity ?? options.minSize ?? 0);
  }

  get desiredCapacity(): number {
    return this.#fleet.desired;
  }

  /** The members, oldest first. */
  get instances(): Instance[] {
    return this.#fleet.inState(
      'Pending',
      'InService',
      'Standby',
      'Terminating:Wait',
      'Terminating:Retained',
      'Terminating',
    );
  }

  get warmPool(): Instance[] {
    return this.#fleet.inState('Warmed:Pending:Wait', 'Warmed:Pending:Retained', 'Warmed:Stopped');
  }

  get inService(): Instance[] {
    return this.#fleet.inState('InService');
  }

  /** The capacity in service, in units of weight. */
  get inServiceCapacity(): number {
    return totalCapacity(this.inService);
  }

  get activities(): readonly Activity[] {
    return this.#fleet.activities;
  }

  get refresh(): RefreshStatus | undefined {
    return this.#controller.refresh;
  }

  get maxInstanceLifetimeMs(): number | undefined {
    return this.#controller.maxInstanceLifetimeMs;
  }

  /** The version of the launch template that the group launches, and the newest that there is. */
  get template(): { readonly version: number; readonly latestVersion: number } {
    return { version: this.#fleet.version, latestVersion: this.#fleet.latestVersion };
  }

  /** Has the group launch a new version of its template, or an earlier one again. Running instances stay as they are. */
  changeTemplate(version: number = this.#fleet.latestVersion + 1): void {
    this.#fleet.version = version;
    this.#fleet.latestVersion = Math.max(version, this.#fleet.latestVersion);
  }

  get hasPolicy(): boolean {
    return this.#controller.policyAttached && this.options.policy !== undefined;
  }

  /** Removes the Lambda function from the group's termination policies, or puts it back. */
  setPolicyAttached(attached: boolean): void {
    this.#controller.policyAttached = attached;
    this.#controller.review();
  }

  setDesiredCapacity(capacity: number): void {
    if (!Number.isSafeInteger(capacity) || capacity < 0) throw refused(`${capacity} is not a desired capacity.`);
    this.#checkBounds(capacity);
    this.#resizeBy(capacity - this.#fleet.desired);
  }

  /** Adds running instances and raises the desired capacity to match: the way to start from a given fleet. */
  attach(specs: readonly InstanceSpec[]): Instance[] {
    const members = specs.map((spec) => this.#fleet.attach(spec));
    this.#resizeBy(totalCapacity(members));
    return members;
  }

  /** One bad id fails the whole call. */
  setInstanceProtection(ids: readonly string[], protectedFromScaleIn: boolean): void {
    if (ids.length > MAX_IDS) throw refused(`A call takes at most ${MAX_IDS} instances.`);
    const members = ids.map((id) =>
      this.#member(id, ['InService', 'Standby'], 'InService or EnteringStandby or Standby'),
    );
    for (const member of members) member.protectedFromScaleIn = protectedFromScaleIn;
    this.#controller.review();
  }

  get terminationHook(): HookOptions | undefined {
    return this.#fleet.departures.hook.options;
  }

  /** Adds, changes or, with `undefined`, deletes the hook. */
  setTerminationHook(hook: HookOptions | undefined): void {
    this.#fleet.departures.hook.put(hook);
  }

  /** Calls `listener` just after each instance begins to wait on the termination hook. */
  onLifecycleNotice(listener: (notice: LifecycleNotice) => void): void {
    this.#fleet.departures.listeners.push(listener);
  }

  recordLifecycleActionHeartbeat(hookName: string, id: string): void {
    this.#fleet.departures.hook.heartbeat(hookName, id);
  }

  completeLifecycleAction(hookName: string, id: string, result: HookResult = 'CONTINUE'): void {
    this.#fleet.departures.hook.complete(hookName, id, result);
  }

  /** Returns undefined for an id that EC2 does not know. EC2 forgets an instance an hour after its termination. */
  ec2State(id: string): Ec2State | undefined {
    return this.#fleet.departures.ec2State(id);
  }

  /** Switches the machine off through EC2, which no hook delays. The group then replaces it as unhealthy. */
  switchOff(id: string, state: 'stopped' | 'terminated'): void {
    const member = this.#fleet.find(id);
    if (!member) throw refused(`The instance ${id} does not exist.`);
    this.#fleet.departures.powerOff(member, 'manual', state);
    this.terminate(id, 'unhealthy');
  }

  /** One bad id fails the whole call. */
  enterStandby(ids: string | readonly string[], { decrement }: LeaveOptions = {}): void {
    this.#move([ids].flat(), 'InService', 'Standby', decrement ? -1 : 0);
  }

  /** Health checks begin again, so an instance that was switched off meanwhile is replaced. */
  exitStandby(ids: string | readonly string[]): void {
    for (const { id, ec2State } of this.#move([ids].flat(), 'Standby', 'InService', 1)) {
      if (ec2State !== 'running') this.terminate(id, 'unhealthy');
    }
  }

  /** Takes an instance out of the group. It keeps running. */
  detach(id: string, { decrement }: LeaveOptions = {}): void {
    const member = this.#member(id, ['InService', 'Standby']);
    const counted = member.state === 'InService';
    member.state = 'Detached';
    member.protectedFromScaleIn = false;
    this.#resizeBy(decrement && counted ? -member.weight : 0);
  }

  /** Ends any running instance, a detached one too, without asking the policy. */
  terminate(id: string, reason: Bypass, { decrement }: LeaveOptions = {}): void {
    const member = this.#fleet.find(id);
    if (!member) throw refused(`The instance ${id} does not exist.`);
    // An instance on standby gets no health checks, so the group goes on listing one that EC2 has taken away.
    if (member.state === 'Standby' && reason !== 'manual') {
      if (reason === 'spot-reclaim') this.#fleet.departures.reclaim(member);
      return;
    }
    const counted = member.state === 'InService' || member.state === 'Pending';
    this.#fleet.terminate(member, reason);
    this.#resizeBy(decrement && counted ? -member.weight : 0);
  }

  /** Replaces every present instance with one of a new launch template version. */
  startInstanceRefresh(preferences: RefreshPreferences = {}): RefreshStatus {
    if (this.#controller.refresh?.status === 'InProgress') throw refused('An instance refresh is in progress.');
    const all = { ...this.options.maintenancePolicy, ...preferences };
    const refresh = new Refresh(this.#fleet, this.#clock, this.#timings, all, this.options.refreshCountsWaiting);
    this.#controller.refresh = refresh;
    this.#controller.review();
    return refresh;
  }

  cancelInstanceRefresh(): void {
    if (this.#controller.refresh?.status !== 'InProgress') throw refused('No instance refresh is in progress.');
    this.#controller.refresh.end('Cancelled');
    this.#controller.review();
  }

  setMaxInstanceLifetime(lifetimeMs: number | undefined): void {
    this.#controller.maxInstanceLifetimeMs = lifetimeMs;
    this.#controller.review();
  }

  setZones(zones: readonly string[]): void {
    this.#fleet.zones = zones;
    this.#controller.review();
  }

  get zones(): readonly string[] {
    return this.#fleet.zones;
  }

  /** The zone's instances fail their health checks, and nothing is launched there until it recovers. */
  failZone(zone: string): void {
    this.#fleet.zonesDown.add(zone);
    for (const member of this.#fleet.inState('Pending', 'InService')) {
      if (member.zone === zone) this.#fleet.terminate(member, 'unhealthy');
    }
    this.#controller.review();
  }

  recoverZone(zone: string): void {
    this.#fleet.zonesDown.delete(zone);
    this.#controller.review();
  }

  /**
   * Returns the event with which the group would ask its policy for this much capacity. Nothing in the group changes.
   */
  sampleEvent(cause: Cause, capacity: number): AutoScalingScaleInEvent {
    return buildEvent(this.options, needFor(this.#fleet, cause, this.inService, capacity));
  }

  /** Ends all timers. The instances stay as they are. */
  stop(): void {
    this.#clock.stop();
  }

  #checkBounds(capacity: number): void {
    const { minSize = 0, maxSize = Number.POSITIVE_INFINITY } = this.options;
    if (capacity > maxSize) throw refused(`The desired capacity is above the group's maximum of ${maxSize}.`);
    if (capacity < minSize) throw refused(`The desired capacity is below the group's minimum of ${minSize}.`);
  }

  /** @param sign whether the desired capacity falls by the instances' weight, stays, or rises by it */
  #move(ids: readonly string[], from: LifecycleState, to: LifecycleState, sign: -1 | 0 | 1): MutableInstance[] {
    if (ids.length > MAX_STANDBY_IDS) throw refused(`A call takes at most ${MAX_STANDBY_IDS} instances.`);
    const members = ids.map((id) => this.#member(id, [from]));
    const change = sign * totalCapacity(members);
    this.#checkBounds(this.#fleet.desired + change);
    for (const member of members) member.state = to;
    this.#resizeBy(change);
    return members;
  }

  #resizeBy(units: number): void {
    this.#fleet.desired = Math.max(0, this.#fleet.desired + units);
    this.#controller.review();
  }

  #member(id: string, states: readonly LifecycleState[], named: string = states.join(' or ')): MutableInstance {
    const member = this.#fleet.find(id);
    if (!member || member.state === 'Detached') {
      throw refused(`The instance ${id} is not part of Auto Scaling group ${this.options.name}.`);
    }
    if (!states.includes(member.state)) throw refused(`The instance ${id} is not in ${named}.`);
    return member;
  }
}
