import { globSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { build } from 'esbuild';
import { expect, test } from 'vitest';
import { ROOT } from './support/processes.ts';

/** What each part may import besides itself. `exports` is the files directly in lib/. */
const MAY_IMPORT = {
  core: [],
  fence: ['core'],
  policy: ['core', 'fence'],
  worker: ['core', 'fence'],
  fleet: ['core', 'fence', 'policy'],
  host: ['core', 'fence', 'worker', 'aws'],
  'custom-resources': ['core', 'fence', 'fleet'],
  scaling: ['core', 'fence', 'fleet'],
  reconciler: ['core', 'fence', 'policy', 'fleet', 'scaling'],
  operator: ['core', 'fence', 'policy', 'worker', 'fleet'],
  aws: ['core', 'fence', 'fleet', 'custom-resources'],
  sim: ['core', 'fence', 'worker', 'fleet', 'reconciler'],
  compare: ['core', 'fence', 'policy', 'worker', 'sim'],
  exports: ['core', 'fence', 'policy', 'worker', 'host', 'aws', 'sim'],
  local: ['core', 'fence', 'policy', 'host', 'aws', 'sim'],
  cli: ['core', 'fence', 'policy', 'worker', 'host', 'fleet', 'operator', 'aws', 'compare', 'local'],
  lambda: ['core', 'reconciler', 'operator', 'custom-resources', 'aws', 'exports'],
  infra: ['core', 'fence', 'policy', 'worker', 'custom-resources'],
};
const SIMULATED = ['core', 'fence', 'policy', 'worker', 'fleet', 'scaling', 'reconciler', 'sim', 'compare'];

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
  expect(inside).toContainEqual({ from: 'lib/policy/decide.ts', path: 'lib/policy/reasons.ts' });
  const allowed = ({ from, path }) => [partOf(from), ...MAY_IMPORT[partOf(from)]].includes(partOf(path));
  expect(inside.filter((edge) => !allowed(edge))).toEqual([]);
});

test('no part can reach itself through the parts that it may import', () => {
  const reaches = (from, to, path = []) =>
    !path.includes(from) && MAY_IMPORT[from].some((next) => next === to || reaches(next, to, [...path, from]));
  expect(Object.keys(MAY_IMPORT).filter((part) => reaches(part, part))).toEqual([]);
});

async function filesMatching(pattern, among = files) {
  const sources = await Promise.all(among.map((file) => readFile(`${ROOT}/${file}`, 'utf8')));
  return among.filter((_, index) => pattern.test(sources[index])).sort();
}

test.each([
  // compare/fenced.ts only counts the requests of a store that it wraps.
  ['swaps an item', /\.swap\(/, ['compare/fenced.ts', 'fence/record-writer.ts', 'fence/table.ts']],
  ['removes an item', /store\.remove\(/i, ['compare/fenced.ts', 'fence/table.ts']],
  // In record.ts it is the schema that matches.
  [
    'copies a record with other holds or another claim',
    /\{[^{}]*\.\.\.[^{}]*,\s+(holds|claim)\s*[:,}]/,
    ['fence/record.ts', 'fence/transitions.ts'],
  ],
  ['makes a claim', /\bwithClaim\(/, ['fence/claim.ts', 'fence/transitions.ts']],
  ['says that a claim is confirmed', /\bas ConfirmedClaim\b/, ['fence/claim.ts']],
])('only the fence %s', async (_, pattern, expected) => {
  expect(await filesMatching(pattern)).toEqual(expected.map((file) => `lib/${file}`));
});

test('code that the simulator runs imports no AWS library, and core nothing of Node', () => {
  const outside = imports.filter(({ from, external }) => external && SIMULATED.includes(partOf(from)));
  expect(outside.filter(({ path }) => /^(@aws|@middy|aws-cdk)/.test(path))).toEqual([]);
  expect(outside.filter(({ from, path }) => partOf(from) === 'core' && path.startsWith('node:'))).toEqual([]);
  expect(outside).toContainEqual({ from: 'lib/fence/record.ts', path: 'valibot', external: true });
});

test('that code takes time and randomness from its caller', async () => {
  const globals = /(?<![.\w])(Date\.now|new Date\(\)|Math\.random|performance\.now|setTimeout|setInterval)/;
  const simulated = files.filter((path) => SIMULATED.includes(partOf(path)));
  expect(await filesMatching(globals, simulated)).toEqual([]);
});
