// Runs every code block of the docs that has a unit, a unit's start script or a Docker command, from the docs' own text.
import { globSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { EMPTY } from '../support/instance.ts';
import { ROOT } from '../support/processes.ts';
import { FINISH_RENDERERS, importRenderer } from './images.ts';
import { useLaunches } from './launches.ts';
import { until } from './machine.ts';

const setUp = useLaunches();

const NEEDS_MACHINE =
  /^\s*\[(Unit|Service|Socket|Timer)\]|\b(docker|podman|systemctl|systemd-run) +[a-z-]|^exec idlefence /m;
/** `npm run test:sam` runs these. */
const NEEDS_SAM = /\bsam local\b|\bnpm run sam\b/;

const BLOCKS = globSync(['README.md', 'docs/**/*.md'], { cwd: ROOT }).flatMap((page) =>
  [...readFileSync(join(ROOT, page), 'utf8').matchAll(/^( *)(`{3,}).*\n([\s\S]*?)^\1\2$/gm)]
    .map(([, indent, , text]) => ({ page, text: text.replace(new RegExp(`^${indent}`, 'gm'), '') }))
    .filter(({ text }) => NEEDS_MACHINE.test(text) && !NEEDS_SAM.test(text)),
);

const CELERY_TASKS = `import os, time
from celery import Celery
from idlefence.celery import fence
app = Celery(broker='redis+socket:///srv/tasks/redis.sock')
app.conf.update(worker_concurrency=1, worker_enable_remote_control=False)
fence(app)

@app.task
def render(name):
    print('started ' + name)
    while not os.path.exists('/srv/' + name):
        time.sleep(0.1)
    print('finished ' + name)
`;

/** Runs a script as the unit `name`, with the settings that the docs leave to the environment. */
async function startScript(s, machine, name, script, settings = {}) {
  const variables = {
    IDLEFENCE_TABLE: s.table,
    IDLEFENCE_GROUP: 'workers',
    IDLEFENCE_QUEUE_URL: s.queueUrl,
    ...settings,
  };
  const options = Object.entries(variables).map((pair) => `--setenv '${pair.join('=')}'`);
  machine.write(`/run/${name}.sh`, script);
  await machine.run(`systemd-run --unit ${name} ${options.join(' ')} bash /run/${name}.sh`);
}

async function withRenderer(s) {
  const machine = await s.launchInstalled({ docker: true });
  await machine.run(importRenderer('/opt/renderer.tar'));
  return machine;
}

async function celeryUnit(s, unit) {
  const [source, packages] = [join(ROOT, 'clients/python/src'), '/usr/lib/python3/dist-packages'];
  const files = { '/etc/systemd/system/celery.service': unit, [`${packages}/tasks.py`]: CELERY_TASKS };
  for (const file of globSync('**/*.py', { cwd: source }))
    files[`${packages}/${file}`] = readFileSync(join(source, file));
  const machine = await s.launchInstalled({ files });
  await machine.run('useradd --system celery; install -d -o celery /srv/tasks');
  // The image has redis-tools, whose checker is the server under another name. The server's package would start at each boot.
  await machine.run(`ln -s /usr/bin/redis-check-rdb /srv/redis-server
    systemd-run --uid celery --property Type=notify /srv/redis-server --supervised systemd --port 0 --unixsocket /srv/tasks/redis.sock --save ''`);
  expect(await machine.run('systemd-analyze verify celery.service 2>&1')).toBe('');
  const begin = async (name) => {
    await machine.run(`cd /srv/tasks; sudo -u celery celery -A tasks call tasks.render --args '["${name}"]'`);
    await machine.journaled('celery', `started ${name}`);
  };

  // At boot, nothing says that the agent is the first to be ready. A unit that kept exiting would be given up.
  await machine.run('systemctl start celery; sleep 4');
  machine.write('/etc/idlefence/start-agent', `exec idlefence agent --table ${s.table} --group workers`);
  await machine.logged('idlefence-agent', 'started');
  expect(await machine.stateOf('celery')).not.toBe('failed');

  await begin('first');
  await s.cordon(8000);
  await machine.journaled('celery', 'Taking no new tasks: the instance is cordoned');
  expect(await s.holds()).toHaveLength(1);
  machine.write('/srv/first');
  await machine.journaled('celery', 'finished first');
  await s.released();

  // The cordon lapses, and Celery takes tasks again.
  await begin('second');
  const stopping = machine.run('systemctl stop celery');
  await s.heartbeats(4);
  expect([await machine.stateOf('celery'), await s.holds()]).toEqual(['deactivating', [expect.any(String)]]);
  machine.write('/srv/second');
  await stopping;
  await machine.journaled('celery', 'finished second');
  expect([await machine.stateOf('celery'), await s.holds()]).toEqual(['inactive', []]);
}

async function ownImage(s, start) {
  const files = {
    '/etc/idlefence/start': start.replace(/(?<=TABLE=)\S+/, s.table).replace(/(?<=QUEUE_URL=)\S+/, s.queueUrl),
    '/opt/render/render.sh': '#!/bin/sh\necho "rendering $(cat)"',
  };
  const machine = await s.launchInstalled({ files });
  // The image is made, and an instance boots from it.
  await machine.run('systemctl --no-block poweroff').catch(() => {});
  await machine.off();
  await machine.powerOn();
  await s.send('frame 1');
  await machine.journaled('idlefence', 'rendering frame 1');
  await machine.logged('idlefence', 'job-done');
}

async function heldContainer(s, command) {
  const machine = await withRenderer(s);
  await startScript(s, machine, 'agent', 'exec idlefence agent');
  await machine.logged('agent', 'started');
  await startScript(s, machine, 'shown', command);
  await machine.journaled('shown', 'rendering');
  const [hold] = await s.holds();
  expect(await machine.run('docker ps --format {{.Names}}')).toContain(hold);
  await machine.run(FINISH_RENDERERS);
  await s.released();
  await until(async () => (await machine.stateOf('shown')) === 'inactive');
  expect(await machine.journal('shown')).toContain('rendered');
}

async function cleanedUpContainers(s, command) {
  const machine = await withRenderer(s);
  const containers = () => machine.run('docker ps --format {{.Names}}');
  await machine.run('docker run --detach --name bystander renderer busybox sleep 600');
  await startScript(s, machine, 'shown', command, { IDLEFENCE_RETRY_DELAY: '1h' });
  await s.send('frame 1');
  await machine.journaled('shown', 'rendering frame 1');
  await machine.run(`docker exec --detach "$(docker ps -q --filter name=idlefence)" busybox touch /go`);
  await machine.logged('shown', 'job-done');
  expect(await s.messages()).toEqual(EMPTY);

  await s.send('frame 2');
  await machine.journaled('shown', 'rendering frame 2');
  await machine.run('kill -KILL "$(pgrep --cgroup /system.slice/shown.service --full "^docker run")"');
  await machine.logged('shown', 'job-failed');
  await s.released();
  expect(await containers()).toBe('bystander');
}

/** A block is run by the first case whose pattern it has. */
const CASES = [
  { pattern: /^ExecStart=.*\bcelery\b/m, run: celeryUnit, does: 'lets a task finish at a cordon and at a stop' },
  {
    pattern: /^exec idlefence run -- \/opt\/render/m,
    run: ownImage,
    does: 'starts the worker of an own image at boot',
  },
  { pattern: /^idlefence hold .*docker run/, run: heldContainer, does: 'holds for as long as its container runs' },
  {
    pattern: /^idlefence run --cleanup .*docker rm/,
    run: cleanedUpContainers,
    does: "ends a failed job's container alone",
  },
];
const caseFor = ({ text }) => CASES.find(({ pattern }) => pattern.test(text));

for (const block of BLOCKS) {
  const { run, does = 'has a case that runs it' } = caseFor(block) ?? {};
  test.concurrent(`a block in ${block.page} ${does}`, async (context) => {
    if (!run) throw new Error(`Add a case to ${import.meta.filename} that runs this block:\n${block.text}`);
    await run(await setUp(context), block.text);
  });
}

test('each case has a block in the docs, so none has escaped the search', () => {
  const used = BLOCKS.map(caseFor);
  expect(CASES.filter((one) => !used.includes(one)).map(({ pattern }) => pattern)).toEqual([]);
});
