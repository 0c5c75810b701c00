// One policy call: parse, find candidates, read them, claim the idle ones, cordon busy ones, and answer.
import { setMaxListeners } from 'node:events';
import type { AutoScalingScaleInResult } from 'aws-lambda';
import type { Runtime } from '../core/clock.ts';
import type { ConfirmedClaim } from '../fence/claim.ts';
import type { Store } from '../fence/ports.ts';
import { isPaused, type Reading } from '../fence/record.ts';
import type { TableServices } from '../fence/table.ts';
import { type ClaimLimit, claimIdle, shortfall, stillWanted } from './claim-idle.ts';
import { beginCall, type Call, hasTimeToWrite } from './context.ts';
import { cordonBusy, withdrawCordons } from './cordon/apply.ts';
import { type CordonTimes, cordonTimes, pacedLimit, readLikelyOutdated } from './cordon/refresh.ts';
import type { Choice } from './decide.ts';
import { findFirst, readsAllSuggested } from './find/finder.ts';
import { type Fault, failed, type Outcome, toFault } from './outcome.ts';
import type { KeepReason } from './reasons.ts';
import { parseRequest, type Request, totalWanted } from './request.ts';
import { allCandidates, cordonedIds, hasReason, readWithGroupItem, setReason } from './seen.ts';
import type { PolicySettings } from './settings.ts';

/** Auto Scaling waits for 2 s. The rest of that is for what a function cannot measure: its start, and the network. */
export const DEADLINE_MS = 1400;

const UNPROCESSED: Fault = { reason: 'store-unavailable', detail: 'DynamoDB kept leaving keys unprocessed.' };

export interface AnsweredEvent extends Outcome {
  /** What to return to Auto Scaling. */
  readonly response: AutoScalingScaleInResult;
  /** Absent if the event was malformed. */
  readonly request?: Request;
  /** Absent if the event did not name one. */
  readonly group?: string;
}

/**
 * Answers one event from Auto Scaling. It settles within the deadline, and never rejects (rule 7).
 * @param setUp is called once the event has been understood. If it throws, that is the call's fault.
 */
export async function answerEvent(
  event: unknown,
  { clock, random }: Runtime,
  setUp: (request: Request) => { readonly settings: PolicySettings; readonly store: Store },
  { deadlineMs = DEADLINE_MS, ownAccountId }: { readonly deadlineMs?: number; readonly ownAccountId?: string } = {},
): Promise<AnsweredEvent> {
  const dueAt = clock.monotonic() + deadlineMs;
  const parsed = parseRequest(event, ownAccountId);
  if (parsed.kind === 'malformed') {
    const outcome = failed({ reason: 'malformed-event', detail: parsed.problem });
    return { ...outcome, response: toResponse([]), group: parsed.group };
  }
  const { request } = parsed;
  let outcome: Outcome;
  try {
    const { settings, store } = setUp(request);
    outcome = await callPolicy(request, settings, { clock, random, store }, Math.round(dueAt - clock.monotonic()));
  } catch (error) {
    outcome = failed(toFault(error));
  }
  return { ...outcome, response: toResponse(outcome.claims), request, group: request.group };
}

/** Rule 1: an answer is made of confirmed claims, and of nothing else. */
function toResponse(claims: readonly ConfirmedClaim[]): AutoScalingScaleInResult {
  return { InstanceIDs: claims.map(({ instanceId }) => instanceId) };
}

/** Rule 7: whatever the table does, this settles within `deadlineMs` with the claims that are confirmed by then. */
export async function callPolicy(
  request: Request,
  settings: PolicySettings,
  services: TableServices,
  deadlineMs: number,
): Promise<Outcome> {
  const over = new AbortController();
  setMaxListeners(0, over.signal);
  const call = beginCall(request, settings, services, { deadlineMs, over: over.signal });
  const deadline = Promise.withResolvers<Fault>();
  const cancel = services.clock.after(deadlineMs, () => deadline.resolve(outOfTime(call)));
  const fault = await Promise.race([claimAndCordon(call).catch(toFault), deadline.promise]);
  cancel();
  // Lambda freezes unfinished work and thaws it in a later call, where it must not go on claiming.
  over.abort();
  return toOutcome(call, fault);
}

/** The steps of a call. It resolves with the reason why it could not do its whole job, if there is one. */
async function claimAndCordon(call: Call): Promise<Fault | undefined> {
  const { request, settings, behaviour } = call;
  const firstIds = await findFirst(call);
  const knowsEarlierCalls = !call.indexFault;
  const groupItem = await readWithGroupItem(call, firstIds);

  if (groupItem.kind === 'unprocessed' || groupItem.kind === 'unreadable') return mayBePaused(groupItem);
  if (isPaused(groupItem, call.clock.now())) return standDown(call);
  const putOff = whyPutOff(call, groupItem);
  if (putOff) return keepAll(call, putOff);
  // Only the index shows how much of a budget earlier calls have used.
  if (!knowsEarlierCalls && settings.budgets[request.cause] !== undefined) return findFault(call);

  const times = cordonTimes(call);
  if (behaviour.paced) await readLikelyOutdated(call, times);
  const budget = remainingBudget(call);
  await claimIdle(call, claimLimit(call, budget, times), budget);

  // A call that cannot see the cordons of earlier calls would add as many again.
  if (behaviour.cordons && (knowsEarlierCalls || readsAllSuggested(request))) {
    await cordonBusy(call, { quotas: shortfall(call), most: budget - call.chosen.size }, times);
  }
  return findFault(call);
}

function mayBePaused(groupItem: Reading): Fault {
  if (groupItem.kind !== 'unreadable') return UNPROCESSED;
  const detail = `The group's ledger item cannot be read, so it may be paused. Delete it (${groupItem.problem}).`;
  return { reason: 'request-refused', detail };
}

/** A paused group gives up no instance, and those that were cordoned go back to work. */
async function standDown(call: Call): Promise<Fault | undefined> {
  keepAll(call, 'paused');
  await withdrawCordons(call);
  return call.indexFault;
}

/**
 * A scaling policy may take back the capacity that a roll-out has added. A scale-in would then terminate the
 * replacements, or working instances in place of broken ones, whereas the roll-out retires old instances for any real
 * surplus. Rebalancing would pay for boots to even out zones that the next launches even out anyway, be they a
 * roll-out's or the scaler's.
 */
function whyPutOff({ behaviour, clock }: Call, groupItem: Reading): KeepReason | undefined {
  const { awaitsLaunchesUntil, rollsOutUntil, growsUntil } =
    (groupItem.kind === 'found' && groupItem.record.ledger) || {};
  const lasts = (until = 0): boolean => clock.now() < until;
  if (behaviour.shrinks) return lasts(awaitsLaunchesUntil) ? 'rolling-out' : undefined;
  if (!behaviour.onlyLaunches) return undefined;
  return lasts(rollsOutUntil) ? 'rolling-out' : lasts(growsUntil) ? 'scaling-out' : undefined;
}

function keepAll(call: Call, reason: KeepReason): Fault | undefined {
  for (const { id } of allCandidates(call)) setReason(call, id, reason);
  return call.indexFault;
}

/** The cause's budget, less the instances that earlier calls answered and that are still on their way out. */
function remainingBudget({ request: { cause }, settings, seen, clock }: Call): number {
  const now = clock.now();
  const leaving = [...seen.values()].filter(
    ({ may, record }) => !may && record?.claim?.cause === cause && now < record.silentAt,
  );
  return (settings.budgets[cause] ?? Number.POSITIVE_INFINITY) - leaving.length;
}

function claimLimit(call: Call, budget: number, times: CordonTimes): ClaimLimit {
  // An earlier answer led to no termination, so launches are failing. Another answer would only idle another instance.
  if (budget > 0 && call.behaviour.onlyLaunches && hasReason(call, 'passed-over')) {
    return { most: 0, reason: 'rebalance-stalled' };
  }
  const paced = call.behaviour.paced ? pacedLimit(call, times) : Number.POSITIVE_INFINITY;
  return paced < budget ? { most: paced, reason: 'held-back' } : { most: budget, reason: 'over-budget' };
}

function findFault(call: Call): Fault | undefined {
  const problem = [...call.seen.values()].find((known) => known.problem)?.problem;
  if (problem) return { reason: 'rule-failed', detail: problem };
  if (call.indexFault) return call.indexFault;
  if (totalWanted(stillWanted(call)) === 0) return undefined;
  if (!hasTimeToWrite(call)) return outOfTime(call);
  return hasReason(call, 'unread') ? UNPROCESSED : undefined;
}

function outOfTime({ table, deadlineMs }: Call): Fault {
  return table.lastFault
    ? toFault(table.lastFault)
    : { reason: 'deadline', detail: `Not done within ${deadlineMs} ms.` };
}

function toOutcome(call: Call, fault: Fault | undefined): Outcome {
  const { chosen, seen, unconfirmed } = call;
  const others = [...seen].filter(([id]) => !chosen.has(id));
  return {
    claims: [...chosen.values()].map(({ confirmed }) => confirmed),
    chosen: new Map([...chosen].map(([id, choice]) => [id, whyChosen(call, choice)])),
    kept: new Map(others.map(([id, { reason }]) => [id, unconfirmed.has(id) ? 'unconfirmed' : reason])),
    cordoned: cordonedIds(call),
    fault,
  };
}

function whyChosen({ settings }: Call, { candidate: { record }, scope }: Choice): string {
  if (record.claim) return 'already-claimed';
  if (record.cordon) return 'drained';
  return scope.reason === 'idle' ? (settings.prefer[0]?.name ?? 'idle') : scope.reason;
}
