import { sleep } from '../core/clock.ts';
import {
  type Group,
  type GroupInstance,
  isCounted,
  isRetained,
  isWaiting,
  type TerminationHook,
} from '../core/group.ts';
import { FLEET_METRICS, instanceArn } from '../core/names.ts';
import { MINUTE, SECOND, SHORTEST_HOOK_TIMEOUT_MS, TICK_MS } from '../core/timing.ts';
import { readAll } from '../fence/table.ts';
import { type Member, toMember } from '../fleet/members.ts';
import { isRetired } from '../fleet/rollout.ts';
import { readSnapshot, type Snapshot } from '../fleet/snapshot.ts';
import { missingSafeguards, outlastsJobs, removeExpiredPause, takeCensus, timeSurplus, warnAbout } from './census.ts';
import { endProtection, reconcileProtection } from './central-protection.ts';
import { cleanUp } from './clean-up.ts';
import { parseTrigger, type TerminationNotice } from './events.ts';
import { giveUp } from './give-up.ts';
import { Hooks, type ServedHook, toWait, type Waiter } from './hooks.ts';
import { recordLaunchSource } from './launch-source.ts';
import { ROLLING_MS, rollOut } from './rollout/roll-out.ts';
import type { ReconcilerSettings } from './settings.ts';
import { countKilled } from './shadow.ts';
import { endSizing, type Fleet, sendTicks, sizeFleet } from './sizing.ts';
import { type ReconcilerServices, Step } from './step.ts';

// Each step has its own time limit, so that none starves another.
/** The limit of the steps that let instances go. It is well within the lease of the claims that they make. */
const ANSWERING_MS = 45 * SECOND;
const OTHER_STEP_MS = 15 * SECOND;
const READING_MS = MINUTE;
const DESCRIBING_MS = MINUTE / 2;
/** While a roll-out is on the move, a pass looks at it again at these times after its start. */
const FURTHER_LOOKS_MS = [20 * SECOND, 40 * SECOND];

/** Whether the instance's machine may be running jobs, or is about to. */
const mayWork = (instance: GroupInstance): boolean =>
  isCounted(instance) || instance.phase === 'standby' || instance.state === 'Terminating:Wait' || isRetained(instance);

/** An instance that is launching has no worker yet, and one that an operator has put on standby need not have one. */
const isWatched = (member: Member): boolean =>
  member.phase !== 'launching' && (member.phase !== 'standby' || isRetired(member));

interface Description {
  readonly group: Group;
  readonly hook?: TerminationHook;
  /** The names of the group's other termination hooks. */
  readonly others: readonly string[];
}

/** Whether the reconciler terminates retained instances. It does not if the user retains them for a hook of their own. */
function endsRetained({ hook, others }: Description, { keepRetained }: ReconcilerSettings): boolean {
  return others.length === 0 || (hook?.abandons === true && !keepRetained);
}

/**
 * One call of the reconciler: the hooks of a batch of notices, a tick of the scaler, or a pass over the whole group.
 * It never rejects, since the next pass repairs whatever this one missed. Calls may overlap.
 */
export async function reconcile(
  event: unknown,
  settings: ReconcilerSettings,
  services: ReconcilerServices,
): Promise<void> {
  const trigger = parseTrigger(event);
  const pass = new Pass(settings, services);
  if (trigger.kind === 'schedule') await Promise.all([pass.sendTicks(), pass.overGroup()]);
  else if (trigger.kind === 'tick') {
    await pass.size();
    // The passes already show that the reconciler runs, and a line for each tick would only fill the log.
    if (pass.faults === 0) return;
  } else {
    const ours = trigger.notices.filter(
      ({ group, hookName }) => group === settings.group && hookName === settings.hookName,
    );
    const ignored = trigger.ignored + trigger.notices.length - ours.length;
    const message = `Messages that are no termination notice of this group's hook: ${ignored}.`;
    if (ignored > 0) services.log({ level: 'info', event: 'notices-ignored', message, ignored });
    if (ours.length === 0) return;
    await pass.overNotices(ours);
  }
  services.publish(settings.group, { [FLEET_METRICS.faults]: pass.faults });
}

class Pass {
  faults = 0;
  readonly #settings: ReconcilerSettings;
  readonly #services: ReconcilerServices;

  constructor(settings: ReconcilerSettings, services: ReconcilerServices) {
    this.#settings = settings;
    this.#services = services;
  }

  async overNotices(notices: readonly TerminationNotice[]): Promise<void> {
    const { group, hook, others = [] } = (await this.#describe(false)) ?? {};
    if (!group || !hook) return;
    const distinct = new Map(notices.map(({ instanceId, warm }) => [instanceId, warm]));
    const waiters = [...distinct].map(([id, warm]) => ({
      id,
      warm,
      arn: instanceArn(group.account, id),
      zone: 'unknown',
    }));
    await this.#serve({ ...hook, others }, waiters);
  }

  async sendTicks(): Promise<void> {
    const { scaling } = this.#settings;
    if (scaling) await this.#step('ticks', TICK_MS, (step) => sendTicks(step, scaling));
  }

  async size(fleet?: Fleet): Promise<void> {
    const { scaling } = this.#settings;
    if (scaling) await this.#step('scaling', TICK_MS, (step) => sizeFleet(step, scaling, fleet));
  }

  async overGroup(): Promise<void> {
    const { autoScaling, log } = this.#services;
    const { centralProtection, hookName, shadow } = this.#settings;
    const beganAt = this.#services.clock.now();
    const description = await this.#describe(true);
    if (!description) return;
    const { group, hook, others } = description;
    const pool = group.hasWarmPool
      ? await this.#step('warm-pool', OTHER_STEP_MS, (step) => step.call(() => autoScaling.warmPool(group)))
      : [];
    const instances = [...new Map([...group.instances, ...(pool ?? [])].map((one) => [one.id, one])).values()];
    const missing = missingSafeguards(group, hook, this.#settings);
    for (const message of missing) log({ level: 'error', event: 'guard-missing', message });
    const retained = instances.filter(isRetained).length;
    this.#publish({ [FLEET_METRICS.missing]: missing.length, [FLEET_METRICS.retained]: retained });

    const waiters = instances
      .filter((one) => (isRetained(one) ? endsRetained(description, this.#settings) : hook && isWaiting(one)))
      .map((one) => ({ ...one, warm: one.phase === 'warm', retained: isRetained(one) }));
    // Retained instances outlive the hook's deletion, and are still to be terminated.
    const served = hookName && { name: hookName, timeoutMs: SHORTEST_HOOK_TIMEOUT_MS, ...hook, others };
    if (served) await this.#serve(served, waiters, (step, overdue) => this.#reportOverdue(step, overdue));
    const removed = await this.#step('clean-up', OTHER_STEP_MS, (step) => cleanUp(step, { ...group, instances }));
    if (shadow && removed) await this.#step('shadow', OTHER_STEP_MS, (step) => countKilled(step, removed));

    const snapshot = await this.#snapshot(group);
    const hasHook = hook !== undefined && outlastsJobs(group, hook, this.#settings);
    await this.size(snapshot && { instances: group.instances, members: snapshot.members, hasHook });
    // New instances are protected even when the table cannot be read.
    const members = (snapshot?.members ?? group.instances.filter(mayWork).map((one) => toMember(one))).filter(
      isWatched,
    );
    await this.#step('protection', ANSWERING_MS, (step) =>
      centralProtection ? reconcileProtection(step, group, members) : endProtection(step, members),
    );
    if (!snapshot) return;
    await this.#step('census', OTHER_STEP_MS, (step) => takeCensus(step, members));
    const groupItem = await this.#step('ledger', OTHER_STEP_MS, async (step) => {
      await removeExpiredPause(step, snapshot);
      return timeSurplus(step, snapshot);
    });
    if (snapshot.groupItem.sizing && !this.#settings.scaling) {
      await this.#step('scaling', OTHER_STEP_MS, (step) => endSizing(step, snapshot));
    }
    await this.#step('stamps', OTHER_STEP_MS, (step) => recordLaunchSource(step, group, members));
    if (groupItem) await this.#step('give-up', OTHER_STEP_MS, (step) => giveUp(step, group, members, groupItem));
    if (!shadow) await this.#rollOut(snapshot, beganAt);
  }

  async #rollOut(first: Snapshot, beganAt: number): Promise<void> {
    const { clock, autoScaling } = this.#services;
    let isOnTheMove = await this.#step('rollout', ROLLING_MS, (step) => rollOut(step, first, beganAt));
    for (const afterMs of FURTHER_LOOKS_MS) {
      const dueInMs = beganAt + afterMs - clock.now();
      if (!isOnTheMove || dueInMs < 0) continue;
      await sleep(clock, dueInMs);
      const describedAt = clock.now();
      const describe = (): Promise<Group | undefined> => autoScaling.describe(this.#settings.group);
      const group = await this.#step('describe', DESCRIBING_MS, (step) => step.call(describe));
      const snapshot = group && (await this.#snapshot(group));
      isOnTheMove =
        snapshot && (await this.#step('rollout', ROLLING_MS, (step) => rollOut(step, snapshot, describedAt)));
    }
  }

  #snapshot(group: Group): Promise<Snapshot | undefined> {
    const instances = group.instances.filter(mayWork);
    return this.#read(instances.length, (signal) => readSnapshot(this.#services, group, instances, signal));
  }

  #describe(instances: boolean): Promise<Description | undefined> {
    const { autoScaling } = this.#services;
    const { group: name, hookName } = this.#settings;
    return this.#step('describe', DESCRIBING_MS, async (step) => {
      const group = await step.call(() => autoScaling.describe(name, { instances }));
      if (!group) throw new Error(`There is no Auto Scaling group ${name}.`);
      const hooks = hookName ? await step.call(() => autoScaling.terminationHooks(name)) : [];
      const hook = hooks.find((each) => each.name === hookName);
      return { group, hook, others: hooks.filter((each) => each !== hook).map((each) => each.name) };
    });
  }

  /** If the table cannot be read, the hook of every waiter is extended. */
  async #serve(
    hook: ServedHook,
    waiters: readonly Waiter[],
    report?: (step: Step, overdue: Waiter[]) => void,
  ): Promise<void> {
    const arns = waiters.map(({ arn }) => arn);
    const readings = await this.#read(arns.length, (signal) => readAll(this.#services, arns, signal));
    await this.#step('hooks', ANSWERING_MS, (step) => {
      const hooks = new Hooks(step, hook);
      const waits = waiters.map((one) => toWait(one, readings?.get(one.arn)?.reading, step.settings.group, step.now));
      if (readings) report?.(step, hooks.overdue(waits));
      return hooks.serve(waits);
    });
  }

  #reportOverdue(step: Step, overdue: readonly Waiter[]): void {
    this.#publish({ [FLEET_METRICS.overdue]: overdue.length });
    warnAbout(step, 'hook-overdue', 'Instances whose work has kept the hook waiting for too long', overdue);
  }

  /** The next pass cannot go on where a read has stopped, so a read that runs out of time counts as a failure. */
  #read<Result>(count: number, read: (signal: AbortSignal) => Promise<Result>): Promise<Result | undefined> {
    return this.#step('read', READING_MS, ({ signal }) =>
      read(signal).catch((cause: unknown) => {
        if (!signal.aborted) throw cause;
        const message = `Reading ${count} records took over ${READING_MS / SECOND} s. Is the table throttled?`;
        throw new Error(message, { cause });
      }),
    );
  }

  /** Resolves with nothing if the work failed. Users filter on `name` in the log, so it does not follow the code's names. */
  async #step<Result>(
    name: string,
    timeMs: number,
    work: (step: Step) => Promise<Result>,
  ): Promise<Result | undefined> {
    let result: Result | undefined;
    const succeeded = await new Step(this.#settings, this.#services).run(name, timeMs, async (step) => {
      result = await work(step);
    });
    if (!succeeded) this.faults += 1;
    return result;
  }

  #publish(counts: Readonly<Record<string, number>>): void {
    this.#services.publish(this.#settings.group, counts);
  }
}
