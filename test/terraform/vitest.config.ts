// `npm run test:terraform`: OpenTofu plans the module and the example with the real providers. It calls no service but a
// stand-in for STS on loopback, and the npm registry for the module that comes from git.
import { defineConfig } from 'vitest/config';
import usual from '../../vitest.config.ts';

export default defineConfig({
  test: {
    ...usual.test,
    include: ['example', 'parity', 'sources'].map((name) => `test/terraform/${name}.ts`),
    // The caller's environment is kept, since npm needs its settings to reach a registry.
    setupFiles: ['test/support/setup.ts'],
    testTimeout: 900_000,
    hookTimeout: 900_000,
    // The AWS provider is large, and each plan starts it several times.
    maxWorkers: 1,
  },
});
