// The strategies that people use without idlefence, each configured as well as it can be.
import type { AutoScalingScaleInEvent, AutoScalingScaleInResult } from 'aws-lambda';
import { sort } from 'd3-array';
import type { Queue } from '../core/ports.ts';
import { HOUR, SECOND } from '../core/timing.ts';
import type { HookOptions, Instance } from '../sim/auto-scaling.ts';
import { PlainWorker, type WorkerHooks } from './plain-worker.ts';
import type { Strategy, StrategyContext } from './strategy.ts';

/** The hook has the longest timeout that AWS allows. With heartbeats, it outlasts any job. */
const HOOK: HookOptions = { name: 'drain', heartbeatTimeoutMs: 2 * HOUR, defaultResult: 'CONTINUE' };
const NOTICE_MS = SECOND;
const CHOOSE_EVERY_MS = 10 * SECOND;

export const defaultPolicy = (context: StrategyContext): Strategy => ({
  boot: (instance, queue) => new PlainWorker(instance, queue, context),
});

/** An instance that is told to go takes no more jobs, and completes the hook the moment that it is idle. */
function withHook(
  context: StrategyContext,
  hooksFor: (instance: Instance) => WorkerHooks,
  workers = new Map<string, PlainWorker>(),
): Strategy {
  const ask = (action: () => void): void =>
    void context.network.call('autoScaling', async () => action()).catch(() => {});

  function onNotice(id: string): void {
    const worker = workers.get(id);
    const beat = (): void => {
      ask(() => context.group().recordLifecycleActionHeartbeat(HOOK.name, id));
      worker?.runtime.clock.after(HOUR, beat);
    };
    worker?.runtime.clock.after(NOTICE_MS, () => worker.drain());
    worker?.runtime.clock.after(HOUR, beat);
  }
  function boot(instance: Instance, queue: Queue): PlainWorker {
    if (workers.size === 0) context.group().onLifecycleNotice(({ EC2InstanceId }) => onNotice(EC2InstanceId));
    function onDrained(): void {
      if (instance.state !== 'InService') ask(() => context.group().completeLifecycleAction(HOOK.name, instance.id));
    }
    const worker = new PlainWorker(instance, queue, context, { ...hooksFor(instance), onDrained });
    workers.set(instance.id, worker);
    return worker;
  }
  return { group: { terminationHook: HOOK }, boot };
}

export const drainingHook = (context: StrategyContext): Strategy => withHook(context, () => ({}));

/**
 * An instance has scale-in protection while it runs a job. The hook catches one that is chosen just before it is
 * protected.
 */
export const protectionAndHook = (context: StrategyContext, workers?: Map<string, PlainWorker>): Strategy => ({
  ...withHook(
    context,
    ({ id }) => ({
      announce: (busy) =>
        context.network.call('autoScaling', async () => context.group().setInstanceProtection([id], busy)),
    }),
    workers,
  ),
  // A refresh that waited for a busy instance to lose its protection would fail. With the hook, it need not wait.
  refresh: { scaleInProtectedInstances: 'Refresh' },
});

/**
 * As `protectionAndHook`, and as many instances as are surplus stop taking jobs. They are the least loaded, chosen anew
 * at each change of capacity and every few seconds.
 */
export function protectionAndStop(context: StrategyContext): Strategy {
  const workers = new Map<string, PlainWorker>();
  const stopped = new Set<string>();

  function choose(): void {
    const { inService, desiredCapacity } = context.group();
    const ranked = sort(
      inService,
      ({ id }) => workers.get(id)?.running.size ?? 0,
      ({ id }) => !stopped.has(id),
    );
    for (const [rank, { id }] of ranked.entries()) {
      const stops = rank < inService.length - desiredCapacity;
      if (stops === stopped.has(id)) continue;
      stopped[stops ? 'add' : 'delete'](id);
      workers.get(id)?.[stops ? 'drain' : 'resume']();
    }
  }
  function keepChoosing(): void {
    choose();
    context.runtime.clock.after(CHOOSE_EVERY_MS, keepChoosing);
  }
  return { ...protectionAndHook(context, workers), start: keepChoosing, onChange: choose };
}

/** A worker writes that it is busy before it starts a job, and the Lambda reads that consistently. */
export function readOnlyLambda(context: StrategyContext): Strategy {
  const { network } = context;
  const idle = new Set<string>();

  async function policy({ Instances, Cause }: AutoScalingScaleInEvent): Promise<AutoScalingScaleInResult> {
    // A scale-in may take an instance from any zone. Auto Scaling trims the answer to what it needs, by zone.
    const all =
      Cause === 'SCALE_IN'
        ? context.group().inService.map(({ id }) => id)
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
    return new PlainWorker(instance, queue, context, { announce });
  }
  return { group: { policy: (event) => network.call('lambda', () => policy(event)) }, boot };
}
