import { readFileSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import { join } from 'node:path';
import type { BuildOptions, Plugin } from 'esbuild';

const ROOT = join(import.meta.dirname, '..');

export const common = {
  bundle: true,
  platform: 'node',
  target: 'node22',
  format: 'esm',
  outExtension: { '.js': '.mjs' },
  logLevel: 'warning',
} satisfies BuildOptions;

/**
 * An ES import of one of Node's modules runs all its lazy getters, and for node:http that loads a whole HTTP client.
 * `require` does not, and it loads a module only when the code that needs it runs.
 */
const lazyBuiltIns: Plugin = {
  name: 'lazy-built-ins',
  setup(bundler) {
    bundler.onResolve({ filter: /^(node:)?[a-z\d_/]+$/ }, ({ path, kind }) =>
      isBuiltin(path) && kind !== 'require-call' ? { path, namespace: 'built-in', sideEffects: false } : undefined,
    );
    bundler.onLoad({ filter: /./, namespace: 'built-in' }, ({ path }) => ({
      contents: `module.exports = require('${path}');`,
    }));
  },
};

const FOR_SDK = join(ROOT, 'lib', 'aws', 'for-sdk');

/**
 * The SDK's credential providers take no option for how they connect or read files. They would use a proxy for instance
 * metadata, and wait for libuv's threads. So the SDK, and nothing else, gets our versions of two of Node's modules.
 */
const sdkBuiltIns: Plugin = {
  name: 'sdk-built-ins',
  setup(bundler) {
    bundler.onResolve({ filter: /^(node:)?(http|fs\/promises)$/ }, ({ path, importer }) =>
      /[\\/]@(aws-sdk|smithy)[\\/]/.test(importer)
        ? { path: join(FOR_SDK, path.endsWith('http') ? 'http.ts' : 'fs-promises.ts') }
        : undefined,
    );
  },
};

/**
 * Options for a module that users import. It contains every package but the few in `dependencies`, which its types
 * refer to. So a worker does not install the packages of the policy's Lambda. Users may bundle it again, as CommonJS
 * too, so it must need neither `require` nor `import.meta`.
 */
export const library = {
  ...common,
  mainFields: ['module', 'main'],
  external: Object.keys(JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8')).dependencies),
} satisfies BuildOptions;

/** Options for a program that contains all its packages, so that it starts fast and runs wherever it is copied. */
export const standalone = {
  ...common,
  minify: true,
  plugins: [sdkBuiltIns, lazyBuiltIns],
  mainFields: ['module', 'main'],
  banner: {
    js: "import{createRequire as __createRequire}from'node:module';const require=__createRequire(import.meta.url);",
  },
} satisfies BuildOptions;
