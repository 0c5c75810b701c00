import type { Runtime } from '../core/clock.ts';
import type { Queue } from '../core/ports.ts';
import type { PolicySettings } from '../policy/settings.ts';
import type { RefreshPreferences } from '../sim/auto-scaling/options.ts';
import type { AutoScalingGroup, GroupOptions, Instance } from '../sim/auto-scaling.ts';
import type { SimulatedRun } from '../sim/machine.ts';
import type { MemoryQueue } from '../sim/memory-queue.ts';
import type { Network } from './network.ts';
import { isPeer } from './peers/controllers.ts';
import type { Scaling, Scenario } from './scenario.ts';

export const STRATEGY_TITLES = {
  default: 'Default policy',
  'draining-hook': 'Default policy and a draining hook',
  'read-only-lambda': 'A Lambda that only reads idleness',
  'protection-and-hook': 'Protection around each job, and a hook',
  'protection-and-stop': 'Protection, and the least loaded stop receiving',
  'target-tracking': 'Target tracking',
  'poll-and-idle': 'Poller and idle time',
  'bin-packed': 'Poller with bin packing',
  'idlefence-refresh': 'idlefence, with an instance refresh',
  idlefence: 'idlefence',
  oracle: 'Oracle',
} as const;

export type StrategyName = keyof typeof STRATEGY_TITLES;
export const STRATEGY_NAMES = Object.keys(STRATEGY_TITLES) as StrategyName[];

/** Only idlefence runs both with a given capacity and with `scaling`. */
export const strategiesFor = ({ scaling, rollout }: Pick<Scenario, 'scaling' | 'rollout'>): StrategyName[] =>
  STRATEGY_NAMES.filter((name) => name === 'idlefence' || isPeer(name) === (scaling !== undefined)).filter(
    (name) => name !== 'idlefence-refresh' || rollout,
  );

/** What a trial gives to every strategy alike. */
export interface StrategyContext {
  readonly runtime: Runtime;
  readonly network: Network;
  readonly slots: number;
  readonly rules: PolicySettings;
  /** A strategy's workers add an entry here each time that they start a job. */
  readonly runs: SimulatedRun[];
  /** When this is given, nothing else sets the desired capacity: the strategy must size its own fleet. */
  readonly scaling?: Scaling;
  /** When this is given, the launch template changes as the warm-up ends, and the strategy must roll it out. */
  readonly rollout?: Scenario['rollout'];
  /** The queue of jobs, for reading its depth. Pass each read through `network.call`, so that it is delayed and billed. */
  readonly queue: MemoryQueue;
  /** The group does not exist until the strategy has been made. */
  group(): AutoScalingGroup;
}

/** A way to scale in: how the group is set up, and what runs on its instances. */
export interface Strategy {
  readonly group?: Pick<GroupOptions, 'policy' | 'terminationHook'>;
  readonly refresh?: RefreshPreferences;
  /** Called once, when the group exists and before the first job arrives. */
  start?(): void;
  boot(instance: Instance, queue: Queue): { switchOff(): void };
  /** Called when the desired capacity has changed or a refresh has begun. */
  onChange?(refreshing: boolean): void;
}
