import type { Cause, Market } from '../../core/names.ts';

export { totalCapacity } from '../../core/group.ts';

const TARGETS = {
  Pending: 'InService',
  InService: 'InService',
  Standby: 'Standby',
  Detached: 'Detached',
  'Terminating:Wait': 'Terminated',
  'Terminating:Retained': 'Terminated',
  Terminating: 'Terminated',
  Terminated: 'Terminated',
  'Warmed:Pending:Wait': 'Warmed:Stopped',
  'Warmed:Pending:Retained': 'Warmed:Stopped',
  'Warmed:Stopped': 'Warmed:Stopped',
} as const;

export type LifecycleState = keyof typeof TARGETS;
export type TargetState = (typeof TARGETS)[LifecycleState];

/** What EC2 says of the machine. */
export type Ec2State = 'running' | 'shutting-down' | 'stopped' | 'terminated';

/** Terminations that ask no policy and respect no protection. */
export type Bypass = 'unhealthy' | 'spot-reclaim' | 'manual';
export type TerminationReason = Exclude<Cause, 'REBALANCE'> | Bypass;

export interface InstanceType {
  readonly instanceType: string;
  /** The units of capacity that one instance counts for. */
  readonly weight: number;
}

/** The model's own view of an instance. */
export interface MutableInstance extends InstanceType {
  readonly id: string;
  readonly group: string;
  readonly zone: string;
  readonly market: Market;
  readonly launchedAt: number;
  /** The version of the launch template. Each instance refresh starts a new one. */
  readonly version: number;
  /** The target lifecycle state in instance metadata, which is the state that the instance is moving to. */
  readonly targetState: TargetState;
  state: LifecycleState;
  ec2State: Ec2State;
  inServiceAt?: number;
  protectedFromScaleIn: boolean;
}

/** A read-only view of an instance, which changes as the model runs. */
export type Instance = Readonly<MutableInstance>;

export function toTargetState(state: LifecycleState): TargetState {
  return TARGETS[state];
}
