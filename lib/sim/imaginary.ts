// What stands in for an account and a machine where a worker runs with neither.
import type { Account } from '../core/names.ts';
import type { Host } from '../fence/ports.ts';
import type { Hold, InstanceRecord, JobTimings } from '../fence/record.ts';

export const SIMULATED_ACCOUNT: Account = { partition: 'aws', region: 'us-east-1', accountId: '000000000000' };

export const IMAGINARY_HOST: Host = {
  describe: () => ({ boot: 'boot', pidNamespace: 'namespace', pid: 1, processGroups: [] }),
  examine: () => 'running',
  isParentHold: () => false,
};

/** A hold on that machine, as fresh as the record's last heartbeat. */
export function imaginaryHold({ silentAt }: InstanceRecord, outlook: JobTimings): Hold {
  return { ...IMAGINARY_HOST.describe(), source: 'jobs', needsCleanup: false, silentAt, outlook };
}
