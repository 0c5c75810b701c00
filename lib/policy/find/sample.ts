// Chooses which of a long list of suggested instances to read, when the index has no idle ones to name.
import { READ_BATCH } from '../../fence/ports.ts';
import type { Call } from '../context.ts';
import { type Place, samePlace, totalWanted } from '../request.ts';

const SMALLEST_SAMPLE = 15;
const LARGEST_SAMPLE = 10 * READ_BATCH;
const READ_FOR_EACH_NEEDED = 2.5;
/** This is about the time between two of Auto Scaling's calls. */
const ROUND_MS = 10_000;

function unreadByPlace({ request, seen }: Call): [Place, string[]][] {
  const byPlace = new Map<Place, string[]>();
  request.suggested.forEach((place, id) => {
    if (seen.has(id)) return;
    const ids = byPlace.get(place);
    if (ids) ids.push(id);
    else byPlace.set(place, [id]);
  });
  return [...byPlace];
}

/**
 * Samples the suggested instances that have not been read, and takes other ones in each round of calls. A cordon stays
 * where it is put, so each place gets the share of the sample that is wanted of it.
 * @param needed how many more instances are to be cordoned
 */
export function sampleSuggested(call: Call, needed: number): string[] {
  const { quotas, liftsProtection } = call.request;
  const byPlace = unreadByPlace(call);
  // The reconciler has the time to read them all, and with one round a minute a sample would be slow to find the best.
  if (liftsProtection) return byPlace.flatMap(([, ids]) => ids);
  // A place of which nothing is wanted gets a small share too, since it may have to stand in for another.
  const least = Math.max(1, totalWanted(quotas)) / (4 * byPlace.length);
  const shares = byPlace.map(([place]) => least + totalWanted(quotas.filter((quota) => samePlace(quota, place))));
  const whole = shares.reduce((sum, share) => sum + share, 0);
  const size = Math.min(LARGEST_SAMPLE, Math.max(SMALLEST_SAMPLE, READ_FOR_EACH_NEEDED * needed));
  const round = Math.floor(call.began.at / ROUND_MS);
  return byPlace.flatMap(([, ids], position) => {
    const length = Math.min(ids.length, Math.ceil(size * ((shares[position] ?? 0) / whole)));
    const at = (index: number): number => (Math.floor((index * ids.length) / length) + round) % ids.length;
    return Array.from({ length }, (_, index) => ids[at(index)] as string);
  });
}
