import { defineConfig } from 'vitest/config';
import suite from '../../vitest.config.ts';

export default defineConfig({
  test: {
    ...suite.test,
    include: [
      'test/contract/queue.test.ts',
      'test/e2e/races.test.ts',
      'test/e2e/copies.test.ts',
      'test/e2e/several-queues.test.ts',
    ],
    globalSetup: 'test/opinions/elasticmq.ts',
  },
});
