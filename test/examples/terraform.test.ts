// The example repeats in HCL what the code and the construct define, so it is held against both.
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { convertFiles } from '@cdktf/hcl2json';
import { expect, test } from 'vitest';
import { chooseStack } from '../../infra/app/choose-stack.ts';
import { ALIAS, TABLE } from '../../lib/core/names.ts';
import { envName } from '../../lib/core/spelling.ts';
import { deploymentOf } from '../support/deployment.ts';
import { actionsIn, arnIn } from '../support/iam.ts';
import { ROOT, scratchFolder } from '../support/processes.ts';
import { newApp } from '../support/stacks.ts';

const FOLDER = join(ROOT, 'examples', 'terraform');
const fleet = await convertFiles(FOLDER);
const { resource, data, output, locals } = await convertFiles(join(FOLDER, 'fence'));
const cdk = deploymentOf(chooseStack(newApp({ group: 'workers', queueArn: arnIn('sqs', 'jobs') })));
const reference = (name) => `\${${name}}`;

test('its table has the keys, the index and the expiry that the code uses', () => {
  const [table] = resource.aws_dynamodb_table.records;
  const { name, partitionKey, sortKey, projection } = TABLE.index;
  const key_schema = [
    { attribute_name: partitionKey, key_type: 'HASH' },
    { attribute_name: sortKey, key_type: 'RANGE' },
  ];
  expect(table).toEqual({
    name: expect.any(String),
    billing_mode: 'PAY_PER_REQUEST',
    hash_key: TABLE.key,
    attribute: [TABLE.key, partitionKey, sortKey].map((key) => ({ name: key, type: 'S' })),
    global_secondary_index: [{ name, projection_type: projection, key_schema }],
    ttl: [{ attribute_name: TABLE.ttlAttribute, enabled: true }],
  });
});

test("its function and alias are the construct's", () => {
  const { Runtime, Handler, MemorySize, Timeout } = cdk.get('FencePolicyFunction').Properties;
  expect(resource.aws_lambda_function.policy[0]).toMatchObject({
    ...{ runtime: Runtime, handler: Handler, memory_size: MemorySize, timeout: Timeout },
    environment: [{ variables: { [envName('table')]: reference('aws_dynamodb_table.records.name') } }],
  });
  expect([resource.aws_lambda_alias.policy[0].name, cdk.all('Alias')[0].Properties.Name]).toEqual([ALIAS, ALIAS]);
});

test('it grants what the construct grants, and confines an instance in the same way', () => {
  const { policy, worker } = data.aws_iam_policy_document;
  const actionsOf = ([{ statement }]) => [...new Set(statement.flatMap(({ actions }) => actions))].sort();
  const { Statement } = cdk.get('InstancePolicy').Properties.PolicyDocument;
  expect(actionsOf(policy)).toEqual(actionsIn(cdk.statementsOf('FencePolicyRole')));
  expect(actionsOf(worker)).toEqual(actionsIn(Statement));
  expect(policy[0].statement.find(({ actions }) => actions.includes('dynamodb:Query')).resources).toEqual([
    `${reference('aws_dynamodb_table.records.arn')}/index/${TABLE.index.name}`,
  ]);
  // The provider writes &{ } as a policy variable.
  const ofModule = worker[0].statement
    .filter(({ actions }) => actions.includes('dynamodb:PutItem'))
    .map(({ condition }) =>
      condition.map(({ test, variable, values }) => [test, variable, values.map((one) => one.replace('&{', '${'))]),
    );
  const ofConstruct = Statement.filter(({ Action }) => Action.includes('dynamodb:PutItem')).map(({ Condition }) =>
    Object.entries(Condition).flatMap(([operator, keys]) =>
      Object.entries(keys).map(([key, values]) => [operator, key, [values].flat()]),
    ),
  );
  const inOrder = (statements) => statements.map((conditions) => conditions.sort()).sort();
  expect(inOrder(ofModule)).toEqual(inOrder(ofConstruct));
});

test('its group names the alias first, after the permission exists, and goes before the fence does', () => {
  const [group] = fleet.resource.aws_autoscaling_group.workers;
  expect(group.termination_policies).toContain('? [module.fence.alias_arn,');
  expect(group.depends_on).toContain(reference('module.fence'));
  expect(output.alias_arn[0].depends_on).toEqual([reference('aws_lambda_permission.auto_scaling')]);
  expect(resource.aws_lambda_permission.auto_scaling[0].qualifier).toBe(reference('aws_lambda_alias.policy.name'));
});

test("its reconciler, hook and alarms are the construct's", () => {
  const { Runtime, MemorySize, Timeout, Environment } = cdk.get('FenceReconcilerFunction').Properties;
  const [reconciler] = resource.aws_lambda_function.reconciler;
  expect(reconciler).toMatchObject({ runtime: Runtime, memory_size: MemorySize, timeout: Timeout });
  expect(Object.keys(reconciler.environment[0].variables).sort()).toEqual(Object.keys(Environment.Variables).sort());
  const granted = data.aws_iam_policy_document.reconciler[0].statement.flatMap(({ actions }) => actions);
  expect(granted.sort()).toEqual(actionsIn(cdk.statementsOf('FenceReconcilerRole')));

  const hook = cdk.get('FenceReconcilerHook').Properties;
  const values = Object.assign({}, ...locals);
  expect(values.hook_name).toBe(hook.LifecycleHookName);
  expect(fleet.resource.aws_autoscaling_lifecycle_hook.fence[0]).toMatchObject({
    lifecycle_transition: hook.LifecycleTransition,
    heartbeat_timeout: hook.HeartbeatTimeout,
    default_result: hook.DefaultResult,
  });
  const { policy_slow, policy_failing } = resource.aws_cloudwatch_metric_alarm;
  const watched = policy_failing[0].dynamic.metric_query[0].for_each;
  expect([...Object.keys(values.alarms), policy_slow[0].metric_name, ...Object.keys(watched)].sort()).toEqual(
    cdk
      .all('Alarm')
      .flatMap(
        ({ Properties }) =>
          Properties.MetricName ?? Properties.Metrics.flatMap(({ MetricStat }) => MetricStat?.Metric.MetricName ?? []),
      )
      .sort(),
  );
});

test('its group retains an instance whose hook times out', () => {
  expect(fleet.resource.aws_autoscaling_group.workers[0].instance_lifecycle_policy).toEqual([
    { retention_triggers: [{ terminate_hook_abandon: 'retain' }] },
  ]);
});

test.each([
  ['download', 'aws', 1],
  ['installation', 'bash', 1],
  ['nothing', '', 0],
])('its user data powers the instance off only after a failure: %s', (_, failing, times) => {
  const commands = ['aws', 'unzip', 'bash'].map((name) => `${name}() { return ${name === failing ? 1 : 0}; }`);
  const template = readFileSync(join(FOLDER, 'user-data.sh.tftpl'), 'utf8').replaceAll(/\$\{\w+\}/g, '');
  const script = [...commands, 'shutdown() { echo "shutdown $*"; }', template].join('\n');
  const { stdout } = spawnSync('bash', ['-c', script], {
    env: { PATH: process.env.PATH, TMPDIR: scratchFolder() },
    encoding: 'utf8',
  });
  expect(stdout).toBe('shutdown -P +30\n'.repeat(times));
});

test('the files that it takes from the package are there', () => {
  const paths = [...JSON.stringify([fleet, data]).matchAll(/var\.package}\/([\w./-]+)/g)].map(([, path]) => path);
  const scripts = [...readFileSync(join(FOLDER, 'user-data.sh.tftpl'), 'utf8').matchAll(/^bash (\S+)$/gm)];
  paths.push(...scripts.map(([, name]) => `dist/instance/${name}`));
  expect(paths).toHaveLength(6);
  expect(paths.filter((path) => !existsSync(join(ROOT, path)))).toEqual([]);
});
