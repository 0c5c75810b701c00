// Rule 1: whether an instance is idle, busy or in doubt. The policy, the reconciler and every command ask here.
import { MINUTE } from '../core/timing.ts';
import { type Hold, type InstanceRecord, isHeld, type Reading } from './record.ts';
import { isPlaceholder } from './transitions.ts';

export type InstanceState =
  /** It has no hold, and a fresh heartbeat. */
  | 'idle'
  /** It has holds, and each has a fresh heartbeat. */
  | 'busy'
  /** One of its holds has no fresh heartbeat. That hold's job may still be running. */
  | 'orphaned-hold'
  /** It has no hold, and no fresh heartbeat. */
  | 'silent'
  /** No worker has written a record for it. */
  | 'unknown'
  /** Its record is damaged, or of a later format. */
  | 'unreadable'
  /** DynamoDB did not get to its record. */
  | 'unread';

const WITHOUT_RECORD = { absent: 'unknown', unreadable: 'unreadable', unprocessed: 'unread' } as const;

/** A heartbeat that is dated further ahead than this is not trusted: it would keep a dead worker looking alive. */
const MOST_AHEAD_MS = 10 * MINUTE;

const isDatedAhead = (record: InstanceRecord, now: number): boolean => record.heartbeatAt - now > MOST_AHEAD_MS;

function isOrphaned(hold: Hold, record: InstanceRecord, now: number): boolean {
  // A hold that outlasts the record's own heartbeat by this much was written before a fast clock was corrected.
  return now >= hold.silentAt || isDatedAhead(record, now) || hold.silentAt - record.silentAt > MOST_AHEAD_MS;
}

/** Whether some hold has a fresh heartbeat. An instance in the state `orphaned-hold` may have such a hold as well. */
export const hasLiveHold = (record: InstanceRecord, now: number): boolean =>
  Object.values(record.holds).some((hold) => !isOrphaned(hold, record, now));

/** @param now the time at which the record was read */
export function classify(reading: Reading, now: number): InstanceState {
  if (reading.kind !== 'found') return WITHOUT_RECORD[reading.kind];
  const { record } = reading;
  // One orphaned hold outweighs any live ones, since it will still keep the instance when they have ended.
  if (Object.values(record.holds).some((hold) => isOrphaned(hold, record, now))) return 'orphaned-hold';
  if (isHeld(record)) return 'busy';
  if (isPlaceholder(record)) return 'unknown';
  if (now >= record.silentAt || isDatedAhead(record, now)) return 'silent';
  return 'idle';
}

/** Whether nothing shows if work runs on the instance. Such an instance is kept, and reported. */
export function isInDoubt(state: InstanceState): state is Exclude<InstanceState, 'idle' | 'busy'> {
  return state !== 'idle' && state !== 'busy';
}
