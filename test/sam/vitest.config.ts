import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/sam/real-sam.ts'],
    setupFiles: ['test/support/setup.ts'],
    reporters: 'verbose',
    testTimeout: 600_000,
    hookTimeout: 600_000,
  },
});
