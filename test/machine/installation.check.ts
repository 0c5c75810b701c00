// The user data under cloud-init, with the AWS CLI, on an image that has no `dnf`.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test as anyTest, expect } from 'vitest';
import { FleetStack } from '../../infra/app/fleet-stack.ts';
import { ROOT } from '../support/processes.ts';
import { newApp, userStack } from '../support/stacks.ts';
import { importRenderer, NODE_IN_IMAGE } from './images.ts';
import { GROUP_NAME, INSTALLER, useLaunches, zipOf } from './launches.ts';

const test = anyTest.concurrent;
const setUp = useLaunches();
const UNIT = 'idlefence';
const LOG = '/var/log/cloud-init-output.log';
const SCHEDULED = '/run/systemd/shutdown/scheduled';
const SLEEP_JOB = readFileSync(join(ROOT, 'examples/sleep-job/job.sh'));

const withUserData = (before, worker = { command: ['true'] }) =>
  userStack({
    fence: ({ group }) => {
      group.addUserData(...before);
      return { worker };
    },
  });

async function runsSleepJob(s, machine) {
  await s.send('1s');
  await machine.logged(UNIT, 'job-done');
  expect(await machine.run(`sudo journalctl -u ${UNIT}`)).toMatch(/working for 1s[\s\S]*finished/);
  expect([await machine.stateOf('cloud-final'), machine.has(SCHEDULED)]).toEqual(['active', false]);
}

function expectPowerOff(machine) {
  const [, microseconds] = /^USEC=(\d+)$/m.exec(machine.read(SCHEDULED));
  expect(machine.read(SCHEDULED)).toContain('MODE=poweroff');
  expect((microseconds / 1000 - Date.now()) / 60_000).toBeCloseTo(30, -1);
}

test("the app's user data installs a worker that finds its group and runs the example job", async (context) => {
  const s = await setUp(context);
  const machine = await s.launchFrom(new FleetStack(newApp(), 'idlefence'));
  await runsSleepJob(s, machine);
  expect(await s.record('i-1')).toMatchObject({ group: GROUP_NAME });
  expect(await machine.run(`systemd-analyze verify ${UNIT}.service 2>&1`)).toBe('');
});

test("a user's program starts after all user data, whatever its umask, as `idlefence` and with the image's Node", async (context) => {
  const s = await setUp(context);
  const print = "[os.userInfo().username, process.cwd(), fs.readFileSync('/etc/late')].join()";
  const program = ['sh', '-c', 'idlefence --help >/dev/null && exec "$@"', '-', 'node-22', '--print', print];
  const { stack, group } = withUserData(['umask 077'], { program });
  group.addUserData('sleep 2', 'echo ready >/etc/late', 'chmod 644 /etc/late');
  const machine = await s.launchFrom(stack);
  await machine.journaled(UNIT, 'idlefence,/var/lib/idlefence,ready');
  expect(await machine.property(UNIT, 'NRestarts')).toBe('0');
});

test.for([
  ['the installer cannot be downloaded', [], { objectAt: () => undefined }, /403/],
  ['the image has no Node', ['rm /usr/local/bin/node'], {}, /found no Node 22 or later/],
  [
    "its only Node is in root's home",
    [`mount --bind ${join(NODE_IN_IMAGE, '../..')} /root`, 'ln -sf /root/bin/node /usr/local/bin/node'],
    {},
    /found no Node 22 or later/,
  ],
])(
  'an instance says why, starts no worker and is due to power off if %s',
  async ([, before, options, why], context) => {
    const s = await setUp(context);
    const machine = await s.launchFrom(withUserData(before).stack, options);
    expect(machine.read(LOG)).toMatch(why);
    expect([await machine.stateOf('cloud-final'), await machine.stateOf(UNIT)]).toEqual(['failed', 'inactive']);
    expectPowerOff(machine);
  },
);

test('an instance whose installation fails while it runs a container stays on', async (context) => {
  const s = await setUp(context);
  const { stack } = withUserData([importRenderer('/opt/renderer.tar'), 'docker run --detach renderer']);
  const machine = await s.launchFrom(stack, { docker: true, objectAt: () => undefined });
  expect([await machine.stateOf('cloud-final'), machine.has(SCHEDULED)]).toEqual(['failed', false]);
});

/** The template has only plain variables, so Terraform is not needed to fill it in. */
function terraformUserData(s) {
  const values = {
    region: process.env.AWS_REGION,
    worker_url: 's3://bucket/worker.zip',
    job: SLEEP_JOB.toString('base64'),
    group: 'workers',
    table: s.table,
    queue_url: s.queueUrl,
  };
  const template = readFileSync(join(ROOT, 'examples/terraform/user-data.sh.tftpl'), 'utf8');
  return template.replace(/\$\{(\w+)\}/g, (_, name) => values[name] ?? expect.unreachable(`No value for ${name}.`));
}

test("the Terraform example's user data installs a worker that runs the example job", async (context) => {
  const s = await setUp(context);
  await runsSleepJob(s, await s.launch({ userData: terraformUserData(s), objectAt: () => zipOf(INSTALLER) }));
});

test("the Terraform example's instance is due to power off if its installation fails", async (context) => {
  const s = await setUp(context);
  expectPowerOff(await s.launch({ userData: terraformUserData(s), objectAt: () => undefined }));
});
