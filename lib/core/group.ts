// An Auto Scaling group and its instances, as the reconciler and the operator's commands see them.
import { wholeMessageOf } from './errors.ts';
import { type Account, ALIAS } from './names.ts';

export type Phase = 'launching' | 'in-service' | 'standby' | 'warm' | 'leaving';

export type VersionAlias = '$Latest' | '$Default';

export interface GroupInstance {
  readonly id: string;
  /** The key of its record. */
  readonly arn: string;
  readonly zone: string;
  /** Auto Scaling's own word, such as `Pending:Wait`. */
  readonly state: string;
  readonly phase: Phase;
  /** What the instance counts for, in the units of the desired capacity. */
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
  /** The role with which Auto Scaling calls the group's termination policy. */
  readonly roleArn?: string;
  readonly desiredCapacity: number;
  readonly minSize: number;
  readonly maxSize: number;
  /** The zones that it launches into. Instances may still run in one that was removed. */
  readonly zones: readonly string[];
  /** Its maximum size is 0, so it can launch nothing. */
  readonly closed: boolean;
  readonly deletionProtected: boolean;
  readonly maxInstanceLifetimeMs?: number;
  readonly protectsNewInstances: boolean;
  readonly suspendedProcesses: readonly string[];
  /** The CloudFormation stack that made it, if one did. */
  readonly stack?: string;
  /** The ids of the launch templates that it uses now. */
  readonly templates: readonly string[];
  /** What it launches from now, as `launchSourceKey` names it. A version given as `$Latest` or `$Default` is left out. */
  readonly sources: readonly string[];
  /** The launch templates whose version it gives as `$Latest` or `$Default`. `currentSources` resolves them. */
  readonly floatingTemplates?: readonly { readonly id: string; readonly alias: VersionAlias }[];
  /** How long an instance takes to start: the group's health check grace period, or its warm-up if that is longer. */
  readonly bootMs: number;
  /** The group keeps an instance running if its termination hook is abandoned. */
  readonly retainsAbandoned: boolean;
  readonly hasWarmPool: boolean;
  /** The instances in the warm pool are not among these. */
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

/** The most instances in one call that sets or lifts scale-in protection. */
export const PROTECTION_BATCH = 50;
/** The most instances in one call that moves instances into or out of standby. */
export const STANDBY_BATCH = 20;
/** The most instances in one call to `Ec2`. */
export const STATES_BATCH = 200;

export interface Ec2 {
  /** Each instance's state, such as `stopped`. An instance that EC2 does not know is left out, which proves nothing. */
  states(ids: readonly string[]): Promise<Map<string, string>>;
  /** When each instance was last started. One that EC2 does not know is left out. */
  launchTimes(ids: readonly string[]): Promise<Map<string, number>>;
  /** The version that each alias of these launch templates stands for. */
  templateVersions(ids: readonly string[]): Promise<Map<string, Record<VersionAlias, number>>>;
}

/** A state that is new to us counts as in service, so that its instance is not overlooked. */
export function toPhase(state: string): Phase {
  if (/^(Warmed:)?(Terminat|Detach)/.test(state)) return 'leaving';
  if (state.startsWith('Warmed')) return 'warm';
  if (state.startsWith('Pending')) return 'launching';
  return state.endsWith('Standby') ? 'standby' : 'in-service';
}

/** Whether the instance counts toward the desired capacity. */
export const isCounted = ({ phase }: GroupInstance): boolean => phase === 'in-service' || phase === 'launching';

/** Whether the instance may be waiting on a termination hook. On the way into the warm pool, a launch hook looks the same. */
export const isWaiting = ({ state }: GroupInstance): boolean => /Terminating:Wait$|^Warmed:Pending:Wait$/.test(state);

/** Whether the instance's hook was abandoned. It then runs on, and is billed, until it is terminated once more. */
export const isRetained = ({ state }: GroupInstance): boolean => state.endsWith(':Retained');

/** Whether a timeout of this hook leaves the instance running. */
export const retains = (group: Group, hook: TerminationHook): boolean => hook.abandons && group.retainsAbandoned;

/** Names a launch template with its version, or a launch configuration. An instance that was attached has neither. */
export function launchSourceKey({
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

export const totalCapacity = (instances: readonly { readonly weight: number }[]): number =>
  instances.reduce((sum, { weight }) => sum + weight, 0);

/** Awaits a request about a hook. It resolves with `false` if the instance was not waiting on that hook. */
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
export const findPolicyFunction = (policies: readonly string[]): string | undefined =>
  policies.find((policy) => policy.startsWith('arn:'));
