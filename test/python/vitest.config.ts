import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/python/*.check.ts'],
    setupFiles: ['test/support/setup.ts'],
    testTimeout: 180_000,
    maxConcurrency: 3,
  },
});
