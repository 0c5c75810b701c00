// Runs the synthesized user data into a temporary root, for what test/machine cannot show: Amazon Linux's `dnf`, minutes
// of retries, and many variants of a stack. The commands that need a real instance are stand-ins here.
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { CfnParameter, Duration } from 'aws-cdk-lib';
import { AutoScalingGroup } from 'aws-cdk-lib/aws-autoscaling';
import { ApplicationTargetGroup } from 'aws-cdk-lib/aws-elasticloadbalancingv2';
import { test as anyTest, expect } from 'vitest';
import { FleetStack } from '../../infra/app/fleet-stack.ts';
import { IdleFence } from '../../infra/index.ts';
import { readSetting } from '../../lib/core/settings.ts';
import { MINUTE, SECOND, UNKNOWN_GRACE_MS } from '../../lib/core/timing.ts';
import { loopbackEnvironment } from '../../lib/local/environment.ts';
import { deploymentOf } from '../support/deployment.ts';
import { allows } from '../support/iam.ts';
import { scratchFolder } from '../support/processes.ts';
import { MACHINE, newApp, userStack } from '../support/stacks.ts';

const test = anyTest.runIf(process.platform === 'linux');
const LABELS = { 'warm-cache': '', owner: "Ann's $team=1" };
const AWKWARD = `it's $(touch hacked) "a" \`b\` \\ %n *\nEND\n é`;

const NEEDED = 'basename bash cat cp dirname install ln mkdir mktemp mv readlink sh sleep touch';
const TOOLS = execFileSync('bash', ['-c', `type -P ${NEEDED}`], { encoding: 'utf8' })
  .trim()
  .split('\n');

/** An asset's zip is stood in for by the name of its folder. The first tries at dnf and at the group fail. */
const STAND_INS = {
  aws: `case $1 in
    s3) name=$(basename "$4" .zip); echo "\${name##*-}" > "$5" ;;
    autoscaling) if [ -e "$DESTDIR/asked" ]; then printf '%s\\n' "$GROUP"; else touch "$DESTDIR/asked"; fi ;;
  esac`,
  unzip: 'mkdir -p "$4" && cp -R "$ASSEMBLY/asset.$(cat "$2")/." "$4"',
  dnf: `[ -e "$DESTDIR/unlocked" ] || { touch "$DESTDIR/unlocked"; exit 1; }
    [ -z "$NO_PACKAGES" ] && ln -s '${process.execPath}' "$DESTDIR/bin/node-22"`,
  node: 'echo v18.20.0',
  'cloud-init': 'echo i-1',
  id: 'exit 1',
  useradd: '',
  chown: '',
  systemctl: '',
  shutdown: '',
  sleep: '',
};

function boot(stack, names, environment = {}) {
  const deployment = deploymentOf(stack, names);
  const root = scratchFolder();
  mkdirSync(join(root, 'bin'));
  mkdirSync(join(root, 'stand-ins'));
  for (const [name, body] of Object.entries(STAND_INS)) {
    writeFileSync(join(root, 'stand-ins', name), `#!/bin/sh\necho "${name} $*" >> "$DESTDIR/calls"\n${body}\n`, {
      mode: 0o755,
    });
  }
  // The machine's own Node and package manager are kept off the path.
  for (const tool of TOOLS) symlinkSync(tool, join(root, 'bin', basename(tool)));
  const PATH = `${root}/usr/local/bin:${root}/bin`;
  const env = {
    ...loopbackEnvironment(),
    PATH: `${root}/stand-ins:${PATH}`,
    DESTDIR: root,
    TMPDIR: root,
    GROUP: 'workers',
  };
  const script = deployment.all('LaunchTemplate')[0].Properties.LaunchTemplateData.UserData;
  const { status, stderr } = spawnSync('bash', ['-c', script], {
    env: { ...env, ASSEMBLY: stack.node.root.outdir, ...environment },
    encoding: 'utf8',
  });
  return {
    deployment,
    root,
    status,
    stderr,
    calls: readFileSync(join(root, 'calls'), 'utf8').trim().split('\n'),
    runStartScript: () =>
      execFileSync('sh', [join(root, 'etc/idlefence/start')], { cwd: root, env: { PATH }, encoding: 'utf8' }),
  };
}

test("the app's user data tries `dnf` and Auto Scaling again, and asks only what the instance's role allows", () => {
  const { status, stderr, calls, deployment } = boot(new FleetStack(newApp(), 'idlefence'));
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' });

  const questions = calls
    .filter((line) => line.startsWith('aws'))
    .map((line) => {
      const [, service, operation, , url] = line.split(' ');
      return {
        's3 cp': { action: 's3:GetObject', resource: url.replace('s3://', 'arn:aws:s3:::') },
        'autoscaling describe-auto-scaling-instances': {
          action: 'autoscaling:DescribeAutoScalingInstances',
          resource: '*',
        },
      }[`${service} ${operation}`];
    });
  const statements = deployment.statementsOf('InstanceRole');
  expect(questions.map((question) => allows(statements, question))).toEqual([true, true, true, true]);
  expect(allows(statements, { ...questions[0], resource: `${questions[0].resource}2` })).toBe(false);
});

test("a user's text stays text, also where it is known only at deployment, and a named group is not looked up", () => {
  const print = 'console.log(JSON.stringify([process.argv.slice(1), process.env]))';
  const { stack } = userStack({
    group: { autoScalingGroupName: "Ann's group" },
    fence: ({ stack }) => {
      const late = new CfnParameter(stack, 'Late').valueAsString;
      const settings = { concurrency: 4, heartbeat: Duration.millis(1500), cleanup: AWKWARD, labels: LABELS };
      return {
        worker: {
          program: ['node-22', '-e', print, AWKWARD, late, ''],
          environment: { EARLY: AWKWARD, LATE: `<${late}>` },
          ...settings,
        },
      };
    },
  });
  const { status, calls, runStartScript, deployment } = boot(stack, { Late: AWKWARD });
  expect(status).toBe(0);
  const [args, variables] = JSON.parse(runStartScript());
  expect(args).toEqual([AWKWARD, AWKWARD, '']);
  expect(variables).toMatchObject({
    EARLY: AWKWARD,
    LATE: `<${AWKWARD}>`,
    IDLEFENCE_CLEANUP: AWKWARD,
    IDLEFENCE_CONCURRENCY: '4',
    IDLEFENCE_HEARTBEAT: '1.5s',
    IDLEFENCE_GROUP: "Ann's group",
  });
  expect(readSetting('labels', undefined, variables)).toEqual(LABELS);
  expect(`${calls} ${JSON.stringify(deployment.statementsOf('WorkersInstanceRole'))}`).not.toContain('autoscaling');
});

test.each([
  ['Node cannot be installed', { NO_PACKAGES: 'yes' }, /cannot install nodejs22/],
  ['the group cannot be found', { GROUP: '' }, /names no group for i-1/],
])('the user data fails, and starts no worker, if %s', (_, environment, message) => {
  const { stack, group } = userStack({ fence: { worker: { command: ['job'] } } });
  group.addUserData('true');
  const { status, stderr, root } = boot(stack, {}, environment);
  expect([status, stderr]).toEqual([1, expect.stringMatching(message)]);
  expect(existsSync(join(root, 'etc/idlefence/start'))).toBe(false);
});

const WORKER = { command: ['job'] };
const withWorker = (fence) => userStack({ fence: { worker: WORKER, ...fence } });
const withUserData = (line) =>
  userStack({
    fence: ({ group }) => {
      group.addUserData(line);
      return { worker: WORKER };
    },
  });
function behindLoadBalancer(fence) {
  const made = withWorker(fence);
  new ApplicationTargetGroup(made.stack, 'Web', { vpc: made.vpc, port: 80, targets: [made.group] });
  return made;
}

test.each([
  ['the app', true, () => ({ stack: new FleetStack(newApp(), 'idlefence') })],
  ['the construct', true, withWorker],
  ['user data that stops at the first error', true, () => withUserData('set -e')],
  ['a group behind a load balancer', false, behindLoadBalancer],
  ['such a group with workerInstalled: true', true, () => behindLoadBalancer({ workerInstalled: true })],
  ['a member of an ECS cluster', false, () => withUserData(': ECS_CLUSTER=video')],
  ['the agent, whose clients are other work', false, () => withWorker({ agent: true })],
  ['the agent with workerInstalled: true', true, () => userStack({ fence: { agent: true, workerInstalled: true } })],
  ['shadow mode', false, () => withWorker({ shadow: true })],
  ['workerInstalled: false', false, () => withWorker({ workerInstalled: false })],
])('for %s, an instance with no worker is powered off or given up: %s', (_, replaced, make) => {
  const { status, calls, deployment } = boot(make().stack, {}, { NO_PACKAGES: 'yes' });
  expect([status, calls.includes('shutdown -P +30')]).toEqual([1, replaced]);
  const { Variables } = deployment.get('FenceReconcilerFunction').Properties.Environment;
  expect(Variables.IDLEFENCE_WORKER_INSTALLED).toBe(`${replaced}`);
});

test.each([
  ['alone', undefined, 'idlefence-agent', ['idlefence-agent.service']],
  ['beside the worker', WORKER, 'idlefence-agent idlefence', ['idlefence-agent.service', 'idlefence.service']],
])('the agent is installed %s, with its own settings and files', (_, worker, enabled, started) => {
  const files = scratchFolder();
  writeFileSync(join(files, 'clean.sh'), 'cleans');
  const { stack } = userStack({ fence: { worker, agent: { files, heartbeat: Duration.seconds(5) } } });
  const { status, root, calls } = boot(stack, {});
  const read = (path) => readFileSync(join(root, path), 'utf8');
  expect([status, read('opt/idlefence/clean.sh')]).toEqual([0, 'cleans']);
  expect(read('etc/idlefence/start-agent')).toMatch(/GROUP='workers'.*TABLE=.*HEARTBEAT=5s\nexec idlefence agent\n$/s);
  expect(calls.filter((line) => line.startsWith('systemctl'))).toEqual([
    `systemctl enable ${enabled}`,
    ...started.map((unit) => `systemctl start --no-block ${unit}`),
  ]);
});

test.each([
  [{ concurrency: 2 }, /no prop agent\.concurrency/],
  [{ files: '/no/such/folder' }, /agent\.files must be a folder/],
  [{ environment: { IDLEFENCE_TABLE: 'other' } }, /Remove it from agent\.environment/],
])('agent: %j is refused', (agent, message) => {
  expect(() => userStack({ fence: { agent } })).toThrow(message);
});

test('an instance whose installation failed stays on until it has raised the alarm', () => {
  const { calls, deployment } = boot(withWorker().stack, {}, { NO_PACKAGES: 'yes' });
  const [, minutes] = calls.at(-1).match(/^shutdown -P \+(\d+)$/);
  const { Period, EvaluationPeriods } = deployment.get('FenceAlarmsFleetUnknown').Properties;
  // The period in which the census first counts the instance has a minimum of 0.
  expect(minutes * MINUTE).toBeGreaterThanOrEqual(UNKNOWN_GRACE_MS + (EvaluationPeriods + 1) * Period * SECOND);
});

test("a later command of the user's that fails still ends the script, and does not power off a working instance", () => {
  const { stack, group } = withUserData('set -e');
  group.addUserData('false', 'true');
  const { status, calls } = boot(stack, {});
  expect([status, calls.at(-1)]).toEqual([1, 'systemctl start --no-block idlefence.service']);
});

test("after a deploy that changes the worker, a booting instance can still read its files, and no other group's", () => {
  const deploy = (job) => {
    const files = scratchFolder();
    writeFileSync(join(files, 'job.sh'), job);
    const { stack, vpc, queue } = withWorker({ worker: { ...WORKER, files } });
    const autoScalingGroup = new AutoScalingGroup(stack, 'Others', { vpc, ...MACHINE });
    new IdleFence(stack, 'Second', { autoScalingGroup, queue, worker: { ...WORKER, files } });
    return deploymentOf(stack);
  };
  const [before, after] = [deploy('old'), deploy('new')];
  const mayRead = (template) =>
    [...before.get(template).Properties.LaunchTemplateData.UserData.matchAll(/s3:\/\/([\w./-]+)/g)].map(([, path]) =>
      allows(after.statementsOf('WorkersInstanceRole'), { action: 's3:GetObject', resource: `arn:aws:s3:::${path}` }),
    );
  expect(mayRead('WorkersLaunchTemplate')).toEqual([true, true]);
  expect(mayRead('OthersLaunchTemplate')).toEqual([false, false]);
});
