// What idlefence saves, or costs, against the peers that size their own fleets.
import { flatGroup, least } from 'd3-array';
import { type Result, rounded } from './results.ts';
import type { StrategyName } from './strategy.ts';

export interface Saving {
  readonly scenario: string;
  /** The peer with the lowest bill, of those that met the target wait and that a fleet on SQS can use. */
  readonly bestPeer: StrategyName | null;
  /** The share of that peer's instance-hours that idlefence saves. It is null unless both met the target wait. */
  readonly shareOfBill: number | null;
  /** The same saving in dollars, less idlefence's own cost. It needs a price. */
  readonly netDollarsAMonth: number | null;
}

/** A central scheduler chooses the instance for each job, which SQS cannot. */
const NOT_ON_SQS: StrategyName = 'bin-packed';

export const wasteHours = ({ billedInstanceHours, workInstanceHours }: Result): number =>
  billedInstanceHours - workInstanceHours;

/** Returns a saving for each scenario that has `scaling`. */
export function savingsByScenario(results: readonly Result[]): Saving[] {
  const scaled = results.filter(({ metTargetWait }) => metTargetWait !== null);
  return flatGroup(scaled, ({ scenario }) => scenario).map(([scenario, own]) => {
    const met = own.filter(({ metTargetWait }) => metTargetWait);
    const ours = met.find(({ strategy }) => strategy === 'idlefence');
    const peers = met.filter((one) => one !== ours && one.strategy !== NOT_ON_SQS);
    const best = least(peers, (one) => one.billedInstanceHours);
    if (!ours || !best)
      return { scenario, bestPeer: best?.strategy ?? null, shareOfBill: null, netDollarsAMonth: null };
    const savedHours = best.billedInstanceHours - ours.billedInstanceHours;
    return {
      scenario,
      bestPeer: best.strategy,
      shareOfBill: rounded(savedHours / (best.billedInstanceHours || ours.billedInstanceHours || 1)),
      netDollarsAMonth: ours.dollarsAMonth === null ? null : rounded((best.dollarsAMonth ?? 0) - ours.dollarsAMonth),
    };
  });
}

/**
 * Returns idlefence's waste as a multiple of a peer's: the geometric mean over the scenarios in which both met the target
 * wait and wasted something.
 */
export function wasteRatio(results: readonly Result[], peer: StrategyName): { times: number; scenarios: number } {
  const comparable = results.filter((one) => one.metTargetWait && wasteHours(one) > 0);
  const ratios = flatGroup(comparable, ({ scenario }) => scenario).flatMap(([, own]) => {
    const [ours, theirs] = ['idlefence', peer].map((name) => own.find(({ strategy }) => strategy === name));
    return ours && theirs ? wasteHours(ours) / wasteHours(theirs) : [];
  });
  return {
    times: ratios.reduce((product, ratio) => product * ratio, 1) ** (1 / ratios.length),
    scenarios: ratios.length,
  };
}
