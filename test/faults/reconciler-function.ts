import { queueNameIn } from '../../lib/core/names.ts';
import { readSetting } from '../../lib/core/settings.ts';
import type { AutoScaling } from '../../lib/fleet/auto-scaling.ts';
import type { QueueDepth } from '../../lib/fleet/queues.ts';
import type { AutoScalingGroup, Instance } from '../../lib/sim/auto-scaling.ts';
import { SimulatedReconciler } from '../../lib/sim/reconciler.ts';
import { wired } from '../../lib/sim/wire.ts';
import { Alarms } from './alarms.ts';
import type { Plan } from './plan.ts';
import { Process } from './process.ts';
import type { TerminationChecker } from './termination-checker.ts';
import type { TrialServices } from './trial-services.ts';

const DELIVERIES = { 'notice-lost': 0, 'notice-duplicated': 2 } as const;

/** Returns the same API, and shows the checker each call that lets an instance go, as it arrives. */
function watched(
  autoScaling: AutoScaling,
  group: AutoScalingGroup,
  terminationChecker: TerminationChecker,
): AutoScaling {
  const find = (id: string): Instance | undefined =>
    group.instances.concat(group.warmPool).find((one) => one.id === id);
  return {
    ...autoScaling,
    completeHook(name, hook, claim) {
      if (find(claim.instanceId)?.state.endsWith(':Wait')) terminationChecker.hookCompleted(claim.instanceId);
      return autoScaling.completeHook(name, hook, claim);
    },
    async liftProtection(name, claims) {
      terminationChecker.unprotected(claims.map(({ instanceId }) => instanceId));
      await autoScaling.liftProtection(name, claims);
    },
    terminate(claim) {
      const instance = find(claim.instanceId);
      if (instance) terminationChecker.terminating(instance);
      return autoScaling.terminate(claim);
    },
  };
}

/** The shipped reconciler, behind the same network as the rest, with the alarms on what it publishes. */
export class ReconcilerFunction extends SimulatedReconciler {
  readonly process: Process;
  readonly alarms: Alarms;
  readonly longestJobMs: number;
  /** The reconciler is not called until this time, as when its schedule is disabled or its concurrency is 0. */
  downUntil = 0;

  constructor(
    { world, network, table, terminationChecker, messageChecker }: TrialServices,
    group: AutoScalingGroup,
    options: NonNullable<Plan['reconciler']> & { readonly targetWait?: string },
  ) {
    const process = new Process(world, 'reconciler', { skewMs: 0 });
    const store = wired(table, network.wire(process, 'DynamoDB'));
    const deliveries = (): number => {
      const fault = world.draw('notice');
      return fault ? DELIVERIES[fault] : 1;
    };
    const time = { clock: process.clock, random: world.random };
    const depth = async (url: string): Promise<QueueDepth> => messageChecker.depthOf(queueNameIn(url));
    super({ group, store, time }, { ...options, deliveries, depth, queueUrls: world.plan.worker.queueUrl });
    this.process = process;
    this.longestJobMs = readSetting('longestJob', options.longestJob, {});
    this.alarms = new Alarms(world, this.longestJobMs);
    const wire = network.wire(process, 'Auto Scaling');
    const wiring: Partial<typeof this.services> = {
      autoScaling: wired(watched(this.services.autoScaling, group, terminationChecker), wire),
      ec2: wired(this.services.ec2, wire),
      queues: wired(this.services.queues, network.wire(process, 'SQS')),
      log: (entry) => world.logged(process.name, entry),
      publish: (_, metrics) => this.alarms.published(metrics),
    };
    Object.assign(this.services, wiring);
  }

  override async invoke(event?: unknown): Promise<void> {
    if (this.process.clock.monotonic() >= this.downUntil) await super.invoke(event);
  }
}
