// What can be told of the package without installing it. `npm run test:package` does the rest.
import { execFileSync } from 'node:child_process';
import { globSync, readFileSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import { dirname, join } from 'node:path';
import { build } from 'esbuild';
import { publint } from 'publint';
import { expect, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { NOTICES } from '../../scripts/notices.ts';
import { ROOT, scratchFolder } from '../support/processes.ts';

const read = (...path) => readFileSync(join(ROOT, ...path), 'utf8');
const packageOf = (specifier) => /^(@[^/]+\/)?[^/]+/.exec(specifier)[0];

test('publint has nothing to say of the tarball, which holds no source and no state', async () => {
  const folder = scratchFolder();
  const args = ['pack', '--json', '--ignore-scripts', '--offline', '--pack-destination', folder];
  const [{ filename, files }] = JSON.parse(execFileSync('npm', args, { cwd: ROOT, encoding: 'utf8' }));
  const tarball = new Uint8Array(readFileSync(join(folder, filename))).buffer;
  expect((await publint({ pack: { tarball }, strict: true })).messages).toEqual([]);
  const paths = files.map(({ path }) => path);
  const tops = new Set(paths.map((path) => path.split('/')[0]));
  expect([...tops].sort()).toEqual([
    'CHANGELOG.md',
    'README.md',
    'clients',
    'dist',
    'docs',
    'examples',
    'package.json',
  ]);
  expect(paths).toEqual(expect.arrayContaining(globSync('dist/**/*.*', { cwd: ROOT })));
});

test('the bundles import only what is installed with them, and only the construct imports the CDK', async () => {
  const { metafile } = await build({
    absWorkingDir: ROOT,
    entryPoints: globSync('dist/**/*.{mjs,cjs}', { cwd: ROOT }),
    ...{ bundle: true, external: ['*'], platform: 'node', format: 'esm', outdir: '/', write: false },
    ...{ metafile: true, logLevel: 'silent' },
  });
  const imports = Object.entries(metafile.inputs).flatMap(([file, { imports }]) =>
    imports.filter(({ path }) => !path.startsWith('.') && !isBuiltin(path)).map(({ path }) => [file, packageOf(path)]),
  );
  function available(file) {
    if (/^dist\/(lambda|instance|cli)\//.test(file)) return {};
    return file === 'dist/cdk.cjs' ? manifest.peerDependencies : manifest.dependencies;
  }
  expect(imports).toContainEqual(['dist/cdk.cjs', 'aws-cdk-lib']);
  expect(imports.filter(([file, name]) => !(name in available(file)))).toEqual([]);
  for (const peer of Object.keys(manifest.peerDependencies)) {
    expect([manifest.peerDependenciesMeta[peer], manifest.dependencies[peer]]).toEqual([{ optional: true }, undefined]);
  }
});

test('each folder of bundles has the licences of the code in them', () => {
  const folders = new Set(globSync('dist/**/*.{mjs,cjs}', { cwd: ROOT }).map(dirname));
  expect([...folders].filter((folder) => !/^@aws-sdk\/core .*Apache License/ms.test(read(folder, NOTICES)))).toEqual(
    [],
  );
  for (const folder of ['dist/cli', 'dist/instance']) {
    expect(read(folder, NOTICES)).toContain(read('node_modules/commander/LICENSE').trim());
  }
  for (const name of ['dynalite', 'fauxqs', 'fastify']) {
    expect(read('dist/cli', NOTICES)).toContain(read('node_modules', name, 'LICENSE').trim());
    expect(read('dist/instance', NOTICES)).not.toContain(name);
  }
  expect(read('dist/cli', NOTICES)).toMatch(/^lazy .* \(MIT\)\n-+\nAuthor: [^@]*Permission is hereby granted/m);
  expect(read('dist', NOTICES)).toContain(read('node_modules/shlex/LICENSE').trim());
  expect(read('dist', NOTICES)).toMatch(/^@middy\/core /m);
  const policy = read('dist/lambda/termination-policy', NOTICES);
  expect(policy).toMatch(/^@middy\/core .*\n-+\nCopyright [^@]*Permission is hereby granted/m);
  expect(policy).not.toContain('commander');
});
