// idlefence as a strategy: the shipped policy and the shipped worker, with their default settings.
import type { AutoScalingScaleInEvent, AutoScalingScaleInResult } from 'aws-lambda';
import type { Store } from '../fence/ports.ts';
import { answerEvent } from '../policy/call.ts';
import { SimulatedMachine } from '../sim/machine.ts';
import { MemoryStore } from '../sim/memory-store.ts';
import { simulatedSettings } from '../sim/worker.ts';
import type { Network } from './network.ts';
import type { Strategy, StrategyContext } from './strategy.ts';

/**
 * Returns a store that charges for each request as DynamoDB does. A record fits in one capacity unit. Moving it in the
 * index costs one write to remove the entry and another to add it.
 */
function billedStore(network: Network): Store {
  const store = new MemoryStore();
  const positions = new Map<string, string | undefined>();
  function call<Result>(item: 'read' | 'write', units: number, send: () => Promise<Result>): Promise<Result> {
    network.charge(item, units);
    return network.call('dynamodb', send);
  }
  return {
    get: (arns) => call('read', arns.length, () => store.get(arns)),
    list: (range, limit) => call('read', 1, () => store.list(range, limit)),
    remove: (arn, expected) => call('write', 1, () => store.remove(arn, expected)),
    async swap(next, expected) {
      const swapped = await call('write', 1, () => store.swap(next, expected));
      const before = positions.get(next.arn);
      if (swapped && before !== next.position) {
        network.charge('write', [before, next.position].filter(Boolean).length);
        positions.set(next.arn, next.position);
      }
      return swapped;
    },
  };
}

export function fenced({ runtime, network, slots, rules, runs }: StrategyContext): Strategy {
  const store = billedStore(network);
  const settings = simulatedSettings({ concurrency: slots });

  async function policy(event: AutoScalingScaleInEvent): Promise<AutoScalingScaleInResult> {
    const { request, response, fault } = await answerEvent(event, runtime, () => ({ settings: rules, store }));
    if (!request) throw new Error(fault?.detail);
    return response;
  }
  return {
    group: { policy: (event) => network.call('lambda', () => policy(event)) },
    boot: (instance, queue) => new SimulatedMachine(instance, { runtime, store, queue, settings, runs }),
  };
}
