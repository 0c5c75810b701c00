// The checks that `doctor` makes on a roll-out, and on an instance refresh that would be better off as one.
import ms from 'ms';
import type { Group } from '../../core/group.ts';
import { autoScalingCommand } from '../../fleet/aws-commands.ts';
import { type Finding, fault, warning } from '../../fleet/findings.ts';
import { BLOCKED, describeRollout } from '../../fleet/rollout/reasons.ts';
import { isUnderWay } from '../../fleet/rollout.ts';
import type { Snapshot } from '../../fleet/snapshot.ts';
import { PACE_MS } from '../../policy/cordon/refresh.ts';
import { UNATTENDED_MS } from '../rollout.ts';

export function checkRollout({ groupItem: { rollout } }: Snapshot, now: number): Finding[] {
  if (rollout?.state === 'stopped') {
    return [fault('rollout-stopped', describeRollout(rollout), 'To end the alarm: idlefence replace --cancel')];
  }
  if (!isUnderWay(rollout)) return [];
  if (now - (rollout.checkedAt ?? rollout.requestedAt) >= UNATTENDED_MS) {
    const fix = "Look for step-failed in the reconciler's log, and deploy this release of it if it is older.";
    return [fault('rollout-unattended', 'The reconciler is not working on the roll-out that is under way.', fix)];
  }
  const isStuck = rollout.paused || BLOCKED.includes(rollout.reason);
  return isStuck
    ? [warning('rollout-waits', describeRollout(rollout), 'To call it off: idlefence replace --cancel')]
    : [];
}

export function checkRefresh({ name }: Group, refreshStartedAt: number | undefined, longestJobMs = 0): Finding[] {
  if (refreshStartedAt === undefined || longestJobMs <= PACE_MS) return [];
  const message = `Jobs take up to ${ms(longestJobMs, { long: true })}, and the instance refresh fails if no instance comes free for an hour.`;
  const fix = `${autoScalingCommand('cancel-instance-refresh', name)} && idlefence replace --outdated`;
  return [warning('refresh-at-risk', message, fix)];
}
