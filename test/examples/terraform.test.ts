// What can be told of the Terraform module without OpenTofu. `npm run test:terraform` plans it with each pair of settings
// in test/terraform/pairs.ts, and compares the plan with the construct's template.
import { spawnSync } from 'node:child_process';
import { existsSync, globSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { convertFiles } from '@cdktf/hcl2json';
import { Stack } from 'aws-cdk-lib';
import { expect, test } from 'vitest';
import { ALIAS, CAUSES, TABLE } from '../../lib/core/names.ts';
import { KEEP_MAKERS, PREFER_MAKERS } from '../../lib/policy/rules/built-in.ts';
import { ROOT, scratchFolder } from '../support/processes.ts';
import { newApp } from '../support/stacks.ts';
import { PAIRS } from '../terraform/pairs.ts';

const FOLDER = join(ROOT, 'examples', 'terraform');
const fleet = await convertFiles(FOLDER);
const { resource, data, output, variable, moved } = await convertFiles(join(FOLDER, 'fence'));
const reference = (name) => `\${${name}}`;

const SOURCE = globSync(['infra/**/*.ts', 'lib/policy/settings.ts'], { cwd: ROOT })
  .map((file) => readFileSync(join(ROOT, file), 'utf8'))
  .join('');

/** The properties of an interface of the construct, and of those that it extends. */
function propsOf(name) {
  const [, parents = '', body] = new RegExp(`^export interface ${name}(?: extends ([^{]+))? \\{(.*?)^\\}`, 'ms').exec(
    SOURCE,
  );
  const own = [...body.matchAll(/^ {2}(?:readonly )?(\w+)\??:/gm)].map(([, prop]) => prop);
  return [...own, ...(parents.match(/\w+/g) ?? []).flatMap(propsOf)];
}

/** The props that are no variable of the module, each with what stands in for it. */
const WITHOUT_VARIABLE = {
  autoScalingGroup: "The user's aws_autoscaling_group takes the module's outputs.",
  instanceRole: "The user attaches instance_policy_arn to the instances' role.",
  worker: "The user data is the user's own, and the example has a template for it.",
  agent: "The user data is the user's own, and installs the agent from the output `package`.",
  formerPath: 'Terraform has moved blocks.',
  serviceLinkedRoleSuffix: 'The user makes an aws_iam_service_linked_role, and gives service_linked_role_arn.',
};

test('every prop of the constructs is compared with a variable, or has a reason to have none', () => {
  const given = Object.values(PAIRS).map(({ props }) => props(new Stack(newApp(), 'User')));
  const keysIn = (objects) => [...new Set(objects.flatMap((one) => Object.keys(one ?? {})))].sort();
  const declared = new Set(['IdleFenceProps', 'IdleFenceControlPlaneProps'].flatMap(propsOf));
  expect(keysIn([...given, WITHOUT_VARIABLE, { groupName: '' }])).toEqual([...declared].sort());
  const nested = {
    scaling: 'ScalingProps',
    replaceOutdated: 'ReplaceOutdatedProps',
    terminationHook: 'TerminationHookProps',
  };
  for (const [prop, type] of Object.entries(nested))
    expect(keysIn(given.map((one) => one[prop]))).toEqual(propsOf(type).sort());

  // The construct finds out by itself what keep_retained says.
  const compared = [
    ...Object.values(PAIRS).map(({ variables }) => variables),
    { name: '', group_name: '', keep_retained: '' },
  ];
  expect(keysIn(compared)).toEqual(Object.keys(variable).sort());
});

test('it knows every built-in rule, and every cause of a budget', () => {
  const known = { keep: Object.keys(KEEP_MAKERS), prefer: Object.keys(PREFER_MAKERS), budgets: CAUSES };
  for (const [name, words] of Object.entries(known)) {
    expect(variable[name][0].validation[0].condition.match(/\w+/g)).toEqual(expect.arrayContaining([...words]));
  }
});

test('an upgrade moves each resource of the last release that has become optional', () => {
  const released = [
    'aws_dynamodb_table.records',
    ...['policy_failing', 'policy_slow'].map((name) => `aws_cloudwatch_metric_alarm.${name}`),
    ...Object.keys(resource).flatMap((type) => (resource[type].notices ? `${type}.notices` : [])),
  ];
  const expected = released.map((address) => ({ from: reference(address), to: reference(`${address}[0]`) }));
  expect(new Set(moved)).toEqual(new Set(expected));
});

test('its table has the keys, the index and the expiry that the code uses', () => {
  const [table] = resource.aws_dynamodb_table.records;
  const { name, partitionKey, sortKey, projection } = TABLE.index;
  const key_schema = [
    { attribute_name: partitionKey, key_type: 'HASH' },
    { attribute_name: sortKey, key_type: 'RANGE' },
  ];
  expect(table).toEqual({
    ...{ name: expect.any(String), count: expect.any(String), tags: expect.any(String) },
    billing_mode: 'PAY_PER_REQUEST',
    hash_key: TABLE.key,
    attribute: [TABLE.key, partitionKey, sortKey].map((key) => ({ name: key, type: 'S' })),
    global_secondary_index: [{ name, projection_type: projection, key_schema }],
    ttl: [{ attribute_name: TABLE.ttlAttribute, enabled: true }],
  });
});

test('its group names the alias after the permission exists, and goes before the fence does', () => {
  const [group] = fleet.resource.aws_autoscaling_group.workers;
  expect(group.termination_policies).toContain('? module.fence.termination_policies');
  expect(group.depends_on).toContain(reference('module.fence'));
  for (const name of ['alias_arn', 'termination_policies'])
    expect(output[name][0].depends_on).toEqual([reference('aws_lambda_permission.auto_scaling')]);
  expect(resource.aws_lambda_alias.policy[0].name).toBe(ALIAS);
  expect(resource.aws_lambda_permission.auto_scaling[0].qualifier).toBe(reference('aws_lambda_alias.policy.name'));
});

test('its group takes its hook and its retention from the module', () => {
  expect(fleet.resource.aws_autoscaling_lifecycle_hook.fence[0]).toMatchObject({
    for_each: reference('module.fence.hooks'),
    name: reference('each.key'),
    lifecycle_transition: 'autoscaling:EC2_INSTANCE_TERMINATING',
    heartbeat_timeout: reference('each.value.heartbeat_timeout'),
    default_result: reference('each.value.default_result'),
  });
  expect(fleet.resource.aws_autoscaling_group.workers[0].instance_lifecycle_policy).toEqual([
    { retention_triggers: [{ terminate_hook_abandon: reference('module.fence.terminate_hook_abandon') }] },
  ]);
});

test('only the reconciler sizes the example and replaces its instances, so an apply undoes neither', () => {
  const [group] = fleet.resource.aws_autoscaling_group.workers;
  expect([group.desired_capacity, group.instance_refresh, fleet.resource.aws_autoscaling_policy]).toEqual(
    Array(3).fill(undefined),
  );
  expect(Object.keys(fleet.module.fence[0])).toEqual(expect.arrayContaining(['scaling', 'replace_outdated']));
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
  const paths = [...JSON.stringify([fleet, data]).matchAll(/\.package}\/([\w./-]+)/g)].map(([, path]) => path);
  const scripts = [...readFileSync(join(FOLDER, 'user-data.sh.tftpl'), 'utf8').matchAll(/^bash (\S+)$/gm)];
  paths.push(...scripts.map(([, name]) => `dist/instance/${name}`));
  expect(paths).toHaveLength(6);
  expect(paths.filter((path) => !existsSync(join(ROOT, path)))).toEqual([]);
});
