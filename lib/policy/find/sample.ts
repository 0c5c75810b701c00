// Which of a long list of suggested instances to read, when the index has no idle ones to name. Pure.
import { READ_BATCH } from '../../core/ports.ts';
import { type Request, samePlace, totalWanted } from '../request.ts';

const SMALLEST_SAMPLE = 15;
const LARGEST_SAMPLE = 10 * READ_BATCH;
const READ_FOR_EACH_NEEDED = 2.5;
/** About the time between two of Auto Scaling's calls. */
const ROUND_MS = 10_000;

/** Others each round. Cordons stay where they are put, so each place has the share that is wanted of it. */
export function sampleOf(
  { suggested, quotas, liftsProtection }: Request,
  known: ReadonlySet<string>,
  needed: number,
  now: number,
): string[] {
  const byPlace = [...suggested.byPlace(known)];
  // The reconciler has the time, and with one round a minute a sample would be slow to find the best.
  if (liftsProtection) return byPlace.flatMap(([, ids]) => ids);
  // A place of which nothing is wanted may still have to stand in.
  const least = Math.max(1, totalWanted(quotas)) / (4 * byPlace.length);
  const shares = byPlace.map(([place]) => least + totalWanted(quotas.filter((quota) => samePlace(quota, place))));
  const whole = shares.reduce((sum, share) => sum + share, 0);
  const size = Math.min(LARGEST_SAMPLE, Math.max(SMALLEST_SAMPLE, READ_FOR_EACH_NEEDED * needed));
  const round = Math.floor(now / ROUND_MS);
  return byPlace.flatMap(([, ids], position) => {
    const length = Math.min(ids.length, Math.ceil(size * ((shares[position] ?? 0) / whole)));
    const at = (index: number): number => (Math.floor((index * ids.length) / length) + round) % ids.length;
    return Array.from({ length }, (_, index) => ids[at(index)] as string);
  });
}
