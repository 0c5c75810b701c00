import type { Duration } from '../core/duration.ts';
import { type Environment, readSetting, requireSetting } from '../core/settings.ts';
import type { Surge } from '../core/surge.ts';
import { type PolicyOptions, type PolicySettings, readPolicySettings } from '../policy/settings.ts';

/** An option that is left out is read from its IDLEFENCE_* variable. */
export interface ReconcilerOptions {
  readonly group?: string;
  /** The function that is expected first among the group's termination policies. @default none is expected */
  readonly aliasArn?: string;
  /** The termination hook to serve. @default none */
  readonly hook?: string;
  /** How long a silent hold keeps the hook waiting, and when a running job is overlong. @default '12h' */
  readonly longestJob?: Duration;
  /** Keep every instance protected from scale-in until it has been claimed. @default false */
  readonly centralProtection?: boolean;
  /** Replace an instance with no hold that has been silent for this long, or `never`. @default '30m' */
  readonly giveUpAfter?: Duration;
  /** The group's launch template installs the worker, so an instance with no record is replaced too. @default false */
  readonly workerInstalled?: boolean;
  /** The group retains instances for a termination hook of your own. While it has one, retained instances are left running. @default false */
  readonly keepRetained?: boolean;
  /** Size the fleet so that jobs wait this long on average. @default the reconciler leaves the size alone */
  readonly targetWait?: Duration;
  /** The queues of jobs. Required with `targetWait`. */
  readonly queueUrls?: readonly string[];
  /** The queue that triggers the reconciler between its passes. Required with `targetWait`. See fleet/queues.ts. */
  readonly tickQueueUrl?: string;
  /** Start a roll-out with this surge whenever instances are outdated. See fleet/rollout.ts. @default only on request */
  readonly replaceOutdated?: Surge;
  /** Only watch, and count the jobs that terminations kill. It overrides all of the above. @default false */
  readonly shadow?: boolean;
  /** The rules by which protection is lifted, and by which a roll-out chooses. */
  readonly policy?: PolicyOptions;
}

export interface ScalingSettings {
  readonly targetWaitMs: number;
  readonly queueUrls: readonly string[];
  readonly tickQueueUrl: string;
}

export interface ReconcilerSettings {
  readonly group: string;
  readonly aliasArn?: string;
  readonly hookName?: string;
  readonly longestJobMs: number;
  readonly centralProtection: boolean;
  readonly giveUpAfterMs?: number;
  readonly workerInstalled: boolean;
  readonly keepRetained: boolean;
  readonly scaling?: ScalingSettings;
  readonly replaceOutdated?: string;
  readonly shadow: boolean;
  readonly policy: PolicySettings;
}

/** Shadow mode only watches, so it turns off everything that would act on the group. */
const SHADOW_OVERRIDES = {
  aliasArn: undefined,
  hookName: undefined,
  centralProtection: false,
  giveUpAfterMs: undefined,
  workerInstalled: false,
  scaling: undefined,
  replaceOutdated: undefined,
};

function readScalingSettings(options: ReconcilerOptions, environment: Environment): ScalingSettings | undefined {
  const targetWaitMs = readSetting('targetWait', options.targetWait, environment);
  if (targetWaitMs === undefined) return undefined;
  return {
    targetWaitMs,
    queueUrls: requireSetting('queueUrls', options.queueUrls, environment),
    tickQueueUrl: requireSetting('tickQueueUrl', options.tickQueueUrl, environment),
  };
}

export function readReconcilerSettings(options: ReconcilerOptions, environment: Environment = {}): ReconcilerSettings {
  const giveUpAfter = readSetting('giveUpAfter', options.giveUpAfter, environment);
  const settings = {
    group: requireSetting('group', options.group, environment),
    aliasArn: readSetting('aliasArn', options.aliasArn, environment),
    hookName: readSetting('hook', options.hook, environment),
    longestJobMs: readSetting('longestJob', options.longestJob, environment),
    centralProtection: readSetting('centralProtection', options.centralProtection, environment),
    giveUpAfterMs: giveUpAfter === 'never' ? undefined : giveUpAfter,
    workerInstalled: readSetting('workerInstalled', options.workerInstalled, environment),
    keepRetained: readSetting('keepRetained', options.keepRetained, environment),
    scaling: readScalingSettings(options, environment),
    replaceOutdated: readSetting('replaceOutdated', options.replaceOutdated, environment),
    shadow: readSetting('shadow', options.shadow, environment),
    policy: readPolicySettings(options.policy ?? {}, environment),
  };
  return settings.shadow ? { ...settings, ...SHADOW_OVERRIDES } : settings;
}
