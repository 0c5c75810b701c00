// Runs a trial: one strategy on one seed of one scenario.
import { range } from 'd3-array';
import { sleep } from '../core/clock.ts';
import { HOUR, SECOND } from '../core/timing.ts';
import type { PolicySettings } from '../policy/settings.ts';
import type { RefreshStatus } from '../sim/auto-scaling/refresh.ts';
import { AutoScalingGroup, type Instance } from '../sim/auto-scaling.ts';
import { SIMULATED_ACCOUNT } from '../sim/fakes.ts';
import type { SimulatedRun } from '../sim/machine.ts';
import { MemoryQueue } from '../sim/memory-queue.ts';
import { virtualTime } from '../sim/virtual-time.ts';
import { defaultPolicy, drainingHook, protectionAndHook, protectionAndStop, readOnlyLambda } from './alternatives.ts';
import { fenced } from './fenced.ts';
import type { History } from './measure.ts';
import { Network, noUsage } from './network.ts';
import { oracle } from './oracle.ts';
import { isPeer, type PeerName } from './peers/controllers.ts';
import { sweep } from './peers/sweep.ts';
import type { Scenario } from './scenario.ts';
import type { Strategy, StrategyContext, StrategyName } from './strategy.ts';
import { placeJobs, WarmUpQueue } from './warm-up.ts';
import { drawWorkload, randomStream } from './workload.ts';

const STRATEGIES: Record<Exclude<StrategyName, PeerName>, (context: StrategyContext) => Strategy> = {
  default: defaultPolicy,
  'draining-hook': drainingHook,
  'read-only-lambda': readOnlyLambda,
  'protection-and-hook': protectionAndHook,
  'protection-and-stop': protectionAndStop,
  'idlefence-refresh': fenced,
  idlefence: fenced,
  oracle,
};

/**
 * The initial instances boot at random in this time before the first job, so that their polls and heartbeats are spread
 * out.
 */
const START_UP_MS = 20 * SECOND;
const PROGRESS_STEPS = 20;

export interface Trial {
  readonly scenario: Scenario;
  readonly strategy: StrategyName;
  readonly seed: number;
}

/** @param onProgress is given the share of the trial that is done */
export async function runTrial(
  { scenario, strategy: name, seed }: Trial,
  rules: PolicySettings,
  onProgress?: (share: number) => void,
): Promise<History> {
  if (isPeer(name)) return sweep(name, scenario, seed, onProgress);
  const workload = drawWorkload(scenario, seed);
  const { arrivals, desired, from, to } = workload;
  const [{ capacity: instances }, ...changes] = desired;
  const { slots, scaling, launchMs } = scenario;
  const { clock, advance } = virtualTime();
  const runtimeFor = (use: Parameters<typeof randomStream>[1]) => ({ clock, random: randomStream(seed, use) });
  const zero = clock.now() + START_UP_MS;
  const at = (time: number, action: () => void): void => void clock.after(zero + time - clock.now(), action);

  const runs: SimulatedRun[] = [];
  const queueRuntime = runtimeFor('queue');
  const shared = new MemoryQueue(queueRuntime);
  const network = new Network(runtimeFor('network'), name === 'oracle');
  const rollout = name === 'idlefence' ? scenario.rollout : undefined;
  const strategy = STRATEGIES[name]({
    runtime: runtimeFor('strategy'),
    network,
    slots,
    rules,
    runs,
    scaling,
    rollout,
    queue: shared,
    group: () => group,
  });

  // A fleet that sizes itself shares one queue from the start.
  const until = scaling ? 0 : scenario.refresh ? from : (changes[0]?.at ?? to);
  const warmUpQueues = range(instances).map(() => new WarmUpQueue(queueRuntime, shared, START_UP_MS + until));

  const fleetRuntime = runtimeFor('fleet');
  const zones = range(scenario.zones).map((index) => `${SIMULATED_ACCOUNT.region}${'abcdef'[index]}`);
  const lives = new Map<Instance, { machine?: { switchOff(): void }; endedAt?: number }>();
  const group: AutoScalingGroup = new AutoScalingGroup(fleetRuntime, {
    ...strategy.group,
    name: 'simulated',
    account: SIMULATED_ACCOUNT,
    zones,
    timings: { launchMs },
    onLaunch(instance) {
      const warmUpQueue = warmUpQueues[lives.size];
      const life: { machine?: { switchOff(): void } } = {};
      lives.set(instance, life);
      const boot = (): void => {
        life.machine = strategy.boot(instance, network.wrapQueue(warmUpQueue ?? shared));
      };
      if (warmUpQueue) return void clock.after(fleetRuntime.random.fraction() * (START_UP_MS - SECOND), boot);
      boot();
      // The strategy is told on a timer, since it may call the group, which is in the middle of a launch.
      clock.after(0, () => strategy.onChange?.(false));
    },
    onTerminate(instance) {
      lives.get(instance)?.machine?.switchOff();
      lives.set(instance, { endedAt: clock.now() - zero });
    },
  });
  group.attach(
    range(instances).map((index) => ({
      zone: zones[index % zones.length] as string,
      launchedAt: clock.now() - Math.ceil((1 + 23 * fleetRuntime.random.fraction()) * HOUR),
    })),
  );

  strategy.start?.();

  const placements = placeJobs(arrivals, { instances, slots, until }, randomStream(seed, 'placement'));
  void (async () => {
    for (const [index, arrival] of arrivals.entries()) {
      const placement = placements[index];
      const dueInMs = zero + (placement?.at ?? Math.max(arrival.at, until)) - clock.now();
      if (dueInMs > 0) await sleep(clock, dueInMs);
      (warmUpQueues[placement?.instance ?? -1]?.own ?? shared).send({ body: `${arrival.lengthMs} ${index}` });
    }
  })();

  for (const change of changes) {
    at(change.at, () => {
      group.setDesiredCapacity(change.capacity);
      strategy.onChange?.(false);
    });
  }
  let refresh: RefreshStatus | undefined;
  at(from, () => {
    network.usage = noUsage();
    if (rollout) group.changeTemplate();
    if (!scenario.refresh || rollout) return;
    refresh = group.startInstanceRefresh({ ...scenario.refresh, ...strategy.refresh });
    strategy.onChange?.(true);
  });

  for (const step of range(1, PROGRESS_STEPS + 1)) {
    await advance(zero + Math.round((to * step) / PROGRESS_STEPS) - clock.now());
    onProgress?.(step / PROGRESS_STEPS);
  }

  const everyone = [...new Set([...lives.keys(), ...group.instances])];
  const old = everyone.filter(({ version }) => version < group.template.version);
  const oldGoneAt = Math.max(from, ...old.map((one) => lives.get(one)?.endedAt ?? Number.POSITIVE_INFINITY));
  const rows = new Map(everyone.map(({ id }, row) => [id, row]));
  return {
    workload,
    usage: network.usage,
    refresh: refresh && { status: refresh.status, tookMs: (refresh.endedAt ?? clock.now()) - refresh.startedAt },
    rollout: rollout && { tookMs: oldGoneAt < Number.POSITIVE_INFINITY ? oldGoneAt - from : undefined },
    instances: everyone.map((one) => ({ from: Math.max(0, one.launchedAt - zero), to: lives.get(one)?.endedAt ?? to })),
    runs: runs.map(({ job, instanceId, startedAt, end }) => ({
      job: Number(job.body.split(' ')[1]),
      instance: rows.get(instanceId) as number,
      from: startedAt - zero,
      to: end ? end.at - zero : to,
      killed: end !== undefined && end.how !== 'finished',
    })),
  };
}
