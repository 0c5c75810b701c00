// What a call did, in full and as its log line.
import { messageOf, ServiceError, type ServiceFault, SettingError } from '../core/errors.ts';
import type { ConfirmedClaim } from '../fence/claim.ts';
import { DOUBTS, type FaultReason } from './reasons.ts';
import { type Request, totalWanted } from './request.ts';

/** Why a call could not do its whole job. */
export interface Fault {
  readonly reason: FaultReason;
  readonly detail: string;
}

/** The maps give each instance id its reason, which is one of ours or the name of a user's rule. */
export interface Outcome {
  /** The claims that were confirmed in this call. These instances may be terminated. */
  readonly claims: readonly ConfirmedClaim[];
  /** The instances of those claims. */
  readonly chosen: ReadonlyMap<string, string>;
  /** The other instances that were read. */
  readonly kept: ReadonlyMap<string, string>;
  readonly cordoned: readonly string[];
  readonly fault?: Fault;
}

const SERVICE_FAULT_REASONS: Record<ServiceFault, FaultReason> = {
  unavailable: 'store-unavailable',
  denied: 'access-denied',
  'not-found': 'table-not-found',
  invalid: 'request-refused',
};

export function toFault(error: unknown): Fault {
  const detail = messageOf(error);
  if (error instanceof ServiceError) return { reason: SERVICE_FAULT_REASONS[error.fault], detail };
  return { reason: error instanceof SettingError ? 'bad-setting' : 'internal-error', detail };
}

/** The outcome of a call that failed before it read anything. */
export function failed(fault: Fault): Outcome {
  return { claims: [], chosen: new Map(), kept: new Map(), cordoned: [], fault };
}

const MOST_NAMED_PER_REASON = 20;

interface Tally {
  readonly count: number;
  /** The ids of the first few. */
  readonly instances: readonly string[];
}

/** A call's log line. Its size has a bound, whatever the size of the fleet. */
export interface Summary {
  readonly cause?: string;
  readonly wanted: number;
  readonly suggested: number;
  readonly hasMoreInstances: boolean;
  readonly returned: number;
  readonly cordoned: number;
  readonly refreshAtRisk: boolean;
  readonly inDoubt: number;
  readonly chosen: Record<string, Tally>;
  readonly kept: Record<string, Tally>;
  readonly fault?: Fault;
}

function tallyByReason(reasons: ReadonlyMap<string, string>): Record<string, Tally> {
  const tallies = [...Map.groupBy(reasons, ([, reason]) => reason)].map(([reason, entries]) => [
    reason,
    { count: entries.length, instances: entries.slice(0, MOST_NAMED_PER_REASON).map(([id]) => id) },
  ]);
  return Object.fromEntries(tallies);
}

export function summarize(request: Request | undefined, outcome: Outcome): Summary {
  const suggested = request?.suggested.size ?? 0;
  const kept = tallyByReason(outcome.kept);
  const examined = [...outcome.chosen.keys(), ...outcome.kept.keys()].filter((id) => request?.suggested.has(id)).length;
  if (examined < suggested) kept['not-examined'] = { count: suggested - examined, instances: [] };
  return {
    cause: request?.cause,
    wanted: totalWanted(request?.quotas ?? []),
    suggested,
    hasMoreInstances: request?.hasMoreInstances ?? false,
    returned: outcome.chosen.size,
    cordoned: outcome.cordoned.length,
    refreshAtRisk: 'outlasts-refresh' in kept,
    inDoubt: DOUBTS.reduce((sum, reason) => sum + (kept[reason]?.count ?? 0), 0),
    chosen: tallyByReason(outcome.chosen),
    kept,
    fault: outcome.fault && { ...outcome.fault, detail: outcome.fault.detail.slice(0, 1000) },
  };
}
