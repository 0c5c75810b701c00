// Claims idle instances. Those whose claim is confirmed are the call's answer.

import { ENDLESS_LEASE_MS } from '../core/timing.ts';
import { claim } from '../fence/claim.ts';
import { liftsProtection } from '../fence/transitions.ts';
import { type Candidate, SAME_ROUND_MS, takesUnprotected } from './assess.ts';
import { type Call, hasTimeToSearch, hasTimeToWrite } from './context.ts';
import { ANYWHERE, type Choice, decide, isInScope, remainingQuotas, roomAt, type SearchScope } from './decide.ts';
import { findMore } from './find/finder.ts';
import { sampleSuggested } from './find/sample.ts';
import type { KeepReason } from './reasons.ts';
import { type Quota, totalWanted } from './request.ts';
import { cordonedIds, idleCandidates, noteReading, noteWrite, readInstances, setReason } from './seen.ts';

/** The most instances that a call may return, and the reason that it gives for the idle ones beyond that. */
export interface ClaimLimit {
  readonly most: number;
  readonly reason: KeepReason;
}

/** What Auto Scaling asked for, less what has been claimed. */
export const stillWanted = ({ request, chosen }: Call): Quota[] => remainingQuotas(request.quotas, chosen.values());

/** What cordons must make up for. A claimed instance that Auto Scaling may refuse to take does not count yet. */
export function shortfall(call: Call): Quota[] {
  const sure = [...call.chosen.values()].filter(({ candidate }) => !mayBeRefused(call, candidate));
  return remainingQuotas(call.request.quotas, sure);
}

/** Auto Scaling did not suggest this instance, or has failed to take it before. */
function mayBeRefused({ request, clock }: Call, { suggested, record }: Candidate): boolean {
  const { claim: earlier, passedOver } = record;
  const answeredBefore = earlier?.cause === request.cause && clock.now() - earlier.firstAnsweredAt > SAME_ROUND_MS;
  return !suggested || answeredBefore || (passedOver !== undefined && passedOver.cause !== 'REBALANCE');
}

/**
 * Claims idle instances, and reads more of them for as long as more are wanted.
 * @param budget how many instances may be claimed or cordoned
 */
export async function claimIdle(call: Call, limit: ClaimLimit, budget: number): Promise<void> {
  await claimOutOfWork(call, limit);
  await claimNearestFirst(call, limit);
  // The index has no more idle instances to name. A sample supplies the busy ones to cordon, and may hold idle ones too.
  const missing = totalWanted(shortfall(call));
  if (hasTimeToWrite(call) && (missing > 0 || call.behaviour.paced)) {
    await readInstances(call, sampleSuggested(call, Math.min(budget, missing) - cordonedIds(call).length));
    await claimSeen(call, limit, call.scopes);
  }
  explainUnclaimed(call, limit);
}

/** Instances that take no jobs anyway go first, even from another zone than the one that was asked for. */
async function claimOutOfWork(call: Call, limit: ClaimLimit): Promise<void> {
  const { request, behaviour, scopes } = call;
  if (takesUnprotected(request)) await claimSeen(call, limit, ANYWHERE, ({ record }) => liftsProtection(record.claim));
  // A REBALANCE claim was made for this very scale-in, whichever of the fullest zones Auto Scaling now names.
  await claimSeen(call, limit, scopes.slice(0, 2), ({ record }) => record.claim?.cause === 'REBALANCE');
  if (behaviour.shrinks) await claimSeen(call, limit, scopes, ({ record }) => Boolean(record.drain));
}

/** Widens the search one scope at a time, once the index has no more instances in the nearer ones. */
async function claimNearestFirst(call: Call, limit: ClaimLimit): Promise<void> {
  let chosenBeforeRead = -1;
  for (const [index, scope] of call.scopes.entries()) {
    while (await claimSeen(call, limit, call.scopes.slice(0, index + 1))) {
      const fruitless = call.chosen.size === chosenBeforeRead;
      if (fruitless && call.settings.cordons && !hasTimeToSearch(call)) return;
      const ids = await findMore(call, stillWanted(call), scope);
      if (!ids) break;
      chosenBeforeRead = call.chosen.size;
      await readInstances(call, ids);
    }
  }
}

/** Claims what it can of the instances that have been read, and says whether to look for more. */
async function claimSeen(
  call: Call,
  { most }: ClaimLimit,
  scopes: readonly SearchScope[],
  only: (candidate: Candidate) => boolean = () => true,
): Promise<boolean> {
  while (hasTimeToWrite(call)) {
    const room = most - call.chosen.size;
    const wanted = stillWanted(call);
    const idle = idleCandidates(call).filter((candidate) => !call.chosen.has(candidate.id) && only(candidate));
    const choices = decide(idle, wanted, scopes, room);
    if (choices.length === 0) return room > 0 && totalWanted(wanted) > 0;
    await call.limitWrites.map(choices, (choice) => claimOne(call, choice));
  }
  return false;
}

/** Rule 1: an instance enters the answer here and nowhere else, even if an earlier call has claimed it. */
async function claimOne(call: Call, choice: Choice): Promise<void> {
  const { request } = call;
  const { id, record: read, suggested } = choice.candidate;
  const confirmed = await claim(call.table, read, {
    cause: request.cause,
    leaseMs: request.liftsProtection ? ENDLESS_LEASE_MS : call.behaviour.leaseMs,
    unsuggested: !suggested || undefined,
    onReread: (reading) => noteReading(call, id, reading),
    prepare(record) {
      if (!hasTimeToWrite(call) || call.seen.get(id)?.may !== 'claim') return undefined;
      call.unconfirmed.add(id);
      return record;
    },
  });
  call.unconfirmed.delete(id);
  if (!confirmed) return;
  call.chosen.set(id, { ...choice, confirmed });
  noteWrite(call, id, confirmed.record);
}

/** Gives a reason to each idle instance that stays although more is wanted. */
function explainUnclaimed(call: Call, limit: ClaimLimit): void {
  const open = stillWanted(call).filter(({ wanted }) => wanted > 0);
  if (open.length === 0 || !hasTimeToWrite(call)) return;
  for (const candidate of idleCandidates(call)) {
    const rooms = open.flatMap((quota) =>
      call.scopes.filter((scope) => isInScope(scope, quota, candidate)).map((scope) => roomAt(open, quota, scope)),
    );
    const fits = rooms.some((room) => candidate.weight <= room);
    setReason(call, candidate.id, rooms.length === 0 ? 'other-zone' : fits ? limit.reason : 'too-heavy');
  }
}
