// A made-up account and host, for running the shipped code without AWS or a real machine.
import type { Account } from '../core/names.ts';
import type { Host } from '../fence/ports.ts';
import type { Hold, InstanceRecord, JobTimings } from '../fence/record.ts';

export const SIMULATED_ACCOUNT: Account = { partition: 'aws', region: 'us-east-1', accountId: '000000000000' };

export const SIMULATED_HOST: Host = {
  describe: () => ({ boot: 'boot', pidNamespace: 'namespace', pid: 1, processGroups: [] }),
  examine: () => 'running',
  isParentHold: () => false,
};

/** Returns a hold of a process on that host, as fresh as the record's last heartbeat. */
export function simulatedHold({ silentAt }: InstanceRecord, timings: JobTimings): Hold {
  return { ...SIMULATED_HOST.describe(), source: 'jobs', needsCleanup: false, silentAt, outlook: timings };
}
