// The emulators of DynamoDB (dynalite) and SQS (fauxqs) are bundled into the command, so that nobody installs them.
import { readFileSync } from 'node:fs';
import type { Plugin, PluginBuild } from 'esbuild';

/** Replaces each import that matches `filter` with a module of this text. */
function replaceImports(bundler: PluginBuild, filter: RegExp, contents: string): void {
  bundler.onResolve({ filter }, ({ path }) => ({ path, namespace: 'replaced' }));
  bundler.onLoad({ filter, namespace: 'replaced' }, () => ({ contents }));
}

export const withEmulators: Plugin = {
  name: 'with-emulators',
  setup(bundler) {
    // The emulators use these only to store data on disk, which we never ask for. `level` is a native module, and
    // Node 22 prints a warning when node:sqlite is loaded.
    replaceImports(bundler, /^(level|node:sqlite)$/, 'module.exports = {};');
    bundler.onLoad({ filter: /[\\/]dynalite[\\/]index\.js$/ }, ({ path }) => ({
      contents: readFileSync(path, 'utf8')
        // dynalite computes the names of its actions' files. esbuild finds them only if the names have an extension.
        .replaceAll("/' + action)", "/' + action + '.js')")
        // Node prints a deprecation warning for `url.parse` in any file outside node_modules.
        .replace('url.parse(req.url, true).query', "require('node:querystring').parse(req.url.split('?')[1])"),
    }));
    // fauxqs shows a hidden message again only when someone polls, so its counts would never wake an empty fleet.
    bundler.onLoad({ filter: /[\\/]fauxqs[\\/].*[\\/]getQueueAttributes\.js$/ }, ({ path }) => ({
      contents: readFileSync(path, 'utf8').replace('const attributes =', 'queue.processTimers(); $&'),
    }));
  },
};

/** The one-file command for instances leaves out the emulators and the simulator, and says so if they are needed. */
export const withoutEmulators: Plugin = {
  name: 'without-emulators',
  setup: (bundler) =>
    replaceImports(
      bundler,
      /^(dynalite|fauxqs|\.\.\/commands\/simulate\.ts)$/,
      "module.exports = {}; throw new Error('This command needs the npm package idlefence.');",
    ),
};
