// The same settings, as the construct's props and as the module's variables. parity.ts plans each pair and compares the
// results, and `npm test` fails if a prop or a variable is in none of them.
import { join } from 'node:path';
import { Duration } from 'aws-cdk-lib';
import { SnsAction } from 'aws-cdk-lib/aws-cloudwatch-actions';
import { Table } from 'aws-cdk-lib/aws-dynamodb';
import { Key } from 'aws-cdk-lib/aws-kms';
import { Architecture } from 'aws-cdk-lib/aws-lambda';
import { RetentionDays } from 'aws-cdk-lib/aws-logs';
import { Topic } from 'aws-cdk-lib/aws-sns';
import { Queue } from 'aws-cdk-lib/aws-sqs';
import { labelled, minimumAge, minimumIdleTime, oldestInstance } from '../../infra/index.ts';
import { ROLE_ARN } from '../../lib/local/environment.ts';
import { arnIn } from '../support/iam.ts';
import { ROOT } from '../support/processes.ts';
import { ownHandler } from '../support/stacks.ts';

const [JOBS, ORDERED] = ['jobs', 'jobs.fifo'].map((name) => arnIn('sqs', name));
const [QUEUE_KEY, TABLE_KEY] = ['key/queue', 'key/table'].map((name) => arnIn('kms', name));
const PAGER = arnIn('sns', 'pager');
const queueIn = (stack, queueArn, keyArn) => Queue.fromQueueAttributes(stack, 'Jobs', { queueArn, keyArn });

export const PAIRS = {
  plain: { props: () => ({}), variables: {} },
  everything: {
    props: (stack) => ({
      queue: queueIn(stack, JOBS, QUEUE_KEY),
      scaling: { targetWait: Duration.seconds(30) },
      replaceOutdated: true,
      centralProtection: true,
      longestJob: Duration.hours(3),
      terminationHook: { timeout: Duration.minutes(10), retainOnAbandon: false },
      giveUpAfter: Duration.hours(2),
      workerInstalled: true,
      keep: [labelled('cache', 'warm'), minimumIdleTime('10m'), minimumAge('1.5h')],
      prefer: [oldestInstance()],
      budgets: { SCALE_IN: 20 },
      cordons: false,
      strictZones: true,
      weights: { 'm7i.xlarge': 4 },
      architecture: Architecture.ARM_64,
      provisionedConcurrency: 2,
      logRetention: RetentionDays.ONE_WEEK,
      alarmTopic: Topic.fromTopicArn(stack, 'Pager', PAGER),
      serviceLinkedRoleArn: `${ROLE_ARN}_blue`,
    }),
    variables: {
      queue_arn: JOBS,
      queue_kms_key_arn: QUEUE_KEY,
      scaling: { target_wait: '30s' },
      replace_outdated: {},
      central_protection: true,
      longest_job_hours: 3,
      hook_timeout_seconds: 600,
      retain_on_abandon: false,
      give_up_after: '2h',
      worker_installed: true,
      keep: [
        ['labelled', 'cache', 'warm'],
        ['minimumIdleTime', '10m'],
        ['minimumAge', '1.5h'],
      ],
      prefer: [['oldestInstance']],
      budgets: { SCALE_IN: 20 },
      cordons: false,
      strict_zones: true,
      weights: { 'm7i.xlarge': 4 },
      architecture: 'arm64',
      provisioned_concurrency: 2,
      log_retention_days: 7,
      alarm_topic_arn: PAGER,
      service_linked_role_arn: `${ROLE_ARN}_blue`,
      tags: { team: 'render' },
    },
  },
  shadow: {
    props: (stack) => ({ queue: queueIn(stack, JOBS), shadow: true, centralProtection: true }),
    variables: { queue_arn: JOBS, shadow: true, central_protection: true },
  },
  several_queues: {
    props: (stack) => ({
      queue: [Queue.fromQueueArn(stack, 'Ordered', ORDERED), queueIn(stack, JOBS, QUEUE_KEY)],
      scaling: { targetWait: Duration.seconds(30) },
    }),
    variables: { queue_arn: [ORDERED, JOBS], queue_kms_key_arn: [QUEUE_KEY], scaling: { target_wait: '30s' } },
  },
  protection_only: {
    props: () => ({ terminationPolicy: false, terminationHook: false, centralProtection: true, dashboard: false }),
    variables: { termination_policy: false, termination_hook: false, central_protection: true, dashboard: false },
  },
  own_parts: {
    props: (stack) => ({
      queue: queueIn(stack, ORDERED, QUEUE_KEY),
      table: Table.fromTableAttributes(stack, 'Shared', {
        tableName: 'shared',
        encryptionKey: Key.fromKeyArn(stack, 'Key', TABLE_KEY),
      }),
      handler: ownHandler(stack, { timeout: Duration.seconds(5) }),
      recordAccess: 'any-instance',
      giveUpAfter: false,
      replaceOutdated: { surge: 3, ignoreHandlerRules: true },
      alarmActions: [new SnsAction(Topic.fromTopicArn(stack, 'Pager', PAGER))],
    }),
    variables: {
      queue_arn: ORDERED,
      queue_kms_key_arn: QUEUE_KEY,
      table: { name: 'shared', kms_key_arn: TABLE_KEY },
      // Any bundle will do that is not the prebuilt policy.
      handler_dir: join(ROOT, 'dist', 'lambda', 'service-role'),
      record_access: 'any-instance',
      give_up_after: 'never',
      replace_outdated: { surge: 3, ignore_handler_rules: true },
      alarm_actions: [PAGER],
      package: ROOT,
    },
  },
};
