import type { Runtime } from '../../core/clock.ts';
import type { Cause } from '../../core/names.ts';
import { HOUR } from '../../core/timing.ts';
import { takeFrom } from './balance.ts';
import { builtInOrder } from './built-in-policies.ts';
import { Fleet } from './fleet.ts';
import type { Instance, MutableInstance } from './instance.ts';
import { computeNeeds, currentSpread, type Need, type Needs } from './needs.ts';
import type { GroupOptions, Timings } from './options.ts';
import { buildEvent, callWithRetries } from './policy-call.ts';
import type { Refresh } from './refresh.ts';
import { type ReplacementTerms, warmAt } from './replacement.ts';

/** A maximum instance lifetime can be longer than Node's timers allow, so a long wait is made in steps. */
const LONGEST_SLEEP_MS = 24 * HOUR;
const DECLINED = 'Could not terminate instances due to unactionable response from custom termination policy.';
const NONE_RETURNED = 'No terminable instances returned from the Lambda function';
const ALL_PROTECTED =
  'Could not scale to desired capacity because all remaining instances are protected from scale in.';

/**
 * Launches and terminates instances until the group needs nothing. A group at rest has no timer, so simulated days cost
 * nothing.
 */
export class Controller {
  readonly fleet: Fleet;
  refresh: Refresh | undefined;
  maxInstanceLifetimeMs: number | undefined;
  /** Whether the group's termination policies name the function, if it has one. */
  policyAttached = true;
  readonly #runtime: Runtime;
  readonly #options: GroupOptions;
  readonly #timings: Timings;
  /** Whether a round, which asks the policy and acts on its answer, is due or under way. */
  #inRounds = false;
  #cancelWaking: (() => void) | undefined;
  /** The cancelled activities that are already in the history. Each is recorded once for as long as its cause lasts. */
  readonly #cancellations = new Set<string>();

  constructor(runtime: Runtime, options: GroupOptions, timings: Timings) {
    this.#runtime = runtime;
    this.#options = options;
    this.#timings = timings;
    this.maxInstanceLifetimeMs = options.maxInstanceLifetimeMs;
    this.fleet = new Fleet(runtime, options, timings, () => this.review());
  }

  /** Launches what is missing and schedules a round if one is needed. Call it after every change. */
  review(nextRoundInMs: number = this.#timings.firstCallMs): void {
    this.refresh?.review();
    const { target, outgoing, need, allProtected } = this.#needs();
    this.fleet.growTo(target, outgoing);
    if (allProtected) this.#recordCancellation(ALL_PROTECTED);
    else if (!need) this.#cancellations.clear();
    this.#scheduleWaking();
    if (!need || this.#inRounds) return;
    this.#inRounds = true;
    this.#runtime.clock.after(nextRoundInMs, () => this.#round());
  }

  #replacement(): ReplacementTerms | undefined {
    if (this.refresh?.status === 'InProgress') return this.refresh.replacement();
    if (this.maxInstanceLifetimeMs === undefined) return undefined;
    const bornBy = this.#runtime.clock.now() - this.maxInstanceLifetimeMs;
    return {
      cause: 'MAX_INSTANCE_LIFETIME',
      range: this.#options.maintenancePolicy ?? {},
      outdated: this.fleet.inState('InService').filter(({ launchedAt }) => launchedAt <= bornBy),
      overridesProtection: false,
    };
  }

  #needs(): Needs {
    const listsProtected = Boolean(this.policyAttached && this.#options.policy && this.#options.listsProtected);
    return computeNeeds(this.fleet, this.#replacement(), { now: this.#runtime.clock.now(), listsProtected });
  }

  /** Schedules a review for when a warm-up or an instance's lifetime next ends, or a refresh would time out. */
  #scheduleWaking(): void {
    this.#cancelWaking?.();
    const range = this.#replacement()?.range;
    if (!range) return;
    const { clock } = this.#runtime;
    const now = clock.now();
    const lifetimeMs = this.maxInstanceLifetimeMs ?? Number.POSITIVE_INFINITY;
    let dueAt = this.refresh?.status === 'InProgress' ? this.refresh.failsAt : Number.POSITIVE_INFINITY;
    for (const member of this.fleet.inState('InService')) {
      for (const at of [warmAt(member, range), member.launchedAt + lifetimeMs]) if (at > now && at < dueAt) dueAt = at;
    }
    if (dueAt === Number.POSITIVE_INFINITY) return;
    this.#cancelWaking = clock.after(Math.min(dueAt - now, LONGEST_SLEEP_MS), () => this.review());
  }

  #round(): void {
    const { clock } = this.#runtime;
    const policy = this.policyAttached ? this.#options.policy : undefined;
    const { deadlineMs, actMs, roundMs } = this.#timings;
    const finish = (askedAt: number): void => {
      this.#inRounds = false;
      this.review(askedAt + roundMs - clock.monotonic());
    };
    const { need } = this.#needs();
    if (!need || !policy) {
      if (need) this.#act(need, need.candidates);
      finish(clock.monotonic());
      return;
    }
    const newEvent = () => buildEvent(this.#options, need);
    callWithRetries({ clock, policy, deadlineMs }, newEvent, (reply, askedAt) => {
      const ids = reply.kind === 'answered' ? reply.ids : undefined;
      if (ids?.length === 0) this.#recordCancellation(DECLINED, NONE_RETURNED);
      if (!ids?.length) return finish(askedAt);
      clock.after(typeof actMs === 'function' ? actMs(need.cause) : actMs, () => {
        this.#actOnAnswer(need.cause, ids);
        finish(askedAt);
      });
    });
  }

  /** The group may have changed since it asked, so the answer is used only for what is still needed. */
  #actOnAnswer(cause: Cause, ids: readonly string[]): void {
    const { need } = this.#needs();
    if (need?.cause !== cause) return;
    const answered = [...new Set(ids)].flatMap((id) => this.fleet.find(id) ?? []);
    const isTerminable = ({ state, protectedFromScaleIn }: Instance): boolean =>
      state === 'InService' && (need.overridesProtection || !protectedFromScaleIn);
    this.#act(need, answered.filter(isTerminable));
  }

  #act({ cause, capacity, moves }: Need, choices: readonly Instance[]): void {
    if (cause === 'REBALANCE') {
      this.fleet.launch(
        moves.slice(0, choices.length).map(({ from: { market, instanceType, weight }, toZone }) => ({
          zone: toZone,
          market,
          instanceType,
          weight,
        })),
      );
      return;
    }
    const order = builtInOrder(this.#options.builtInPolicies ?? ['Default'], this.#runtime);
    for (const instance of takeFrom(currentSpread(this.fleet), choices, capacity, order)) {
      this.fleet.terminate(instance as MutableInstance, cause);
    }
  }

  #recordCancellation(description: string, statusMessage?: string): void {
    if (!this.#cancellations.has(description)) this.fleet.record('Cancelled', description, statusMessage);
    this.#cancellations.add(description);
  }
}
