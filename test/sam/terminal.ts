// A user's terminal for `npm run test:sam`, with the real SAM CLI on the PATH, and the commands that the docs show.
import { execFileSync, spawn } from 'node:child_process';
import { globSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { quote } from 'shlex';
import { loopbackEnvironment } from '../../lib/local/environment.ts';
import { ROOT, watch } from '../support/processes.ts';

const { SAM_FOLDER, IMAGE_FOLDER, TMPDIR } = process.env;
if (!SAM_FOLDER) throw new Error('Run this with `npm run test:sam`, which gives it a Docker engine of its own.');

export const IMAGE = 'lambda-node-24';
export const docker = (...args) => execFileSync('docker', args, { encoding: 'utf8' }).trim();

function newFolder(name) {
  mkdirSync(join(TMPDIR, name));
  return join(TMPDIR, name);
}

/** A view of the checkout in which nothing that a command writes reaches the checkout itself. */
export function mountClone() {
  const clone = newFolder('clone');
  const layers = `lowerdir=${ROOT},upperdir=${newFolder('clone-changes')},workdir=${newFolder('clone-work')}`;
  execFileSync('mount', ['-t', 'overlay', '-o', layers, 'none', clone]);
  return clone;
}

const bin = newFolder('bin');
const settings = newFolder('sam-settings');
const ENVIRONMENT = {
  ...loopbackEnvironment(),
  // Nothing of the checkout may be found through the PATH.
  PATH: [bin, ...process.env.PATH.split(delimiter).filter((folder) => !folder.endsWith('.bin'))].join(delimiter),
  SAM_CLI_TELEMETRY: '0',
  // Where this is set, every call would compile SAM's modules anew.
  PYTHONDONTWRITEBYTECODE: '',
  __SAM_CLI_APP_DIR: settings,
  CDK_HOME: newFolder('cdk-settings'),
  npm_config_offline: 'true',
  npm_config_update_notifier: 'false',
};

/** Imports the image, and puts a `sam` on the PATH that tells the real one to use it. Returns the tools' versions. */
export function setUpSam() {
  docker('import', join(IMAGE_FOLDER, 'image.tar'), IMAGE);
  const sam = join(SAM_FOLDER, 'bin', 'sam');
  const script = `#!/bin/sh
if [ "$1" = local ]; then set -- "$@" --invoke-image ${IMAGE} --skip-pull-image; fi
exec ${quote(sam)} "$@"
`;
  writeFileSync(join(bin, 'sam'), script, { mode: 0o755 });
  // SAM would ask PyPI for a newer version once a week.
  writeFileSync(join(settings, 'metadata.json'), JSON.stringify({ lastVersionCheck: Date.now() / 1000 }));
  return [
    execFileSync(sam, ['--version'], { env: ENVIRONMENT, encoding: 'utf8' }).trim(),
    `Docker engine ${docker('version', '--format', '{{.Server.Version}}')}`,
    `An image with ${readFileSync(join(IMAGE_FOLDER, 'versions.txt'), 'utf8').trim()}`,
  ];
}

/** Starts a command as a shell's foreground job. `pressCtrlC` signals all of its process group, as a terminal does. */
export function start(command, cwd, env) {
  const child = spawn('bash', ['-c', command], { cwd, env: { ...ENVIRONMENT, ...env }, detached: true });
  // Whatever a failed test leaves running ends with the check's process namespace.
  return { ...watch(child, () => {}), pressCtrlC: () => process.kill(-child.pid, 'SIGINT') };
}

export async function type(command, cwd, env) {
  const { closed, out, err } = start(command, cwd, env);
  return { status: await closed, stdout: out.join('\n'), stderr: err.join('\n') };
}

/** Each shell block of the docs, as a list of commands. */
export const BLOCKS = globSync('docs/**/*.md', { cwd: ROOT }).flatMap((page) =>
  [...readFileSync(join(ROOT, page), 'utf8').matchAll(/^```sh\n(.*?)^```/gms)].map(([, block]) =>
    block
      .replaceAll(/\\\n */g, '')
      .split('\n')
      .map((line) => line.replace(/(^|\s)#.*/, '').trim())
      .filter(Boolean),
  ),
);

/** The docs' distinct commands that match. It fails if there is none, since a test would then check nothing. */
export function documented(pattern) {
  const commands = [...new Set(BLOCKS.flat())].filter((command) => pattern.test(command));
  if (commands.length === 0) throw new Error(`No shell block of the docs has a command like ${pattern}.`);
  return commands;
}
