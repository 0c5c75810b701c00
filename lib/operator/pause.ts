import { findPolicyFunction } from '../core/group.ts';
import { type Pause, pauseIn } from '../fence/record.ts';
import { withTable } from '../fence/table.ts';
import { updateGroupItem, withPause } from '../fleet/group-item.ts';
import { findGroup, type OperatorServices } from './group.ts';

export interface PauseTerms {
  /** @default the reason of the pause that is on, if there is one */
  readonly reason?: string;
  /** How long from now the pause ends by itself. @default never */
  readonly forMs?: number;
}

/** A pause as the commands' JSON gives it. Times are epoch milliseconds. */
export interface PauseFields {
  readonly pausedAt?: number;
  readonly pausedUntil?: number;
  readonly pauseReason?: string;
}

export interface PauseResult extends PauseFields {
  readonly group: string;
  readonly paused: boolean;
  readonly changed: boolean;
  /** The group has a policy function or protects new instances. With neither, Auto Scaling does not notice a pause. */
  readonly guarded: boolean;
  /** The pause that this command has changed or ended. */
  readonly replaced?: PauseFields;
}

export const pauseFields = (pause: Pause | undefined): PauseFields => ({
  pausedAt: pause?.at,
  pausedUntil: pause?.until,
  pauseReason: pause?.reason,
});

export const toPause = ({ pausedAt, pausedUntil, pauseReason }: PauseFields = {}): Pause | undefined =>
  pausedAt === undefined ? undefined : { at: pausedAt, until: pausedUntil, reason: pauseReason };

/** Pauses or resumes a group. Pausing a paused group replaces the expiry, so that the pause lasts as long as was last asked. */
export async function setPaused(
  name: string,
  paused: boolean,
  services: OperatorServices,
  { reason, forMs }: PauseTerms = {},
): Promise<PauseResult> {
  const group = await findGroup(services.autoScaling, name, false);
  const guarded = findPolicyFunction(group.terminationPolicies) !== undefined || group.protectsNewInstances;
  const now = services.clock.now();
  const until = forMs === undefined ? undefined : now + forMs;
  let earlier: Pause | undefined;
  const { item, changed } = await withTable(services, (table) =>
    updateGroupItem(table, group, (before) => {
      earlier = pauseIn(before, now);
      // A pause that has expired is removed too, since older functions take it to be on.
      if (!paused) return before.pausedAt === undefined ? undefined : withPause(before, undefined);
      const wanted = { at: earlier?.at ?? now, until, reason: reason ?? earlier?.reason };
      const isSame = earlier && earlier.until === until && earlier.reason === wanted.reason;
      return isSame ? undefined : withPause(before, wanted);
    }),
  );
  const replaced = changed && earlier ? pauseFields(earlier) : undefined;
  return { group: name, paused, changed, guarded, ...pauseFields(pauseIn(item, now)), replaced };
}
