import { max, sort } from 'd3-array';
import type { Instance } from '../sim/auto-scaling.ts';
import { PlainWorker } from './plain-worker.ts';
import type { Strategy, StrategyContext } from './strategy.ts';

/**
 * An ideal strategy that knows when each running job will end. It drains the instances that will be free first, and
 * terminates each the instant that it is. It waits for no request or round of Auto Scaling, ignores zones, and never
 * rebalances.
 */
export function oracle(context: StrategyContext): Strategy {
  const workers = new Map<Instance, PlainWorker>();
  let outdated = new Set<Instance>();
  const freeAt = (instance: Instance): number =>
    max(workers.get(instance)?.running ?? [], ({ startedAt, job }) => startedAt + Number.parseInt(job.body, 10)) ?? 0;

  function plan(): void {
    const { inService, desiredCapacity } = context.group();
    for (const [rank, instance] of sort(inService, freeAt).entries()) {
      const goes = rank < inService.length - desiredCapacity || outdated.has(instance);
      workers.get(instance)?.[goes ? 'drain' : 'resume']();
    }
  }
  return {
    group: { policy: () => ({ InstanceIDs: [] }) },
    boot(instance, queue) {
      const onDrained = (): void => {
        if (workers.delete(instance)) context.group().terminate(instance.id, 'manual');
      };
      const worker = new PlainWorker(instance, queue, context, { onDrained });
      workers.set(instance, worker);
      return worker;
    },
    onChange(refreshing) {
      if (refreshing) outdated = new Set(context.group().inService);
      plan();
    },
  };
}
