// What people do without idlefence, each at its best.
import type { AutoScalingScaleInEvent, AutoScalingScaleInResult } from 'aws-lambda';
import type { Queue } from '../core/ports.ts';
import { HOUR, SECOND } from '../core/timing.ts';
import type { HookOptions, Instance } from '../sim/auto-scaling.ts';
import { PlainWorker, type WorkerHooks } from './plain-worker.ts';
import type { Strategy, StrategyContext } from './strategy.ts';

/** The longest timeout that there is. With its heartbeats, the hook outlasts any job. */
const HOOK: HookOptions = { name: 'drain', heartbeatTimeoutMs: 2 * HOUR, defaultResult: 'CONTINUE' };
const NOTICE_MS = SECOND;

export const defaultPolicy = (stage: StrategyContext): Strategy => ({
  boot: (instance, queue) => new PlainWorker(instance, queue, stage),
});

/** An instance that is told to go takes no more jobs, and completes the hook the moment that it is idle. */
function withHook(stage: StrategyContext, hooksOf: (instance: Instance) => WorkerHooks): Strategy {
  const workers = new Map<string, PlainWorker>();
  const ask = (action: () => void): void =>
    void stage.network.call('autoScaling', async () => action()).catch(() => {});

  function onNotice(id: string): void {
    const worker = workers.get(id);
    const beat = (): void => {
      ask(() => stage.group().recordLifecycleActionHeartbeat(HOOK.name, id));
      worker?.runtime.clock.after(HOUR, beat);
    };
    worker?.runtime.clock.after(NOTICE_MS, () => worker.drain());
    worker?.runtime.clock.after(HOUR, beat);
  }
  function boot(instance: Instance, queue: Queue): PlainWorker {
    if (workers.size === 0) stage.group().onLifecycleNotice(({ EC2InstanceId }) => onNotice(EC2InstanceId));
    const onDrained = (): void => ask(() => stage.group().completeLifecycleAction(HOOK.name, instance.id));
    const worker = new PlainWorker(instance, queue, stage, { ...hooksOf(instance), onDrained });
    workers.set(instance.id, worker);
    return worker;
  }
  return { group: { terminationHook: HOOK }, boot };
}

export const drainingHook = (stage: StrategyContext): Strategy => withHook(stage, () => ({}));

/** Protected from before its first job starts until its last has ended. The hook catches whatever slips between. */
export const protectionAndHook = (stage: StrategyContext): Strategy => ({
  ...withHook(stage, ({ id }) => ({
    announce: (busy) => stage.network.call('autoScaling', async () => stage.group().setInstanceProtection([id], busy)),
  })),
  // Waiting for a busy instance to lose its protection would fail the refresh, and the hook makes it safe not to.
  refresh: { scaleInProtectedInstances: 'Refresh' },
});

/** A worker writes that it is busy before it starts a job, and the Lambda reads that consistently. */
export function readOnlyLambda(stage: StrategyContext): Strategy {
  const { network } = stage;
  const idle = new Set<string>();

  async function policy({ Instances, Cause }: AutoScalingScaleInEvent): Promise<AutoScalingScaleInResult> {
    // A scale-in may take an instance from any zone. Auto Scaling trims the answer to what it needs, by zone.
    const all =
      Cause === 'SCALE_IN'
        ? stage.group().inService.map(({ id }) => id)
        : Instances.map(({ InstanceId }) => InstanceId);
    network.charge('read', all.length);
    return { InstanceIDs: await network.call('dynamodb', async () => all.filter((id) => idle.has(id))) };
  }
  function boot(instance: Instance, queue: Queue): PlainWorker {
    idle.add(instance.id);
    function announce(busy: boolean): Promise<unknown> {
      network.charge('write');
      return network.call('dynamodb', async () => idle[busy ? 'delete' : 'add'](instance.id));
    }
    return new PlainWorker(instance, queue, stage, { announce });
  }
  return { group: { policy: (event) => network.call('lambda', () => policy(event)) }, boot };
}
