import { expect, test, vi } from 'vitest';

test("local servers take the simulator's account and region", async () => {
  // The set-up file has loaded the module already.
  vi.resetModules();
  vi.doMock('../../lib/sim/fakes.ts', () => ({
    SIMULATED_ACCOUNT: { partition: 'aws', region: 'eu-north-1', accountId: '111122223333' },
  }));
  const { loopbackSettings, ROLE_ARN } = await import('../../lib/local/environment.ts');
  expect(loopbackSettings().AWS_REGION).toBe('eu-north-1');
  expect(ROLE_ARN).toContain(':111122223333:');
});
