import { instanceArn } from '../lib/core/names.ts';
import { HOUR, MINUTE } from '../lib/core/timing.ts';
import type { InstanceRecord } from '../lib/fence/record.ts';
import { heartbeat, seal, withHold } from '../lib/fence/transitions.ts';
import { SIMULATED_ACCOUNT, simulatedHold } from '../lib/sim/fakes.ts';
import { seededRandom } from '../lib/sim/virtual-time.ts';

export interface FleetMember {
  readonly id: string;
  readonly zone: string;
}

export const GROUP = 'bench';
export const ZONES = ['us-east-1a', 'us-east-1b', 'us-east-1c'];
const random = seededRandom(Date.now() % 2 ** 31);
export const hex = (): string =>
  Math.floor(random.fraction() * 2 ** 32)
    .toString(16)
    .padStart(8, '0');

/** Makes a record that stays fresh for an hour, unless it is `dead`, since nothing heartbeats here. */
export function makeRecord({ id, zone }: FleetMember, state: 'idle' | 'busy' | 'dead', now: number): InstanceRecord {
  const identity = { arn: instanceArn(SIMULATED_ACCOUNT, id), group: GROUP, zone, market: 'on-demand' } as const;
  const at = state === 'dead' ? now - 2 * MINUTE : now;
  const record = heartbeat(
    undefined,
    { ...identity, instanceType: 'c7g.4xlarge', launchedAt: now - 5 * HOUR },
    at,
    state === 'dead' ? 0 : HOUR,
  );
  const outlook = { starts: [Math.round(now - 3 * HOUR * random.fraction())], lengthsMs: [3 * HOUR] };
  const hold = simulatedHold(record, outlook);
  return seal(state === 'busy' ? withHold(record, hex(), hold) : record, hex(), at);
}
