// `npm run test:runtime`: `npm run sam` with the stand-in for SAM, which runs the asset under aws-lambda-ric.
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import which from 'which';
import { loopbackEnvironment } from '../../lib/local/environment.ts';
import { pathWithStandIn } from './path.ts';

const RIC = 'aws-lambda-ric@4.0.2';
const root = join(import.meta.dirname, '..', '..');
const folder = join(root, '.cache', RIC);
const installed = join(folder, 'node_modules', 'aws-lambda-ric');

function fail(message) {
  console.error(message);
  process.exit(1);
}

function install() {
  console.error(`Building ${RIC} in ${folder}. That takes about a minute, once.`);
  const advice = 'It needs Linux, with cmake, g++, make, autoconf, automake and libtool.';
  const run = (program, args, env) => {
    const { status, stderr } = spawnSync(program, args, { cwd: folder, env, encoding: 'utf8', maxBuffer: 1e8 });
    if (status !== 0) fail(`${stderr?.slice(-3000) ?? ''}\n${program} failed. ${advice}`);
  };
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, 'package.json'), '{}');
  const tools = join(folder, 'tools');
  if (!['autoconf', 'automake', 'libtoolize'].every((tool) => which.sync(tool, { nothrow: true }))) {
    const create = ['create', '--yes', '--quiet', '--prefix', tools, '--override-channels', '-c', 'conda-forge'];
    run('micromamba', [...create, 'autoconf', 'automake', 'libtool']);
  }
  const PATH = [process.env.PATH, join(tools, 'bin')].join(delimiter);
  run('npm', ['install', '--ignore-scripts=false', RIC], { ...process.env, PATH });
}

if (!existsSync(join(installed, 'rapid-client.node'))) install();

const env = { ...loopbackEnvironment(), PATH: pathWithStandIn(folder), STAND_IN_RIC: join(installed, 'index.mjs') };
console.log(`"sam" below is a stand-in with no container. It runs the template's asset under ${RIC}.`);
const args = [join(root, 'scripts', 'sam', 'main.ts'), ...process.argv.slice(2)];
process.exitCode = spawnSync(process.execPath, args, { env, stdio: 'inherit' }).status ?? 1;
