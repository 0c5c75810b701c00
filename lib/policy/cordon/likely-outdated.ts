// Which unsuggested instances a refresh will ask for later. The event does not say, so their age has to. Pure.
import { instanceIdOf } from '../../core/names.ts';
import { MINUTE } from '../../core/timing.ts';
import { type InstanceRecord, isInService } from '../../fence/record.ts';
import { isOnOffer, type Request } from '../request.ts';

/** The instances of one scale-out are launched within this of each other. */
export const SAME_LAUNCH_MS = 5 * MINUTE;

/**
 * With skip-matching, or in a roll-back, old instances may be up to date. Those that Auto Scaling leaves out of a place
 * on offer show which: an instance that is clearly nearer in age to one of them than to a suggested one is spared.
 */
export function outdatedAges(
  request: Request,
  records: readonly InstanceRecord[],
  launchedBy: number,
  now: number,
): (launchedAt: number) => boolean {
  const isSuggested = ({ arn }: InstanceRecord): boolean => request.suggested.has(instanceIdOf(arn));
  const isLeftOut = (record: InstanceRecord): boolean =>
    !isSuggested(record) && isOnOffer(request, record) && isInService(record) && !record.claim && now < record.silentAt;
  const [suggested, leftOut] = [records.filter(isSuggested), records.filter(isLeftOut)];
  return (launchedAt) => {
    const nearestMs = (others: readonly InstanceRecord[]): number =>
      others.reduce(
        (least, other) => Math.min(least, Math.abs(other.launchedAt - launchedAt)),
        Number.POSITIVE_INFINITY,
      );
    return launchedAt <= launchedBy && nearestMs(suggested) <= nearestMs(leftOut) + SAME_LAUNCH_MS;
  };
}
