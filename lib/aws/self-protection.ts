import { AutoScalingClient, type AutoScalingClientConfig } from '@aws-sdk/client-auto-scaling';
import { wholeMessageOf } from '../core/errors.ts';
import type { SelfProtection } from '../core/ports.ts';
import { SECOND } from '../core/timing.ts';
import { connections } from './connections.ts';
import { hookAndProtectionCalls } from './hook-and-protection.ts';

const TIMEOUT_MS = 5 * SECOND;
const WRONG_STATE = /is not in InService/i;

export function selfProtection(
  { group, instanceId, hook }: { readonly group: string; readonly instanceId: string; readonly hook?: string },
  config: AutoScalingClientConfig,
): SelfProtection {
  // Rule 3: an SDK retry of a release could land after the next hold.
  const calls = hookAndProtectionCalls(
    new AutoScalingClient({ ...connections(), ...config, maxAttempts: 1 }),
    TIMEOUT_MS,
  );
  return {
    set: (protect) =>
      calls.setProtection(group, [instanceId], protect).then(
        () => true,
        (error: unknown) => (WRONG_STATE.test(wholeMessageOf(error)) ? false : Promise.reject(error)),
      ),
    hook: hook
      ? {
          extend: () => calls.extendHook(group, hook, instanceId),
          complete: () => calls.completeHook(group, hook, instanceId),
        }
      : undefined,
  };
}
