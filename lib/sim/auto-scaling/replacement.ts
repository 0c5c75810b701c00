// Instance refresh and maximum instance lifetime: both replace outdated instances within a healthy range.
import type { Fleet } from './fleet.ts';
import { type Instance, totalCapacity } from './instance.ts';
import type { HealthyRange } from './options.ts';

export interface ReplacementTerms {
  readonly cause: 'INSTANCE_REFRESH' | 'MAX_INSTANCE_LIFETIME';
  readonly range: HealthyRange;
  /** The instances in service that are to be replaced, protected ones included. */
  readonly outdated: readonly Instance[];
  readonly overridesProtection: boolean;
  /**
   * While a refresh waits for terminating instances, it begins no new batch. Launches still make up the desired
   * capacity.
   */
  readonly waiting?: boolean;
}

export interface Allowance {
  /** The outdated instances that can be terminated. */
  readonly outgoing: readonly Instance[];
  /** The capacity to launch up to. */
  readonly target: number;
  /** The capacity that may be terminated now. */
  readonly spare: number;
}

/** When an instance in service starts to count as healthy. */
export function warmAt({ inServiceAt = Number.POSITIVE_INFINITY }: Instance, { warmupMs = 0 }: HealthyRange): number {
  return inServiceAt + warmupMs;
}

export function allowanceFor(fleet: Fleet, replacement: ReplacementTerms, now: number): Allowance {
  const { range, outdated, overridesProtection } = replacement;
  const { desired } = fleet;
  const outgoing = outdated.filter(({ protectedFromScaleIn }) => overridesProtection || !protectedFromScaleIn);
  let least = Math.ceil((desired * (range.minHealthyPercentage ?? 90)) / 100);
  let most = Math.floor((desired * (range.maxHealthyPercentage ?? 100)) / 100);
  const heaviest = outgoing.reduce((weight, instance) => Math.max(weight, instance.weight), 0);
  if (range.maxHealthyPercentage === undefined) least = Math.min(least, most - heaviest);
  else most = Math.max(most, least + heaviest);

  const old = new Set(outdated);
  const healthy = fleet.inState('InService').filter((member) => old.has(member) || warmAt(member, range) <= now);
  const target = Math.min(most, desired + totalCapacity(outgoing));
  if (replacement.waiting) {
    const launched = totalCapacity(fleet.inState('Pending', 'InService'));
    return { outgoing, target: Math.min(target, Math.max(desired, launched)), spare: 0 };
  }
  return { outgoing, target, spare: Math.min(totalCapacity(outgoing), totalCapacity(healthy) - least) };
}
