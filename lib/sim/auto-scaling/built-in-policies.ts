import type { Runtime } from '../../core/clock.ts';
import { HOUR } from '../../core/timing.ts';
import type { Order } from './balance.ts';
import type { Instance } from './instance.ts';
import type { BuiltInPolicy } from './options.ts';

export const oldestFirst: Order = (a, b) => a.launchedAt - b.launchedAt;

/** Each policy breaks the ties of the one before it, and chance breaks the last. */
export function builtInOrder(policies: readonly BuiltInPolicy[], { clock, random }: Runtime): Order {
  const now = clock.now();
  const intoHour = ({ launchedAt }: Instance): number => (now - launchedAt) % HOUR;
  const oldestTemplate: Order = (a, b) => a.version - b.version;
  const closestToHour: Order = (a, b) => intoHour(b) - intoHour(a);
  const orders: Record<BuiltInPolicy, Order> = {
    Default: (a, b) => oldestTemplate(a, b) || closestToHour(a, b),
    OldestInstance: oldestFirst,
    NewestInstance: (a, b) => oldestFirst(b, a),
    OldestLaunchTemplate: oldestTemplate,
    ClosestToNextInstanceHour: closestToHour,
  };
  const lots = new Map<Instance, number>();
  function drawLot(instance: Instance): number {
    const lot = lots.get(instance) ?? random.fraction();
    lots.set(instance, lot);
    return lot;
  }
  return (a, b) => policies.reduce((rank, policy) => rank || orders[policy](a, b), 0) || drawLot(a) - drawLot(b);
}
