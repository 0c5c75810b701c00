import type { Runtime } from '../core/clock.ts';
import type { LogEntry } from '../core/ports.ts';
import { PASS_MS, SECOND } from '../core/timing.ts';
import type { Store } from '../fence/ports.ts';
import type { QueueDepth } from '../fleet/queues.ts';
import { reconcile } from '../reconciler/pass.ts';
import { type ReconcilerOptions, type ReconcilerSettings, readReconcilerSettings } from '../reconciler/settings.ts';
import type { ReconcilerServices } from '../reconciler/step.ts';
import { stoppableClock } from './auto-scaling/timers.ts';
import type { AutoScalingGroup, LifecycleNotice } from './auto-scaling.ts';
import { simulatedAliasArn, simulatedAutoScaling, simulatedEc2 } from './group-services.ts';

export interface SimulatedReconcilerOptions extends ReconcilerOptions {
  /** How many times a lifecycle notice is delivered: 0 loses it, and 2 repeats it. @default 1 */
  deliveries?(notice: LifecycleNotice): number;
  /** With `targetWait`: reads a queue's depth. @default the depth of the cluster's `queue` */
  depth?(queueUrl: string): Promise<QueueDepth>;
}

interface Parts {
  readonly group: AutoScalingGroup;
  readonly store: Store;
  readonly time: Runtime;
  readonly queue?: { readonly depth: QueueDepth };
}

const BATCHING_WINDOW_MS = 5 * SECOND;

/**
 * The shipped reconciler on the model, with its schedule, its notices and its ticks: `new SimulatedReconciler(cluster)`.
 * Unless told otherwise, it expects the policy, the hook and the protection that the group has at that moment.
 */
export class SimulatedReconciler {
  /** The latest value of each metric. */
  readonly metrics: Record<string, number> = {};
  readonly logs: LogEntry[] = [];
  readonly services: ReconcilerServices;
  readonly #settings: ReconcilerSettings;
  readonly #triggers: ReturnType<typeof stoppableClock>;
  readonly #queue: { readonly body: string }[] = [];

  constructor(
    { group, store, time, queue }: Parts,
    { deliveries = () => 1, depth, ...options }: SimulatedReconcilerOptions = {},
  ) {
    this.#settings = readReconcilerSettings({
      group: group.options.name,
      aliasArn: group.hasPolicy ? simulatedAliasArn(group) : undefined,
      hook: group.terminationHook?.name,
      centralProtection: group.options.newInstancesProtected,
      queueUrls: ['https://sqs.invalid/0/jobs'],
      tickQueueUrl: 'https://sqs.invalid/0/ticks',
      ...options,
    });
    this.services = {
      clock: time.clock,
      random: time.random,
      store,
      autoScaling: simulatedAutoScaling(group),
      ec2: simulatedEc2(group),
      queues: {
        async depth(queueUrl) {
          if (depth) return depth(queueUrl);
          if (!queue) throw new Error('A simulated reconciler with a targetWait needs a queue.');
          return queue.depth;
        },
        send: async (_, messages) => {
          for (const { body, delayMs } of messages)
            this.#triggers.after(delayMs, () => void this.invoke({ Records: [{ body }] }));
        },
      },
      lastRead: {},
      log: (entry) => this.logs.push(entry),
      publish: (_, counts) => Object.assign(this.metrics, counts),
    };
    this.#triggers = stoppableClock(time.clock);
    this.#schedule();
    group.onLifecycleNotice((detail) => {
      for (let left = deliveries(detail); left > 0; left--) {
        if (this.#queue.push({ body: JSON.stringify({ detail }) }) > 1) continue;
        this.#triggers.after(BATCHING_WINDOW_MS, () => void this.invoke({ Records: this.#queue.splice(0) }));
      }
    });
  }

  /** Calls the reconciler. With no event, it makes a whole pass, as on its schedule. */
  invoke(event: unknown = {}): Promise<void> {
    return reconcile(event, this.#settings, this.services);
  }

  /** Stops the schedule and the notices. A call that is under way continues. */
  stop(): void {
    this.#triggers.stop();
  }

  #schedule(): void {
    this.#triggers.after(PASS_MS, () => {
      this.#schedule();
      void this.invoke();
    });
  }
}
