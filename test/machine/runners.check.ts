// The construct's agent and the recipes in examples/, under systemd, with stand-ins for the runners themselves.
import { join } from 'node:path';
import { test as anyTest, expect } from 'vitest';
import { jobsOn } from '../../lib/fence/record.ts';
import { ROOT } from '../support/processes.ts';
import { userStack } from '../support/stacks.ts';
import { buildkiteFiles, githubFiles, startCiService, TOKEN } from './ci-service.ts';
import { useLaunches } from './launches.ts';
import { until } from './machine.ts';

const test = anyTest.concurrent;
const setUp = useLaunches();
const AGENT = 'idlefence-agent';

/** Launches an instance whose user data installs the agent and a recipe, as in the guide. */
async function launchWith(s, recipe, commands, files) {
  const { stack, group } = userStack({ fence: { agent: { files: join(ROOT, 'examples', recipe) } } });
  group.addUserData('set -e', ...commands);
  const machine = await s.launchFrom(stack, { files });
  expect(await machine.stateOf('cloud-final')).toBe('active');
  expect(await machine.run('systemctl is-enabled idlefence idlefence-agent || true')).toBe('disabled\nenabled');
  return machine;
}

async function failsNoBuild(s, machine, ci, unit, user) {
  const jobs = async () => jobsOn(await s.record('i-1'));
  const stops = (times) => machine.journaled(unit, 'Sending SIGTERM', times);
  const liftCordon = () => s.change(({ cordon: _cordon, ...record }) => record);
  async function begin(name) {
    ci.queue.push(name);
    await machine.journaled(unit, `started ${name} as ${user}`);
  }
  expect(await machine.run(`systemd-analyze verify ${unit}.service ${AGENT}.service 2>&1`)).toBe('');

  // While the runner can be given a job, the instance is held, and so cannot be claimed.
  await until(() => ci.polls > 0);
  expect([(await s.holds()).length, await jobs()]).toEqual([1, 0]);

  // A build outlasts a restart of the agent and a cordon, and the next one is left for another instance.
  await begin('first');
  await machine.run(`systemctl restart ${AGENT}`);
  await machine.logged(AGENT, 'started', 2);
  expect([(await s.holds()).length, await jobs()]).toEqual([2, 1]);
  await s.cordon(600_000);
  await stops(1);
  ci.queue.push('second');
  await s.heartbeats(3);
  machine.write('/srv/first');
  await s.released();
  expect([ci.results, ci.queue]).toEqual([{ first: '0' }, ['second']]);

  // The runner comes back when the cordon is lifted. A build's hook that finds no agent does not fail the build.
  await liftCordon();
  await machine.journaled(unit, 'started second');
  await machine.run(`systemctl stop ${AGENT}`);
  machine.write('/srv/second');
  await until(() => ci.results.second);
  await machine.run(`systemctl start ${AGENT}`);

  // An idle runner leaves at a cordon, and the hold that was not released has ended on proof.
  await s.cordon(600_000);
  await stops(2);
  await s.released();

  await liftCordon();
  await begin('third');
  const stopping = machine.run(`systemctl stop ${unit}`);
  await stops(3);
  await s.heartbeats(3);
  machine.write('/srv/third');
  await stopping;
  expect([ci.results, await s.holds()]).toEqual([{ first: '0', second: '0', third: '0' }, []]);
}

test('the Buildkite recipe fails no build through cordons, a restart of the agent and a stop', async (context) => {
  const s = await setUp(context);
  const ci = await startCiService(s.whenDone);
  const commands = ['useradd --system buildkite-agent', 'bash /opt/idlefence/install.sh'];
  const machine = await launchWith(s, 'buildkite', commands, buildkiteFiles(ci.url));
  await failsNoBuild(s, machine, ci, 'buildkite-agent', 'buildkite-agent');

  await expect(machine.run('sudo -u nobody idlefence release any')).rejects.toThrow(/EACCES/);
  machine.write('/etc/buildkite-agent/hooks/environment', 'export OWN=1');
  await expect(machine.run('bash /opt/idlefence/install.sh')).rejects.toThrow(/is your own hook/);
  expect(machine.read('/etc/buildkite-agent/hooks/environment')).toBe('export OWN=1');
});

test('the GitHub recipe fails no build through cordons, a restart of the agent and a stop', async (context) => {
  const s = await setUp(context);
  const ci = await startCiService(s.whenDone);
  const install = `echo ${TOKEN} | bash /opt/idlefence/install.sh ${ci.url}/actions/runners linux`;
  const machine = await launchWith(s, 'github-runner', [install], githubFiles(ci.url));
  await failsNoBuild(s, machine, ci, 'github-runner', 'runner');
  expect(ci.refusedRemovals).toBeGreaterThan(0);
  await expect(machine.run('sudo -u runner cat /etc/github-runner/token')).rejects.toThrow(/Permission denied/);

  // One user's mistake ends no other user's hold.
  await machine.run('idlefence acquire roots --pid 1');
  const asRunner = (words) => machine.run(`sudo -u runner idlefence ${words} 2>&1 || echo "status $?"`);
  expect(await asRunner('release roots')).toMatch(/another user.*status 77/s);
  expect(await asRunner('acquire mine --pid 1')).toMatch(/another user.*status 77/s);
  expect(await s.holds()).toEqual(['guest-roots']);
});
