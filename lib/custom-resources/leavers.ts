// The records of instances that are terminated outright: those of a group that is being deleted, and by `replace`.
import type { Runtime } from '../core/clock.ts';
import { messageOf } from '../core/errors.ts';
import type { Cause, OwnCause } from '../core/names.ts';
import { type Log, READ_BATCH, type Store } from '../core/ports.ts';
import { LONG_LEASE_MS, UNKNOWN_GRACE_MS } from '../core/timing.ts';
import { type InstanceRecord, isHeld, type Reading } from '../fence/record.ts';
import { placeholderRecord, seal, withClaim, withCordon } from '../fence/transitions.ts';

export interface Member {
  readonly id: string;
  readonly arn: string;
  readonly zone: string;
  /** `waiting` is on a termination hook, and `going` is at any other stage of its termination. A retained one is `staying`. */
  readonly state: 'staying' | 'waiting' | 'going';
  readonly retained?: boolean;
}

type Keyed = Pick<Member, 'arn'>;
type Writer = Runtime & { readonly store: Store };
type Services = Writer & { readonly log: Log };

/** Closing the group is a scale-in too, and the policy withdraws the cordons of that cause that it does not want. */
const CORDON_CAUSE = 'GROUP_DELETION';
const RENEW_AFTER_MS = LONG_LEASE_MS / 3;

async function* batchesOf<One extends Keyed>(
  members: readonly One[],
  store: Store,
): AsyncGenerator<[One, Reading | undefined][]> {
  for (let start = 0; start < members.length; start += READ_BATCH) {
    const batch = members.slice(start, start + READ_BATCH);
    const readings = await store.get(batch.map(({ arn }) => arn));
    yield batch.map((member, index) => [member, readings[index]]);
  }
}

function write({ clock, random, store }: Writer, next: InstanceRecord): Promise<boolean> {
  return store.swap(seal(next, random.id(), clock.now()), next.revision || undefined);
}

/** Stops busy members from taking further jobs. A write that loses to a heartbeat is left to the next round. */
export async function cordonBusy(members: readonly Member[], services: Services): Promise<void> {
  const { clock, random, store, log } = services;
  async function cordon(reading: Reading | undefined): Promise<void> {
    if (reading?.kind !== 'found' || !isHeld(reading.record)) return;
    const { record } = reading;
    const renewedAt = clock.now();
    if (record.cordon?.cause === CORDON_CAUSE && renewedAt - record.cordon.renewedAt < RENEW_AFTER_MS) return;
    const next = withCordon(record, { id: random.id(), cause: CORDON_CAUSE, leaseMs: LONG_LEASE_MS, renewedAt });
    if (next) await write(services, next);
  }

  try {
    for await (const batch of batchesOf(members, store)) await Promise.all(batch.map(([, reading]) => cordon(reading)));
  } catch (error) {
    log({ level: 'warn', event: 'cordon-failed', message: messageOf(error) });
  }
}

/**
 * Claims members, and yields each one whose claim is confirmed (rule 1). A write that loses is left to the next round.
 * @param recordOf the record to put the claim in, or nothing to pass the member by
 */
export async function* claimEach<One extends Keyed>(
  members: readonly One[],
  cause: Cause | OwnCause,
  recordOf: (member: One, reading: Reading | undefined) => InstanceRecord | undefined,
  services: Writer,
): AsyncGenerator<One> {
  const { clock, random, store } = services;
  for await (const batch of batchesOf(members, store)) {
    for (const [member, reading] of batch) {
      const record = recordOf(member, reading);
      const claimed = record && withClaim(record, { id: random.id(), cause, leaseMs: LONG_LEASE_MS }, clock.now());
      if (claimed && (await write(services, claimed))) yield member;
    }
  }
}

/** Unlike the policy, it takes silent instances too, and those with no record if `takesUnknown`. It never takes one with a hold. */
async function* claimFree(
  group: string,
  members: readonly Member[],
  { cause, takesUnknown }: { readonly cause: Cause | OwnCause; readonly takesUnknown: boolean },
  services: Services,
): AsyncGenerator<Member> {
  const { clock, log } = services;
  function recordOf({ arn, zone, state }: Member, reading: Reading | undefined): InstanceRecord | undefined {
    if (reading?.kind === 'absent')
      return takesUnknown ? placeholderRecord({ arn, group, zone }, clock.now()) : undefined;
    if (reading?.kind !== 'found') return undefined;
    // A worker runs its `onTerminate` while the instance waits on the hook.
    const isSayingFarewell = Object.values(reading.record.farewells ?? {}).some(
      ({ silentAt }) => clock.now() < silentAt,
    );
    return state === 'waiting' && isSayingFarewell ? undefined : reading.record;
  }

  try {
    yield* claimEach(members, cause, recordOf, services);
  } catch (error) {
    log({ level: 'warn', event: 'claim-failed', message: messageOf(error) });
  }
}

/** Claims the members that may be terminated. One with no record is given time to boot. */
export function claimLeavers(
  group: string,
  members: readonly Member[],
  waitedMs: number,
  services: Services,
): AsyncGenerator<Member> {
  return claimFree(group, members, { cause: 'SCALE_IN', takesUnknown: waitedMs >= UNKNOWN_GRACE_MS }, services);
}

/** Claims the members whose termination hook may be completed. */
export function claimWaiters(group: string, members: readonly Member[], services: Services): AsyncGenerator<Member> {
  return claimFree(group, members, { cause: 'TERMINATION_HOOK', takesUnknown: true }, services);
}
