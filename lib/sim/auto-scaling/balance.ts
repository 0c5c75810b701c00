// Decides where capacity is added and removed. Auto Scaling balances purchase options first, then zones, and only then
// applies a policy's order.
import type { Market } from '../../core/names.ts';
import type { Instance } from './instance.ts';

/** The zones, capacity and mix of purchase options that the group aims for. */
export interface GroupShape {
  readonly zones: readonly string[];
  readonly desired: number;
  readonly onDemandPercentage: number;
}

export type Order = (a: Instance, b: Instance) => number;
type Unit = Pick<Instance, 'zone' | 'market' | 'weight'>;

/** Capacity by zone and by purchase option. */
export class Spread {
  readonly #shape: GroupShape;
  readonly #zones = new Map<string, number>();
  readonly #markets: Record<Market, number> = { 'on-demand': 0, spot: 0 };

  constructor(shape: GroupShape, instances: readonly Unit[]) {
    this.#shape = shape;
    for (const instance of instances) this.add(instance);
  }

  add({ zone, market, weight }: Unit, sign: 1 | -1 = 1): void {
    this.#zones.set(zone, this.capacityIn(zone) + sign * weight);
    this.#markets[market] += sign * weight;
  }

  capacityIn(zone: string): number {
    return this.#zones.get(zone) ?? 0;
  }

  /**
   * Returns a zone's capacity. A zone that was removed from the group counts as fuller than any other, so that it is
   * emptied first.
   */
  fullness(zone: string): number {
    return this.#shape.zones.includes(zone) ? this.capacityIn(zone) : Number.MAX_SAFE_INTEGER;
  }

  /** How far a purchase option is over its share. The share is rounded in favour of on-demand. */
  excess(market: Market): number {
    const { desired, onDemandPercentage } = this.#shape;
    const onDemand = Math.ceil((desired * onDemandPercentage) / 100);
    return this.#markets[market] - (market === 'spot' ? desired - onDemand : onDemand);
  }

  neediestMarket(): Market {
    const { onDemandPercentage } = this.#shape;
    if (onDemandPercentage === 0) return 'spot';
    return onDemandPercentage < 100 && this.excess('spot') < this.excess('on-demand') ? 'spot' : 'on-demand';
  }
}

export const placeKey = ({ zone, market }: Pick<Instance, 'zone' | 'market'>): string => `${zone} ${market}`;

/** Takes candidates out of `spread`, up to `capacity` and never beyond it. */
export function takeFrom(spread: Spread, candidates: readonly Instance[], capacity: number, order: Order): Instance[] {
  const lastFirst = candidates.toSorted(order).reverse();
  const stacks = [...Map.groupBy(lastFirst, placeKey).values()];
  const taken: Instance[] = [];
  const byBalance: Order = (a, b) =>
    spread.excess(b.market) - spread.excess(a.market) ||
    spread.fullness(b.zone) - spread.fullness(a.zone) ||
    order(a, b);
  for (let left = capacity; left > 0; ) {
    const [next] = stacks.flatMap((stack) => stack.at(-1) ?? []).sort(byBalance);
    if (!next) break;
    stacks.find((stack) => stack.at(-1) === next)?.pop();
    if (next.weight > left) continue;
    left -= next.weight;
    spread.add(next, -1);
    taken.push(next);
  }
  return taken;
}

/**
 * Returns the candidates that Auto Scaling suggests to a policy. They have a purchase option that is to shrink, and are
 * in a zone that is to shrink or is just as full.
 */
export function overfull(spread: Spread, candidates: readonly Instance[], planned: readonly Instance[]): Instance[] {
  const markets = new Set(planned.map(({ market }) => market));
  const zones = new Set(planned.map(({ zone }) => zone));
  const ofMarket = candidates.filter(({ market }) => markets.has(market));
  const fullest = ofMarket.reduce((most, { zone }) => Math.max(most, spread.fullness(zone)), 0);
  return ofMarket.filter(({ zone }) => zones.has(zone) || spread.fullness(zone) === fullest);
}

export interface Move {
  readonly from: Instance;
  readonly toZone: string;
}

/**
 * Returns the moves that even out the zones. Together they are at most 10% of the desired capacity, or one instance.
 */
export function movesToBalance(
  spread: Spread,
  candidates: readonly Instance[],
  openZones: readonly string[],
  desired: number,
): Move[] {
  const byZone = Map.groupBy(candidates.toReversed(), ({ zone }) => zone);
  const moves: Move[] = [];
  for (let margin = Math.floor(desired / 10); ; ) {
    const [toZone] = openZones.toSorted((a, b) => spread.fullness(a) - spread.fullness(b));
    const [from] = [...byZone.values()]
      .flatMap((stack) => stack.at(-1) ?? [])
      .sort((a, b) => spread.fullness(b.zone) - spread.fullness(a.zone));
    if (!from || toZone === undefined || (moves.length > 0 && from.weight > margin)) return moves;
    if (spread.fullness(from.zone) - spread.fullness(toZone) <= from.weight) return moves;
    byZone.get(from.zone)?.pop();
    spread.add(from, -1);
    spread.add({ ...from, zone: toZone });
    margin -= from.weight;
    moves.push({ from, toZone });
  }
}
