import { MARKETS, type Market } from '../../core/names.ts';
import { READ_BATCH } from '../../core/ports.ts';
import { ENDLESS_LEASE_MS } from '../../core/timing.ts';
import { AFTER_DRAINS, type IndexRange, markedRange, rangeAfter } from '../../fence/index-keys.ts';
import { takesReleased } from '../assess.ts';
import type { SearchScope } from '../decide.ts';
import { isOnOffer, type Place, type Quota, type Request, totalWanted } from '../request.ts';
import { Cursor, type IndexScan, idOf, LARGEST_PAGE, SMALLEST_PAGE, suggestedIdle, unsuggested } from './cursor.ts';
import type { IndexReader } from './index-reader.ts';
import { sampleOf } from './sample.ts';

const PEER_PAGES = 3;

/** Says which instances are worth reading next. Its work follows what is wanted, not the fleet's size. */
export class Finder {
  /** The index has said what earlier calls claimed and cordoned. */
  foundMarked = false;
  readonly #request: Request;
  readonly #hints: IndexReader;
  readonly #now: number;
  readonly #wide: boolean;
  readonly #given = new Set<string>();
  readonly #cursors = new Map<Place | Market, Cursor>();
  #claimedOutsiders: string[] = [];

  /** @param wide asks for large windows, which `prefer` rules need to have a real choice. */
  constructor(request: Request, hints: IndexReader, now: number, wide: boolean) {
    this.#request = request;
    this.#hints = hints;
    this.#now = now;
    this.#wide = wide;
  }

  /** The suggested instances are few enough to be read without the index. */
  get readsAll(): boolean {
    return this.#request.suggested.size <= READ_BATCH;
  }

  /**
   * What earlier calls claimed or cordoned, and the first instances to consider.
   * @param leavers how many claimed instances that are no longer suggested to include
   */
  async first(reaches: readonly SearchScope[], leavers: number): Promise<string[]> {
    const { group, quotas, suggested } = this.#request;
    // One page of claims will do, since they are only a preference. After a mass scale-in most are dead.
    const limit = Math.min(LARGEST_PAGE, SMALLEST_PAGE + 2 * totalWanted(quotas) + leavers);
    const [claimed, cordoned, windows] = await Promise.all([
      this.#hints.list(markedRange(group, 'chosen', this.#now), limit),
      this.#cordoned(markedRange(group, 'cordoned', this.#now), READ_BATCH + limit),
      Promise.all(this.#windows(quotas, reaches[0] as SearchScope)),
    ]);
    this.foundMarked = !this.#hints.fault;
    const ids = claimed.entries.map(idOf);
    if (!this.readsAll)
      this.#lookFurther(reaches, new Set([...ids.filter((id) => suggested.has(id)), ...windows.flat()]).size);
    this.#claimedOutsiders = ids.filter((id) => !suggested.has(id));
    // Only a claim that lifted protection ends so far ahead.
    const endless = markedRange(group, 'chosen', this.#now + ENDLESS_LEASE_MS / 2);
    const released = takesReleased(this.#request)
      ? claimed.entries.filter(({ position }) => position < endless.to)
      : [];
    // The claims of other causes last longer and so come first, which is why a budget needs the whole page.
    const marked = [...ids.filter((id) => leavers > 0 || suggested.has(id)), ...released.map(idOf), ...cordoned];
    return this.#give([...marked, ...(this.readsAll ? suggested.ids : windows.flat())]);
  }

  /** Ids that have not been given before, or `undefined` when there are no more within this reach. */
  async next(quotas: readonly Quota[], reach: SearchScope): Promise<string[] | undefined> {
    const windows = this.#windows(quotas, reach);
    // A call whose answer came too late may have claimed some already.
    const claimed = reach.suggested ? [] : this.#claimedOutsiders.splice(0).slice(0, totalWanted(quotas));
    if (windows.length + claimed.length === 0) return undefined;
    return this.#give([...claimed, ...(await Promise.all(windows)).flat()]);
  }

  /** Instances that the index did not offer: the ones to cordon are found among them. */
  sample(needed: number): string[] {
    return this.#give(sampleOf(this.#request, this.#given, needed, this.#now));
  }

  /** Near the end of a refresh, unsuggested instances that are as old as the suggested ones. */
  async peers(launchedBy: number): Promise<string[]> {
    if (!this.readsAll) return [];
    const found = await Promise.all(
      ([...MARKETS, 'busy'] as const).map(async (shelf) => {
        const cursor = new Cursor(this.#hints, unsuggested(this.#request, shelf, this.#now, { launchedBy }));
        const ids: string[] = [];
        while (cursor.hasMore && cursor.pages < PEER_PAGES && ids.length < READ_BATCH) {
          ids.push(...(await cursor.window(READ_BATCH)));
        }
        return ids.slice(0, READ_BATCH);
      }),
    );
    return this.#give(found.flat());
  }

  #give(ids: readonly string[]): string[] {
    const fresh = [...new Set(ids)].filter((id) => !this.#given.has(id));
    for (const id of fresh) this.#given.add(id);
    return fresh;
  }

  /** An operator may have drained the whole fleet, so only so many of those are given. */
  async #cordoned(range: IndexRange, drains: number): Promise<string[]> {
    const { entries, more } = await this.#hints.list(range, LARGEST_PAGE);
    const last = entries.at(-1);
    const ids = entries.filter(({ position }, index) => position > AFTER_DRAINS || index < drains).map(idOf);
    if (!more || !last) return ids;
    const rest = last.position > AFTER_DRAINS ? rangeAfter(range, last.position) : { ...range, from: AFTER_DRAINS };
    return [...ids, ...(await this.#cordoned(rest, 0))];
  }

  /** When the suggested places have run out, the search beyond them need not wait for the first read. */
  #lookFurther(reaches: readonly SearchScope[], found: number): void {
    const { quotas } = this.#request;
    const beyond = reaches.find(({ suggested }) => !suggested);
    if (!beyond || found >= totalWanted(quotas) || [...this.#cursors.values()].some(({ hasMore }) => hasMore)) return;
    for (const { cursor, wanted } of this.#cursorsWithin(quotas, beyond)) cursor.readAhead(wanted);
  }

  #windows(quotas: readonly Quota[], reach: SearchScope): Promise<string[]>[] {
    return this.#cursorsWithin(quotas, reach).map(({ cursor, wanted }) => cursor.window(wanted));
  }

  #cursorsWithin(quotas: readonly Quota[], reach: SearchScope): { cursor: Cursor; wanted: number }[] {
    const { places, cause } = this.#request;
    const inside = this.readsAll ? [] : places;
    const outside = cause === 'SCALE_IN' ? MARKETS : [];
    return (reach.suggested ? inside : outside).flatMap((scope) => {
      const place = typeof scope === 'string' ? { zone: '', market: scope } : scope;
      const wanted = totalWanted(quotas.filter((quota) => reach.covers(quota, place)));
      const cursor = this.#cursors.get(scope) ?? new Cursor(this.#hints, this.#stretchOf(scope));
      this.#cursors.set(scope, cursor);
      return wanted > 0 && cursor.hasMore ? { cursor, wanted: this.#wide ? Number.POSITIVE_INFINITY : wanted } : [];
    });
  }

  /** A place's suggested instances, or a purchase option's others. */
  #stretchOf(scope: Place | Market): IndexScan {
    if (typeof scope !== 'string') return suggestedIdle(this.#request, scope, this.#now);
    const skipsZone = (zone: string): boolean => isOnOffer(this.#request, { zone, market: scope });
    return unsuggested(this.#request, scope, this.#now, { skipsZone });
  }
}
