import { CfnParameter, Stack } from 'aws-cdk-lib';
import { InstanceType } from 'aws-cdk-lib/aws-ec2';
import { expect, test } from 'vitest';
import { chooseStack } from '../../infra/app/choose-stack.ts';
import * as cdk from '../../infra/index.ts';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { withLabels } from '../../lib/fence/annotations.ts';
import { KEEP_MAKERS, PREFER_MAKERS } from '../../lib/policy/rules/built-in.ts';
import { POLICY_VARIABLE, readPolicySettings } from '../../lib/policy/settings.ts';
import * as policy from '../../lib/policy.ts';
import { deploymentOf } from '../support/deployment.ts';
import { launchTemplate, newApp, ownHandler, userStack } from '../support/stacks.ts';
import { world } from '../support/world.ts';

const { labelled, minimumAge, minimumIdleTime, newestInstance, oldestInstance, closestToNextInstanceHour } = cdk;

const variablesOf = (stack, name = 'FencePolicyFunction') =>
  deploymentOf(stack).get(name).Properties.Environment.Variables;
const settingsOf = (stack, name) => readPolicySettings({}, variablesOf(stack, name));

/** What the policy answers, keeps and cordons on a fleet on which each setting makes a difference. */
async function decisionWith(settings) {
  const w = world({ policy: settings });
  const now = w.clock.now();
  const changes = {
    'i-1': (record) => withLabels({ ...record, launchedAt: now - 2 * HOUR }, 'w', { cache: 'warm' }),
    'i-2': (record) => ({ ...record, launchedAt: now - 5 * MINUTE }),
    'i-3': (record) => ({ ...record, launchedAt: now - 9 * HOUR }),
    'i-4': (record) => ({ ...record, launchedAt: now - 59 * MINUTE }),
  };
  const instances = await w.seed([
    { id: 'i-busy', state: 'busy' },
    ...Object.keys(changes).map((id) => ({ id })),
    { id: 'i-far', zone: 'us-east-1b' },
  ]);
  for (const [id, change] of Object.entries(changes)) await w.change(id, change);
  const decisions = [];
  for (const wanted of [1, 6]) {
    const { chosen, cordoned } = await w.ask(instances, wanted);
    decisions.push({ chosen: [...chosen.keys()].sort(), cordoned });
  }
  return decisions;
}

test('idlefence/cdk has the very rule makers of idlefence/policy', () => {
  const makers = expect.objectContaining({ ...KEEP_MAKERS, ...PREFER_MAKERS });
  expect([{ ...cdk }, { ...policy }]).toEqual([makers, makers]);
});

test.each([
  ['labelled', { keep: [labelled('cache', 'warm')] }],
  ['minimumAge', { keep: [minimumAge('10m')] }],
  ['minimumIdleTime', { keep: [minimumIdleTime('1d')] }],
  ['oldestInstance', { prefer: [oldestInstance()] }],
  ['newestInstance', { prefer: [newestInstance()] }],
  ['closestToNextInstanceHour', { prefer: [closestToNextInstanceHour()] }],
  ['budgets', { budgets: { SCALE_IN: 2 } }],
  ['cordons', { cordons: false }],
  ['strictZones', { strictZones: true }],
  ['weights', { weights: { 'm7g.large': 2 } }],
])('%s decides from the template as it does in code, and unlike the default', async (_, options) => {
  const deployed = await decisionWith(settingsOf(userStack({ fence: options }).stack));
  expect(deployed).toEqual(await decisionWith(options));
  expect(deployed).not.toEqual(await decisionWith({}));
});

test("a user's handler, the control plane and the app's context all get the same variable", () => {
  const options = { keep: [labelled('a')], prefer: [oldestInstance()], budgets: { REBALANCE: 0 }, cordons: false };
  const context = {
    keep: '[["labelled","a"]]',
    prefer: [['oldestInstance']],
    budgets: '{"REBALANCE":0}',
    cordons: 'false',
  };
  const plane = new Stack(newApp(), 'Plane');
  new cdk.IdleFenceControlPlane(plane, 'Fence', { groupName: 'workers', ...options });
  const own = userStack({ fence: ({ stack }) => ({ handler: ownHandler(stack), ...options }) }).stack;
  const apps = [context, { ...context, group: 'workers' }].map((given) => chooseStack(newApp(given)));
  for (const variables of [variablesOf(own, 'Own'), ...[plane, ...apps].map((stack) => variablesOf(stack))]) {
    expect(JSON.parse(variables[POLICY_VARIABLE])).toEqual({
      keep: [['labelled', 'a']],
      prefer: [['oldestInstance']],
      budgets: { REBALANCE: 0 },
      cordons: false,
    });
  }
});

test('with no settings there is no variable, and a change of them makes a new version for the alias', () => {
  const [plain, strict] = [{}, { strictZones: true }].map((fence) => userStack({ fence }).stack);
  expect(variablesOf(plain)).not.toHaveProperty(POLICY_VARIABLE);
  const versionOf = (stack) => deploymentOf(stack).all('Version')[0].id;
  expect(versionOf(strict)).not.toBe(versionOf(plain));
});

const mixed = (overridesOf) => (made) => ({
  mixedInstancesPolicy: { ...launchTemplate(made.stack), launchTemplateOverrides: overridesOf(made) },
});
const typed = (type, weightedCapacity) => ({ instanceType: new InstanceType(type), weightedCapacity });
const ATTRIBUTES = { instanceRequirements: { vCpuCount: { min: 2 }, memoryMiB: { min: 1024 } } };
const overridden = (path, value) => (made) => made.group.node.defaultChild.addPropertyOverride(path, value);
const IN_VCPUS = { group: mixed(() => [ATTRIBUTES]), after: overridden('DesiredCapacityType', 'vcpu') };

function synthesized({ after, ...options }) {
  const made = userStack(options);
  after?.(made);
  made.app.synth();
  return made.stack;
}

test.each([
  [
    'of a mixed instances policy, and the heavier for a type that is listed twice',
    { group: mixed(() => [typed('m7i.large', 3), typed('m7i.xlarge', 4), typed('m7i.large', 2)]) },
    { 'm7i.large': 3, 'm7i.xlarge': 4 },
  ],
  ['none where types have none', { group: mixed(() => [typed('m7i.large'), typed('m6i.large')]) }, {}],
  ['none where instances are chosen by attributes, and counted by the head', { group: mixed(() => [ATTRIBUTES]) }, {}],
  ['those given by hand', { ...IN_VCPUS, fence: { weights: { 'm7i.large': 2 } } }, { 'm7i.large': 2 }],
])('the weights are %s', (_, options, weights) => {
  expect(settingsOf(synthesized(options)).weights).toEqual(weights);
});

const withHandler = (environment) => ({
  fence: ({ stack }) => ({ handler: ownHandler(stack, { environment }), cordons: false }),
});
const manyWeights = Object.fromEntries(Array.from({ length: 220 }, (_, index) => [`m${index}i.24xlarge`, 96]));

test.each([
  ['a custom rule', { fence: { keep: [{ name: 'mine', keep: () => true }] } }, /User\/Fence: .*mine.*createHandler/],
  ['a prefer rule among the keep rules', { fence: { keep: [oldestInstance()] } }, /keep\.0: .*a keep function/],
  ['a maker that was not called', { fence: { prefer: [oldestInstance] } }, /prefer\.0: .*a score function/],
  ['a cause that does not exist', { fence: { budgets: { REFRESH: 1 } } }, /budgets\.REFRESH.*INSTANCE_REFRESH/],
  ['a weight of 0', { fence: { weights: { 'm7i.large': 0 } } }, /weights\.m7i\.large.*>=1/],
  ['capacity in vCPUs', IN_VCPUS, /capacity in "vcpu".*Give the fence weights/],
  [
    'a weight for types that are chosen by attributes',
    { group: mixed(() => [{ ...ATTRIBUTES, weightedCapacity: 2 }]) },
    /chosen by attributes.*Give the fence weights/,
  ],
  [
    'a weight for a type that is known only at deployment',
    { group: mixed(({ stack }) => [typed(new CfnParameter(stack, 'Type').valueAsString, 2)]) },
    /only at deployment.*Give the fence weights/,
  ],
  [
    'a weight that is overridden',
    {
      group: mixed(() => [typed('m7i.large', 2)]),
      after: overridden('MixedInstancesPolicy.LaunchTemplate.Overrides.0.WeightedCapacity', '8'),
    },
    /overridden.*Give the fence weights/,
  ],
  ["settings past Lambda's 4 KB", { fence: { weights: manyWeights } }, /Lambda allows 4096.*createHandler/],
  ["settings that a handler's own variables leave no room for", withHandler({ BIG: 'x'.repeat(4000) }), /4096/],
  ['a handler that has the variable already', withHandler({ [POLICY_VARIABLE]: '{}' }), /Remove it from the handler/],
  [
    'a handler that is given the variable later',
    { ...withHandler(), after: ({ fence }) => fence.handler.addEnvironment(POLICY_VARIABLE, '{}') },
    /Remove it from the handler/,
  ],
])('synth refuses %s, and names the fix', (_, options, message) => {
  expect(() => synthesized(options)).toThrow(message);
});
