// Builds the package for `npm ci`, `npm pack` and an install from git. Plain JavaScript, since the Node that npm runs on
// may not run TypeScript, and its user may have no way to fetch one that does.
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';

/** @param {string[]} args */
const node = (...args) => spawnSync(process.execPath, [...args, '--if-stale'], { stdio: ['ignore', 2, 2] }).status ?? 1;

if (existsSync('node_modules/esbuild')) {
  const { build } = await import('esbuild');
  // The output must be one folder below the root, like its source, to find the root.
  const outfile = '.cache/build.mjs';
  await build({
    entryPoints: ['scripts/build.ts'],
    outfile,
    bundle: true,
    packages: 'external',
    platform: 'node',
    format: 'esm',
  });
  process.exitCode = node(outfile);
} else {
  process.exitCode = node('scripts/launch.mjs', 'node', 'scripts/build.ts');
}
