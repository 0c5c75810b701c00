import { defineConfig } from 'vitest/config';
import suite from '../../vitest.config.ts';

export default defineConfig({
  test: {
    ...suite.test,
    setupFiles: [...suite.test.setupFiles, 'test/opinions/keep-templates.ts'],
  },
});
