// The shipped unit under systemd, on an instance that the construct's own user data has set up.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Duration } from 'aws-cdk-lib';
import { test as anyTest, expect } from 'vitest';
import { EMPTY } from '../support/instance.ts';
import { scratchFolder } from '../support/processes.ts';
import { userStack } from '../support/stacks.ts';
import { FINISH_RENDERERS, importRenderer } from './images.ts';
import { useLaunches } from './launches.ts';
import { until } from './machine.ts';

const test = anyTest.concurrent;
const setUp = useLaunches();
const UNIT = 'idlefence';

/** The message's body is the job's name. It goes on until there is a file of that name. */
const JOB = `name=$(cat)
echo "started $name, attempt $IDLEFENCE_JOB_ATTEMPT"
if [ "$name" = greedy ]; then exec python3 -c 'b"x" * 800_000_000'; fi
until [ -e "$name" ]; do sleep 0.1; done
echo "finished $name"`;

/** Resolves once the worker has started. `userData` is added after the fence's. */
async function withWorker(context, { worker, userData = [], ...options } = {}) {
  const s = await setUp(context);
  const files = scratchFolder(context.onTestFinished);
  writeFileSync(join(files, 'job.sh'), JOB);
  const { stack, group } = userStack({ fence: { worker: { command: ['sh', 'job.sh'], files, ...worker } } });
  group.addUserData(...userData);
  const machine = await s.launchFrom(stack, options);
  await machine.logged(UNIT, 'started');
  return {
    ...s,
    machine,
    begin: (name) => s.send(name).then(() => machine.journaled(UNIT, `started ${name}`)),
    finish: (name) => machine.write(`/var/lib/idlefence/${name}`),
  };
}

test('a job outlasts `systemctl restart`, `stop` and `disable --now`, which wait for it', async (context) => {
  const s = await withWorker(context, {
    // With no limit of the unit's own, this one would kill the job.
    files: { '/etc/systemd/system.conf.d/stop.conf': '[Manager]\nDefaultTimeoutStopSec=1s\n' },
    worker: { visibility: Duration.seconds(3) },
  });
  const { machine } = s;
  for (const [round, command] of ['restart', 'stop', 'disable --now'].entries()) {
    await machine.run(`systemctl start ${UNIT}`);
    await s.begin(`job-${round}`);
    const stopping = machine.run(`systemctl ${command} ${UNIT}`);
    await machine.logged(UNIT, 'draining', round + 1);
    await s.heartbeats(8);
    expect(await machine.stateOf(UNIT)).toBe('deactivating');
    expect([await s.holds(), await s.messages()]).toEqual([[expect.any(String)], { ...EMPTY, hidden: 1 }]);

    s.finish(`job-${round}`);
    await stopping;
    await machine.journaled(UNIT, `finished job-${round}`);
    expect(await machine.stateOf(UNIT)).toBe(command === 'restart' ? 'active' : 'inactive');
    expect([await s.holds(), await s.messages()]).toEqual([[], EMPTY]);
  }
  expect(await machine.journal(UNIT)).not.toContain('attempt 2');
});

test('after kill -9, systemd ends the jobs and starts a worker, which clears the hold and runs them again', async (context) => {
  const s = await withWorker(context, { worker: { visibility: Duration.seconds(3) } });
  await s.begin('job');
  const [crashed] = await s.holds();
  await s.machine.run(`systemctl kill --kill-whom=main --signal=KILL ${UNIT}`);
  await until(async () => (await s.machine.property(UNIT, 'SubState')) === 'auto-restart');
  expect(await s.machine.run('pgrep --count --full "^sh job.sh" || true')).toBe('0');

  expect(await s.machine.logged(UNIT, 'hold-cleared')).toMatchObject({ holdId: crashed });
  await s.machine.journaled(UNIT, 'started job, attempt 2');
  s.finish('job');
  await s.machine.logged(UNIT, 'job-done');
  await s.released();
  expect(await s.messages()).toEqual(EMPTY);
});

test('a job that is killed for memory fails alone, and the one beside it finishes', async (context) => {
  const s = await withWorker(context, { worker: { concurrency: 2, retryDelay: Duration.hours(1) } });
  await s.machine.run(`systemctl set-property --runtime ${UNIT} MemoryMax=300M MemorySwapMax=0`);
  await s.begin('modest');
  await s.begin('greedy');
  expect((await s.machine.logged(UNIT, 'job-failed')).message).toContain('SIGKILL');
  await s.heartbeats(2);
  s.finish('modest');
  await s.machine.logged(UNIT, 'job-done');
  await s.released();
  expect(await s.messages()).toEqual({ ...EMPTY, hidden: 1 });
  expect(await s.machine.property(UNIT, 'NRestarts')).toBe('0');
  // systemd hears of such a kill only under version 2 of control groups, so the above may hold without this setting.
  expect(await s.machine.property(UNIT, 'OOMPolicy')).toBe('continue');
});

test('a job and its log outlast a restart of journald, and its crash', async (context) => {
  const s = await withWorker(context);
  for (const [round, command] of ['restart', 'kill --signal=KILL'].entries()) {
    await s.begin(`job-${round}`);
    await s.machine.run(`systemctl ${command} systemd-journald`);
    s.finish(`job-${round}`);
    await s.machine.journaled(UNIT, `finished job-${round}`);
    await s.machine.logged(UNIT, 'job-done', round + 1);
  }
  expect(await s.messages()).toEqual(EMPTY);
  expect(await s.machine.property(UNIT, 'NRestarts')).toBe('0');
});

test('after a power cut, the worker starts by itself and clears the hold of the boot before', async (context) => {
  const s = await withWorker(context, { worker: { visibility: Duration.seconds(3) } });
  await s.begin('job');
  const [before] = await s.holds();
  await s.machine.cutPower();
  expect(await s.holds()).toEqual([before]);

  await s.machine.powerOn();
  expect(await s.machine.logged(UNIT, 'hold-cleared')).toMatchObject({ holdId: before });
  await s.machine.journaled(UNIT, 'started job, attempt 2');
  s.finish('job');
  await s.machine.logged(UNIT, 'job-done');
  await s.released();
  expect(await s.machine.run('journalctl --quiet --boot --grep "ordering cycle" || true')).toBe('');
});

test('`systemctl reboot` waits for a job in a container, and Docker outlasts it', async (context) => {
  const s = await withWorker(context, {
    docker: true,
    worker: { command: ['docker', 'run', '--rm', '-i', 'renderer'] },
    userData: ['usermod --append --groups docker idlefence', importRenderer('/opt/renderer.tar')],
  });
  await s.send('frame 1');
  await s.machine.journaled(UNIT, 'rendering frame 1');
  await s.machine.run('systemctl --no-block reboot');
  await s.machine.logged(UNIT, 'draining');
  await s.heartbeats(4);
  expect(await s.machine.stateOf('docker')).toBe('active');
  // The machine may go down under this command.
  await s.machine.run(FINISH_RENDERERS).catch(() => {});
  await s.machine.off();
  expect([await s.holds(), await s.messages()]).toEqual([[], EMPTY]);

  await s.machine.powerOn();
  await s.send('frame 2');
  await s.machine.journaled(UNIT, 'rendering frame 2');
  expect(await s.machine.journal(UNIT)).toContain('rendered');
});
