export {
  closestToNextInstanceHour,
  defaultOrder,
  labelled,
  longestIdle,
  minimumAge,
  minimumIdleTime,
  newestInstance,
  oldestInstance,
  oldestLaunchTemplate,
} from '../lib/policy/rules/built-in.ts';
export type { KeepRule, PreferRule } from '../lib/policy/rules/rules.ts';
export type { PolicyOptions } from '../lib/policy/settings.ts';
export { IdleFenceControlPlane, type IdleFenceControlPlaneProps } from './control-plane.ts';
export { IdleFence, type IdleFenceProps } from './idle-fence.ts';
export type { ReplaceOutdatedProps } from './parts/rollout.ts';
export type { GuardProps, TerminationHookProps } from './parts/safeguards.ts';
export type { ScalingProps } from './parts/scaling.ts';
export type { RecordAccess } from './parts/worker-access.ts';
export type { AgentProps, WorkerProps } from './worker-install/worker-props.ts';
