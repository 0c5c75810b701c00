// The module, from each place that users take it from.
import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { expect, test } from 'vitest';
import { gitUrl } from '../package/git-url.ts';
import { ROOT } from '../support/processes.ts';
import { MODULE, plan, project, scratch, tofu } from './tofu.ts';

/** Checks that the plan would deploy the same code as a build of this checkout, and gives the folder of that code. */
async function deployedFrom(folder) {
  await tofu(folder, 'validate');
  const { all } = (await plan(folder))('fence');
  const folders = all('archive_file').map(({ source_dir }) => join(source_dir, '.'));
  expect(folders).toHaveLength(2);
  for (const bundle of folders) {
    const own = readFileSync(join(ROOT, bundle.slice(bundle.lastIndexOf('dist/')), 'index.mjs'));
    expect(readFileSync(resolve(folder, bundle, 'index.mjs')).equals(own)).toBe(true);
  }
  return folders[0];
}

test('from the installed package, it deploys the bundles beside it', async () => {
  const installed = join(scratch, 'npm', 'node_modules', 'idlefence');
  mkdirSync(installed, { recursive: true });
  const pack = ['pack', '--json', '--ignore-scripts', '--offline', '--pack-destination', scratch];
  const [{ filename }] = JSON.parse(execFileSync('npm', pack, { cwd: ROOT, encoding: 'utf8' }));
  execFileSync('tar', ['-xzf', join(scratch, filename), '--strip-components=1', '-C', installed]);
  const folder = await project('npm', { fence: {} }, './node_modules/idlefence/examples/terraform/fence');
  expect(await deployedFrom(folder)).toMatch(/^node_modules\/idlefence\/dist\//);
});

test('from a git URL, it builds them at the first plan, and leaves no tools behind', async () => {
  const url = gitUrl(join(scratch, 'repository'));
  const folder = await project('git', { fence: {} }, `git::${url}//examples/terraform/fence`);
  const has = (name) => existsSync(join(folder, '.terraform', 'modules', 'fence', name));
  expect([has('lib'), has('dist')]).toEqual([true, false]);
  expect(await deployedFrom(folder)).toMatch(/^\.terraform\/modules\/fence\/dist\//);
  expect(has('node_modules')).toBe(false);
});

test('a copy of its folder deploys the package that it is given, and asks for one', async () => {
  cpSync(MODULE, join(scratch, 'copy', 'fence'), { recursive: true });
  expect(await deployedFrom(await project('copy', { fence: { package: ROOT } }, './fence'))).toContain(ROOT);
  await expect(plan(await project('copy', { fence: {} }, './fence'))).rejects.toThrow(/Give package, such as/);
});
