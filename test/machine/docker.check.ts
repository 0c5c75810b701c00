// The built commands beside a real Docker engine, and inside its containers.
import { execFileSync } from 'node:child_process';
import { dirname } from 'node:path';
import { afterEach, beforeAll, describe, expect, test } from 'vitest';
import { EMPTY, useInstance } from '../support/instance.ts';
import { eventually } from '../support/processes.ts';
import { DEBIAN_MOUNTS, debianTar, FINISH_RENDERERS, importRenderer, NODE_IN_IMAGE, rendererTar } from './images.ts';

const setUp = useInstance();
const NAMED = '--name "$IDLEFENCE_RUN_ID"';
const CLEANUP = ['--cleanup', 'docker ps -q --filter "name=^$IDLEFENCE_RUN_PREFIX" | xargs -r docker rm -f'];
const NO_RETRY = ['--retry-delay', '1h'];
const TIMEOUT = ['--job-timeout', '5s', '--stop-grace', '1s', ...NO_RETRY];
const IDLEFENCE = [NODE_IN_IMAGE, '/app/dist/cli/idlefence.mjs'];

const sh = (script, input) => execFileSync('sh', ['-ec', script], { input, encoding: 'utf8' }).trim();
const renderers = () => sh('docker ps -q --filter ancestor=renderer').split('\n').filter(Boolean);
const released = (s) => eventually(async () => (await s.holds()).length === 0);

beforeAll(() => {
  sh(importRenderer('-'), rendererTar());
  sh('docker import - debian', debianTar());
});
// A container that was started with --rm may be going already.
afterEach(() => eventually(() => !sh('docker ps -aq | xargs -r docker rm -f >/dev/null 2>&1 || true; docker ps -aq')));

async function holdsUntilRendered(s) {
  await s.heartbeats(6);
  expect([await s.holds(), renderers()]).toEqual([[expect.anything()], [expect.anything()]]);
  sh(FINISH_RENDERERS);
  await released(s);
}

/** Kills a worker in mid-job, and the job's `docker run` too, as systemd would. The container goes on. */
async function crashInJob(s, name, ...flags) {
  await s.send('frame');
  const worker = s.run(`echo $$; exec docker run --rm -i ${name} renderer`, '--visibility', '10m', ...flags);
  const client = await worker.printed(/^\d/);
  await worker.printed(/rendering frame/);
  worker.child.kill('SIGKILL');
  process.kill(Number(client), 'SIGKILL');
}

describe.each([
  ['is named after its run', NAMED],
  ['has any name', ''],
])('with no --cleanup, a container that %s', (_, name) => {
  test('leaves no hold once its jobs, several at a time, are done', async (context) => {
    const s = await setUp(context);
    for (const frame of [1, 2, 3, 4]) await s.send(`${frame}`);
    const job = `docker run --rm -i ${name} renderer busybox sh -c 'n=$(cat); sleep 0.$n; echo $n'`;
    const worker = s.run(job, '--concurrency', '3');
    await worker.logged('job-done', 4);
    await released(s);
    expect([worker.out.toSorted(), await s.messages()]).toEqual([['1', '2', '3', '4'], EMPTY]);
  });

  test('keeps the hold after its job has timed out', async (context) => {
    const s = await setUp(context);
    await s.send('frame');
    await s.run(`exec docker run --rm -i ${name} renderer`, ...TIMEOUT).logged('left-running');
    await holdsUntilRendered(s);
  });

  test("keeps a crashed worker's hold", async (context) => {
    const s = await setUp(context);
    await crashInJob(s, name);
    await s.run('true').logged('started');
    await holdsUntilRendered(s);
  });

  test('keeps the hold of a `hold` that has left it in the background', async (context) => {
    const s = await setUp(context);
    await s.agent();
    expect(await s.hold(`docker run --detach ${name} renderer`).closed).toBe(0);
    await holdsUntilRendered(s);
  });
});

test('a container with a restart policy is a service of the machine, and keeps no hold', async (context) => {
  const s = await setUp(context);
  await s.send('frame');
  await s.run('docker run --detach --restart unless-stopped renderer; exit 1', ...NO_RETRY).logged('job-failed');
  await released(s);
  expect(renderers()).toHaveLength(1);
});

describe('--cleanup ends the container, and then the hold,', () => {
  test('of a job that has timed out', async (context) => {
    const s = await setUp(context);
    await s.send('frame');
    const worker = s.run(`exec docker run --rm -i ${NAMED} renderer`, ...TIMEOUT, ...CLEANUP);
    await worker.printed(/rendering frame/);
    await released(s);
    expect(renderers()).toEqual([]);
  });

  test('of a crashed worker', async (context) => {
    const s = await setUp(context);
    await crashInJob(s, NAMED, ...CLEANUP);
    await s.run('true', ...CLEANUP).logged('hold-cleared');
    await released(s);
    expect(renderers()).toEqual([]);
  });

  test('of a `hold` that has failed', async (context) => {
    const s = await setUp(context);
    await s.agent(...CLEANUP);
    expect(await s.hold(`docker run --detach ${NAMED} renderer && exit 3`).closed).toBe(3);
    await released(s);
    expect(renderers()).toEqual([]);
  });
});

/** The arguments of `docker` that run a program with the instance's settings, and its folder at the same path. */
function dockerRun(s, options, command) {
  const names = Object.keys(s.env).filter((name) => /^(AWS_|IDLEFENCE_|DIR$)/.test(name));
  const variables = names.flatMap((name) => ['--env', name]);
  return [
    'run',
    '--network=host',
    ...DEBIAN_MOUNTS,
    `--volume=${s.DIR}:${s.DIR}`,
    ...variables,
    ...options,
    'debian',
    ...command,
  ];
}
const inContainer = (s, options, command) => s.start('docker', dockerRun(s, options, command));
const JOB = ['sh', '-c', 'echo working; until [ -e "$DIR/go" ]; do sleep 0.1; done'];
const program = (text) => [
  NODE_IN_IMAGE,
  '--input-type=module',
  '--eval',
  `import * as idlefence from '/app/dist/worker.mjs'; ${text}`,
];

describe('a worker in a container', () => {
  const WORKER = [...IDLEFENCE, 'run', '--visibility', '10m', '--', ...JOB];

  /** Resolves with the way to crash the worker. */
  async function startJob(s, options) {
    await s.send('frame');
    const worker = inContainer(s, ['--name=worker', ...options], WORKER);
    await worker.printed(/working/);
    return () => s.start('docker', ['kill', 'worker']).closed;
  }

  test('finishes its job at `docker stop`, as process 1', async (context) => {
    const s = await setUp(context);
    await s.send('frame');
    const worker = inContainer(s, ['--name=worker'], WORKER);
    await worker.printed(/working/);
    s.start('docker', ['stop', '--time=600', 'worker']);
    await worker.logged('draining');
    s.go();
    expect([await worker.closed, await s.holds(), await s.messages()]).toEqual([0, [], EMPTY]);
  });

  test('leaves no zombies, as process 1', async (context) => {
    const s = await setUp(context);
    await s.send('frame');
    const job = '(sleep 0.1 & echo $! >/tmp/orphan); while [ -e /proc/$(cat /tmp/orphan) ]; do sleep 0.1; done';
    await inContainer(s, [], [...IDLEFENCE, 'run', '--', 'sh', '-c', job]).logged('job-done');
  });

  test.for([
    [[], true],
    [['--init'], false],
  ])('that calls createFence, with the options %j, logs `no-init`: %s', async ([options, warns], context) => {
    const worker = inContainer(await setUp(context), options, program('await (await idlefence.createFence()).close()'));
    expect(await worker.closed).toBe(0);
    expect(worker.logs().some(({ event }) => event === 'no-init')).toBe(warns);
  });

  test("reports the hold of one that has crashed, and keeps it, since it cannot see that container's processes", async (context) => {
    const s = await setUp(context);
    const crash = await startJob(s, []);
    // A container that started later could get the number of the dead one's pid namespace, which is proof too.
    const other = inContainer(s, [], WORKER);
    await other.logged('started');
    await crash();
    await other.logged('orphaned-hold');
    expect(await s.holds()).toHaveLength(1);
  });

  test.for([[['--pid=host']], [['--pid=host', '--init']]])('clears that hold with %j', async ([options], context) => {
    const s = await setUp(context);
    const crash = await startJob(s, options);
    await crash();
    await inContainer(s, options, WORKER).logged('hold-cleared');
    await released(s);
  });

  test('runs its onTerminate under a `hold` that has passed it IDLEFENCE_RUN_ID', async (context) => {
    const s = await setUp(context);
    await s.agent();
    const text = `await idlefence.runWorker({ handle() {}, onTerminate: () => console.log('uploaded') })`;
    const command = dockerRun(s, ['--init', '--env', 'IDLEFENCE_RUN_ID'], program(text));
    const hold = s.node([s.env.CLI, 'hold', '--service', '--', 'docker', ...command]);
    await hold.logged('started');
    s.instance.targetState = 'Terminated';
    await hold.printed(/uploaded/);
    await released(s);
  });
});

describe("a client in a container, on the agent's socket,", () => {
  const onSocket = (s, command) =>
    inContainer(
      s,
      [
        '--name=client',
        `--volume=${dirname(s.socket)}:/run/idlefence`,
        '--env=IDLEFENCE_SOCKET=/run/idlefence/agent.sock',
      ],
      command,
    );
  const HOLD = [...IDLEFENCE, 'hold', '--', ...JOB];

  test('holds for its command, across a restart of the agent', async (context) => {
    const s = await setUp(context);
    const agent = await s.agent();
    const client = onSocket(s, HOLD);
    await client.printed(/working/);
    agent.child.kill('SIGKILL');
    await agent.closed;
    await s.agent();
    await s.heartbeats(6);
    expect(await s.holds()).toHaveLength(1);
    s.go();
    expect(await client.closed).toBe(0);
    await released(s);
  });

  test('keeps its hold if it is killed, until a DELETE', async (context) => {
    const s = await setUp(context);
    await s.agent();
    await onSocket(s, HOLD).printed(/working/);
    sh('docker rm -f client');
    await s.heartbeats(6);
    const [id] = Object.keys((await s.record('i-1')).holds);
    const request = `http.request({ socketPath: process.env.IDLEFENCE_SOCKET, method: 'DELETE', path: '/holds/${id.replace('guest-', '')}' }).end()`;
    s.node(['--eval', request]);
    await released(s);
  });

  test('can use the Python package, which holds until a cordon', async (context) => {
    const s = await setUp(context);
    await s.agent();
    const program = 'from idlefence import *\nwith hold():\n  print("held")\n  print(wait_for_drain().why)';
    const client = onSocket(s, ['env', 'PYTHONPATH=/app/clients/python/src', 'python3', '-u', '-c', program]);
    await client.printed(/held/);
    expect(await s.holds()).toHaveLength(1);
    await s.cordon(600_000);
    expect([await client.closed, client.out]).toEqual([0, ['held', 'cordoned']]);
    await released(s);
  });
});
