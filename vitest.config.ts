import { defineConfig } from 'vitest/config';
import { brokenRule } from './test/rules/plugin.ts';
import { SlowFilesFirst } from './test/support/slow-files-first.ts';

export default defineConfig({
  plugins: [brokenRule(process.env.BREAK_RULE)],
  test: {
    include: ['test/**/*.test.ts'],
    setupFiles: ['test/support/clean-environment.ts', 'test/support/setup.ts'],
    // Limits for a test that hangs on a loaded machine. No test asserts on speed.
    testTimeout: 90_000,
    hookTimeout: 90_000,
    expect: { poll: { timeout: 45_000, interval: 50 } },
    maxWorkers: 2,
    sequence: { sequencer: SlowFilesFirst },
    // Most stacks in the tests have no alarm topic and no dead-letter queue, and the CDK prints each warning.
    onConsoleLog: (text) => !text.includes("Acknowledge with 'Annotation::idlefence:"),
    // The cache does not know which rule is broken.
    fsModuleCache: false,
  },
});
