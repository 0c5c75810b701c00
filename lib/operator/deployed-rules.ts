import { type Functions, PREBUILT_POLICY } from '../core/deployment.ts';
import { messageOf, SettingError } from '../core/errors.ts';
import { findPolicyFunction, type Group } from '../core/group.ts';
import { POLICY_VARIABLE, readPolicySettings } from '../policy/settings.ts';

/** The rules that a group's policy has in its environment. Rules in a handler's own code cannot be read from outside. */
export interface DeployedRules {
  /** `function`: the deployed function's variable. `environment`: the caller's own. `unknown`: neither could be read. */
  readonly source: 'function' | 'environment' | 'unknown';
  /** The value of `IDLEFENCE_POLICY`. */
  readonly variable?: string;
  /** Why the source is unknown. */
  readonly problem?: string;
}

/** @param own rules that the caller has set, to try in place of the function's */
export async function deployedRules(group: Group, functions: Functions, own?: string): Promise<DeployedRules> {
  const arn = findPolicyFunction(group.terminationPolicies);
  if (own) return { source: 'environment', variable: own };
  if (!arn) return { source: 'unknown', problem: 'the group has no policy function' };
  try {
    const { variables } = await functions.describe(arn);
    readPolicySettings({}, variables);
    return { source: 'function', variable: variables[POLICY_VARIABLE] };
  } catch (cause) {
    if (!(cause instanceof SettingError)) return { source: 'unknown', problem: messageOf(cause) };
    const fix = 'Correct it and deploy, or use the version of idlefence that wrote it.';
    throw new Error(`The policy's function has a setting that is refused. ${messageOf(cause)} ${fix}`, { cause });
  }
}

/** A roll-out cannot ask the rules in a handler's own code, so it starts only if there are none, or the user says so. */
export async function refuseUnseenRules(group: Group, functions: Functions): Promise<void> {
  const arn = findPolicyFunction(group.terminationPolicies);
  if (!arn) return;
  const doubt = await functions.describe(arn).then(
    ({ description }) => description !== PREBUILT_POLICY && 'is a handler of your own',
    (cause: unknown) => `could not be read (${messageOf(cause)}), and may be a handler of your own`,
  );
  if (!doubt) return;
  throw new SettingError(
    `The termination policy of ${group.name} ${doubt}. A roll-out does not see the keep rules and budgets in a handler's ` +
      "code, and would terminate what they keep. Keep those instances with a label and the fence's keep setting, and " +
      'then give --ignore-handler-rules.',
  );
}
