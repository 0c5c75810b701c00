import { execFileSync } from 'node:child_process';
import { cpSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type BuildOptions, type BuildResult, build as esbuild, type Metafile } from 'esbuild';
import { common, library, standalone } from './bundling.ts';
import { withEmulators, withoutEmulators } from './emulators.ts';
import { writeNotices } from './notices.ts';

// This script must run on Node 20, because prepare.mjs runs it on whichever Node npm uses.
process.chdir(join(import.meta.dirname, '..'));

/** This file is written last, so it also marks a finished build. */
const LAST_FILE = 'dist/types/cjs/package.json';
const changedAt = (path: string): number => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

function isFresh(): boolean {
  const inside = (folder: string): string[] =>
    readdirSync(folder, { recursive: true, encoding: 'utf8' }).map((name) => join(folder, name));
  const sources = ['package.json', 'package-lock.json', ...['lib', 'lambda', 'infra', 'scripts'].flatMap(inside)];
  return sources.every((path) => changedAt(path) < changedAt(LAST_FILE));
}

if (process.argv.includes('--if-stale') && isFresh()) process.exit();
rmSync('dist', { recursive: true, force: true });

const built: Metafile[] = [];

async function build(options: BuildOptions): Promise<BuildResult> {
  const result = await esbuild({ ...options, metafile: true });
  built.push(result.metafile);
  return result;
}

async function buildWorker(): Promise<void> {
  const thread = await build({
    ...standalone,
    entryPoints: ['lib/host/thread/main.ts'],
    format: 'cjs',
    banner: {},
    outdir: 'dist',
    write: false,
  });
  // The thread's code is embedded as text, so that it survives a user's own bundler.
  const define = { THREAD_SOURCE: JSON.stringify(thread.outputFiles?.[0]?.text) };
  await build({ ...library, entryPoints: ['lib/worker.ts'], outdir: 'dist', define });
}

cpSync('infra/instance', 'dist/instance', { recursive: true });

await Promise.all([
  build({
    ...standalone,
    target: 'node24',
    entryPoints: readdirSync('lambda').map((file) => ({ in: `lambda/${file}`, out: file.replace('.ts', '/index') })),
    outdir: 'dist/lambda',
  }),
  build({
    ...standalone,
    entryPoints: {
      idlefence: 'lib/cli/main.ts',
      'lambda-host': 'lib/local/lambda-host.ts',
      'simulate-thread': 'lib/cli/simulate/thread.ts',
    },
    outdir: 'dist/cli',
    splitting: true,
    plugins: [withEmulators, ...standalone.plugins],
  }),
  build({ ...library, entryPoints: ['lib/policy.ts', 'lib/testing.ts'], outdir: 'dist' }),
  buildWorker(),
  build({
    ...standalone,
    entryPoints: { idlefence: 'lib/cli/main.ts' },
    outdir: 'dist/instance',
    plugins: [...standalone.plugins, withoutEmulators],
  }),
  // The construct is CommonJS, like the CDK, so that both CommonJS and ES module apps can load it.
  build({
    ...common,
    entryPoints: ['infra/index.ts'],
    outfile: 'dist/cdk.cjs',
    format: 'cjs',
    external: ['aws-cdk-lib', 'constructs'],
    define: { 'import.meta.dirname': '__dirname' },
  }),
]);

writeNotices(built);
execFileSync('tsc', ['--project', 'scripts/tsconfig.types.json'], { stdio: 'inherit' });
// CommonJS types cannot import ESM ones, so the construct's get a copy of their own.
for (const part of ['infra', 'lib']) cpSync(`dist/types/${part}`, `dist/types/cjs/${part}`, { recursive: true });
rmSync('dist/types/infra', { recursive: true });
writeFileSync(LAST_FILE, JSON.stringify({ type: 'commonjs' }));
