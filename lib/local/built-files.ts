import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';

// The package resolves its own name, from source, from a bundle and when installed alike.
const dist = join(dirname(createRequire(import.meta.url).resolve('idlefence/package.json')), 'dist');

export const BUILT = {
  cli: join(dist, 'cli', 'idlefence.mjs'),
  lambdaHost: join(dist, 'cli', 'lambda-host.mjs'),
  simulateThread: join(dist, 'cli', 'simulate-thread.mjs'),
  policy: join(dist, 'lambda', 'termination-policy', 'index.mjs'),
  reconciler: join(dist, 'lambda', 'reconciler', 'index.mjs'),
} as const;
