// The safeguards are the termination policy, the termination hook and central protection. This file has their props,
// and checks them.
import type { Duration } from 'aws-cdk-lib';
import type { IAlarmAction } from 'aws-cdk-lib/aws-cloudwatch';
import type { ITopic } from 'aws-cdk-lib/aws-sns';
import type { Construct } from 'constructs';
import { readSetting } from '../../lib/core/settings.ts';
import { HOUR, hookCapMs, MINUTE, SECOND, SHORTEST_HOOK_TIMEOUT_MS } from '../../lib/core/timing.ts';
import { checked, durationMs, refuse } from '../checks/synth.ts';

export interface TerminationHookProps {
  /** How long an instance waits with no word from the reconciler, from 5 minutes to 2 hours. @default 30 minutes */
  readonly timeout?: Duration;
  /** Keeps an instance whose hook times out running. The reconciler terminates it once it is free. @default true */
  readonly retainOnAbandon?: boolean;
}

export interface GuardProps {
  /** How long the group's deletion waits for a job before it fails, up to 48 hours. @default worker.jobTimeout, or 12 hours */
  readonly longestJob?: Duration;
  /** A group can have only one Lambda termination policy. `false` leaves that place free for another. @default true */
  readonly terminationPolicy?: boolean;
  /** The lifecycle hook that lets jobs finish when the policy is not asked. @default on */
  readonly terminationHook?: boolean | TerminationHookProps;
  /** Protects every instance from scale-in until the reconciler has claimed it. @default false */
  readonly centralProtection?: boolean;
  /** Replaces an instance with no job whose worker has been silent this long, from 10 minutes to 6 days. `false` never does. @default 30 minutes */
  readonly giveUpAfter?: Duration | false;
  /**
   * Says that an instance is good for nothing but the worker, which it starts at boot. `giveUpAfter` then also replaces
   * an instance with no record, and a failed installation of `worker` powers the instance off.
   * @default true with `worker`, unless the group serves a load balancer, ECS or EKS
   */
  readonly workerInstalled?: boolean;
  /** For a first roll-out: leaves the group as it is, and counts the jobs that terminations kill. @default false */
  readonly shadow?: boolean;
  /** A topic that is notified when an alarm is raised, and when it is over. @default none */
  readonly alarmTopic?: ITopic;
  /** A CloudWatch dashboard of the fleet, the policy and the alarms. @default true */
  readonly dashboard?: boolean;
  /** What each of the fence's alarms does, such as an `SnsAction`. @default nothing but change its state */
  readonly alarmActions?: readonly IAlarmAction[];
}

export interface Safeguards {
  readonly longestJobMs: number;
  readonly policy: boolean;
  readonly hook?: { readonly timeoutMs: number; readonly retains: boolean };
  readonly protection: boolean;
  /** A duration with its unit, or `never`. It is absent for the reconciler's default. */
  readonly giveUpAfter?: string;
  /** Whether every instance was launched to run our worker, so that one with no record is broken rather than unknown. */
  readonly workerInstalled: boolean;
  readonly shadow?: boolean;
}

const DEFAULT_JOB_MS = 12 * HOUR;
const LONGEST_JOB_MS = 48 * HOUR;
/** A hook can last 100 timeouts, so this default reaches AWS's limit of 48 hours. */
const DEFAULT_TIMEOUT_MS = 30 * MINUTE;

function readLongestJob(scope: Construct, longestJob: Duration | undefined, jobTimeout: Duration | undefined): number {
  const limitMs = jobTimeout && Math.min(durationMs(scope, 'worker.jobTimeout', jobTimeout), LONGEST_JOB_MS);
  if (longestJob === undefined) return limitMs ?? DEFAULT_JOB_MS;
  const givenMs = durationMs(scope, 'longestJob', longestJob);
  if (givenMs > LONGEST_JOB_MS) refuse(scope, 'longestJob can be 48 hours at most.');
  if (givenMs < (limitMs ?? 0)) {
    refuse(scope, 'longestJob is shorter than worker.jobTimeout. Raise it, or leave it out.');
  }
  return givenMs;
}

function readHook(
  scope: Construct,
  { timeout, retainOnAbandon = true }: TerminationHookProps,
  jobMs: number,
): Safeguards['hook'] {
  const timeoutMs = timeout ? durationMs(scope, 'terminationHook.timeout', timeout) : DEFAULT_TIMEOUT_MS;
  if (timeoutMs < SHORTEST_HOOK_TIMEOUT_MS || timeoutMs > 2 * HOUR || timeoutMs % SECOND !== 0) {
    refuse(scope, 'terminationHook.timeout must be whole seconds, from 5 minutes to 2 hours.');
  }
  if (hookCapMs(timeoutMs) < jobMs) {
    refuse(
      scope,
      `Auto Scaling ends a hook after 100 timeouts, here ${Math.floor(hookCapMs(timeoutMs) / MINUTE)} minutes, which is less ` +
        `than the longest job. Raise terminationHook.timeout to ${Math.ceil(jobMs / 100 / SECOND)} seconds, or lower longestJob.`,
    );
  }
  return { timeoutMs, retains: retainOnAbandon };
}

function readGiveUpAfter(scope: Construct, given: GuardProps['giveUpAfter']): string | undefined {
  if (given === undefined) return undefined;
  if (given === false) return 'never';
  const duration = `${durationMs(scope, 'giveUpAfter', given) / SECOND}s`;
  checked(scope, () => readSetting('giveUpAfter', duration, {}));
  return duration;
}

export function readSafeguards(scope: Construct, props: GuardProps, jobTimeout?: Duration): Safeguards {
  const { terminationPolicy: policy = true, terminationHook = true, centralProtection: protection = false } = props;
  if (!policy && !terminationHook && !protection) {
    refuse(
      scope,
      'Nothing would keep a busy instance. Turn on terminationPolicy, terminationHook or centralProtection.',
    );
  }
  const longestJobMs = readLongestJob(scope, props.longestJob, jobTimeout);
  const hook = terminationHook
    ? readHook(scope, terminationHook === true ? {} : terminationHook, longestJobMs)
    : undefined;
  const giveUpAfter = readGiveUpAfter(scope, props.giveUpAfter);
  if (props.shadow) return { longestJobMs, policy: false, protection: false, workerInstalled: false, shadow: true };
  return { longestJobMs, policy, hook, protection, giveUpAfter, workerInstalled: props.workerInstalled ?? false };
}
