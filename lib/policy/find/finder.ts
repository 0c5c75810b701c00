// Says which instances are worth reading next. Its work follows the number wanted, not the size of the fleet.
import { MARKETS, type Market } from '../../core/names.ts';
import { ENDLESS_LEASE_MS } from '../../core/timing.ts';
import { AFTER_DRAINS, type IndexRange, markedRange, rangeAfter } from '../../fence/index-keys.ts';
import { READ_BATCH } from '../../fence/ports.ts';
import { takesUnprotected } from '../assess.ts';
import type { Call } from '../context.ts';
import type { SearchScope } from '../decide.ts';
import { isFullyListed, type Place, type Quota, type Request, totalWanted } from '../request.ts';
import {
  Cursor,
  entryId,
  type IndexScan,
  LARGEST_PAGE,
  listIndex,
  SMALLEST_PAGE,
  suggestedIdle,
  unsuggested,
} from './cursor.ts';

const MOST_PAGES_OF_OUTDATED = 3;

/** The suggested instances are so few that they are all read, without asking the index which are idle. */
export const readsAllSuggested = ({ suggested }: Request): boolean => suggested.size <= READ_BATCH;

/** The instances that earlier calls claimed or cordoned, and the first idle ones to consider. */
export async function findFirst(call: Call): Promise<string[]> {
  const { request, settings, scopes, began } = call;
  const { group, cause, quotas, suggested } = request;
  const budget = settings.budgets[cause] ?? 0;
  // One page of claims will do, since they are only a preference. After a mass scale-in most of them are dead.
  const limit = Math.min(LARGEST_PAGE, SMALLEST_PAGE + 2 * totalWanted(quotas) + budget);
  const [claims, cordoned, windows] = await Promise.all([
    listIndex(call, markedRange(group, 'chosen', began.at), limit),
    findCordoned(call, markedRange(group, 'cordoned', began.at), READ_BATCH + limit),
    Promise.all(nextWindows(call, quotas, scopes[0] as SearchScope)),
  ]);
  const claimed = claims.entries.map(entryId);
  const claimedSuggested = claimed.filter((id) => suggested.has(id));
  call.claimedUnsuggested.push(...claimed.filter((id) => !suggested.has(id)));
  if (!readsAllSuggested(request)) readAheadIfShort(call, new Set([...claimedSuggested, ...windows.flat()]).size);

  // Only a claim that lifted protection ends so far ahead.
  const endless = markedRange(group, 'chosen', began.at + ENDLESS_LEASE_MS / 2);
  const unprotected = takesUnprotected(request) ? claims.entries.filter(({ position }) => position < endless.to) : [];
  return [
    // A budget counts the instances that are on their way out, and Auto Scaling no longer suggests those.
    ...(budget > 0 ? claimed : claimedSuggested),
    ...unprotected.map(entryId),
    ...cordoned,
    ...(readsAllSuggested(request) ? suggested.keys() : windows.flat()),
  ];
}

/** The next idle instances within `scope`, or `undefined` when there are no more. */
export async function findMore(
  call: Call,
  quotas: readonly Quota[],
  scope: SearchScope,
): Promise<string[] | undefined> {
  const windows = nextWindows(call, quotas, scope);
  // An earlier call whose answer came too late may have claimed some already.
  const claimed = scope.suggested ? [] : call.claimedUnsuggested.splice(0).slice(0, totalWanted(quotas));
  if (windows.length + claimed.length === 0) return undefined;
  return [...claimed, ...(await Promise.all(windows)).flat()];
}

/** Unsuggested instances that were launched by this time. They matter only near the end of a refresh, when few are left. */
export async function findLaunchedBy(call: Call, launchedBy: number): Promise<string[]> {
  if (!readsAllSuggested(call.request)) return [];
  const found = await Promise.all(
    ([...MARKETS, 'busy'] as const).map(async (partition) => {
      const cursor = new Cursor(call, unsuggested(call.request, partition, call.began.at, { launchedBy }));
      const ids: string[] = [];
      while (cursor.hasMore && cursor.pages < MOST_PAGES_OF_OUTDATED && ids.length < READ_BATCH) {
        ids.push(...(await cursor.window(READ_BATCH)));
      }
      return ids.slice(0, READ_BATCH);
    }),
  );
  return found.flat();
}

/** Every cordoned instance, except that an operator may have drained the whole fleet, so `mostDrains` limits those. */
async function findCordoned(call: Call, range: IndexRange, mostDrains: number): Promise<string[]> {
  const { entries, more } = await listIndex(call, range, LARGEST_PAGE);
  const last = entries.at(-1);
  const ids = entries.filter(({ position }, index) => position > AFTER_DRAINS || index < mostDrains).map(entryId);
  if (!more || !last) return ids;
  const rest = last.position > AFTER_DRAINS ? rangeAfter(range, last.position) : { ...range, from: AFTER_DRAINS };
  return [...ids, ...(await findCordoned(call, rest, 0))];
}

/** If the index has too few suggested instances, it is asked for unsuggested ones now, alongside the first read. */
function readAheadIfShort(call: Call, found: number): void {
  const { quotas } = call.request;
  const beyond = call.scopes.find(({ suggested }) => !suggested);
  if (!beyond || found >= totalWanted(quotas) || [...call.cursors.values()].some(({ hasMore }) => hasMore)) return;
  for (const { cursor, wanted } of openCursors(call, quotas, beyond)) cursor.readAhead(wanted);
}

function nextWindows(call: Call, quotas: readonly Quota[], scope: SearchScope): Promise<string[]>[] {
  return openCursors(call, quotas, scope).map(({ cursor, wanted }) => cursor.window(wanted));
}

/** The cursors within `scope` that have more to give, and how many instances are wanted of each. */
function openCursors(call: Call, quotas: readonly Quota[], scope: SearchScope): { cursor: Cursor; wanted: number }[] {
  const { request, settings, behaviour, cursors } = call;
  const places = readsAllSuggested(request) ? [] : request.places;
  const markets = behaviour.shrinks ? MARKETS : [];
  return (scope.suggested ? places : markets).flatMap((source) => {
    const place = typeof source === 'string' ? { zone: '', market: source } : source;
    const wanted = totalWanted(quotas.filter((quota) => scope.covers(quota, place)));
    const cursor = cursors.get(source) ?? new Cursor(call, idleScan(call, source));
    cursors.set(source, cursor);
    if (wanted <= 0 || !cursor.hasMore) return [];
    // `prefer` rules get the largest windows, so that they have a real choice.
    return { cursor, wanted: settings.prefer.length > 0 ? Number.POSITIVE_INFINITY : wanted };
  });
}

/** Scans a place for its suggested instances, or a purchase option for its unsuggested ones. */
function idleScan({ request, began }: Call, source: Place | Market): IndexScan {
  if (typeof source !== 'string') return suggestedIdle(request, source, began.at);
  const skipsZone = (zone: string): boolean => isFullyListed(request, { zone, market: source });
  return unsuggested(request, source, began.at, { skipsZone });
}
