// Runs a command under a Node that is new enough, with the dependencies installed. Plain JavaScript, for old Nodes.
import { spawn, spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = dirname(dirname(fileURLToPath(import.meta.url)));

/** @param {string} message @returns {never} */
function fail(message) {
  console.error(message);
  process.exit(1);
}

/** @returns {string} the folder of a Node that runs TypeScript files */
function nodeFolder() {
  if (process.features.typescript) return dirname(process.execPath);
  const prefix = join(root, '.cache', 'node');
  if (!existsSync(join(prefix, 'bin', 'node'))) {
    const args = ['create', '--yes', '--quiet', '--prefix', prefix, '--override-channels', '-c', 'conda-forge'];
    if (spawnSync('micromamba', [...args, 'nodejs=24'], { stdio: ['ignore', 2, 2] }).status !== 0) {
      fail(`Install Node 22.18 or later (this is ${process.version}), or micromamba, which can fetch it.`);
    }
  }
  return join(prefix, 'bin');
}

/** @param {NodeJS.ProcessEnv} env */
function install(env) {
  const stamp = join(root, 'node_modules', '.installed-from');
  const lock = createHash('sha256')
    .update(readFileSync(join(root, 'package-lock.json')))
    .digest('hex');
  if (existsSync(stamp) && readFileSync(stamp, 'utf8') === lock) return;
  // `npm install --global` of a git URL passes that flag on.
  const args = ['ci', '--global=false', '--ignore-scripts', '--include=dev', '--loglevel=error'];
  if (spawnSync('npm', args, { cwd: root, env, stdio: ['ignore', 2, 2] }).status !== 0) fail('`npm ci` failed.');
  writeFileSync(stamp, lock);
}

const PATH = [nodeFolder(), join(root, 'node_modules', '.bin'), process.env.PATH].join(delimiter);
const env = { ...process.env, PATH };
install(env);

const [command = 'node', ...args] = process.argv.slice(2);
const child = spawn(command, args, { env, stdio: 'inherit' });
for (const signal of /** @type {const} */ (['SIGINT', 'SIGTERM'])) process.on(signal, () => child.kill(signal));
child.on('error', (error) => fail(error.message));
child.on('exit', (code, signal) => process.exit(signal ? 128 + constants.signals[signal] : code));
