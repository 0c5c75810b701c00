// What one policy call knows. Every step of the call is a function that takes it.
import pLimit, { type LimitFunction } from 'p-limit';
import type { Runtime } from '../core/clock.ts';
import type { Market } from '../core/names.ts';
import type { ConfirmedClaim } from '../fence/claim.ts';
import { Table, type TableServices } from '../fence/table.ts';
import type { Assessment } from './assess.ts';
import { BY_CAUSE, type CauseBehaviour } from './causes.ts';
import { type Choice, type SearchScope, searchScopes } from './decide.ts';
import type { Cursor } from './find/cursor.ts';
import type { Fault } from './outcome.ts';
import type { Place, Request } from './request.ts';
import type { PolicySettings } from './settings.ts';

export interface Call extends Runtime {
  readonly request: Request;
  readonly settings: PolicySettings;
  readonly behaviour: CauseBehaviour;
  /** Where to look for instances, from the nearest to the farthest. */
  readonly scopes: readonly SearchScope[];
  readonly table: Table;
  readonly limitWrites: LimitFunction;

  /** When the call began, on the wall clock and on the monotonic one. */
  readonly began: { readonly at: number; readonly monotonic: number };
  readonly deadlineMs: number;
  /** Aborts when the call has answered. */
  readonly over: AbortSignal;

  /** Each instance that has been read, or is being read. */
  readonly seen: Map<string, Assessment>;
  /** The answer so far, by instance id. */
  readonly chosen: Map<string, Choice & { readonly confirmed: ConfirmedClaim }>;
  /** The instances whose claim has been sent, with no reply yet. */
  readonly unconfirmed: Set<string>;

  /** How far the index has been read, for the suggested instances of a place or the others of a purchase option. */
  readonly cursors: Map<Place | Market, Cursor>;
  /** Unsuggested instances that an earlier call claimed. They are read only if the search goes that far. */
  readonly claimedUnsuggested: string[];
  /** Why the call has stopped using the index. */
  indexFault?: Fault;
  /** During a refresh: whether an unsuggested instance that was launched at this time is probably outdated too. */
  isOutdated?: (launchedAt: number) => boolean;
}

/** The SDK has this many sockets, so more writes at once would only queue. */
const PARALLEL_WRITES = 50;
/** After this share of the time, the call stops waiting for the index, and a fruitless search gives way to cordons. */
export const SEARCHING_SHARE = 0.6;
/** No write is begun in the last tenth of the time: a claim that lands unconfirmed idles an instance for a lease. */
const WRITING_SHARE = 0.9;

export function beginCall(
  request: Request,
  settings: PolicySettings,
  services: TableServices,
  { deadlineMs, over }: Pick<Call, 'deadlineMs' | 'over'>,
): Call {
  const { clock, random } = services;
  return {
    clock,
    random,
    request,
    settings,
    behaviour: BY_CAUSE[request.cause],
    scopes: searchScopes(settings, request),
    // The deadline alone ends a run of conflicts, so that one contested record does not fail the whole call.
    table: new Table(services, { retryUntil: over, mostConflicts: Number.POSITIVE_INFINITY }),
    limitWrites: pLimit(PARALLEL_WRITES),
    began: { at: clock.now(), monotonic: clock.monotonic() },
    deadlineMs,
    over,
    seen: new Map(),
    chosen: new Map(),
    unconfirmed: new Set(),
    cursors: new Map(),
    claimedUnsuggested: [],
  };
}

function isWithinShare({ clock, began, deadlineMs, over }: Call, share: number): boolean {
  return clock.monotonic() < began.monotonic + deadlineMs * share && !over.aborted;
}

export const hasTimeToSearch = (call: Call): boolean => isWithinShare(call, SEARCHING_SHARE);
export const hasTimeToWrite = (call: Call): boolean => isWithinShare(call, WRITING_SHARE);
