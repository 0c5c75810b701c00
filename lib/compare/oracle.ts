import { max, sort } from 'd3-array';
import type { Instance } from '../sim/auto-scaling.ts';
import { PlainWorker } from './plain-worker.ts';
import type { Strategy, StrategyContext } from './strategy.ts';

/**
 * Knows when each running job ends. It stops the instances that will be free first, and ends each in that very instant.
 * It waits for no request and no round of Auto Scaling, minds no zone, and declines to rebalance.
 */
export function oracle(stage: StrategyContext): Strategy {
  const workers = new Map<Instance, PlainWorker>();
  let outdated = new Set<Instance>();
  const freeAt = (instance: Instance): number =>
    max(workers.get(instance)?.running ?? [], ({ startedAt, job }) => startedAt + Number.parseInt(job.body, 10)) ?? 0;

  function plan(): void {
    const { inService, desiredCapacity } = stage.group();
    for (const [rank, instance] of sort(inService, freeAt).entries()) {
      const goes = rank < inService.length - desiredCapacity || outdated.has(instance);
      workers.get(instance)?.[goes ? 'drain' : 'resume']();
    }
  }
  return {
    group: { policy: () => ({ InstanceIDs: [] }) },
    boot(instance, queue) {
      const onDrained = (): void => {
        if (workers.delete(instance)) stage.group().terminate(instance.id, 'manual');
      };
      const worker = new PlainWorker(instance, queue, stage, { onDrained });
      workers.set(instance, worker);
      return worker;
    },
    onChange(refreshing) {
      if (refreshing) outdated = new Set(stage.group().inService);
      plan();
    },
  };
}
