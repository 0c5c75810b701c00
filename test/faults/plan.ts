// A plan is the fleet, the workload and the faults that one seed draws.
import type { Job, QueueFacts } from '../../lib/core/ports.ts';
import type { WorkerSettings } from '../../lib/core/settings.ts';
import { HOUR, MINUTE, SECOND, SHORTEST_HOOK_TIMEOUT_MS } from '../../lib/core/timing.ts';
import { type PolicySettings, readPolicySettings } from '../../lib/policy/settings.ts';
import type { GroupOptions, HookOptions } from '../../lib/sim/auto-scaling.ts';
import { seededRandom } from '../../lib/sim/virtual-time.ts';
import { simulatedSettings } from '../../lib/sim/worker.ts';
import { Dice } from './dice.ts';
import { FAULTS, type Fault, type Occasion } from './names.ts';

export interface Plan {
  readonly safeguards: SafeguardsName;
  readonly group: Omit<GroupOptions, 'name' | 'account'>;
  /** The desired capacity swings between about this and a few. */
  readonly peak: number;
  readonly swingMs: number;
  /** There is no policy where the reconciler's hook or protection is the only safeguard. */
  readonly policy?: PolicySettings;
  /** There is no reconciler where the policy was attached by hand, with nothing else. */
  readonly reconciler?: { readonly longestJob: `${number}h`; readonly workerInstalled: boolean };
  /**
   * There is no long run where a timeout or a short hook would end a job of hours, or no reconciler would notice a dead
   * worker.
   */
  readonly longRun?: { readonly lengthMs: number; readonly size: number };
  readonly worker: WorkerSettings;
  readonly workersEach: number;
  /** A command outlives its worker. A worker in a container cannot see another's processes. */
  readonly jobsRunAs: 'handlers' | 'commands' | 'handlers-in-containers';
  /** By name, in the workers' order. */
  readonly queues: Readonly<Record<string, QueueFacts>>;
  readonly jobMs: number;
  /** The work that arrives, as a share of what the fleet can do. */
  readonly load: number;
  /** For each occasion, the faults that this seed has, and the chance of one. Incidents have a chance a second. */
  readonly faults: { readonly [On in Occasion]: { readonly kinds: readonly Fault<On>[]; readonly rate: number } };
}

export const ZONES = ['us-east-1a', 'us-east-1b', 'us-east-1c'] as const;

/** The hook as the construct sets it up by default. */
export const DEFAULT_HOOK = { name: 'drain', heartbeatTimeoutMs: 30 * MINUTE, retainOnAbandon: true } as const;
/** The shortest hook that the construct accepts. It can be extended for a little over 8 hours, and retains nothing. */
const SHORT_HOOK = { name: 'drain', heartbeatTimeoutMs: SHORTEST_HOOK_TIMEOUT_MS } as const;

interface Safeguards {
  readonly policy?: boolean;
  readonly hook?: HookOptions;
  readonly protection?: boolean;
}

const SAFEGUARDS = {
  defaults: { policy: true, hook: DEFAULT_HOOK },
  'policy alone': { policy: true },
  'policy and reconciler': { policy: true },
  'policy and short hook': { policy: true, hook: SHORT_HOOK },
  'policy, short hook and protection': { policy: true, hook: SHORT_HOOK, protection: true },
  'short hook': { hook: SHORT_HOOK },
  protection: { protection: true },
} as const satisfies Record<string, Safeguards>;

export type SafeguardsName = keyof typeof SAFEGUARDS;

/** A seed picks one of these. Changing their order would change the seeds that test/faults/faults.test.ts replays. */
const SAFEGUARDS_BY_CHANCE: readonly [SafeguardsName, ...SafeguardsName[]] = [
  'short hook',
  'protection',
  'policy, short hook and protection',
  'policy and reconciler',
  'policy and short hook',
  ...Array<SafeguardsName>(3).fill('defaults'),
  'policy alone',
  ...Array<SafeguardsName>(7).fill('defaults'),
];

const RATES: Record<Occasion, readonly [number, number]> = {
  call: [0.003, 0.25],
  read: [0.01, 0.5],
  poll: [0.005, 0.1],
  delivery: [0.005, 0.2],
  job: [0.01, 0.2],
  boot: [0.02, 0.3],
  invocation: [0.03, 0.6],
  answer: [0.03, 0.4],
  notice: [0.01, 0.3],
  incident: [0.02, 0.4],
  authorization: [0.003, 0.1],
  renewal: [0.01, 0.3],
  arrival: [0.002, 0.03],
  publication: [0.02, 0.4],
  breakdown: [0.2, 0.6],
};

/** Each seed has about half of the faults. With all of them at once, some would always hide others. */
function drawFaults(dice: Dice): Plan['faults'] {
  const entries = Object.entries(FAULTS).map(([on, kinds]) => [
    on,
    { kinds: kinds.filter(() => dice.chance(0.5)), rate: dice.scale(...RATES[on as Occasion]) },
  ]);
  return Object.fromEntries(entries);
}

/** A virtual day costs as much as many storms, so the longest runs are the rarest. */
function longRunMs(dice: Dice): number {
  if (dice.chance(0.04)) return dice.scale(25 * HOUR, 72 * HOUR);
  return dice.chance(0.15) ? dice.scale(12.2 * HOUR, 16 * HOUR) : dice.scale(HOUR, 4 * HOUR);
}

function drawPolicy(dice: Dice, safeguards: SafeguardsName, peak: number): PolicySettings {
  const options = {
    cordons: dice.chance(0.9),
    strictZones: dice.chance(0.15),
    budgets: dice.chance(0.1) ? { SCALE_IN: Math.ceil(peak / 2) } : {},
  };
  return readPolicySettings(safeguards === 'defaults' ? {} : options);
}

function drawQueue(dice: Dice, fifo: boolean): QueueFacts {
  return {
    fifo,
    // The visibility timeout is longer than any hand-back's delay, which is how `MessageChecker` tells a renewal from
    // a hand-back.
    visibilityMs: dice.pick([30 * SECOND, MINUTE]),
    retentionMs: 14 * 24 * 60 * MINUTE,
    maxReceives: fifo ? 5 : dice.pick([undefined, 1, 2, 3, 5]),
  };
}

/**
 * Gives about a quarter of the plans two or three queues. It has dice of its own, so that the rest of a plan is the
 * same with one queue as with several.
 */
function withMoreQueues(plan: Plan): Plan {
  const dice = new Dice(seededRandom(Math.round(plan.jobMs * 1000)));
  if (!dice.chance(0.25)) return plan;
  const more = ['bulk', 'spare'].slice(0, dice.between(1, 2)).map((name) => [name, drawQueue(dice, dice.chance(0.25))]);
  const queues = { ...plan.queues, ...Object.fromEntries(more) };
  const queueUrl = Object.keys(queues).map((name) => `https://sqs.invalid/0/${name}`);
  const queueWeights = dice.chance(0.5) ? queueUrl.map(() => dice.between(1, 4)) : undefined;
  return { ...plan, queues, worker: { ...plan.worker, queueUrl, queueWeights } };
}

export const queueOf = ({ queues }: Plan, { queue }: Pick<Job, 'queue'>): QueueFacts => queues[queue] as QueueFacts;

export function drawPlan(dice: Dice, oneQueue = false): Plan {
  // The policy reads a list of up to 100 instances whole, and uses the index only beyond that.
  const peak = dice.chance(0.06)
    ? dice.between(105, 140)
    : dice.chance(0.1)
      ? dice.between(6, 15)
      : dice.between(25, 60);
  const jobMs = dice.chance(0.07) ? dice.scale(30 * SECOND, 4 * MINUTE) : dice.scale(2 * SECOND, 30 * SECOND);
  const safeguards = dice.pick(SAFEGUARDS_BY_CHANCE);
  const { policy, hook, protection = false }: Safeguards = SAFEGUARDS[safeguards];
  const fifo = dice.chance(0.15);
  const drawn: Plan = {
    safeguards,
    group: {
      zones: ZONES.slice(0, dice.between(1, 3)),
      onDemandPercentage: dice.pick([100, 100, 50, 0]),
      newInstancesProtected: protection,
      terminationHook: hook,
      apiLimit: dice.chance(0.2) ? { burst: 20, perSecond: 5 } : undefined,
      listsProtected: dice.chance(0.5),
      warmPoolSize: dice.pick([0, 0, 0, 4]),
      timings: {
        launchMs: dice.between(1, 15) * SECOND,
        shutdownMs: dice.chance(0.05) ? dice.between(1, 4) * MINUTE : dice.pick([0, 0, 5 * SECOND]),
      },
    },
    peak,
    swingMs: dice.scale(3 * SECOND, 25 * SECOND),
    policy: policy ? drawPolicy(dice, safeguards, peak) : undefined,
    worker: simulatedSettings({
      concurrency: dice.pick([1, 1, 1, 2, 4]),
      heartbeat: dice.pick(['20s', '20s', '20s', '1m', '10s'] as const),
      pollWait: dice.pick(['20s', '20s', '20s', '10s'] as const),
      retryDelay: '1s',
      jobTimeout: dice.chance(0.1) ? `${Math.ceil(1.5 * jobMs)}ms` : undefined,
    }),
    workersEach: dice.chance(0.2) ? 2 : 1,
    jobsRunAs: dice.pick(['handlers', 'handlers', 'commands', 'commands', 'handlers-in-containers']),
    queues: { jobs: drawQueue(dice, fifo) },
    jobMs,
    load: dice.chance(0.15) ? dice.scale(0.4, 1.3) : dice.scale(0.02, 0.4),
    faults: drawFaults(dice),
  };
  const plan = oneQueue ? drawn : withMoreQueues(drawn);
  if (safeguards === 'policy alone') return plan;
  const hasLongRun = hook !== SHORT_HOOK && plan.worker.jobTimeoutMs === undefined;
  return {
    ...plan,
    reconciler: { longestJob: hook === SHORT_HOOK ? '8h' : '12h', workerInstalled: dice.chance(0.5) },
    longRun: hasLongRun ? { lengthMs: Math.ceil(longRunMs(dice)), size: dice.between(2, 5) } : undefined,
  };
}
