// Sorts a group's instances by what they are to a roll-out. Everything here is pure.
import { type Group, isCounted, totalCapacity } from '../../core/group.ts';
import { MINUTE } from '../../core/timing.ts';
import { askRules } from '../../policy/rules/ask.ts';
import type { RuleVerdict } from '../../policy/rules/rules.ts';
import type { PolicySettings } from '../../policy/settings.ts';
import { isDoubted, isFailing, isServing, type Member } from '../members.ts';
import { isOutdated } from '../outdated.ts';
import { isRetired, type Rollout } from '../rollout.ts';

/** To `keep` rules and budgets, a roll-out is an instance refresh. */
export const RULE_CAUSE = 'INSTANCE_REFRESH';

const LEAST_BOOT_LIMIT_MS = 15 * MINUTE;
/** A worker takes no jobs until instance metadata has a target state, or the instance is this old. */
const AWAITING_STATE_MS = 5 * MINUTE;

export interface FleetFacts {
  readonly group: Group;
  readonly members: readonly Member[];
  /** From `currentSources`. */
  readonly sources: readonly string[];
  /** EC2's launch times, for the instances that have no live worker to say. */
  readonly launchTimes: ReadonlyMap<string, number>;
  readonly policy: PolicySettings;
  readonly centralProtection: boolean;
  /** The instances run nothing but the worker, so one that has never started it is running no work. */
  readonly workerInstalled?: boolean;
  readonly now: number;
}

export class Roster {
  readonly facts: FleetFacts;
  /** When the roll-out began, which is now if the reconciler has yet to take it up. */
  readonly startedAt: number;
  /** How long a new instance gets to start its worker. */
  readonly bootLimitMs: number;
  /** The instances that count toward the desired capacity. */
  readonly counted: readonly Member[];
  readonly retired: readonly Member[];
  /** The old instances that may be retired, in the order in which they are. */
  readonly replaceable: readonly Member[];
  /** The old instances in service that may not: a rule or protection keeps them, or they have no live worker. */
  readonly kept: readonly Member[];
  /** The instances in service that the roll-out has launched, or that came up just before it. It judges the image by them. */
  readonly recent: readonly Member[];
  /** What was launched for an image that has since been superseded, and does not work. */
  readonly leftOver: readonly Member[];
  /** The capacity in service that takes jobs, or that an operator has drained. */
  readonly working: number;
  readonly #replacesAll: boolean;
  /** When the first began of the roll-outs that have taken over from one another. */
  readonly #launchingSince: number;

  constructor(rollout: Rollout, facts: FleetFacts) {
    const { group, members, now } = facts;
    const { all = false, startedAt = now, launchingSince = startedAt } = rollout;
    this.facts = facts;
    this.startedAt = startedAt;
    this.#replacesAll = all;
    this.#launchingSince = launchingSince;
    this.bootLimitMs = Math.max(LEAST_BOOT_LIMIT_MS, group.bootMs);
    this.counted = members.filter(isCounted);
    this.retired = members.filter(isRetired);
    const serving = members.filter(isServing);
    const isLeftOver = (member: Member): boolean => this.isOld(member) && this.isFailed(member);
    this.leftOver = serving.filter(isLeftOver);
    const old = serving.filter((member) => this.isOld(member) && !isLeftOver(member));
    const mustStay = (member: Member): boolean => isDoubted(member) || this.isKept(member);
    this.kept = old.filter(mustStay);
    this.replaceable = this.#byZone(this.#inOrder(old.filter((one) => !mustStay(one) && !one.record?.claim)));
    this.recent = serving.filter((one) => !this.isOld(one) && this.launchedAt(one) >= startedAt - this.bootLimitMs);
    const recent = new Set(this.recent);
    this.working = totalCapacity(serving.filter((member) => this.#isWorking(member, recent.has(member))));
  }

  /** EC2 does not know an instance in its first moments. */
  launchedAt(member: Member): number {
    const { launchTimes, now } = this.facts;
    return (isDoubted(member) ? launchTimes.get(member.id) : member.record?.launchedAt) ?? now;
  }

  isOld(member: Member): boolean {
    return isOutdated(member, this.facts.sources) || (this.#replacesAll && this.launchedAt(member) < this.startedAt);
  }

  /** Whether its worker is really taking jobs. */
  isReady(member: Member): boolean {
    const { record } = member;
    if (!record || isDoubted(member) || isFailing(member)) return false;
    if (record.targetState !== undefined) return record.targetState === 'InService';
    return this.facts.now - record.launchedAt >= AWAITING_STATE_MS;
  }

  /** Whether it came up during the roll-out, and has no live worker or fails its jobs. */
  isFailed(member: Member): boolean {
    const isOurs = !this.isOld(member) || this.launchedAt(member) >= this.#launchingSince;
    return isOurs && (isDoubted(member) || isFailing(member));
  }

  #isWorking(member: Member, isRecent: boolean): boolean {
    const { record, recordState } = member;
    if (record?.claim) return false;
    // A new instance with an orphaned hold cannot be replaced, and too many of those stop the roll-out.
    if (record?.drain || (isRecent && recordState === 'orphaned-hold')) return true;
    return isRecent ? this.isReady(member) && !record?.cordon : !isDoubted(member) && !this.isFailed(member);
  }

  /** The new instances whose worker has yet to be heard from. */
  get starting(): Member[] {
    const launching = this.counted.filter((member) => !isServing(member) && !this.isOld(member));
    return [...launching, ...this.recent.filter(({ recordState }) => recordState === 'unknown')];
  }

  /** The capacity in service that has no live worker, for reasons that have nothing to do with the roll-out. */
  get dead(): number {
    const others = new Set([...this.recent, ...this.leftOver]);
    const isDead = (member: Member): boolean => isDoubted(member) && !member.record?.drain && !others.has(member);
    return totalCapacity(this.counted.filter(isServing).filter(isDead));
  }

  /** Rule 1: an instance that no worker has ever spoken for may be running work that takes no holds. */
  mayRunUnknownWork({ recordState }: Member): boolean {
    return recordState === 'unknown' && !this.facts.workerInstalled;
  }

  /** Protection that the reconciler did not set shows that someone wants to keep the instance. */
  isProtected(member: Member): boolean {
    return member.protected && !this.facts.centralProtection;
  }

  /** @param idleMs by default, the rules are asked whether it could go once it has been idle for long enough */
  isKept(member: Member, idleMs?: number): boolean {
    return this.isProtected(member) || this.verdict(member, idleMs)?.kind === 'vetoed';
  }

  verdict({ record }: Member, idleMs: number = Number.POSITIVE_INFINITY): RuleVerdict | undefined {
    const { policy, group, now } = this.facts;
    return record && askRules(policy, record, idleMs, { cause: RULE_CAUSE, group: group.name, now });
  }

  /**
   * Those that take no jobs anyway go first, and then the user's `prefer` rules decide. Idle ones come before busy ones,
   * since they give their share of the surge back at once.
   */
  #inOrder(members: readonly Member[]): Member[] {
    const ranked = members.map((member) => {
      const verdict = this.verdict(member);
      const { record, recordState, oldestJobAt = 0 } = member;
      const scores = verdict?.kind === 'allowed' ? verdict.scores : [];
      return { member, rank: [Number(!record?.cordon), ...scores, Number(recordState === 'busy'), oldestJobAt] };
    });
    ranked.sort((a, b) => {
      const index = a.rank.findIndex((score, at) => score !== b.rank[at]);
      const isFirst = index < 0 ? a.member.id < b.member.id : (a.rank[index] ?? 0) < (b.rank[index] ?? 0);
      return isFirst ? -1 : 1;
    });
    return ranked.map(({ member }) => member);
  }

  /** Takes from the fullest zone first, as Auto Scaling does. It would otherwise rebalance, and launch more instances. */
  #byZone(ordered: readonly Member[]): Member[] {
    const zones = Map.groupBy(this.counted, ({ zone }) => zone);
    const left = new Map([...zones].map(([zone, members]) => [zone, totalCapacity(members)]));
    const ranked = ordered.map((member) => {
      const fullness = left.get(member.zone) ?? 0;
      left.set(member.zone, fullness - member.weight);
      return { member, fullness, isOutOfWork: Number(member.record?.cordon !== undefined) };
    });
    return ranked.sort((a, b) => b.isOutOfWork - a.isOutOfWork || b.fullness - a.fullness).map(({ member }) => member);
  }
}
