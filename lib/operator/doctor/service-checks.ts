// The checks that `doctor` makes on the function, the table, the queue and the alarms.
import ms from 'ms';
import {
  type AlarmFacts,
  type FunctionFacts,
  ONE_CORE_MB,
  type Statement,
  type TableFacts,
} from '../../core/deployment.ts';
import { messageOf } from '../../core/errors.ts';
import { TABLE } from '../../core/names.ts';
import type { QueueFacts } from '../../core/ports.ts';
import { describeSetting } from '../../core/settings.ts';
import { envName } from '../../core/spelling.ts';
import { SECOND } from '../../core/timing.ts';
import { grantCommand } from '../../fleet/aws-commands.ts';
import { type Finding, fault, warning } from '../../fleet/findings.ts';
import { readPolicySettings } from '../../policy/settings.ts';
import { FEWEST_FIFO_RECEIVES } from '../../worker/queue/loop.ts';

const INVOKE = /^(\*|lambda:(\*|Invoke\*|InvokeFunction\*?))$/i;

export function checkPermission(arn: string, roleArn: string | undefined, statements: readonly Statement[]): Finding[] {
  const { allowing = [], denying = [] } = Object.groupBy(
    statements.filter(
      ({ principals, actions }) =>
        principals.some((each) => each === '*' || each === roleArn) && actions.some((action) => INVOKE.test(action)),
    ),
    ({ allows }) => (allows ? 'allowing' : 'denying'),
  );
  const always = ({ conditional }: Statement): boolean => !conditional;
  const read = `aws lambda get-policy --function-name ${arn}`;
  if (denying.some(always)) {
    return [fault('invoke-denied', "The function's policy denies the group's role.", `Remove that statement: ${read}`)];
  }
  if (allowing.length === 0) {
    const message =
      "The group's role may not call the function, so nothing is scaled in. The grant must be on this very ARN.";
    return [fault('no-permission', message, grantCommand(arn, roleArn))];
  }
  if (allowing.some(always) && denying.length === 0) return [];
  const message = "Whether the group's role may call the function depends on a condition.";
  return [warning('conditional-permission', message, `Make sure that Auto Scaling meets it: ${read}`)];
}

/** A table may be given by its name or its ARN. */
const tableName = (table: string): string => table.slice(table.indexOf('/') + 1);

/** A cold call takes 0.17 s of a whole core, and so 0.6 s with this much memory. The largest event also fits in it. */
const LEAST_MEMORY_MB = 512;
/** How long Auto Scaling waits for the policy's answer. */
const ANSWER_WAIT_MS = 2 * SECOND;

export function checkFunction({ variables, memoryMb, timeoutMs }: FunctionFacts, table: string): Finding[] {
  const findings: Finding[] = [];
  const theirs = variables[envName('table')];
  if (!theirs) {
    const fix = `Set it to ${table}, unless its code gives createHandler the table.`;
    findings.push(warning('no-table-setting', `The function has no ${envName('table')}.`, fix));
  } else if (tableName(theirs) !== tableName(table)) {
    const message = `The function reads the table ${JSON.stringify(theirs)}, and not ${table}.`;
    findings.push(
      fault('other-table', message, `Give the function, the workers and ${describeSetting('table')} one table.`),
    );
  }
  try {
    readPolicySettings({}, variables);
  } catch (error) {
    findings.push(fault('bad-setting', messageOf(error), 'Correct it and deploy. Until then, nothing is scaled in.'));
  }
  const deploy = 'and deploy, so that the alias leads to the new version.';
  if (memoryMb < LEAST_MEMORY_MB) {
    const message = `The function has ${memoryMb} MB. CPU comes with memory, so a cold call may miss Auto Scaling's 2 s.`;
    const fix = `Give it ${ONE_CORE_MB} MB, or at least ${LEAST_MEMORY_MB}, ${deploy}`;
    findings.push(warning('little-memory', message, fix));
  }
  if (timeoutMs < ANSWER_WAIT_MS) {
    const message = `The function times out after ${timeoutMs / SECOND} s, while Auto Scaling still waits for its answer.`;
    findings.push(warning('short-timeout', message, `Give it ${ANSWER_WAIT_MS / SECOND} s or more, ${deploy}`));
  }
  return findings;
}

/** @param mayExpire whether the endpoint can expire items, which a local stand-in for DynamoDB cannot */
export function checkTable(table: string, facts: TableFacts, mayExpire: boolean): Finding[] {
  const { name, partitionKey, sortKey, projection } = TABLE.index;
  const findings: Finding[] = [];
  if (!facts.hasKey) {
    const fix = `Check ${describeSetting('table')}, or make another with idlefence create-table.`;
    return [fault('wrong-key', `The table's key is not "${TABLE.key}" alone.`, fix)];
  }
  if (facts.indexStatus === undefined) {
    const fix = `Add a global secondary index ${name}: string keys ${partitionKey} and ${sortKey}, ${projection}.`;
    findings.push(fault('no-index', `The index ${name} is missing, or has other keys.`, fix));
  } else if (facts.indexStatus !== 'ACTIVE' && facts.indexStatus !== 'UPDATING') {
    findings.push(fault('index-not-ready', `The index ${name} is ${facts.indexStatus}.`, 'Wait until it is ACTIVE.'));
  }
  const fix = `idlefence create-table --table ${table}`;
  if (facts.ttlAttribute === undefined) {
    if (mayExpire) findings.push(warning('no-ttl', 'Records of instances that are gone never expire.', fix));
  } else if (facts.ttlAttribute !== TABLE.ttlAttribute) {
    const message = `Items expire by ${JSON.stringify(facts.ttlAttribute)}, and not by ${TABLE.ttlAttribute}.`;
    findings.push(warning('no-ttl', message, `Turn time to live off, and an hour later: ${fix}`));
  }
  return findings;
}

export function checkDeadLetters({ maxReceives }: QueueFacts): Finding[] {
  if (maxReceives !== undefined) return [];
  const message =
    'The queue has no dead-letter queue, so a job that always fails is retried until SQS deletes its message.';
  const fix = `Give the queue a redrive policy, with a maxReceiveCount of ${FEWEST_FIFO_RECEIVES} or more.`;
  return [warning('no-dead-letter-queue', message, fix)];
}

const ALARMS_NAMED = 3;

export function checkAlarms(alarms: readonly AlarmFacts[]): Finding[] {
  const cost = 'so a dead worker or a hung job goes unseen, and is billed';
  if (alarms.length === 0) {
    const fix = 'Deploy the construct or the Terraform module for this group. Both add the alarms.';
    return [warning('no-alarms', `No alarm watches this group's idlefence metrics, ${cost}.`, fix)];
  }
  const silent = alarms.filter(({ notifies }) => !notifies).map(({ name }) => name);
  if (silent.length === 0) return [];
  const names = [...silent.slice(0, ALARMS_NAMED), ...(silent.length > ALARMS_NAMED ? ['...'] : [])].join(', ');
  const fix =
    'Give the construct alarmTopic or alarmActions, or Terraform alarm_actions, and leave the actions enabled.';
  return [
    warning(
      'alarms-notify-nobody',
      `Alarms that notify nobody, ${cost}: ${silent.length} of ${alarms.length} (${names}).`,
      fix,
    ),
  ];
}

export function checkRedrive({ fifo, maxReceives, retentionMs }: QueueFacts, longestJobMs = 0): Finding[] {
  const findings: Finding[] = [];
  if (maxReceives !== undefined && maxReceives < FEWEST_FIFO_RECEIVES) {
    const lead = `The maxReceiveCount is ${maxReceives}, and a hand-back during a scale-in uses up a receive.`;
    const fix = `Raise maxReceiveCount in the queue's redrive policy to ${FEWEST_FIFO_RECEIVES} or more.`;
    const risk =
      '`idlefence run` sends such a message anew, but a consumer of your own may dead-letter a job that never ran.';
    findings.push(
      fifo
        ? fault('few-receives', `${lead} Workers refuse to start on such a FIFO queue.`, fix)
        : warning('few-receives', `${lead} ${risk}`, fix),
    );
  }
  if (retentionMs < longestJobMs) {
    const message = `SQS deletes a message after ${ms(retentionMs, { long: true })}, so the longest job cannot be retried.`;
    findings.push(warning('short-retention', message, "Raise the queue's MessageRetentionPeriod."));
  }
  return findings;
}
