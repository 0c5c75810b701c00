// A Debian system under systemd, in place of an instance. It has the real cloud-init, AWS CLI and Docker engine, and
// shares the test's loopback. scripts/tools/debian.sh installs its image, and boot.sh starts it.
import { execFile, spawn } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { vi } from 'vitest';
import { watch } from '../support/processes.ts';
import { IMAGE, NODE_IN_IMAGE, NODE_PREFIX, rendererTar } from './images.ts';

const PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin';

/** For conditions that start a process each time that they are tried. */
export const until = (condition) => vi.waitUntil(condition, { timeout: 120_000, interval: 250 });

/** What makes the image an instance whose only network is loopback. `environment` is given to every unit. */
function settingsOf(userData, environment) {
  const variables = Object.entries(environment).map(([name, value]) => JSON.stringify(`${name}=${value}`));
  const cloudInit = {
    // With one source named, cloud-init looks for no metadata service.
    datasource_list: ['NoCloud'],
    network: { config: 'disabled' },
    cloud_init_modules: [],
    cloud_config_modules: [],
    cloud_final_modules: ['scripts-user'],
  };
  return {
    '/etc/hostname': 'localhost',
    '/etc/hosts': '127.0.0.1 localhost',
    '/etc/resolv.conf': '',
    '/etc/cloud/cloud.cfg.d/99-check.cfg': JSON.stringify(cloudInit),
    '/var/lib/cloud/seed/nocloud/meta-data': 'instance-id: i-1',
    '/var/lib/cloud/seed/nocloud/user-data': userData,
    '/etc/systemd/system.conf.d/check.conf': `[Manager]\nDefaultEnvironment=${variables.join(' ')}\n`,
    '/etc/docker/daemon.json': JSON.stringify({ iptables: false, 'ip-masq': false, 'ip-forward': false }),
    // Debian's AWS CLI is older than the variable.
    '/usr/local/bin/aws': '#!/bin/sh\nexec /usr/bin/aws --endpoint-url "$AWS_ENDPOINT_URL" "$@"\n',
  };
}

/**
 * Boots a new machine, and resolves once cloud-init has run `userData`. `files` are added to the image, by path.
 * With `docker`, the engine starts at boot, and /opt/renderer.tar is there to import.
 */
export async function bootMachine(whenDone, { userData, environment, files = {}, docker = false }) {
  // isolated.sh removes it.
  const folder = mkdtempSync(join(tmpdir(), 'machine-'));
  function place(path) {
    const target = join(folder, 'disk', path);
    mkdirSync(dirname(target), { recursive: true });
    return target;
  }
  const added = {
    ...settingsOf(userData, environment),
    ...(docker && { '/opt/renderer.tar': rendererTar() }),
    ...files,
  };
  for (const [path, content] of Object.entries(added)) {
    writeFileSync(place(path), content, { mode: path.startsWith('/etc/') ? 0o644 : 0o755 });
  }
  const unused = docker ? [] : ['docker.service', 'docker.socket', 'containerd.service'];
  const masks = Object.fromEntries(unused.map((unit) => [`/etc/systemd/system/${unit}`, '/dev/null']));
  for (const [path, target] of Object.entries({ '/usr/local/bin/node': NODE_IN_IMAGE, ...masks })) {
    symlinkSync(target, place(path));
  }

  let nspawn;
  let init;
  const inside = (path) => `/proc/${init}/root${path}`;

  /** Runs a script as root, and resolves with what it printed. Rejects unless it exits with 0. */
  async function run(script) {
    const args = ['--target', init, '--all', '--root', '--wd', 'bash', '--norc', '-ec', script];
    const { stdout } = await promisify(execFile)('nsenter', args, {
      env: { ...environment, PATH, HOME: '/root' },
    }).catch((cause) => {
      throw new Error(`${cause.message}${cause.stdout}`, { cause });
    });
    return stdout.trim();
  }

  function findInit() {
    const { pid, exitCode } = nspawn.child;
    if (exitCode !== null) throw new Error(`The machine did not boot:\n${[...nspawn.out, ...nspawn.err].join('\n')}`);
    const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').split(' ');
    return children.find((child) => child && existsSync(`/proc/${child}/root/run/systemd/private`));
  }

  async function powerOn() {
    const script = join(import.meta.dirname, 'boot.sh');
    const args = ['--mount', 'bash', script, IMAGE, folder, `--bind-ro=${NODE_PREFIX}:/opt/node`];
    nspawn = watch(spawn('unshare', args, { detached: true }), () => {});
    init = await until(findInit);
    await until(async () => ['active', 'failed'].includes(await stateOf('cloud-final')));
  }

  async function cutPower() {
    if (nspawn.child.exitCode === null && init) process.kill(Number(init), 'SIGKILL');
    else nspawn.child.kill('SIGKILL');
    await nspawn.exited;
  }

  const property = (unit, name) => run(`systemctl show --value --property ${name} ${unit}`);
  const stateOf = (unit) => property(unit, 'ActiveState');
  const journal = (unit) => run(`journalctl --quiet --all --output cat --unit ${unit}`);

  /** The lines that idlefence has logged under a unit, in this boot and earlier ones. */
  const logs = async (unit) =>
    (await journal(unit)).split('\n').flatMap((line) => (line.startsWith('{') ? [JSON.parse(line)] : []));

  whenDone(cutPower);
  whenDone(async ({ task }) => {
    if (task.result?.state !== 'fail') return;
    const script = 'tail -n 10 /var/log/cloud-init-output.log; journalctl --quiet --output cat --lines 40';
    console.error(await run(script).catch(String));
  });
  await powerOn();
  return {
    ...{ run, powerOn, cutPower, property, stateOf, journal, logs },
    logged: (unit, event, times = 1) =>
      until(async () => (await logs(unit)).filter((entry) => entry.event === event)[times - 1]),
    journaled: (unit, text, times = 1) => until(async () => (await journal(unit)).split(text).length > times),
    has: (path) => existsSync(inside(path)),
    read: (path) => readFileSync(inside(path), 'utf8'),
    write: (path, text = '') => writeFileSync(inside(path), text),
    /** Resolves when the machine has shut itself down, for a reboot too. `powerOn` starts it again. */
    off: () => nspawn.exited,
  };
}
