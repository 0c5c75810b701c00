// The checks that `doctor` makes on the group and its instances.

import { join } from 'shlex';
import { findPolicyFunction, type Group, type ScalingActivity, totalCapacity } from '../../core/group.ts';
import { groupItemKey, TABLE } from '../../core/names.ts';
import type { Pause } from '../../fence/record.ts';
import { adviceFor, doubtAbout } from '../../fleet/advice.ts';
import { autoScalingCommand, resumeCommand, unprotectCommand } from '../../fleet/aws-commands.ts';
import { type Finding, fault, warning } from '../../fleet/findings.ts';
import { isFailing, isServing, type Member, surplusOf } from '../../fleet/members.ts';
import { pauseFinding } from '../../fleet/pause.ts';
import type { Snapshot } from '../../fleet/snapshot.ts';
import type { Expected } from './expected.ts';

export function checkPolicy({ terminationPolicies }: Group, { policy, aliasArn }: Expected): Finding[] {
  const arn = findPolicyFunction(terminationPolicies);
  const attach = `idlefence attach --alias-arn ${aliasArn ?? arn ?? 'ALIAS_ARN'}`;
  if (!arn) {
    const message = 'The group has no policy function, so a scale-in may pick a busy instance.';
    const fix = `${attach}\nIf that is meant, as in shadow mode, give --no-policy.`;
    return policy ? [fault('no-policy', message, fix)] : [];
  }
  if (aliasArn && arn !== aliasArn) {
    return [fault('other-function', `The group asks ${arn}, and not ${aliasArn}.`, `${attach} --replace`)];
  }
  if (terminationPolicies[0] === arn) return [];
  const message = `${terminationPolicies[0]} comes before the function, which must be first.`;
  return [fault('not-first', message, `idlefence detach --alias-arn ${arn} && ${attach}`)];
}

const LAUNCH = /^Launching a new EC2 instance[\w ]*: (i-[\w-]+)/;

/** @param recent the group's history, for as far back as an instance may take to boot */
export function checkWorkers({ group, members }: Snapshot, recent: readonly ScalingActivity[]): Finding[] {
  const launches = new Map(recent.map(({ description, startedAt }) => [LAUNCH.exec(description)?.[1], startedAt]));
  function isBooting({ id, recordState, record }: Member): boolean {
    const launchedAt = launches.get(id);
    if (launchedAt === undefined) return false;
    // An instance that comes from a warm pool still has the heartbeat of its last run.
    return recordState === 'unknown' || (recordState === 'silent' && (record?.heartbeatAt ?? 0) < launchedAt);
  }
  const byReason = Map.groupBy(members.filter(isServing), (one) =>
    isBooting(one) ? 'booting' : doubtAbout(one, group.name),
  );
  return [...byReason].flatMap(([reason, instances]) => {
    if (!reason) return [];
    const { message, fix } = adviceFor(reason);
    return (reason === 'booting' ? warning : fault)(reason, message, fix, instances);
  });
}

export function checkFailing({ members }: Snapshot): Finding[] {
  const failing = members.filter(isFailing);
  const { reason, message, fix } = adviceFor('failing');
  return failing.length > 0 ? [warning(reason, message, fix, failing)] : [];
}

/** The policy reads the group's item in every call, and returns no instance while it cannot. */
export function checkGroupItem({ group, groupItemReading: reading }: Snapshot, table: string): Finding[] {
  const key = groupItemKey(group.account, group.name);
  if (reading.kind === 'found' || reading.kind === 'absent') return [];
  if (reading.kind === 'unprocessed') {
    return [fault('unchecked', `DynamoDB did not get to the item ${key}.`, 'Run the command again.')];
  }
  const message = `The item ${key} cannot be read (${reading.problem}), so nothing is scaled in or given up.`;
  const itemKey = JSON.stringify({ [TABLE.key]: { S: key } });
  const remove = join(['aws', 'dynamodb', 'delete-item', '--table-name', table, '--key', itemKey]);
  return [fault('unreadable-ledger', message, `Delete it, which also ends a pause: ${remove}`)];
}

const IDS_IN_A_COMMAND = 5;

export function checkProtection(group: Group, { centralProtection }: Expected): Finding[] {
  const forNew = (flag: string): string => autoScalingCommand('update-auto-scaling-group', group.name, flag);
  if (centralProtection) {
    const message = 'Central protection is expected, and new instances start unprotected.';
    const fix = forNew('--new-instances-protected-from-scale-in');
    return group.protectsNewInstances ? [] : [fault('unprotected-at-launch', message, fix)];
  }
  const unless = '\nIf the reconciler sets it, give --central-protection.';
  const serving = group.instances.filter(isServing);
  const shielded = serving.filter((instance) => instance.protected);
  const findings: Finding[] = [];
  if (shielded.length > 0) {
    const ids = shielded.length > IDS_IN_A_COMMAND ? ['IDS'] : shielded.map(({ id }) => id);
    const fix = unprotectCommand(group.name, ids) + unless;
    const blocks = surplusOf(group) > totalCapacity(serving) - totalCapacity(shielded);
    findings.push(
      blocks
        ? fault('protection-blocks', 'Protection keeps the group above its desired capacity.', fix, shielded)
        : warning('protected', 'Protected from scale-in, and so kept even when idle.', fix, shielded),
    );
  }
  if (group.protectsNewInstances) {
    const fix = forNew('--no-new-instances-protected-from-scale-in') + unless;
    findings.push(warning('protects-new', 'New instances start protected, and so are never scaled in.', fix));
  }
  return findings;
}

/** The effect of suspending each of Auto Scaling's processes. */
const EFFECT_OF_SUSPENDING: Readonly<Record<string, string>> = {
  Terminate: 'no instance is ever scaled in',
  Launch: 'no instance is added or replaced',
  AlarmNotification: 'scaling policies do not change the desired capacity',
  ScheduledActions: 'scheduled actions do not run',
  InstanceRefresh: 'a refresh replaces nothing',
  AZRebalance: 'zones are not evened out after a scale-in',
  HealthCheck: 'broken instances are not noticed',
  ReplaceUnhealthy: 'broken instances stay',
};

export function checkProcesses({ name, suspendedProcesses }: Group, pause: Pause | undefined): Finding[] {
  const suspended = suspendedProcesses.map((process) => {
    const effect = Object.hasOwn(EFFECT_OF_SUSPENDING, process) ? `, so ${EFFECT_OF_SUSPENDING[process]}` : '';
    const level = process === 'Terminate' || process === 'Launch' ? fault : warning;
    return level('suspended', `The ${process} process is suspended${effect}.`, resumeCommand(name, process));
  });
  if (!pause) return suspended;
  const { reason, message, fix } = pauseFinding(pause);
  return [...suspended, warning(reason, message, fix)];
}
