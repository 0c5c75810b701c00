// What the module plans, against what the construct synthesizes from the same settings.
import { Stack } from 'aws-cdk-lib';
import { ManagedPolicy } from 'aws-cdk-lib/aws-iam';
import { describe, expect, test } from 'vitest';
import { IdleFenceControlPlane } from '../../infra/index.ts';
import { LOCAL_ACCOUNT, LOCAL_REGION, ROLE_ARN } from '../../lib/local/environment.ts';
import { readPolicySettings } from '../../lib/policy/settings.ts';
import { readReconcilerSettings } from '../../lib/reconciler/settings.ts';
import { deploymentOf } from '../support/deployment.ts';
import { arnIn } from '../support/iam.ts';
import { newApp } from '../support/stacks.ts';
import { PAIRS } from './pairs.ts';
import { plan, project, tofu, UNKNOWN } from './tofu.ts';

const variables = Object.fromEntries(Object.entries(PAIRS).map(([id, pair]) => [id, pair.variables]));
/** A plan cannot know this value, as it cannot know the ARN of a queue that it has yet to create. */
const late = (value) => `\${timestamp() == "" ? "" : "${value}"}`;
const { everything } = variables;
const unknowns = {
  ...everything,
  ...Object.fromEntries(
    ['queue_arn', 'queue_kms_key_arn', 'alarm_topic_arn', 'service_linked_role_arn'].map((name) => [
      name,
      late(everything[name]),
    ]),
  ),
};
const planned = await plan(await project('pairs', { ...variables, unknowns }));

const list = (value) => [value ?? []].flat();
const inOrder = (items) => [...new Set(items.map((item) => JSON.stringify(item)))].sort();
/** A rule's functions cannot be compared, and its recipe says all that they do. */
const plain = (settings) => JSON.parse(JSON.stringify(settings, (_, value) => value?.recipe ?? value));

function synthesized(id) {
  const stack = new Stack(newApp(), 'User');
  const fence = new IdleFenceControlPlane(stack, 'Fence', { groupName: 'workers', ...PAIRS[id].props(stack) });
  fence.grantWorker(new ManagedPolicy(stack, 'InstancePolicy'));
  const alias = arnIn('lambda', `function:${id}:idlefence`);
  const aliases = { FencePolicyFunctionIdleFenceAlias: alias, OwnIdleFenceAlias: alias };
  return deploymentOf(stack, {
    ...aliases,
    FenceTable: id,
    FenceScalingTicks: `https://sqs.${LOCAL_REGION}.amazonaws.com/${LOCAL_ACCOUNT}/${id}-ticks`,
    'AWS::URLSuffix': 'amazonaws.com',
  });
}

/** One entry for each action on each resource. The ARNs of a fence's own queues and logs are not known to a plan. */
function grantsIn(statements) {
  const own = /Logs\.Arn$|-ticks$|:FenceReconcilerNotices$/;
  return inOrder(
    statements.flatMap(({ actions, resources, conditions }) =>
      list(actions).flatMap((action) =>
        list(resources).map((arn) => [action, own.test(arn) ? UNKNOWN : arn, inOrder(conditions)]),
      ),
    ),
  );
}

const constructsGrants = (statements) =>
  grantsIn(
    statements.map(({ Action, Resource, Condition = {} }) => ({
      actions: Action,
      resources: Resource,
      conditions: Object.entries(Condition).flatMap(([operator, keys]) =>
        Object.entries(keys).map(([key, values]) => [operator, key, list(values)]),
      ),
    })),
  );

const modulesGrants = ([{ statement }]) =>
  grantsIn(
    statement.map(({ condition, ...rest }) => ({
      ...rest,
      // The provider writes &{ } as a policy variable.
      conditions: condition.map(({ test, variable, values }) => [
        test,
        variable,
        values.map((one) => one.replace('&{', '${')),
      ]),
    })),
  );

describe.for(Object.keys(PAIRS))('with the settings "%s", the module and the construct have the same', (id) => {
  const { all, outputs, resources } = planned(id);
  const cdk = synthesized(id);
  const isOwn = 'handler_dir' in variables[id];
  const propertiesOf = (type) => cdk.all(type).map(({ Properties }) => Properties);

  test.for([
    ['policy', isOwn ? 'Own' : 'FencePolicyFunction', readPolicySettings],
    ['reconciler', 'FenceReconcilerFunction', readReconcilerSettings],
  ])('%s function', ([name, theirName, read]) => {
    const [{ runtime, handler, memory_size, timeout, architectures, environment }] = all('aws_lambda_function', name);
    const {
      Runtime,
      Handler,
      MemorySize,
      Timeout,
      Architectures = ['x86_64'],
      Environment,
    } = cdk.get(theirName).Properties;
    expect([runtime, handler, memory_size, timeout, architectures]).toEqual([
      Runtime,
      Handler,
      MemorySize,
      Timeout,
      Architectures,
    ]);
    expect(plain(read({}, environment[0].variables))).toEqual(plain(read({}, Environment.Variables)));
    expect(environment[0].variables.IDLEFENCE_TABLE).toBe(Environment.Variables.IDLEFENCE_TABLE);
  });

  test('rights', () => {
    const ofModule = (name) => modulesGrants(all('aws_iam_policy_document', name));
    // A handler of the user's own has the CDK's managed policy for its log.
    const policy = ofModule('policy').filter((grant) => !(isOwn && grant.includes('logs:')));
    expect(policy).toEqual(constructsGrants(cdk.statementsOf(isOwn ? 'OwnServiceRole' : 'FencePolicyRole')));
    expect(ofModule('reconciler')).toEqual(constructsGrants(cdk.statementsOf('FenceReconcilerRole')));
    expect(ofModule('worker')).toEqual(constructsGrants(cdk.get('InstancePolicy').Properties.PolicyDocument.Statement));
    expect(all('aws_lambda_permission', 'auto_scaling')[0].principal).toBe(
      cdk.get('FencePolicyPermission').Properties.Principal,
    );
  });

  test('alarms', () => {
    const ours = all('aws_cloudwatch_metric_alarm').map((alarm) => [
      alarm.alarm_name.slice(id.length + 1),
      [alarm.comparison_operator, alarm.threshold, alarm.evaluation_periods, alarm.treat_missing_data],
      [list(alarm.alarm_actions), list(alarm.ok_actions)],
      inOrder(
        [alarm, ...alarm.metric_query.flatMap(({ metric }) => metric)]
          .filter(({ metric_name }) => metric_name)
          .map((one) => [one.metric_name, one.stat ?? one.statistic ?? one.extended_statistic, one.period]),
      ),
    ]);
    const theirs = cdk
      .all('Alarm')
      .map(({ name, Properties: alarm }) => [
        name.replace('FenceAlarms', ''),
        [alarm.ComparisonOperator, alarm.Threshold, alarm.EvaluationPeriods, alarm.TreatMissingData],
        [list(alarm.AlarmActions), list(alarm.OKActions)],
        inOrder(
          alarm.Metrics?.flatMap(({ MetricStat: one }) =>
            one ? [[one.Metric.MetricName, one.Stat, one.Period]] : [],
          ) ?? [[alarm.MetricName, alarm.Statistic ?? alarm.ExtendedStatistic, alarm.Period]],
        ),
      ]);
    expect(inOrder(ours)).toEqual(inOrder(theirs));
  });

  test('dashboard', () => {
    const shown = (body) =>
      inOrder(
        JSON.parse(body).widgets.map(({ type, properties: { title, alarms, query, metrics = [] } }) => [
          [type, title, alarms?.length, query?.replace(/'.*?'/, 'LOG')],
          inOrder(metrics.map((metric) => [...metric.slice(0, 2), metric.at(-1).stat ?? 'Average'])),
        ]),
      );
    expect(all('aws_cloudwatch_dashboard').map(({ dashboard_body }) => shown(dashboard_body))).toEqual(
      propertiesOf('Dashboard').map(({ DashboardBody }) => shown(DashboardBody)),
    );
  });

  test('queues and event sources', () => {
    const queues = all('aws_sqs_queue').map((one) => [one.visibility_timeout_seconds, one.message_retention_seconds]);
    expect(inOrder(queues)).toEqual(
      inOrder(propertiesOf('Queue').map((one) => [one.VisibilityTimeout, one.MessageRetentionPeriod])),
    );
    const sources = all('aws_lambda_event_source_mapping').map((one) => [
      one.batch_size,
      one.maximum_batching_window_in_seconds,
      one.scaling_config[0]?.maximum_concurrency,
    ]);
    const theirs = propertiesOf('EventSourceMapping').map((one) => [
      one.BatchSize,
      one.MaximumBatchingWindowInSeconds,
      one.ScalingConfig?.MaximumConcurrency,
    ]);
    expect(inOrder(sources)).toEqual(inOrder(theirs));
  });

  test('table, logs, warm copies and hook', () => {
    expect(all('aws_dynamodb_table')).toHaveLength(cdk.all('Table').length);
    expect(inOrder(all('aws_cloudwatch_log_group').map((one) => one.retention_in_days))).toEqual([
      `${cdk.get('FenceReconcilerLogs').Properties.RetentionInDays}`,
    ]);
    expect(all('aws_lambda_provisioned_concurrency_config')[0]?.provisioned_concurrent_executions).toBe(
      propertiesOf('Alias')[0].ProvisionedConcurrencyConfig?.ProvisionedConcurrentExecutions,
    );
    const hooks = propertiesOf('LifecycleHook').map((hook) => [
      hook.LifecycleHookName,
      { heartbeat_timeout: hook.HeartbeatTimeout, default_result: hook.DefaultResult },
    ]);
    expect(outputs.hooks).toEqual(Object.fromEntries(hooks));
    expect(outputs.terminate_hook_abandon).toBe(cdk.all('IdleFenceRetention').length > 0 ? 'retain' : 'terminate');
  });

  test('settings of the group, and the module tags all that it can', () => {
    const { aliasArn, centralProtection } = readReconcilerSettings(
      {},
      cdk.get('FenceReconcilerFunction').Properties.Environment.Variables,
    );
    expect(outputs.termination_policies).toEqual([...(aliasArn ? [UNKNOWN] : []), 'Default']);
    expect(outputs.protect_from_scale_in).toBe(centralProtection);
    const taggable = resources.filter(({ values }) => 'tags_all' in values);
    expect(inOrder(taggable.map(({ values }) => values.tags ?? {}))).toEqual(inOrder([variables[id].tags ?? {}]));
  });
});

test("a handler of the user's own is what the module deploys", () => {
  const hashOf = (id) => planned(id).all('aws_lambda_function', 'policy')[0].source_code_hash;
  expect([hashOf('shadow') === hashOf('plain'), hashOf('own_parts') === hashOf('plain')]).toEqual([true, false]);
  expect(planned('plain').all('aws_lambda_permission', 'auto_scaling')[0].principal).toBe(ROLE_ARN);
});

test('a queue, a key, a topic and a role may be created by the same apply', () => {
  const created = (id) => inOrder(planned(id).resources.map(({ type, name }) => [type, name]));
  expect(created('unknowns')).toEqual(created('everything'));
});

const queue_arn = arnIn('sqs', 'jobs');

// A variable that is wrong in itself ends the plan before the other checks run, so each kind has a plan of its own.
test.for([
  [
    'values',
    [
      [{ queue_arn: 'https://sqs.us-east-1.amazonaws.com/123456789012/jobs' }, 'Give the ARN of a queue'],
      [{ queue_arn: [queue_arn, queue_arn] }, 'each with a name of its own'],
      [{ keep: [['oldestInstance']] }, 'A rule is ["labelled", KEY]'],
      [{ keep: [['labelled', 'warm cache']] }, "A label's key starts"],
      [{ prefer: [['oldest']] }, 'one of oldestInstance'],
      [{ budgets: { REFRESH: 1 } }, 'A budget is a whole number'],
      [{ weights: { 'm7i.large': 0.5 } }, 'A weight is a whole number'],
      [{ hook_timeout_seconds: 60 }, 'from 300 to 7200'],
      [{ replace_outdated: { surge: '150%' } }, 'from 1% to 100%'],
      [{ record_access: 'all' }, 'own or any-instance'],
      [{ handler_dir: '.' }, 'no index.mjs'],
      [{ package: '.' }, 'no built idlefence'],
    ],
  ],
  [
    'combinations',
    [
      [{ scaling: { target_wait: '30s' } }, 'Give queue_arn'],
      [{ queue_arn, scaling: { target_wait: '30' } }, 'scaling.target_wait must be a number with the unit'],
      [{ queue_arn, scaling: { target_wait: '30s' }, shadow: true }, 'when you turn shadow off'],
      [{ give_up_after: '9m' }, 'from 10m to 6d'],
      [{ keep: [['minimumIdleTime', '8d']] }, 'from 0s to 7d'],
      [{ termination_policy: false, termination_hook: false }, 'Nothing would keep a busy instance'],
      [{ hook_timeout_seconds: 420 }, 'Raise hook_timeout_seconds to 432'],
      [{ keep: Array(30).fill(['labelled', 'key', 'x'.repeat(128)]) }, "do not fit in Lambda's variables"],
    ],
  ],
])('a plan refuses wrong %s, and names the fix', async ([kind, cases]) => {
  const folder = await project(kind, Object.fromEntries(cases.map(([given], index) => [`case${index}`, given])));
  const { stdout = '' } = await tofu(folder, 'plan', '-json', '-input=false').catch((error) => error);
  const errors = stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line).diagnostic)
    .filter((diagnostic) => diagnostic?.severity === 'error')
    .map(({ detail }) => detail);
  expect(errors).toEqual(expect.arrayContaining(cases.map(([, message]) => expect.stringContaining(message))));
  expect(errors).toHaveLength(cases.length);
});
