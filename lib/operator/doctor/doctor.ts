// Checks a live set-up. It only reads, and a check that cannot be made is a finding, never a pass.

import type { AlarmFacts, Functions, TableFacts } from '../../core/deployment.ts';
import { messageOf, ServiceError } from '../../core/errors.ts';
import { findPolicyFunction, type Group } from '../../core/group.ts';
import { FENCE_SOURCE, queuesIn } from '../../core/names.ts';
import type { Queue, QueueFacts } from '../../core/ports.ts';
import { describeSetting } from '../../core/settings.ts';
import { UNKNOWN_GRACE_MS } from '../../core/timing.ts';
import { markedRange } from '../../fence/index-keys.ts';
import { type InstanceRecord, oldestJobStart, pauseIn } from '../../fence/record.ts';
import { type Finding, fault } from '../../fleet/findings.ts';
import { isDoubted, isServing } from '../../fleet/members.ts';
import { readSnapshot } from '../../fleet/snapshot.ts';
import { dryRun, type Observer } from '../observer.ts';
import type { Expected } from './expected.ts';
import {
  checkFailing,
  checkGroupItem,
  checkPolicy,
  checkProcesses,
  checkProtection,
  checkWorkers,
} from './group-checks.ts';
import { checkHook } from './hook-checks.ts';
import { checkRefresh, checkRollout } from './rollout-checks.ts';
import { checkScalingPolicies, checkSizing } from './scaling-checks.ts';
import {
  checkAlarms,
  checkDeadLetters,
  checkFunction,
  checkPermission,
  checkRedrive,
  checkTable,
} from './service-checks.ts';

export interface Examiner extends Observer {
  readonly functions: Functions;
  /** The queues to check, by name. */
  readonly queues: ReadonlyMap<string, Pick<Queue, 'describe'>>;
  describeTable(): Promise<TableFacts>;
  describeAlarms(): Promise<AlarmFacts[]>;
  /** Whether this is the fleet of `idlefence local`, which has no expiry, no alarms and no dead-letter queue. */
  readonly local: boolean;
}

export interface Check {
  readonly name: string;
  readonly result: 'ok' | 'warning' | 'fault' | 'skipped';
  /** What was looked at, or why nothing was. */
  readonly subject: string;
  readonly findings: readonly Finding[];
}

export interface Report {
  readonly group: string;
  readonly faults: number;
  readonly warnings: number;
  /** The length that the user gave, or else the longest that the workers' records show. */
  readonly longestJobMs?: number;
  readonly checks: readonly Check[];
}

function failure(error: unknown, whenMissing = 'Check the name and AWS_REGION.'): Finding {
  const kind = error instanceof ServiceError ? error.fault : undefined;
  if (kind === 'not-found') return fault('not-found', messageOf(error), whenMissing);
  const fix = kind === 'denied' ? 'Allow that action for your credentials.' : 'Run the command again.';
  return fault('unchecked', messageOf(error), fix);
}

async function check(
  name: string,
  subject: string,
  inspect: () => Finding[] | Promise<Finding[]>,
  whenMissing?: string,
): Promise<Check> {
  const findings = await (async () => inspect())().catch((error: unknown) => [failure(error, whenMissing)]);
  const worst = findings.find(({ level }) => level === 'fault') ?? findings[0];
  return { name, result: worst?.level ?? 'ok', subject, findings };
}

const skipped = (name: string, subject: string): Check => ({ name, result: 'skipped', subject, findings: [] });

/** The longest job that the workers have run or announced. It forecasts nothing, since a guess must not raise a fault. */
function longestSeenMs(records: readonly InstanceRecord[], now: number): number | undefined {
  const lengths = records.flatMap(({ holds, usualJobMs = 0 }) => [
    usualJobMs,
    ...Object.values(holds).flatMap((hold) => {
      if (!hold.outlook || now >= hold.silentAt) return [];
      const { lengthsMs, endsAt = now } = hold.outlook;
      return [...lengthsMs, now - (oldestJobStart({ holds: { hold } }) ?? now), endsAt - now];
    }),
  ]);
  return Math.round(lengths.reduce((longest, length) => Math.max(longest, length), 0)) || undefined;
}

export async function examine(group: Group, given: Expected, examiner: Examiner): Promise<Report> {
  const { autoScaling, functions, queues, store, clock } = examiner;
  const { table } = given;
  const arn = findPolicyFunction(group.terminationPolicies) ?? given.aliasArn;
  const reading = readSnapshot(dryRun(examiner), group);
  const snapshot = await reading.catch(() => undefined);
  const records = snapshot?.members.flatMap(({ record }) => record ?? []) ?? [];
  const longestJobMs = given.longestJobMs ?? longestSeenMs(records, clock.now());
  const expected = { ...given, longestJobMs };
  const sizing = snapshot?.groupItem.sizing;

  async function examineTable(): Promise<Finding[]> {
    const findings = checkTable(table, await examiner.describeTable(), !examiner.local);
    if (findings.every(({ level }) => level !== 'fault')) await store.list(markedRange(group.name, 'chosen', 0), 1);
    return snapshot ? [...findings, ...checkGroupItem(snapshot, table)] : findings;
  }
  async function examineWorkers(): Promise<Finding[]> {
    const seen = await reading;
    // Without the history, no instance is excused as booting.
    const recent = seen.members.filter(isServing).some(isDoubted)
      ? await autoScaling.activitiesSince(group.name, clock.now() - UNKNOWN_GRACE_MS).catch(() => [])
      : [];
    return [...checkWorkers(seen, recent), ...checkFailing(seen)];
  }
  function examineQueue(facts: QueueFacts): Finding[] {
    return [...checkRedrive(facts, longestJobMs), ...(examiner.local ? [] : checkDeadLetters(facts))];
  }
  /** Nothing about the alarms is worse than a warning, so neither is a failure to read them. */
  function examineAlarms(): Promise<Finding[]> {
    return examiner.describeAlarms().then(checkAlarms, (error: unknown) => [{ ...failure(error), level: 'warning' }]);
  }
  const noTable = `Check ${describeSetting('table')} and AWS_REGION, or make it: idlefence create-table --table ${table}`;
  const noFunction =
    'Deploy it again, or give the group the alias that exists: idlefence attach --replace --alias-arn ALIAS_ARN';
  const withoutFunction = 'there is no function; --alias-arn names one that is not attached yet';
  // Only a worker of a queue and `createFence` report slots beside a hold. The sources of other holds are no queues.
  const served = records.flatMap(({ holds, slots = {} }) =>
    Object.entries(holds).flatMap(([holdId, { source }]) =>
      holdId in slots && source !== FENCE_SOURCE ? queuesIn(source) : [],
    ),
  );
  const unchecked = [...new Set(served)].filter((name) => !queues.has(name));

  const checks = await Promise.all([
    check('policy', group.terminationPolicies.join(', '), () => checkPolicy(group, expected)),
    ...(arn
      ? [
          check('permission', "the group's role on the function", async () =>
            checkPermission(arn, group.roleArn, await functions.statements(arn)),
          ),
          check(
            'function',
            'its table, rules, memory and timeout',
            async () => checkFunction(await functions.describe(arn), table),
            noFunction,
          ),
        ]
      : [skipped('permission', withoutFunction), skipped('function', withoutFunction)]),
    check('table', `${table}, its index and the group's ledger item`, examineTable, noTable),
    check('workers', 'a live worker on each instance in service', examineWorkers, noTable),
    check('hook', 'its timeout, and what happens when it runs out', async () =>
      checkHook(group, await autoScaling.terminationHooks(group.name), expected),
    ),
    check('protection', 'scale-in protection', () => checkProtection(group, expected)),
    check('processes', snapshot ? 'suspended processes, and a pause' : 'suspended processes', () =>
      checkProcesses(group, pauseIn(snapshot?.groupItem, examiner.clock.now())),
    ),
    sizing
      ? check('scaling', 'whether the reconciler sizes the fleet, and nothing else does', async () => [
          ...checkSizing(group.name, sizing, clock.now()),
          ...checkScalingPolicies(group.name, await autoScaling.scalingPolicies(group.name)),
        ])
      : skipped('scaling', snapshot ? 'the reconciler does not size this fleet' : 'the table cannot be read'),
    check('rollout', 'a roll-out or an instance refresh that is under way', async () => [
      ...(snapshot ? checkRollout(snapshot, clock.now()) : []),
      ...checkRefresh(group, await autoScaling.refreshStartedAt(group.name), longestJobMs),
    ]),
    ...[...queues].map(([name, queue]) =>
      check('queue', `${name}, its dead-letter queue and retention`, async () => examineQueue(await queue.describe())),
    ),
    ...(unchecked.length > 0 || queues.size === 0
      ? [skipped('queue', `give --queue-url to check ${unchecked.join(', ') || 'it'}`)]
      : []),
    examiner.local
      ? skipped('alarms', 'a local fleet has none')
      : check('alarms', 'whether they notify anyone', examineAlarms),
  ]);
  const count = (level: Finding['level']): number =>
    checks.flatMap(({ findings }) => findings).filter((finding) => finding.level === level).length;
  return { group: group.name, faults: count('fault'), warnings: count('warning'), longestJobMs, checks };
}
