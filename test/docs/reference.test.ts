// Checks that docs/reference/settings.md lists all that the code has, and nothing else.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { AutoScalingClient } from '@aws-sdk/client-auto-scaling';
import { CloudWatchClient } from '@aws-sdk/client-cloudwatch';
import { DynamoDBClient } from '@aws-sdk/client-dynamodb';
import { LambdaClient } from '@aws-sdk/client-lambda';
import { SQSClient } from '@aws-sdk/client-sqs';
import { Duration } from 'aws-cdk-lib';
import { QueueEncryption } from 'aws-cdk-lib/aws-sqs';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { systemRuntime } from '../../lib/aws/runtime.ts';
import { program } from '../../lib/cli/program.ts';
import { MOST_LABELS } from '../../lib/core/labels.ts';
import { FLEET_METRICS, METRICS, ROLLOUT_METRICS, SCALING_METRICS, SHADOW_METRICS } from '../../lib/core/names.ts';
import { readSetting, SETTING_NAMES } from '../../lib/core/settings.ts';
import { DEFAULT_SOCKET } from '../../lib/core/settings-table.ts';
import { envName, flagOf } from '../../lib/core/spelling.ts';
import { MOST_HOLDS } from '../../lib/fence/client-holds.ts';
import { STATES } from '../../lib/fleet/states.ts';
import { ZONES } from '../../lib/local/fleet.ts';
import { startFunctionServer } from '../../lib/local/servers/function-server.ts';
import { modelActions } from '../../lib/local/servers/model-actions.ts';
import { perform, startQueryServer } from '../../lib/local/servers/query-server.ts';
import { CHOICE_REASONS, DOUBTS, FAULT_REASONS, KEEP_REASONS } from '../../lib/policy/reasons.ts';
import { POLICY_VARIABLE } from '../../lib/policy/settings.ts';
import { AutoScalingGroup } from '../../lib/sim/auto-scaling.ts';
import { SIMULATED_ACCOUNT } from '../../lib/sim/fakes.ts';
import { simulatedAliasArn } from '../../lib/sim/group-services.ts';
import { useCloud } from '../support/cloud.ts';
import { deploymentOf } from '../support/deployment.ts';
import { actionsIn } from '../support/iam.ts';
import { ROOT } from '../support/processes.ts';
import { GROUP } from '../support/records.ts';
import { storeSizing } from '../support/sizing.ts';
import { userStack } from '../support/stacks.ts';

const read = (path) => readFileSync(join(ROOT, path), 'utf8');
const TABLES = read('docs/reference/settings.md')
  .match(/^(\|.*\n)+/gm)
  .map((table) =>
    table
      .trim()
      .split('\n')
      .map((row) =>
        row
          .split('|')
          .slice(1, -1)
          .map((cell) => cell.trim()),
      ),
  );

const rowsUnder = (heading) => TABLES.filter(([[first]]) => first === heading).flatMap((rows) => rows.slice(2));
const codeIn = (cell) => [...cell.matchAll(/`(.+?)`/g)].map(([, code]) => code);
const namesIn = (rows) => rows.flatMap(([first]) => codeIn(first)).sort();
const sorted = (names) => [...new Set(names)].sort();

/** An action with no service has that of the one before it. */
function actionsOf(cell) {
  let service;
  return codeIn(cell).map((code) => {
    if (code.includes(':')) [service] = code.split(':');
    return `${service}:${code.split(':').at(-1)}`;
  });
}

function settingOr(name, given, otherwise) {
  try {
    return readSetting(name, given, {});
  } catch (error) {
    return otherwise ?? error.message;
  }
}

describe('settings', () => {
  const rows = rowsUnder('Variable');

  test('are all there', () => expect(namesIn(rows)).toEqual(sorted([...SETTING_NAMES.map(envName), POLICY_VARIABLE])));

  test.each(SETTING_NAMES)('%s has its flags, its default and its range', (name) => {
    const [, commands, byDefault, range] = rows.find(([first]) => first === `\`${envName(name)}\``);
    const flagged = program.commands.filter(({ options }) => options.some(({ long }) => long === flagOf(name)));
    expect(sorted(codeIn(commands))).toEqual(sorted(flagged.map((command) => command.name())));

    const [value] = codeIn(byDefault);
    const documented = byDefault === 'required' ? byDefault : value && readSetting(name, value, {});
    expect(documented).toEqual(settingOr(name, undefined, 'required'));
    if (name === 'socket') expect(byDefault).toBe(DEFAULT_SOCKET);

    const [, ...bounds] = /from (\w+) to (\w+)/.exec(settingOr(name, '-1')) ?? [];
    expect(codeIn(range)).toEqual(bounds);
  });
});

test('states, reasons and faults are all there, and those in doubt are marked', () => {
  expect(namesIn(rowsUnder('State'))).toEqual(sorted(STATES));
  expect(namesIn(rowsUnder('Chosen because'))).toEqual(sorted(CHOICE_REASONS));
  expect(namesIn(rowsUnder('Kept because'))).toEqual(sorted(KEEP_REASONS));
  expect(namesIn(rowsUnder('Kept because').filter(([, , doubt]) => doubt))).toEqual(sorted(DOUBTS));
  expect(namesIn(rowsUnder('Fault'))).toEqual(sorted(FAULT_REASONS));
  const source = read('lib/operator/explain.ts') + read('lib/operator/verdict.ts');
  const own = [...source.matchAll(/(?:reason: |adviceFor\(|only\('\w+', )'([\w-]+)'/g)].map(([, reason]) => reason);
  expect(namesIn(rowsUnder('Only in `explain`'))).toEqual(
    sorted(own.filter((reason) => !KEEP_REASONS.includes(reason))),
  );
});

test('metrics are all there', () => {
  const { namespace, service, groupDimension, ...policy } = METRICS;
  expect(namesIn(rowsUnder('Metric'))).toEqual(
    sorted([policy, FLEET_METRICS, SCALING_METRICS, ROLLOUT_METRICS, SHADOW_METRICS].flatMap(Object.values)),
  );
  expect(read('docs/reference/settings.md').replaceAll('\n', ' ')).toContain(
    `\`${namespace}\`, with the dimensions \`service\` (\`${service}\`) and \`${groupDimension}\``,
  );
});

test("the limits on labels and holds are the code's", () => {
  const limitOn = (what) => Number.parseInt(rowsUnder('What').find(([first]) => first.startsWith(what))[1], 10);
  expect([limitOn('Labels'), limitOn('Holds')]).toEqual([MOST_LABELS, MOST_HOLDS]);
});

test('alarms and grants are those of the construct, with all its options', () => {
  const everything = {
    worker: { command: ['./job.sh'] },
    centralProtection: true,
    scaling: { targetWait: Duration.seconds(30) },
    giveUpAfter: Duration.hours(1),
    terminationHook: { retainOnAbandon: true },
  };
  const deployments = [everything, { shadow: true }].map((fence) =>
    deploymentOf(userStack({ fence, queue: { encryption: QueueEncryption.KMS } }).stack),
  );
  const named = (type) => sorted(deployments.flatMap((one) => one.all(type)).map(({ name }) => name));
  expect(namesIn(rowsUnder('Alarm'))).toEqual(named('Alarm').map((name) => name.replace('FenceAlarms', '')));

  const WHO = {
    Workers: 'An instance',
    FencePolicy: 'The policy',
    FenceReconciler: 'The reconciler',
    FenceDrain: 'The function that empties the group',
    FenceDeployment: 'The function that checks a deployment',
    FenceServiceRole: 'The function that creates the service-linked role',
  };
  const granted = named('Role').map((role) => [
    Object.entries(WHO).find(([prefix]) => role.startsWith(prefix))?.[1] ?? role,
    actionsIn(deployments.flatMap((one) => one.statementsOf(role))).filter((action) => !action.startsWith('logs:')),
  ]);
  const documented = {};
  let who;
  for (const [first, actions] of rowsUnder('Who')) {
    who = first || who;
    documented[who] = sorted([...(documented[who] ?? []), ...actionsOf(actions)]);
  }
  expect(documented).toEqual(Object.fromEntries(granted));
});

const scene = useCloud();

test("an operator's permissions are the calls that each command makes", async () => {
  const s = await scene();
  const options = { name: GROUP, account: SIMULATED_ACCOUNT, zones: ZONES, policy: () => {}, warmPoolSize: 1 };
  const group = new AutoScalingGroup(systemRuntime, options);
  const [{ id }] = await s.seed(group.attach([{ zone: ZONES[0] }]).map(({ id }) => ({ id })));
  // Only a fleet that the reconciler sizes makes `doctor` read the scaling policies.
  await storeSizing({ ...systemRuntime, store: s.store }, options);
  const arn = simulatedAliasArn(group);
  const autoScaling = await startQueryServer(perform(modelActions(group)));
  const lambda = await startFunctionServer({ arn, variables: {}, statements: [] });
  onTestFinished(async () => {
    group.stop();
    vi.unstubAllEnvs();
    vi.restoreAllMocks();
    process.exitCode = undefined;
    await Promise.all([autoScaling.stop(), lambda.stop()]);
  });
  const own = { AWS_ENDPOINT_URL_AUTO_SCALING: autoScaling.url, AWS_ENDPOINT_URL_LAMBDA: lambda.url };
  for (const [name, value] of Object.entries({ ...s.environment(), ...own })) vi.stubEnv(name, value);
  for (const method of ['log', 'error']) vi.spyOn(console, method).mockImplementation(() => {});
  const clients = {
    autoscaling: AutoScalingClient,
    cloudwatch: CloudWatchClient,
    dynamodb: DynamoDBClient,
    lambda: LambdaClient,
    sqs: SQSClient,
  };
  const spies = Object.entries(clients).map(([service, { prototype }]) => [service, vi.spyOn(prototype, 'send')]);

  const made = {};
  for (const line of [
    'status',
    `explain ${id}`,
    'detach --yes',
    `attach --yes --alias-arn ${arn}`,
    'pause',
    'resume',
    `drain ${id}`,
    'drain --all --undo',
    `replace ${id} --force --yes`,
    'doctor',
    'create-table',
  ]) {
    const [name, ...rest] = line.split(' ');
    // Only an instance with no worker makes it read the group's history.
    if (name === 'doctor') group.attach([{ zone: ZONES[0] }]);
    const target = name === 'create-table' ? ['--table', s.table] : ['--group', GROUP];
    await program.parseAsync([name, ...rest, ...target], { from: 'user' });
    const calls = spies.flatMap(([service, spy]) =>
      spy.mock.calls.splice(0).map(([command]) => `${service}:${command.constructor.name.replace(/Command$/, '')}`),
    );
    made[name] = sorted([...(made[name] ?? []), ...calls]);
  }
  const documented = rowsUnder('Command').flatMap(([names, calls]) =>
    codeIn(names).map((name) => [name, sorted(actionsOf(calls))]),
  );
  expect(Object.fromEntries(documented)).toEqual(made);
  const operators = program.commands.filter(({ options }) =>
    options.some(({ description }) => /runs there/.test(description)),
  );
  expect(sorted(Object.keys(made))).toEqual(sorted(operators.map((command) => command.name())));
});
