import { Stack } from 'aws-cdk-lib';
import type { Construct } from 'constructs';
import { readSetting } from '../../lib/core/settings.ts';
import { DEFAULT_SURGE, type Surge } from '../../lib/core/surge.ts';
import { groupIn, replacesInstances } from '../checks/group-checks.ts';
import { checkAtSynth, checked, refuse } from '../checks/synth.ts';

export interface ReplaceOutdatedProps {
  /** How much capacity may run beyond the group's own, such as `3` or `'50%'`. More is faster. @default '25%' */
  readonly surge?: Surge;
  /** Required with `handler`: a roll-out obeys the fence's `keep` and `budgets`, but not those in the handler's code. @default false */
  readonly ignoreHandlerRules?: boolean;
}

interface RolloutProps {
  readonly groupName: string;
  readonly replaceOutdated?: boolean | ReplaceOutdatedProps;
  readonly shadow?: boolean;
  readonly handler?: unknown;
}

/** Checks `replaceOutdated`, and gives its surge if it is on. */
export function readSurge(fence: Construct, props: RolloutProps): string | undefined {
  const { groupName, replaceOutdated, shadow, handler } = props;
  if (replaceOutdated === undefined || replaceOutdated === false) return undefined;
  const given = replaceOutdated === true ? {} : replaceOutdated;
  if (typeof given !== 'object') refuse(fence, "replaceOutdated must be true, or an object such as { surge: '50%' }.");
  if (shadow) refuse(fence, 'Shadow mode leaves the group as it is. Add replaceOutdated when you turn shadow off.');
  if (handler && !given.ignoreHandlerRules) {
    refuse(
      fence,
      "A roll-out does not see the keep rules and budgets in your handler's code, and would terminate what they keep. " +
        "Keep those instances with a label and the fence's keep, and then give replaceOutdated: { ignoreHandlerRules: true }.",
    );
  }
  checkAtSynth(fence, () => {
    const group = groupIn(Stack.of(fence), groupName);
    return (
      group !== undefined &&
      replacesInstances(group) &&
      "replaceOutdated and the group's updatePolicy would both replace the same instances, and an update that times " +
        'out on a long job rolls the stack back. Remove updatePolicy, or leave out replaceOutdated.'
    );
  });
  return checked(fence, () => readSetting('replaceOutdated', given.surge ?? DEFAULT_SURGE, {}));
}
