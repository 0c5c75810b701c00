// The smoke test's own logic, with its real job, worker and policy. CloudFormation, Auto Scaling and the reconciler
// are stood in for.
import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { expect, test } from 'vitest';
import { isHeld } from '../../lib/fence/record.ts';
import { loopbackEnvironment } from '../../lib/local/environment.ts';
import { runSmoke } from '../smoke/scenario.ts';
import { smokeStack } from '../smoke/stack.ts';
import { CHANGED_WORKER, ORIGINAL, SIZED_BY_HAND, WITHOUT_POLICY } from '../smoke/variant.ts';
import { useCloud } from '../support/cloud.ts';
import { deploymentOf } from '../support/deployment.ts';
import { gate } from '../support/iam.ts';
import { CLI, eventually, scratchFolder, startLambda, startNode } from '../support/processes.ts';
import { startProxy } from '../support/proxy.ts';
import { arnOf, eventOf, GROUP } from '../support/records.ts';
import { memberOf, startControl } from '../support/stack-servers.ts';
import { newApp, scratch } from '../support/stacks.ts';

const newScene = useCloud();
const stacks = new Map(
  [ORIGINAL, CHANGED_WORKER, WITHOUT_POLICY, SIZED_BY_HAND].map((variant, index) => {
    const files = join(scratch, `job-${index}`);
    return [variant, { files, stack: smokeStack(newApp(), 'smoke', files, variant) }];
  }),
);

/** `fault` breaks one thing that the smoke test is there to find. */
async function smoke(whenDone, fault) {
  const scene = await newScene({ whenDone });
  const [Reports, Endings] = [(await newScene({ whenDone })).queueUrl, (await newScene({ whenDone })).queueUrl];
  const names = { FenceTable: scene.table, Jobs: scene.queueUrl, WorkersASG: GROUP, Reports, Endings };
  const aws = await startControl();
  whenDone(aws.stop);
  const endpoints = { dynamodb: scene.proxies.dynamodb.url, sqs: scene.proxies.sqs.url };
  const bin = scratchFolder(whenDone);
  symlinkSync(process.execPath, join(bin, 'node-22'));
  const invoke = startLambda(scene.environment(), whenDone);
  const { group } = aws;
  let launched = 0;
  let deployment, files;

  async function launch() {
    const id = `i-${++launched}`;
    const proxies = { dynamodb: await startProxy(endpoints.dynamodb), sqs: await startProxy(endpoints.sqs) };
    for (const proxy of Object.values(proxies)) whenDone(proxy.stop);
    if (fault !== 'open table')
      gate(deployment.statementsOf('InstanceRole'), { 'ec2:SourceInstanceARN': arnOf(id) }).guard(proxies);
    const env = {
      ...(await scene.instance(id)).env,
      AWS_ENDPOINT_URL_DYNAMODB: proxies.dynamodb.url,
      AWS_ENDPOINT_URL_SQS: proxies.sqs.url,
      REPORTS_URL: Reports,
      ENDINGS_URL: Endings,
      PATH: bin,
    };
    const { child } = startNode([CLI, 'run', '--', 'node-22', 'job.cjs'], env, whenDone, files);
    group.Instances.push(memberOf(id));
    return [id, child];
  }

  const workers = new Map();
  const isBusy = async (id) => isHeld((await scene.record(id)) ?? { holds: {} });
  const idsIn = (state) => group.Instances.filter((one) => one.LifecycleState === state).map((one) => one.InstanceId);
  function terminate(id) {
    group.Instances = group.Instances.filter(({ InstanceId }) => InstanceId !== id);
    workers.get(id).kill('SIGTERM');
  }
  const moveTo = (state) => (id) => {
    group.Instances = group.Instances.map((one) => (one.InstanceId === id ? memberOf(id, state) : one));
  };
  const startHook = moveTo('Terminating:Wait');
  const reconcilerHas = (name) => name in deployment.get('FenceReconcilerFunction').Properties.Environment.Variables;
  let scales = false;

  async function step() {
    const { visible, hidden } = await scene.messages();
    const needed = Math.max(0, visible + hidden - idsIn('Standby').length);
    if (scales) group.DesiredCapacity = Math.min(needed, group.MaxSize);
    for (const id of idsIn('Standby')) if (fault === 'roll-out kills' || !(await isBusy(id))) terminate(id);
    for (const id of idsIn('Terminating:Wait')) if (fault === 'hook ignored' || !(await isBusy(id))) terminate(id);
    const instances = idsIn('InService').map((id) => ({ id }));
    const surplus = instances.length - group.DesiredCapacity;
    if (surplus < 0) workers.set(...(await launch()));
    if (surplus <= 0) return;
    if (fault === 'policy ignored') terminate(instances[0].id);
    else if (group.TerminationPolicies[0] === 'Default') startHook(instances[0].id);
    else (await invoke(eventOf(instances, surplus))).answer.InstanceIDs.forEach(terminate);
  }

  /** How many more looks at the stack find an update under way. */
  let updatingFor = 0;
  async function deploy(variant) {
    const isUpdate = deployment !== undefined;
    if (isUpdate && fault === 'update interrupted') {
      updatingFor = 3;
      throw new Error('cdk deploy failed.');
    }
    deployment = deploymentOf(stacks.get(variant).stack, names);
    scales = reconcilerHas('IDLEFENCE_TARGET_WAIT');
    if (!(isUpdate && fault === 'old worker launched')) ({ files } = stacks.get(variant));
    if (!(isUpdate && fault === 'policy left on'))
      group.TerminationPolicies = deployment.get('WorkersASG').Properties.TerminationPolicies;
    if (isUpdate && fault === 'update replaces instances') idsIn('InService').forEach(startHook);
    if (isUpdate && reconcilerHas('IDLEFENCE_REPLACE_OUTDATED')) idsIn('InService').forEach(moveTo('Standby'));
    return deployment.outputs();
  }

  let deleted = false;
  const scaling = (async () => {
    for (; !deleted; await delay(50)) await step();
  })();

  const lines = [];
  const passed = await runSmoke({
    endpoints: { autoScaling: aws.url, sqs: endpoints.sqs },
    deploy,
    isUpdating: async () => updatingFor > 0 && updatingFor-- > 0,
    async destroy() {
      if (updatingFor > 0) throw new Error('The stack is being updated.');
      Object.assign(group, { MaxSize: 0, DesiredCapacity: 0 });
      await eventually(() => group.Instances.length === 0);
    },
    say: (line) => lines.push(line),
    holdMs: 300,
    pollMs: 25,
    signal: new AbortController().signal,
  });
  deleted = true;
  await scaling;
  // Whatever the verdict, the smoke test ends its jobs.
  for (const id of workers.keys()) await eventually(async () => !(await isBusy(id)));
  return { passed, lines };
}

test('its updates change the launch template and the policies, and keep the group and the table', () => {
  const [original, changed, without] = [...stacks.values()].map(({ stack }) => deploymentOf(stack));
  const before = original.all();
  const differing = changed.all().filter((resource, index) => !isDeepStrictEqual(resource, before[index]));
  expect(differing.map(({ name }) => name)).toEqual(['LaunchTemplate']);
  const group = changed.get('WorkersASG');
  expect(without.get('WorkersASG')).toMatchObject({
    id: group.id,
    Properties: { ...group.Properties, TerminationPolicies: ['Default'] },
  });
  expect(without.get('FenceTable')).toEqual(changed.get('FenceTable'));
});

// These spend most of their time waiting for holds to be released, so they run side by side.
test.concurrent('the smoke test passes on a fleet that works', async ({ onTestFinished }) => {
  const { passed, lines } = await smoke(onTestFinished);
  expect(lines.filter((line) => !line.startsWith('ok: '))).toEqual([]);
  expect(lines).toEqual(
    expect.arrayContaining([
      'ok: the new instance has the changed worker',
      'ok: the old instance is terminated',
      'ok: the group returns to zero by itself',
      'ok: a scale-in takes the idle instance',
      'ok: the hook waits for the job',
      'ok: an update puts the policy back',
      'ok: the deletion waits for the job',
      'ok: the stack is deleted',
    ]),
  );
  expect(passed).toBe(true);
});

test.concurrent.for([
  ['open table', "FAILED: For an instance, reading another instance's record was allowed, not denied."],
  ['policy ignored', expect.stringMatching(/FAILED: i-[2-4] was terminated under its job/)],
  ['roll-out kills', 'FAILED: i-1 was terminated under its job.'],
  ['update replaces instances', 'FAILED: i-1 was terminated under its job.'],
  ['old worker launched', 'FAILED: i-2 was launched after the update, and has the original worker.'],
  ['policy left on', 'FAILED: The group still has the policy that the update turned off.'],
  ['hook ignored', expect.stringMatching(/FAILED: The hook let i-[34] be terminated under its job/)],
  ['update interrupted', 'FAILED: cdk deploy failed.'],
])(
  'the smoke test fails on the fault "%s", and still destroys the stack',
  async ([fault, line], { onTestFinished }) => {
    const { passed, lines } = await smoke(onTestFinished, fault);
    expect(lines.slice(-2)).toEqual([line, 'ok: the stack is deleted']);
    expect(passed).toBe(false);
  },
);

test('it deploys nothing when it cannot reach a bootstrapped account', async () => {
  const run = startNode(['test/smoke/main.ts'], loopbackEnvironment());
  expect(await run.closed).toBe(2);
  expect([run.out, run.err]).toEqual([[], [expect.stringMatching(/npx cdk bootstrap.*127\.0\.0\.1/)]]);
});
