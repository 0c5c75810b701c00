import { defineConfig } from 'vitest/config';
import suite from '../../vitest.config.ts';

export default defineConfig({
  test: {
    ...suite.test,
    setupFiles: [...suite.test.setupFiles, 'test/opinions/keep-templates.ts'],
    // These are slow, and another test of their file synthesizes the same stacks.
    testNamePattern: /^(?!the smoke test (passes|fails))/,
  },
});
