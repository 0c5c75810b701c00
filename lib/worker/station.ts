import type { Metadata } from '../core/ports.ts';
import type { FenceSettings } from '../core/settings.ts';
import { SECOND } from '../core/timing.ts';
import type { HoldKeeper } from '../fence/hold-keeper.ts';
import type { Identity, InstanceRecord } from '../fence/record.ts';
import { type FenceServices, TableHoldKeeper } from '../fence/table-hold-keeper.ts';
import { InstanceWatch } from './instance-watch.ts';
import { type OnTerminate, OnTerminateRunner } from './on-terminate.ts';
import { ProtectionHoldKeeper, type ProtectionServices } from './self-protection.ts';
import { ADVICE, startUp } from './start-up.ts';

export type StationServices = (FenceServices | ProtectionServices) & {
  readonly metadata: Metadata;
  readonly onTerminate?: OnTerminate;
};

export interface HoldOptions {
  readonly identity: Identity;
  readonly holdId: string;
  /** Where its work comes from. */
  readonly source: string;
  /** Gives up on starting. */
  readonly draining: AbortSignal;
  /** Gives up on waiting for other processes' work. */
  readonly aborting?: AbortSignal;
}

const WATCH_EVERY_MS = 5 * SECOND;

/** Watches and guards the instance for as long as `use` runs. It is not called if the drain comes first. */
export async function withHoldKeeper(
  services: StationServices,
  settings: Pick<FenceSettings, 'heartbeatMs' | 'labels'>,
  post: HoldOptions,
  use: (guard: HoldKeeper) => Promise<void>,
): Promise<void> {
  const step = (advice: string, start: () => Promise<void>): Promise<true | undefined> =>
    startUp(services, post.draining, advice, () => start().then(() => true));
  const instance = new InstanceWatch(services, post.identity.launchedAt);
  if (!(await step(ADVICE.metadata, () => instance.start(Math.min(WATCH_EVERY_MS, settings.heartbeatMs))))) return;

  const own = { ...post, heartbeatMs: settings.heartbeatMs, labels: settings.labels };
  const remembering = { onRead: (stored: InstanceRecord) => instance.recall(stored) };
  const guard =
    'store' in services
      ? new TableHoldKeeper({ ...services, ...remembering }, own, instance)
      : new ProtectionHoldKeeper(services, own, instance);
  const farewell = services.onTerminate && new OnTerminateRunner(services, guard, instance, services.onTerminate);
  try {
    if (!(await step('store' in services ? ADVICE.table : ADVICE.protection, () => guard.start()))) return;
    guard.changes.announce();
    await use(guard).finally(async () => {
      await farewell?.close(post.aborting);
      await guard.close();
    });
  } finally {
    instance.stop();
  }
}
