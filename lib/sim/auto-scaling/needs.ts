// Computes what a group needs to launch or terminate at one moment. Nothing here changes the group.
import type { Cause } from '../../core/names.ts';
import { type Move, movesToBalance, overfull, Spread, takeFrom } from './balance.ts';
import { oldestFirst } from './built-in-policies.ts';
import type { Fleet } from './fleet.ts';
import { type Instance, totalCapacity } from './instance.ts';
import type { PolicyQuestion } from './policy-call.ts';
import { allowanceFor, type ReplacementTerms } from './replacement.ts';

export interface Need extends PolicyQuestion {
  /** The most capacity that may go. */
  readonly capacity: number;
  /** What the built-in policies choose from. */
  readonly candidates: readonly Instance[];
  readonly overridesProtection: boolean;
  /** The moves of a `REBALANCE`, which launches instances and leaves the terminations to a later scale-in. */
  readonly moves: readonly Move[];
}

export interface Needs {
  /** The capacity to launch up to. */
  readonly target: number;
  /** The instances that launches are to replace. */
  readonly outgoing: readonly Instance[];
  readonly need?: Need;
  /** There is too much capacity, and all of it is protected. */
  readonly allProtected: boolean;
}

export const currentSpread = (fleet: Fleet): Spread => new Spread(fleet, fleet.inState('Pending', 'InService'));

/** Plans to take the oldest instances, so that each round sends the same event for as long as nothing changes. */
export function needFor(fleet: Fleet, cause: Cause, candidates: readonly Instance[], capacity: number): Need {
  const planned = takeFrom(currentSpread(fleet), candidates, capacity, oldestFirst);
  const offered = cause === 'MAX_INSTANCE_LIFETIME' ? candidates : overfull(currentSpread(fleet), candidates, planned);
  return { cause, capacity, candidates, planned, offered, overridesProtection: false, moves: [] };
}

function rebalancing(fleet: Fleet, candidates: readonly Instance[]): Need | undefined {
  if (fleet.launchesPaused || fleet.inState('Pending').length > 0) return undefined;
  const moves = movesToBalance(currentSpread(fleet), candidates, fleet.openZones, fleet.desired);
  if (moves.length === 0) return undefined;
  const planned = moves.map(({ from }) => from);
  const offered = overfull(currentSpread(fleet), candidates, planned);
  const capacity = totalCapacity(planned);
  return { cause: 'REBALANCE', capacity, candidates, planned, offered, overridesProtection: false, moves };
}

/** A group acts on one cause at a time: scale-in first, then replacement, then rebalancing. */
export function computeNeeds(
  fleet: Fleet,
  replacement: ReplacementTerms | undefined,
  { now, listsProtected }: { readonly now: number; readonly listsProtected: boolean },
): Needs {
  const isListed = ({ protectedFromScaleIn }: Instance): boolean => listsProtected || !protectedFromScaleIn;
  const inService = fleet.inState('InService');
  const listed = inService.filter(isListed);
  const { target, outgoing, spare } = replacement
    ? allowanceFor(fleet, replacement, now)
    : { target: fleet.desired, outgoing: [], spare: 0 };
  // A launch under way counts only once it is in service, which is why rebalancing ends in a separate scale-in.
  const surplus = totalCapacity(inService) - target;

  function firstNeed(): Need | undefined {
    const scaleIn = surplus > 0 ? needFor(fleet, 'SCALE_IN', listed, surplus) : undefined;
    if (scaleIn?.planned.length) return scaleIn;
    if (replacement && spare > 0) {
      const { cause, outdated, overridesProtection } = replacement;
      const replacing = needFor(fleet, cause, listsProtected ? outdated : outgoing, spare);
      if (replacing.planned.length > 0) return { ...replacing, overridesProtection };
    }
    // With weights, a surplus smaller than any instance can remain. A larger one blocks rebalancing, which would add to
    // it.
    const settled = inService.every(({ weight }) => weight > surplus);
    const replacing = replacement?.cause === 'INSTANCE_REFRESH' || outgoing.length > 0;
    return settled && !replacing ? rebalancing(fleet, listed) : undefined;
  }

  const allProtected = surplus > 0 && inService.every(({ protectedFromScaleIn }) => protectedFromScaleIn);
  return { target, outgoing, need: firstNeed(), allProtected };
}
