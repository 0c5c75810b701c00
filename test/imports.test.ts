import { globSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { build } from 'esbuild';
import { expect, test } from 'vitest';
import { ROOT } from './support/processes.ts';

/** What each part may import besides itself. `exports` is the files directly in lib/. */
const MAY_IMPORT = {
  core: ['fence'],
  fence: ['core', 'worker'],
  policy: ['core', 'fence'],
  worker: ['core', 'fence'],
  host: ['core', 'fence', 'worker', 'aws'],
  fleet: ['core', 'fence', 'policy'],
  'custom-resources': ['core', 'fence', 'fleet'],
  reconciler: ['core', 'fence', 'policy', 'fleet'],
  operator: ['core', 'fence', 'policy', 'worker', 'fleet'],
  aws: ['core', 'fence', 'fleet', 'custom-resources'],
  sim: ['core', 'fence', 'policy', 'worker', 'fleet', 'reconciler'],
  compare: ['core', 'fence', 'policy', 'worker', 'reconciler', 'sim'],
  exports: ['core', 'fence', 'policy', 'worker', 'host', 'aws', 'sim'],
  local: ['core', 'fence', 'policy', 'worker', 'host', 'aws', 'sim', 'exports'],
  cli: ['core', 'fence', 'policy', 'worker', 'host', 'fleet', 'operator', 'aws', 'sim', 'compare', 'exports', 'local'],
  lambda: ['core', 'reconciler', 'operator', 'custom-resources', 'aws', 'exports'],
  infra: ['core', 'fence', 'policy', 'worker', 'custom-resources'],
};
const SIMULATED = ['core', 'fence', 'policy', 'worker', 'fleet', 'reconciler', 'sim', 'compare'];

function partOf(path) {
  const [top, folder, file] = path.split('/');
  return top === 'lib' ? (file ? folder : 'exports') : top;
}

const files = globSync('{lib,lambda,infra}/**/*.ts', { cwd: ROOT }).filter((file) => !file.endsWith('.d.ts'));

async function allImports() {
  // Import types too, and keep imports that look unused.
  const keepTypes = {
    name: 'keep-types',
    setup: ({ onLoad }) =>
      onLoad({ filter: /\.ts$/ }, async ({ path }) => ({
        contents: (await readFile(path, 'utf8')).replaceAll(/^(import|export) type {/gm, '$1 {'),
        loader: 'ts',
      })),
  };
  const { metafile } = await build({
    absWorkingDir: ROOT,
    entryPoints: [...files, 'package.json'].map((file, index) => ({ in: file, out: String(index) })),
    plugins: [keepTypes],
    tsconfigRaw: { compilerOptions: { verbatimModuleSyntax: true } },
    ...{ bundle: true, packages: 'external', platform: 'node', format: 'esm', outdir: '/', write: false },
    ...{ metafile: true, logLevel: 'silent' },
  });
  return files.flatMap((from) => metafile.inputs[from].imports.map(({ path, external }) => ({ from, path, external })));
}
const imports = await allImports();

test('imports point inward, and the policy and the worker meet only in the record', () => {
  const inside = imports.filter(({ path, external }) => !external && path.endsWith('.ts'));
  expect(inside).toContainEqual({ from: 'lib/policy/decide.ts', path: 'lib/core/reasons.ts' });
  const allowed = ({ from, path }) => [partOf(from), ...MAY_IMPORT[partOf(from)]].includes(partOf(path));
  expect(inside.filter((edge) => !allowed(edge))).toEqual([]);
});

test('code that the simulator runs imports no AWS library, and core nothing of Node', () => {
  const outside = imports.filter(({ from, external }) => external && SIMULATED.includes(partOf(from)));
  expect(outside.filter(({ path }) => /^(@aws|@middy|aws-cdk)/.test(path))).toEqual([]);
  expect(outside.filter(({ from, path }) => partOf(from) === 'core' && path.startsWith('node:'))).toEqual([]);
  expect(outside).toContainEqual({ from: 'lib/fence/record.ts', path: 'valibot', external: true });
});

test('that code takes time and randomness from its caller', async () => {
  const readsGlobals = [];
  for (const file of files.filter((path) => SIMULATED.includes(partOf(path)))) {
    const source = await readFile(`${ROOT}/${file}`, 'utf8');
    if (/(?<![.\w])(Date\.now|new Date\(\)|Math\.random|performance\.now|setTimeout|setInterval)/.test(source)) {
      readsGlobals.push(file);
    }
  }
  expect(readsGlobals.sort()).toEqual([]);
});
