import { defineConfig } from 'vitest/config';
import base from '../../vitest.config.ts';

export default defineConfig({
  test: {
    ...base.test,
    include: ['test/machine/*.check.ts'],
    // The environment that isolated.sh has set up is kept.
    setupFiles: ['test/support/setup.ts'],
    // A worker sees every container that starts on its machine, so only the tests with a machine each run side by side.
    fileParallelism: false,
    maxConcurrency: 3,
    testTimeout: 300_000,
    reporters: ['verbose'],
  },
});
