// idlefence as a strategy: the shipped policy, worker and reconciler, with their default settings.
import type { AutoScalingScaleInEvent, AutoScalingScaleInResult } from 'aws-lambda';
import { SCALING_METRICS } from '../core/names.ts';
import type { Surge } from '../core/surge.ts';
import { HOUR, SECOND } from '../core/timing.ts';
import type { Store } from '../fence/ports.ts';
import { answerEvent } from '../policy/call.ts';
import { SimulatedMachine } from '../sim/machine.ts';
import { MemoryStore } from '../sim/memory-store.ts';
import { SimulatedReconciler } from '../sim/reconciler.ts';
import { wired } from '../sim/wire.ts';
import { simulatedSettings } from '../sim/worker.ts';
import type { Network } from './network.ts';
import type { Strategy, StrategyContext } from './strategy.ts';

/**
 * Returns a store that charges for each request as DynamoDB does. An item fits in one capacity unit. Moving it in the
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

/** Lambda's event source mapping keeps up to five long polls open on the queue of ticks. */
const OPEN_POLLS = { count: 5, eachMs: 20 * SECOND };

/** The reconciler as the construct deploys it with `scaling` or `replaceOutdated`. Each call is billed for as long as it runs. */
class BilledReconciler extends SimulatedReconciler {
  readonly #network: Network;

  constructor({ runtime, network, queue, group, scaling, rollout, rules }: StrategyContext, store: Store) {
    const targetWait = scaling && (`${scaling.targetWaitMs}ms` as const);
    const replaceOutdated = rollout?.surge as Surge | undefined;
    super({ group: group(), store, time: runtime, queue }, { targetWait, replaceOutdated, policy: rules });
    const { min = 0, max = Number.POSITIVE_INFINITY } = scaling ?? {};
    this.#network = network;
    const { autoScaling, ec2, queues } = this.services;
    // The scenario's bounds are the group's minimum and maximum size.
    const describe: typeof autoScaling.describe = async (...asked) => {
      const described = await autoScaling.describe(...asked);
      return described && { ...described, minSize: min, maxSize: max };
    };
    Object.assign(this.services, {
      autoScaling: wired({ ...autoScaling, describe }, (send) => network.call('autoScaling', send)),
      ec2: wired(ec2, (send) => network.call('autoScaling', send)),
      queues: wired(queues, (send) => network.call('sqs', send)),
      log() {},
    });
    function chargeStanding(): void {
      network.charge('sqs', OPEN_POLLS.count);
      network.charge('metricHour', (Object.keys(SCALING_METRICS).length * OPEN_POLLS.eachMs) / HOUR);
      runtime.clock.after(OPEN_POLLS.eachMs, chargeStanding);
    }
    if (scaling) chargeStanding();
  }

  override invoke(event?: unknown): Promise<void> {
    const { clock } = this.services;
    // A tick is received and deleted.
    if (event) this.#network.charge('sqs', 2);
    return this.#network.call('lambda', async () => {
      const startedAt = clock.monotonic();
      await super.invoke(event);
      this.#network.charge('lambdaSecond', (clock.monotonic() - startedAt) / SECOND);
    });
  }
}

export function fenced(context: StrategyContext): Strategy {
  const { runtime, network, slots, rules, runs, scaling, rollout } = context;
  const store = billedStore(network);
  const settings = simulatedSettings({ concurrency: slots });

  async function policy(event: AutoScalingScaleInEvent): Promise<AutoScalingScaleInResult> {
    const { request, response, fault } = await answerEvent(event, runtime, () => ({ settings: rules, store }));
    if (!request) throw new Error(fault?.detail);
    return response;
  }
  return {
    group: { policy: (event) => network.call('lambda', () => policy(event)) },
    start: () => void ((scaling ?? rollout) && new BilledReconciler(context, store)),
    boot: (instance, queue) => new SimulatedMachine(instance, { runtime, store, queue, settings, runs }),
  };
}
