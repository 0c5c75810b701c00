// Auto Scaling, as an operator's commands and the reconciler see it. Every call ends by itself, and fails with a `ServiceError`.
import { wholeMessageOf } from './errors.ts';
import { type Account, ALIAS } from './names.ts';

export type Phase = 'launching' | 'in-service' | 'standby' | 'warm' | 'leaving';

export interface GroupInstance {
  readonly id: string;
  /** The key of its record. */
  readonly arn: string;
  readonly zone: string;
  /** Auto Scaling's own word, such as `Pending:Wait`. */
  readonly state: string;
  readonly phase: Phase;
  /** What it counts for, in the units of the desired capacity. */
  readonly weight: number;
  readonly protected: boolean;
  readonly template?: { readonly id: string; readonly version: number };
  /** The name of its launch configuration, unless that has been deleted. */
  readonly configuration?: string;
}

export interface Group {
  readonly name: string;
  readonly account: Account;
  readonly terminationPolicies: readonly string[];
  /** The role that it calls a termination policy as. */
  readonly roleArn?: string;
  readonly desiredCapacity: number;
  readonly maxInstanceLifetimeMs?: number;
  readonly protectsNewInstances: boolean;
  readonly suspendedProcesses: readonly string[];
  /** The CloudFormation stack that made it, if one did. */
  readonly stack?: string;
  /** The ids of the launch templates that it uses now. */
  readonly templates: readonly string[];
  /** What it launches from now, as `sourceKeyOf` names it. A version given as `$Latest` or `$Default` is left out. */
  readonly sources: readonly string[];
  /** How long it says that an instance takes to start: its health check grace period, or its warm-up if that is longer. */
  readonly bootMs: number;
  /** It keeps an instance running whose termination hook is abandoned. */
  readonly retainsAbandoned: boolean;
  readonly hasWarmPool: boolean;
  /** Without those in the warm pool. */
  readonly instances: readonly GroupInstance[];
}

/** An entry in a group's history. Both texts are Auto Scaling's own prose. */
export interface ScalingActivity {
  readonly startedAt: number;
  readonly description: string;
  readonly cause: string;
}

export interface TerminationHook {
  readonly name: string;
  readonly timeoutMs: number;
  /** A timeout counts as `ABANDON`, which is the only result that a group retains an instance for. */
  readonly abandons: boolean;
}

/** The most instances in one `setProtection`. */
export const PROTECTION_BATCH = 50;
/** The most instances in one call to `Ec2`. */
export const STATES_BATCH = 200;

export interface Ec2 {
  /** EC2's own word for each instance, such as `stopped`. One that it does not know is left out, which proves nothing. */
  states(ids: readonly string[]): Promise<Map<string, string>>;
  /** When each was last started, of those that it knows. */
  launchTimes(ids: readonly string[]): Promise<Map<string, number>>;
}

export interface AutoScaling {
  region(): Promise<string>;
  /** `undefined` where there is no such group. Without its instances, a large group is much quicker to read. */
  describe(name: string, options?: { readonly instances?: boolean }): Promise<Group | undefined>;
  /** Whether an instance refresh, or its roll-back, has instances left to replace. */
  isRefreshing(name: string): Promise<boolean>;
  /** When the refresh that has instances left to replace began, if there is one. */
  refreshStartedAt(name: string): Promise<number | undefined>;
  /** What the group has begun to do since then. */
  activitiesSince(name: string, since: number): Promise<ScalingActivity[]>;
  warmPool(group: Group): Promise<GroupInstance[]>;
  terminationHooks(name: string): Promise<TerminationHook[]>;
  /** When each launch configuration was made. A deleted one is left out. */
  configurationDates(names: readonly string[]): Promise<Map<string, number>>;
  /** Restarts the hook's timeout. `false`: no such action is under way, which does not prove that one has ended. */
  extendHook(name: string, hook: string, instanceId: string): Promise<boolean>;
  /** Lets the instance go. `false` as for `extendHook`. */
  completeHook(name: string, hook: string, instanceId: string): Promise<boolean>;
  /** One instance that is not in service or on standby fails the whole call as `invalid`. */
  setProtection(name: string, instanceIds: readonly string[], protect: boolean): Promise<void>;
  /** Asks no policy and respects no protection. The hook still runs. */
  terminate(instanceId: string, options?: { readonly decrement?: boolean }): Promise<void>;
  /** Replaces the whole list, which must not be empty. `retain` turns `retainsAbandoned` on. Nothing else changes. */
  setTerminationPolicies(
    name: string,
    policies: readonly string[],
    options?: { readonly retain?: boolean },
  ): Promise<void>;
}

/** A state that is new to us counts as in service, so that its instance is not overlooked. */
export function phaseOf(state: string): Phase {
  if (/^(Warmed:)?(Terminat|Detach)/.test(state)) return 'leaving';
  if (state.startsWith('Warmed')) return 'warm';
  if (state.startsWith('Pending')) return 'launching';
  return state.endsWith('Standby') ? 'standby' : 'in-service';
}

/** Whether it counts toward the desired capacity. */
export const isCounted = ({ phase }: GroupInstance): boolean => phase === 'in-service' || phase === 'launching';

/** Whether a termination hook may be what it waits on. On the way into the warm pool, a launch hook looks the same. */
export const isWaiting = ({ state }: GroupInstance): boolean => /Terminating:Wait$|^Warmed:Pending:Wait$/.test(state);

/** Its hook was abandoned. It runs on, and is billed, until it is terminated once more. */
export const isRetained = ({ state }: GroupInstance): boolean => state.endsWith(':Retained');

/** Whether a timeout of this hook leaves the instance running. */
export const retains = (group: Group, hook: TerminationHook): boolean => hook.abandons && group.retainsAbandoned;

/** A launch template with its version, or a launch configuration. An instance that was attached has neither. */
export function sourceKeyOf({
  template,
  configuration,
}: Pick<GroupInstance, 'template' | 'configuration'>): string | undefined {
  if (!template) return configuration;
  return template.version > 0 ? `${template.id}:${template.version}` : undefined;
}

/** Whether the group asks this function first. Without an ARN, any alias of the name that idlefence gives will do. */
export function hasPolicy({ terminationPolicies: [first = ''] }: Group, aliasArn?: string): boolean {
  return aliasArn ? first === aliasArn : first.endsWith(`:${ALIAS}`);
}

export const capacityOf = (instances: readonly { readonly weight: number }[]): number =>
  instances.reduce((sum, { weight }) => sum + weight, 0);

/** Whether the hook's call was taken, or refused because no such action is under way. */
export async function wasActive(request: Promise<unknown>): Promise<boolean> {
  try {
    await request;
    return true;
  } catch (error) {
    if (wholeMessageOf(error).includes('No active Lifecycle Action')) return false;
    throw error;
  }
}

/** The Lambda function among the termination policies. AWS allows one. */
export const functionOf = (policies: readonly string[]): string | undefined =>
  policies.find((policy) => policy.startsWith('arn:'));
